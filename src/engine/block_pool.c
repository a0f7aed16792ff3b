#include "engine/block_pool.h"

#include <stdlib.h>

bool block_pool_init(struct block_pool *pool, size_t size) {
    *pool = (struct block_pool){
        .size = size,
        .references = calloc(size + 1, sizeof *pool->references), // calloc may return NULL for a size of 0
        .cache_references = calloc(size + 1, sizeof *pool->cache_references),
        .unused = calloc(size + 1, sizeof *pool->unused),
        .is_pinned = calloc(size + 1, sizeof *pool->is_pinned),
    };
    if (!pool->references || !pool->cache_references || !pool->unused || !pool->is_pinned) {
        return false;
    }
    // The free ids form a stack, so a CPU device touches no more memory than its load needs.
    for (size_t id = size; id-- > 0;) {
        pool->unused[pool->free_count++] = (uint32_t)id;
    }
    return true;
}

void block_pool_free(struct block_pool *pool) {
    free(pool->references);
    free(pool->cache_references);
    free(pool->unused);
    free(pool->is_pinned);
}

int32_t block_pool_allocate(struct block_pool *pool) {
    const uint32_t id = pool->unused[--pool->free_count];
    pool->references[id] = 1;
    return (int32_t)id;
}

void block_pool_retain(struct block_pool *pool, int32_t id) {
    if (id >= 0) {
        pool->references[id]++;
    }
}

void block_pool_release(struct block_pool *pool, int32_t id) {
    if (id >= 0 && --pool->references[id] == 0) {
        pool->unused[pool->size - ++pool->released_count] = (uint32_t)id;
    }
}

void block_pool_retain_cached(struct block_pool *pool, int32_t id) {
    pool->cached_count += id >= 0 && pool->cache_references[id]++ == 0;
    block_pool_retain(pool, id);
}

void block_pool_release_cached(struct block_pool *pool, int32_t id) {
    pool->cached_count -= id >= 0 && --pool->cache_references[id] == 0;
    block_pool_release(pool, id);
}

void block_pool_set_pinned(struct block_pool *pool, int32_t id, bool is_pinned) {
    if (id >= 0) {
        pool->is_pinned[id] = is_pinned;
    }
}

// The pinned ids gather at the very back of `unused`.
void block_pool_recycle(struct block_pool *pool) {
    for (size_t pinned_count = 0; pool->released_count > pinned_count;) {
        uint32_t *newest = &pool->unused[pool->size - pool->released_count];
        const uint32_t id = *newest;
        if (pool->is_pinned[id]) {
            uint32_t *place = &pool->unused[pool->size - ++pinned_count];
            *newest = *place;
            *place = id;
        } else {
            pool->unused[pool->free_count++] = id;
            pool->released_count--;
        }
    }
}
