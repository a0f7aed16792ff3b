// The structure of Qwen3.5's vision tower, and how its pixels are scaled.
#pragma once

#include "arch/settings.h"
#include "backends/backend.h"

enum { QWEN_VISION_MAX_LAYERS = 128, QWEN_VISION_FRAMES = 2 };

struct qwen_vision_config {
    size_t width;
    size_t mlp_width;
    size_t layer_count;
    size_t head_size;
    size_t table_side; // of the square grid of learned places
    double theta;
    struct pixel_scale scale;
};

// The scopes are the roots of config.json, which must have a "vision_config", and of preprocessor_config.json, whose
// limits on an image's size are left to the caller. A fault is left in their settings.
void qwen_vision_config_read(struct qwen_vision_config *config, struct settings_scope model,
                             struct settings_scope preprocessor, size_t decoder_width);
