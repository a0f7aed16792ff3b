#include "engine/block_pool.h"

#include <stdlib.h>

bool block_pool_init(struct block_pool *pool, size_t size) {
    *pool = (struct block_pool){
        .size = size,
        .references = calloc(size + 1, sizeof *pool->references), // calloc may return NULL for a size of 0
        .cache_references = calloc(size + 1, sizeof *pool->cache_references),
        .unused = calloc(size + 1, sizeof *pool->unused),
    };
    if (!pool->references || !pool->cache_references || !pool->unused) {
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

void block_pool_recycle(struct block_pool *pool) {
    while (pool->released_count > 0) {
        pool->unused[pool->free_count++] = pool->unused[pool->size - pool->released_count--];
    }
}
