// The vision cache holds the vision encoder's output (an image's "features") for one decoder on one device. Features
// live in blocks of a pool of their own. Jobs that use an image hold a reference to its entry, and the least recently
// used entries stay after their jobs have ended, up to a limit. Every function needs the scheduler's lock.
//
// Jobs may share an entry as soon as its vision-encoder pass is scheduled, because any pass that reads the features
// runs later on the same device. If that pass fails, the scheduler fails every job that holds the entry. An entry
// outlives its jobs only if one of them succeeded.
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "base/list.h"
#include "engine/block_pool.h"
#include "types/batch.h"

// Everything that an image's features depend on. Compared with memcmp.
struct image_identity {
    uint8_t key[IMAGE_KEY_SIZE];
    uint32_t width; // after resizing
    uint32_t height;
};

static inline struct image_identity image_identity_of(const struct image *image) {
    struct image_identity identity = {.width = image->target_width, .height = image->target_height};
    memcpy(identity.key, image->key, sizeof identity.key);
    return identity;
}

struct vision_entry {
    struct link lru_link; // in no list once the entry is evicted
    struct image_identity identity;
    atomic_size_t references; // from jobs. Also read without the lock, between the vision encoder's layers
    bool is_encoding;         // the pass that writes the features has not finished
    bool is_cached;           // the entry counts towards the cache's limit
    const void *pinned_by;    // a job between two plans. The entry then stays past the limit, unless blocks run out
    size_t block_count;
    uint32_t blocks[];
};

struct vision_cache {
    struct block_pool blocks;
    size_t limit;        // on the blocks of cached entries
    struct link entries; // the least recently used first
    size_t cached_count; // of entries
};

// Returns false when out of memory. The cache must be freed either way.
bool vision_cache_init(struct vision_cache *cache, size_t block_count, size_t limit);
void vision_cache_free(struct vision_cache *cache);

// Returns NULL if the image has to be encoded.
struct vision_entry *vision_cache_find(const struct vision_cache *cache, const struct image_identity *identity);

// Allocates an entry, with one reference, for a vision-encoder pass that is about to start. The caller has reserved
// the blocks, and no batch of tokens is being built. Returns NULL when out of memory.
struct vision_entry *vision_cache_add(struct vision_cache *cache, const struct image_identity *identity, size_t tokens);
void vision_cache_end_encoding(struct vision_cache *cache, struct vision_entry *entry, bool succeeded);

void vision_cache_retain(struct vision_cache *cache, struct vision_entry *entry);
void vision_cache_release(struct vision_cache *cache, struct vision_entry *entry);

// Caches an entry for later jobs. The caller holds a reference, and all its passes succeeded. If `pinned_by` is not
// NULL, the entry also stays until vision_cache_unpin is called with that job.
void vision_cache_publish(struct vision_cache *cache, struct vision_entry *entry, const void *pinned_by);
void vision_cache_unpin(struct vision_cache *cache, const void *job);

// Evicts every entry. Jobs keep the entries that they hold, but no other job finds those.
void vision_cache_clear(struct vision_cache *cache);
