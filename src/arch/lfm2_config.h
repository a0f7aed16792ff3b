// The structure of an LFM2 language model, from its config.
#pragma once

#include "arch/settings.h"

enum { LFM2_MAX_LAYERS = 256 };

struct lfm2_config {
    size_t width;
    size_t mlp_width;
    size_t layer_count;
    size_t vocabulary_size;
    size_t max_positions;
    bool layer_has_attention[LFM2_MAX_LAYERS]; // the others are convolutions
    float norm_epsilon;
    bool ties_embedding;
    size_t heads;
    size_t key_heads;
    size_t head_size;
    double theta;
};

// `scope` is the file's root. A fault is left in its settings.
void lfm2_config_read(struct lfm2_config *config, struct settings_scope scope);
