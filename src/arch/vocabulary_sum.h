// Log-probabilities over a decoder's whole vocabulary. The logits are summed a slice at a time, and never all held.
#pragma once

#include "arch/loader.h"

enum { VOCABULARY_SLICE = 8192, VOCABULARY_MAX_SLICES = 128 };

struct vocabulary_sum {
    size_t size; // 0 where the head has no log-probabilities
    struct linear *slices[VOCABULARY_MAX_SLICES];
    struct buffer *logits; // of one slice
    struct buffer *log_sums;
    struct table *table;
};

void vocabulary_sum_load(struct vocabulary_sum *sum, struct loader *loader, struct matrix_part output);

// `rows` are the read ones, normed. Answers the picks from `first_row` on.
void vocabulary_sum_forward(const struct vocabulary_sum *sum, struct backend *backend, const struct buffer *rows,
                            uint32_t first_row);
