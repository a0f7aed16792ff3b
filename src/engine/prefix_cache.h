// The prefix cache keeps prompt prefixes after their requests have ended, for one decoder on one device. An entry is
// the prefix's KV blocks, which other entries may share, and a snapshot of the recurrent state at its last token. A
// recurrent layer can resume only from a snapshot, so a hit is always a whole entry, and never some of its blocks.
// Evicting an entry never harms a running job, which has references of its own.
//
// Eviction is segmented LRU. An entry is on probation until a second request uses it, and is protected from then on.
// Entries on probation are evicted first, so a flood of one-off prompts leaves a common system prompt in place.
// The prefix_cache_ functions need the scheduler's lock.
#pragma once

#include "arch/net.h"
#include "base/arena.h"
#include "engine/vision_cache.h"

// A prefix is cached only if it is at least this much longer than the previous cached prefix of the same prompt.
enum { PREFIX_CACHE_MIN_TOKENS = 32 };

struct prefix_image {
    struct image_identity identity;
    uint32_t start; // the index of the image's first token in the prompt
};

// Everything that the keys, values and states of a prefix depend on.
struct prefix_key {
    const int32_t *ids;                // each token of an image has a hash of the image's identity, below 0
    const struct prefix_image *images; // in the prompt's order
    size_t image_count;
    const uint64_t *hashes; // [length / 64 + 1] of the first 0, 64, 128, ... tokens
    uint32_t length;
};

struct prefix_entry {
    struct link lru_link;
    struct link unpublished_link; // in the list of the prefill that computes the entry
    bool is_published;
    bool is_protected;
    uint32_t length;
    uint64_t hash;                     // of the tokens in full blocks
    int32_t state;                     // the id of the recurrent state
    const int32_t *ids;                // [length]
    const struct prefix_image *images; // the images that start within the prefix
    size_t image_count;
    uint32_t blocks[]; // [length / 64, rounded up]
};

struct prefix_cache {
    struct block_pool *blocks;
    struct block_pool *states;
    struct net_pools limit;
    struct link probation; // both lists have the least recently used entry first
    struct link protected_entries;
    size_t protected_count;
    size_t published_count;
    uint64_t evictions;
};

// Sets the key's hashes from its ids and length. Returns false when out of memory.
bool prefix_key_hash(struct prefix_key *key, struct arena *arena);

// Returns whether two keys start with the same `length` tokens. Full blocks are compared by their hash alone.
bool prefix_keys_match(const struct prefix_key *a, const struct prefix_key *b, uint32_t length);

void prefix_cache_init(struct prefix_cache *cache, struct block_pool *blocks, struct block_pool *states,
                       struct net_pools limit);

// Removes every entry, published or not, and zeroes the count of evictions.
void prefix_cache_clear(struct prefix_cache *cache);

// Returns the longest published entry that is a prefix of the key, or NULL.
const struct prefix_entry *prefix_cache_find(const struct prefix_cache *cache, const struct prefix_key *key);

// Records a use of the entry for the key's first `length` tokens, published or not. Returns false if there is none.
bool prefix_cache_touch(struct prefix_cache *cache, const struct prefix_key *key, uint32_t length);

// Returns whether a prefix of this length is within the cache's limit.
bool prefix_cache_can_hold(const struct prefix_cache *cache, uint32_t length);

// Adds an entry for the key's first `length` tokens, and evicts others to stay within the limit. The entry's contents
// are not computed yet, so it goes on the caller's list `unpublished`. Adds nothing when out of memory.
void prefix_cache_add(struct prefix_cache *cache, struct link *unpublished, const struct prefix_key *key,
                      uint32_t length, const uint32_t *blocks, int32_t state);

// Empties the list `unpublished`. If the passes that computed its entries succeeded, prefix_cache_find returns them
// from now on. Otherwise they are removed.
void prefix_cache_publish(struct prefix_cache *cache, struct link *unpublished, bool succeeded);

// Evicts one entry. Returns false if the cache is empty.
bool prefix_cache_evict(struct prefix_cache *cache);
