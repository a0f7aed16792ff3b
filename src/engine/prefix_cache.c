#include "engine/prefix_cache.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/numbers.h"

bool prefix_key_hash(struct prefix_key *key, struct arena *arena) {
    const size_t block_count = key->length / CHUNK_TOKENS;
    uint64_t *hashes = ARENA_NEW(arena, uint64_t, block_count + 1);
    for (size_t i = 0; hashes && i < block_count; i++) {
        const struct str block = {(const char *)(key->ids + i * CHUNK_TOKENS), CHUNK_TOKENS * sizeof *key->ids};
        hashes[i + 1] = hash_mix(hashes[i]) ^ hash_text(block);
    }
    key->hashes = hashes;
    return hashes != NULL;
}

// Returns whether the key starts with `length` ids whose full blocks have this hash.
static bool starts_with(const struct prefix_key *key, const int32_t *ids, uint64_t hash, uint32_t length) {
    const size_t rest = length % CHUNK_TOKENS;
    const size_t start = length - rest;
    return length <= key->length && hash == key->hashes[start / CHUNK_TOKENS] &&
           memcmp(ids + start, key->ids + start, rest * sizeof *ids) == 0;
}

bool prefix_keys_match(const struct prefix_key *a, const struct prefix_key *b, uint32_t length) {
    return length <= a->length && starts_with(b, a->ids, a->hashes[length / CHUNK_TOKENS], length);
}

void prefix_cache_init(struct prefix_cache *cache, struct block_pool *blocks, struct block_pool *states,
                       struct net_pools limit) {
    *cache = (struct prefix_cache){.blocks = blocks, .states = states, .limit = limit};
    list_init(&cache->probation);
    list_init(&cache->protected_entries);
}

// Iterates in the order of eviction: returns the first entry for NULL, and NULL after the last.
static struct prefix_entry *next_entry(const struct prefix_cache *cache, const struct prefix_entry *entry) {
    const struct link *link = entry ? entry->lru_link.next : cache->probation.next;
    link = link == &cache->probation ? cache->protected_entries.next : link;
    return link == &cache->protected_entries ? NULL : LIST_ITEM(link, struct prefix_entry, lru_link);
}

static void remove_entry(struct prefix_cache *cache, struct prefix_entry *entry) {
    for (size_t i = 0; i < divide_up(entry->length, CHUNK_TOKENS); i++) {
        block_pool_release_cached(cache->blocks, (int32_t)entry->blocks[i]);
    }
    block_pool_release_cached(cache->states, entry->state);
    cache->protected_count -= entry->is_protected;
    cache->published_count -= entry->is_published;
    list_remove(&entry->lru_link);
    list_remove(&entry->unpublished_link);
    free(entry);
}

void prefix_cache_clear(struct prefix_cache *cache) {
    for (struct prefix_entry *entry = next_entry(cache, NULL), *next; entry; entry = next) {
        next = next_entry(cache, entry);
        remove_entry(cache, entry);
    }
    cache->evictions = 0;
}

bool prefix_cache_evict(struct prefix_cache *cache) {
    struct prefix_entry *entry = next_entry(cache, NULL);
    if (entry) {
        cache->evictions++;
        remove_entry(cache, entry);
    }
    return entry != NULL;
}

// Only the longest candidate is compared token by token, so a hash collision costs a miss and no time.
const struct prefix_entry *prefix_cache_find(const struct prefix_cache *cache, const struct prefix_key *key) {
    const struct prefix_entry *best = NULL;
    for (struct prefix_entry *entry = next_entry(cache, NULL); key->length > 0 && entry;
         entry = next_entry(cache, entry)) {
        if (entry->is_published && (!best || entry->length > best->length) &&
            starts_with(key, entry->ids, entry->hash, entry->length)) {
            best = entry;
        }
    }
    const bool is_exact = best && memcmp(best->ids, key->ids, best->length * sizeof *key->ids) == 0 &&
                          best->image_count <= key->image_count &&
                          memcmp(best->images, key->images, best->image_count * sizeof *key->images) == 0;
    return is_exact ? best : NULL;
}

// At most half of the cache's recurrent states are protected, so that a new entry lasts long enough for a second use.
static void protect(struct prefix_cache *cache, struct prefix_entry *entry) {
    cache->protected_count += !entry->is_protected;
    entry->is_protected = true;
    list_move_to_end(&cache->protected_entries, &entry->lru_link);
    if (cache->protected_count > cache->limit.states / 2) {
        struct prefix_entry *oldest = LIST_ITEM(cache->protected_entries.next, struct prefix_entry, lru_link);
        cache->protected_count--;
        oldest->is_protected = false;
        list_move_to_end(&cache->probation, &oldest->lru_link);
    }
}

bool prefix_cache_touch(struct prefix_cache *cache, const struct prefix_key *key, uint32_t length) {
    for (struct prefix_entry *entry = next_entry(cache, NULL); entry; entry = next_entry(cache, entry)) {
        if (entry->length == length && starts_with(key, entry->ids, entry->hash, length)) {
            protect(cache, entry);
            return true;
        }
    }
    return false;
}

bool prefix_cache_can_hold(const struct prefix_cache *cache, uint32_t length) {
    return cache->limit.states > 0 && divide_up(length, CHUNK_TOKENS) <= cache->limit.kv_blocks;
}

void prefix_cache_add(struct prefix_cache *cache, struct link *unpublished, const struct prefix_key *key,
                      uint32_t length, const uint32_t *blocks, int32_t state) {
    const size_t block_count = divide_up(length, CHUNK_TOKENS);
    size_t image_count = 0;
    while (image_count < key->image_count && key->images[image_count].start < length) {
        image_count++;
    }
    const size_t images_size = image_count * sizeof *key->images;
    struct prefix_entry *entry =
        malloc(sizeof *entry + block_count * sizeof *blocks + length * sizeof *key->ids + images_size);
    if (!entry) {
        return;
    }
    *entry = (struct prefix_entry){.length = length, .hash = key->hashes[length / CHUNK_TOKENS], .state = state};
    entry->ids = memcpy(entry->blocks + block_count, key->ids, length * sizeof *key->ids);
    entry->images = memcpy(entry->blocks + block_count + length, key->images, images_size);
    entry->image_count = image_count;
    for (size_t i = 0; i < block_count; i++) {
        entry->blocks[i] = blocks[i];
        block_pool_retain_cached(cache->blocks, (int32_t)blocks[i]);
    }
    block_pool_retain_cached(cache->states, state);
    while (
        (cache->states->cached_count > cache->limit.states || cache->blocks->cached_count > cache->limit.kv_blocks) &&
        prefix_cache_evict(cache)) {
    }
    list_init(&entry->lru_link);
    list_init(&entry->unpublished_link);
    list_move_to_end(&cache->probation, &entry->lru_link);
    list_move_to_end(unpublished, &entry->unpublished_link);
}

void prefix_cache_publish(struct prefix_cache *cache, struct link *unpublished, bool succeeded) {
    for (struct link *link = unpublished->next, *next; link != unpublished; link = next) {
        struct prefix_entry *entry = LIST_ITEM(link, struct prefix_entry, unpublished_link);
        next = link->next;
        if (succeeded) {
            entry->is_published = true;
            cache->published_count++;
            list_remove(link);
        } else {
            remove_entry(cache, entry);
        }
    }
}
