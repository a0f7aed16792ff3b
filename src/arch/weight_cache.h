// Lets the networks of one device share objects that are made of the same tensors, such as a base model's matrices
// under two adapters. They also share activation buffers, since a device runs one pass at a time.
#pragma once

#include "base/arena.h"

// A zeroed cache is empty. It is needed only during the dry runs, or during the loads.
struct weight_cache {
    struct arena arena;
    struct weight_cache_entry *first;
    size_t network;
};

struct weight_cache_entry {
    struct weight_cache_entry *next;
    struct str key;
    size_t last_network;
    void *object; // NULL in a dry run
};

// Each function accepts a NULL cache, which shares nothing.
void weight_cache_begin_network(struct weight_cache *weight_cache);

// With `is_exclusive`, skips entries that the current network already uses.
struct weight_cache_entry *weight_cache_find(struct weight_cache *weight_cache, struct str key, bool is_exclusive);

// Adds nothing if memory runs out.
void weight_cache_add(struct weight_cache *weight_cache, struct str key, void *object);

void weight_cache_free(struct weight_cache *weight_cache);
