// A ModernBERT's structure, from its config in the spelling of Transformers 4 or 5.
#pragma once

#include "arch/rotation.h"

enum { MODERNBERT_MAX_LAYERS = 256 };

struct modernbert_config {
    size_t width;
    size_t mlp_width;
    size_t head_size;
    size_t layer_count;
    size_t vocabulary_size;
    size_t max_positions;
    size_t local_reach; // a local layer's token sees this many tokens to each side
    bool layer_is_global[MODERNBERT_MAX_LAYERS];
    struct rotation global_rotation;
    struct rotation local_rotation;
    float norm_epsilon;
    bool norm_bias;
    bool attention_bias;
    bool mlp_bias;
};

// A fault, such as a setting that would change the mathematics, is left in the scope's settings.
void modernbert_config_read(struct modernbert_config *config, struct settings_scope scope);
