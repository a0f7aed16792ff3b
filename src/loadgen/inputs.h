// The requests that the load generator sends: a file's lines, or generated requests of a chosen size. Any request
// can be made again from its number.
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "loadgen/connection.h"

struct bench_inputs {
    size_t distinct_count; // input n is input n % distinct_count; 0 if all differ
    struct str *lines;     // NULL if generated

    uint64_t seed;
    struct bytes before_words;
    size_t word_count;
    size_t filler_count;
    struct bytes after_words;
    double tokens_per_question; // as the server counts them; 0 if it reports none

    struct arena arena;
};

struct bench_shape {
    const char *model;
    size_t questions;
    size_t tokens; // for each question
    uint64_t seed;
};

// Both functions take a zeroed struct, which must be freed even if they fail.
bool bench_inputs_read(struct bench_inputs *inputs, const char *path, struct error *error);

// Probes the server to find the longest state that stays within the shape's tokens.
bool bench_inputs_generate(struct bench_inputs *inputs, struct bench_shape shape, struct bench_client *client,
                           struct error *error);

// One client's buffers for making bodies.
struct bench_scratch {
    struct bytes body;
    struct bytes words;
};

// Returns the body of input `number`, or an empty text when out of memory.
struct str bench_input(struct bench_scratch *scratch, const struct bench_inputs *inputs, uint64_t number);

void bench_scratch_free(struct bench_scratch *scratch);
void bench_inputs_free(struct bench_inputs *inputs);
