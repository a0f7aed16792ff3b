#include "engine/vision_cache.h"

#include <stdlib.h>

#include "base/numbers.h"

bool vision_cache_init(struct vision_cache *cache, size_t block_count, size_t limit) {
    *cache = (struct vision_cache){.limit = limit};
    list_init(&cache->entries);
    return block_pool_init(&cache->blocks, block_count);
}

void vision_cache_free(struct vision_cache *cache) {
    vision_cache_clear(cache);
    block_pool_free(&cache->blocks);
}

static struct vision_entry *entry_at(const struct link *link) {
    return LIST_ITEM(link, struct vision_entry, lru_link);
}

struct vision_entry *vision_cache_find(const struct vision_cache *cache, const struct image_identity *identity) {
    for (const struct link *link = cache->entries.previous; link != &cache->entries; link = link->previous) {
        if (memcmp(&entry_at(link)->identity, identity, sizeof *identity) == 0) {
            return entry_at(link);
        }
    }
    return NULL;
}

static void set_cached(struct vision_cache *cache, struct vision_entry *entry, bool is_cached) {
    if (entry->is_cached == is_cached) {
        return;
    }
    for (size_t i = 0; i < entry->block_count; i++) {
        (is_cached ? block_pool_retain_cached : block_pool_release_cached)(&cache->blocks, (int32_t)entry->blocks[i]);
    }
    cache->cached_count = is_cached ? cache->cached_count + 1 : cache->cached_count - 1;
    entry->is_cached = is_cached;
}

// The blocks are released even while a pass still writes them, because whatever uses them next runs after that pass.
static void free_if_unused(struct vision_cache *cache, struct vision_entry *entry) {
    if (entry->references > 0 || entry->is_cached || entry->pinned_by) {
        return;
    }
    list_remove(&entry->lru_link);
    while (entry->block_count > 0) {
        block_pool_release(&cache->blocks, (int32_t)entry->blocks[--entry->block_count]);
    }
    if (!entry->is_encoding) {
        free(entry);
    }
}

static void evict(struct vision_cache *cache, struct vision_entry *entry) {
    set_cached(cache, entry, false);
    entry->pinned_by = NULL;
    list_remove(&entry->lru_link);
    free_if_unused(cache, entry);
}

struct vision_entry *vision_cache_add(struct vision_cache *cache, const struct image_identity *identity,
                                      size_t tokens) {
    const size_t count = divide_up(tokens, FEATURE_BLOCK_TOKENS);
    struct vision_entry *entry = malloc(sizeof *entry + count * sizeof *entry->blocks);
    if (!entry) {
        return NULL;
    }
    for (struct link *link = cache->entries.next, *next; block_pool_unused_count(&cache->blocks) < count; link = next) {
        next = link->next;
        if (entry_at(link)->references == 0) {
            evict(cache, entry_at(link));
        }
    }
    block_pool_recycle(&cache->blocks);
    *entry = (struct vision_entry){.identity = *identity, .is_encoding = true, .block_count = count};
    for (size_t i = 0; i < count; i++) {
        entry->blocks[i] = (uint32_t)block_pool_allocate(&cache->blocks);
    }
    list_init(&entry->lru_link);
    vision_cache_retain(cache, entry);
    return entry;
}

void vision_cache_end_encoding(struct vision_cache *cache, struct vision_entry *entry, bool succeeded) {
    entry->is_encoding = false;
    (succeeded ? free_if_unused : evict)(cache, entry);
}

void vision_cache_retain(struct vision_cache *cache, struct vision_entry *entry) {
    entry->references++;
    list_move_to_end(&cache->entries, &entry->lru_link);
}

void vision_cache_release(struct vision_cache *cache, struct vision_entry *entry) {
    entry->references--;
    free_if_unused(cache, entry);
}

void vision_cache_publish(struct vision_cache *cache, struct vision_entry *entry, const void *pinned_by) {
    const bool was_evicted = list_is_empty(&entry->lru_link);
    if (was_evicted) {
        return;
    }
    entry->pinned_by = pinned_by ? pinned_by : entry->pinned_by;
    if (entry->block_count > cache->limit) {
        return;
    }
    set_cached(cache, entry, true);
    list_move_to_end(&cache->entries, &entry->lru_link);
    for (struct link *link = cache->entries.next, *next; cache->blocks.cached_count > cache->limit; link = next) {
        next = link->next;
        set_cached(cache, entry_at(link), false);
        free_if_unused(cache, entry_at(link));
    }
}

void vision_cache_unpin(struct vision_cache *cache, const void *job) {
    for (struct link *link = cache->entries.next, *next; link != &cache->entries; link = next) {
        next = link->next;
        if (entry_at(link)->pinned_by == job) {
            entry_at(link)->pinned_by = NULL;
            free_if_unused(cache, entry_at(link));
        }
    }
}

void vision_cache_clear(struct vision_cache *cache) {
    for (struct link *link = cache->entries.next, *next; link != &cache->entries; link = next) {
        next = link->next;
        evict(cache, entry_at(link));
    }
}
