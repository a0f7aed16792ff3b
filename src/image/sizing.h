// Chooses the size at which a model sees an image.
#pragma once

#include "base/error.h"
#include "types/image.h"

enum { IMAGE_MAX_SIDE_RATIO = 200 };

// Qwen's rule: the target has about the image's shape, sides that are multiples of TOKEN_SIDE, and this many pixels.
struct image_rule {
    uint64_t min_pixels;
    uint64_t max_pixels;
};

struct image_target {
    uint32_t width;
    uint32_t height;
    uint32_t uncapped_tokens; // what the model's own rule gives, if `max_tokens` scaled the image down; otherwise 0
};

// The target never has more than `max_tokens`, which is at least 1. A fault is ERROR_INVALID.
bool image_choose_target(struct image_target *target, uint32_t width, uint32_t height, struct image_rule rule,
                         uint32_t max_tokens, struct error *error);
