// Rotary position embeddings: plain RoPE, or YaRN, which lowers the low frequencies to extend the context.
#pragma once

#include "arch/settings.h"

struct rope {
    double theta;
    double factor; // 0 for plain RoPE, which has none of the rest
    double original_positions;
    double beta_fast;
    double beta_slow;
    double gain;
    bool truncates;
};

// Reads all but theta from an object such as "rope_scaling". One that names no type changes nothing.
void rope_read_scaling(struct rope *rotation, struct settings_scope scope, size_t max_positions);

bool rope_equals(const struct rope *left, const struct rope *right);

// Returns the angle per position for one of the size / 2 pairs.
float rope_frequency(const struct rope *rotation, size_t pair, size_t size);

// Returns the factor on both cos and sin.
float rope_gain(const struct rope *rotation);
