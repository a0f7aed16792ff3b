// How positions turn queries and keys: plain RoPE, or YaRN, which slows the slow pairs to reach further.
#pragma once

#include "arch/settings.h"

struct rotation {
    double theta;
    double factor; // 0 for plain RoPE, which has none of the rest
    double original_positions;
    double beta_fast;
    double beta_slow;
    double gain;
    bool truncates;
};

// Reads all but theta from an object such as "rope_scaling". One that names no type changes nothing.
void rotation_read_scaling(struct rotation *rotation, struct settings_scope scope, size_t max_positions);

bool rotation_equals(const struct rotation *left, const struct rotation *right);

// The angle for each position, of one of the size / 2 pairs.
float rotation_frequency(const struct rotation *rotation, size_t pair, size_t size);

// What both cos and sin are multiplied by.
float rotation_gain(const struct rotation *rotation);
