// Turns a text into one unit vector with any encoder. A checkpoint of sentence-transformers is pooled as its own files
// say. Any other is pooled by the mean over its tokens, and its head is left unread.
#pragma once

#include "models/common/encoder.h"

#define EMBEDDER_MODULES "modules.json" // the file that marks a checkpoint of sentence-transformers

struct embedder {
    struct encoder encoder; // encoder.width is the size of an embedding
    struct window window;
};

// The sequences of one text, one for each window. A plan can be made of `segments` and `count` as they are.
struct embedding_plan {
    struct segment *segments;
    size_t count;
    size_t tokens; // in all windows, with their special tokens
};

// Fills layout->net and layout->tokenizer from the files of `source`, and refuses a model that is not an encoder.
bool embedder_open(struct embedder *embedder, struct layout *layout, struct source *source,
                   struct layout_options options, struct settings *settings);

// Splits a state of any length up to REQUEST_MAX_TOKENS into as few windows of equal length as hold it. Thread-safe.
bool embedder_prepare(struct embedding_plan *plan, const struct embedder *embedder, const struct json *state,
                      struct arena *arena, struct error *error);

// Writes the mean of the windows' vectors, weighted by their lengths and scaled to length 1. `readouts` starts at the
// plan's first window.
void embedder_pool(float *embedding, const struct embedder *embedder, const struct embedding_plan *plan,
                   const float *readouts);
