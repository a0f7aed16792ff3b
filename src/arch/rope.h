// Rotary position embeddings: plain RoPE, and the scaled kinds that lower some frequencies to extend the context.
#pragma once

#include "arch/settings.h"

enum rope_kind {
    ROPE_PLAIN,
    ROPE_YARN,
    ROPE_LINEAR, // divides the frequencies by the factor, and may leave the last pairs unrotated
    ROPE_LLAMA3,
};

struct rope {
    double theta;
    enum rope_kind kind; // plain RoPE has none of the rest
    double factor;
    double original_positions;
    // A pair that makes more turns than beta_fast over the original positions keeps its frequency. One that makes fewer
    // than beta_slow has it divided by the factor.
    double beta_fast;
    double beta_slow;
    double gain;          // YaRN's
    bool truncates;       // YaRN's
    double rotated_share; // of the pairs, in ROPE_LINEAR
};

// These read all but theta from an object such as "rope_scaling". One that names no type changes nothing. The first
// accepts only YaRN, and the second every kind that dense decoders have.
void rope_read_scaling(struct rope *rotation, struct settings_scope scope, size_t max_positions);
void rope_read_any_scaling(struct rope *rotation, struct settings_scope scope, size_t max_positions);

bool rope_equals(const struct rope *left, const struct rope *right);

// Returns the angle per position for one of the size / 2 pairs.
float rope_frequency(const struct rope *rotation, size_t pair, size_t size);

// Returns the factor on both cos and sin.
float rope_gain(const struct rope *rotation);
