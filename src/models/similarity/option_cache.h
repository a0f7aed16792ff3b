// Remembers the embeddings of options' texts, since most requests repeat the options of earlier ones. An embedding does
// not depend on its batch, so a cached one has the bits of a fresh one. The cache has a fixed size, and is emptied when
// it is full. Any number of threads may use it.
#pragma once

#include <stdbool.h>

#include "base/arena.h"

struct option_cache;

// The cache lives in the arena. Returns NULL when out of memory.
struct option_cache *option_cache_create(size_t width, struct arena *arena);

// Copies the text's embedding, and returns the length of its sequence. Returns 0 if the text is not cached.
size_t option_cache_find(float *embedding, struct option_cache *cache, struct str text);

void option_cache_add(struct option_cache *cache, struct str text, const float *embedding, size_t length);
