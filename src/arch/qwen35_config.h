// The structure of a Qwen3.5 or Qwen3.8 language model, from its config: whole, or saved as text only.
#pragma once

#include "arch/settings.h"

enum { QWEN35_MAX_LAYERS = 256 };

struct qwen35_config {
    size_t width;
    size_t mlp_width;
    size_t layer_count;
    size_t vocabulary_size;
    size_t max_positions;
    bool layer_has_attention[QWEN35_MAX_LAYERS]; // the others are DeltaNet
    float norm_epsilon;
    bool ties_embedding;

    size_t attention_heads;
    size_t attention_key_heads;
    size_t attention_head_size;
    size_t rotary_size;
    size_t row_pairs; // as in struct mixer_spec
    size_t column_pairs;
    double theta;

    size_t delta_heads;
    size_t delta_key_heads;
    size_t delta_head_size;
};

// `scope` is the file's root. A fault is left in its settings.
void qwen35_config_read(struct qwen35_config *config, struct settings_scope scope);
