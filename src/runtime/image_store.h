// Decoded images on the host. Calls and passes hold them by count. Those in use have a budget of bytes, and a few that
// nobody holds are kept, so that a known image is not decoded again. Thread-safe.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/list.h"
#include "types/image.h"

// What a tiny image counts as, so that the list stays short enough to search.
enum { IMAGE_STORE_LEAST_BYTES = 1 << 18 };

struct staging_block {
    uint8_t *memory;
    atomic_bool is_free;
};

struct image_store {
    pthread_mutex_t lock;
    struct link findable; // least lately used first
    size_t busy_limit;
    size_t idle_limit; // 0 keeps none
    size_t busy_bytes;
    size_t idle_bytes;
    struct staging_block staging[IMAGE_STAGING_BLOCKS];
};

struct stored_pixels {
    struct image_keeper keeper; // first: the engine is given this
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

// Gives it a backend's staging memory, or NULL, before any image is stored.
void image_store_use_staging(struct image_store *store, uint8_t *staging);

// Forgets every image. Those in use stay valid until they are released.
void image_store_clear(struct image_store *store);

// Nothing may be held. Takes a zeroed store.
void image_store_destroy(struct image_store *store);

// These two give an entry that is held once: keeper.release lets go of it. NULL if there is no such key.
struct stored_pixels *image_store_find(struct image_store *store, const uint8_t key[IMAGE_KEY_SIZE]);

// An entry for the caller to fill, with the most `bytes` that this will take. ERROR_OVERLOADED beyond the budget.
struct stored_pixels *image_store_reserve(struct image_store *store, const struct image *image, size_t bytes,
                                          struct error *error);

// Memory for an entry's pixels: a staging block if one is free, and large enough. NULL if there is none at all.
uint8_t *image_store_take_room(struct stored_pixels *entry, size_t size);

// If no staging block is free, moves an idle image out of one. For a thread with time to spare.
void image_store_vacate_staging(struct image_store *store);

// Makes a filled entry findable. From now on it counts as `bytes`.
void image_store_publish(struct stored_pixels *entry, size_t bytes);
