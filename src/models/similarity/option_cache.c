#include "models/similarity/option_cache.h"

#include <pthread.h>

#include "base/hash.h"

enum {
    MAX_ENTRIES = 4096,
    SLOTS = 4 * MAX_ENTRIES,
    MAX_PROBES = 16, // bounds the work on texts that were made to collide, which then go uncached
    TEXT_BYTES = 1 << 20,
};

struct entry {
    struct str text;
    size_t length;
};

struct option_cache {
    pthread_mutex_t lock;
    size_t width;
    size_t entry_count;
    size_t text_bytes;
    uint16_t slots[SLOTS]; // one more than an entry's index, or 0
    struct entry entries[MAX_ENTRIES];
    char texts[TEXT_BYTES];
    float embeddings[]; // [MAX_ENTRIES, width]
};

struct option_cache *option_cache_create(size_t width, struct arena *arena) {
    struct option_cache *cache = arena_alloc(arena, 1, sizeof *cache + MAX_ENTRIES * width * sizeof(float));
    if (cache) {
        cache->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        cache->width = width;
    }
    return cache;
}

// Returns the text's slot, or else an empty one for it, or else NULL.
static uint16_t *find_slot(struct option_cache *cache, struct str text) {
    const uint64_t hash = hash_text(text);
    for (size_t probe = 0; probe < MAX_PROBES; probe++) {
        uint16_t *slot = &cache->slots[(hash + probe) % SLOTS];
        if (*slot == 0 || str_equal(cache->entries[*slot - 1].text, text)) {
            return slot;
        }
    }
    return NULL;
}

size_t option_cache_find(float *embedding, struct option_cache *cache, struct str text) {
    size_t length = 0;
    pthread_mutex_lock(&cache->lock);
    const uint16_t *slot = find_slot(cache, text);
    if (slot && *slot > 0) {
        const size_t index = *slot - 1U;
        memcpy(embedding, cache->embeddings + index * cache->width, cache->width * sizeof *embedding);
        length = cache->entries[index].length;
    }
    pthread_mutex_unlock(&cache->lock);
    return length;
}

void option_cache_add(struct option_cache *cache, struct str text, const float *embedding, size_t length) {
    if (text.size == 0 || text.size > TEXT_BYTES) {
        return;
    }
    pthread_mutex_lock(&cache->lock);
    if (cache->entry_count == MAX_ENTRIES || text.size > TEXT_BYTES - cache->text_bytes) {
        memset(cache->slots, 0, sizeof cache->slots);
        cache->entry_count = cache->text_bytes = 0;
    }
    uint16_t *slot = find_slot(cache, text);
    if (slot && *slot == 0) {
        const size_t index = cache->entry_count++;
        const char *copy = memcpy(cache->texts + cache->text_bytes, text.data, text.size);
        cache->text_bytes += text.size;
        cache->entries[index] = (struct entry){{copy, text.size}, length};
        memcpy(cache->embeddings + index * cache->width, embedding, cache->width * sizeof *embedding);
        *slot = (uint16_t)(index + 1);
    }
    pthread_mutex_unlock(&cache->lock);
}
