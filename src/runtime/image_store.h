// The image store holds decoded images on the host, with a reference count for each. Images in use have a budget of
// bytes. Some idle images stay in an LRU list, so that a repeated image is not decoded again. Thread-safe.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/list.h"
#include "types/image.h"

// An image counts as at least this many bytes, so that the list stays short enough to search.
enum { IMAGE_STORE_LEAST_BYTES = 1 << 18 };

struct staging_block {
    uint8_t *memory;
    atomic_bool is_free;
};

struct image_store {
    pthread_mutex_t lock;
    struct link lru; // least recently used first
    size_t busy_limit;
    size_t idle_limit; // 0 keeps no idle image
    size_t busy_bytes;
    size_t idle_bytes;
    struct staging_block staging[IMAGE_STAGING_BLOCKS];
};

struct stored_pixels {
    struct image_keeper keeper; // the first member, since the engine is given its address
    struct image image;
    void *data;         // from malloc: the features, or pixels that are not in a staging block
    struct arena arena; // the resize tables

    struct staging_block *staging;
    struct image_store *store;
    struct link link;
    struct stored_pixels *next_dropped;
    size_t bytes;
    size_t holders;
};

void image_store_init(struct image_store *store, size_t busy_limit, size_t idle_limit);

// Gives the store a backend's staging memory, or NULL, before any image is stored.
void image_store_use_staging(struct image_store *store, uint8_t *staging);

// Forgets every image. Those in use stay valid until they are released.
void image_store_clear(struct image_store *store);

// No image may be in use. The store may be a zeroed one.
void image_store_destroy(struct image_store *store);

// Returns the entry with this key, or NULL. The caller holds the entry until it calls keeper.release.
struct stored_pixels *image_store_find(struct image_store *store, const uint8_t key[IMAGE_KEY_SIZE]);

// Returns a held entry for the caller to fill, in at most `bytes`. Fails with ERROR_OVERLOADED beyond the budget.
struct stored_pixels *image_store_reserve(struct image_store *store, const struct image *image, size_t bytes,
                                          struct error *error);

// Allocates an entry's pixels, in a staging block if one is free and large enough. Returns NULL when out of memory.
uint8_t *image_store_alloc_pixels(struct stored_pixels *entry, size_t size);

// If no staging block is free, copies an idle image out of one. Call this when the thread has time to spare.
void image_store_vacate_staging(struct image_store *store);

// Lets image_store_find find a filled entry, which counts as `bytes` from now on.
void image_store_publish(struct stored_pixels *entry, size_t bytes);
