#include "arch/weight_cache.h"

void weight_cache_begin_network(struct weight_cache *weight_cache) {
    if (weight_cache) {
        weight_cache->network++;
    }
}

struct weight_cache_entry *weight_cache_find(struct weight_cache *weight_cache, struct str key, bool is_exclusive) {
    for (struct weight_cache_entry *entry = weight_cache ? weight_cache->first : NULL; entry; entry = entry->next) {
        if (str_equal(entry->key, key) && !(is_exclusive && entry->last_network == weight_cache->network)) {
            entry->last_network = weight_cache->network;
            return entry;
        }
    }
    return NULL;
}

void weight_cache_add(struct weight_cache *weight_cache, struct str key, void *object) {
    struct weight_cache_entry *entry =
        weight_cache ? ARENA_NEW(&weight_cache->arena, struct weight_cache_entry, 1) : NULL;
    const char *copy = entry ? arena_copy(&weight_cache->arena, key) : NULL;
    if (copy) {
        *entry = (struct weight_cache_entry){weight_cache->first, {copy, key.size}, weight_cache->network, object};
        weight_cache->first = entry;
    }
}

void weight_cache_free(struct weight_cache *weight_cache) {
    arena_free(&weight_cache->arena);
}
