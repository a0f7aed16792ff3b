// What the networks of one device share: objects made of the same tensors, such as a base model's matrices under two
// adapters; and buffers, since the device runs one pass at a time.
#pragma once

#include "base/arena.h"

// A zeroed shelf is an empty one. It is needed only while networks are surveyed, or loaded.
struct weight_cache {
    struct arena arena;
    struct weight_cache_entry *first;
    size_t network;
};

struct weight_cache_entry {
    struct weight_cache_entry *next;
    struct str key;
    size_t last_network;
    void *object; // NULL in a survey
};

// These take NULL, which shares nothing.
void weight_cache_begin_network(struct weight_cache *weight_cache);

// With `is_exclusive`, an entry that this network has had already is passed over.
struct weight_cache_entry *weight_cache_find(struct weight_cache *weight_cache, struct str key, bool is_exclusive);

// Out of memory, it adds nothing.
void weight_cache_add(struct weight_cache *weight_cache, struct str key, void *object);

void weight_cache_free(struct weight_cache *weight_cache);
