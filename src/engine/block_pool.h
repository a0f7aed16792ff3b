// A reference-counted allocator of ids in one pool of device memory: KV blocks, recurrent states, or blocks of image
// features. The network owns the memory, and the engine only decides which id holds what.
//
// A released id is not allocated again until block_pool_recycle, which is called between batches, because the batch
// that is being built may still use it. A device runs batches in order, so any later batch may overwrite it. The
// exception is a batch that interrupts another, and the ids of the paused batch are pinned while that one is built.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct block_pool {
    size_t size;
    uint32_t *references;       // [size] from jobs and from a cache
    uint32_t *cache_references; // [size] from a cache alone
    size_t cached_count;        // ids that a cache refers to
    uint32_t *unused;           // [size] free ids from the front; released ids, not yet recycled, from the back
    bool *is_pinned;            // [size]
    size_t free_count;
    size_t released_count;
};

// Returns false when out of memory. The pool must be freed either way.
bool block_pool_init(struct block_pool *pool, size_t size);
void block_pool_free(struct block_pool *pool);

// Returns a free id, with one reference. `free_count` must be above 0.
int32_t block_pool_allocate(struct block_pool *pool);

// Add or drop a job's or a cache's reference to an id. A negative id is ignored.
void block_pool_retain(struct block_pool *pool, int32_t id);
void block_pool_release(struct block_pool *pool, int32_t id);
void block_pool_retain_cached(struct block_pool *pool, int32_t id);
void block_pool_release_cached(struct block_pool *pool, int32_t id);

// A negative id is ignored.
void block_pool_set_pinned(struct block_pool *pool, int32_t id, bool is_pinned);

// Makes the released ids free, except the pinned ones.
void block_pool_recycle(struct block_pool *pool);

static inline size_t block_pool_unused_count(const struct block_pool *pool) {
    return pool->free_count + pool->released_count;
}
