// An image as a vision encoder takes it: 8-bit RGB pixels, and the size to resize them to.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    IMAGE_CHANNELS = 3,
    PATCH_SIDE = 16,
    PATCH_VALUES = IMAGE_CHANNELS * PATCH_SIDE * PATCH_SIDE,
    TOKEN_PATCHES = 4, // a token is 2 x 2 patches
    TOKEN_SIDE = 2 * PATCH_SIDE,
    IMAGE_KEY_SIZE = 32,
    IMAGE_MAX_TOKENS = 16384,
    // A device takes no more pixels than this, unless they have their target size: larger ones are resized on the host.
    IMAGE_MAX_DEVICE_PIXELS = 4096 * 2304,
    IMAGE_STAGING_BLOCKS = 2, // one for the running request's image, and one for the next
    IMAGE_STAGING_BYTES = 16 << 20,
};

// Resizes one axis in fixed point: out[i] = clamp((2^(shift - 1) + sum) >> shift, 0, 255), where the sum over
// j < taps is of weights[i * taps + j] * in[firsts[i] + j]. Every tap lies inside the input; unused ones weigh 0.
struct resize_axis {
    uint32_t taps; // 0 if the axis keeps its size
    uint32_t shift;
    const uint32_t *firsts; // [target size]
    const int16_t *weights; // [target size, taps]
};

// Keeps an image's pixels, features and resize tables alive: a pass may outlive the call that brought them.
struct image_keeper {
    void (*hold)(struct image_keeper *keeper);
    void (*release)(struct image_keeper *keeper);
};

struct image {
    struct image_keeper *keeper; // NULL if the data outlives the engine
    uint8_t key[IMAGE_KEY_SIZE]; // equal keys mean equal features
    uint32_t target_width;       // multiples of TOKEN_SIDE
    uint32_t target_height;

    const uint8_t *pixels; // [height, width, 3]
    uint32_t width;
    uint32_t height;
    struct resize_axis across; // applied first, and rounded to 8 bits
    struct resize_axis down;

    const float *features; // in place of pixels: prepared features, [tokens, decoder width]
};

// A place in an image's grid of patches, or of tokens.
struct grid_place {
    uint16_t row;
    uint16_t column;
};

static inline uint32_t image_tokens(const struct image *image) {
    return (image->target_width / TOKEN_SIDE) * (image->target_height / TOKEN_SIDE);
}

// Tokens are in raster order.
static inline struct grid_place image_token_place(const struct image *image, uint32_t token) {
    const uint32_t columns = image->target_width / TOKEN_SIDE;
    const struct grid_place place = {(uint16_t)(token / columns), (uint16_t)(token % columns)};
    return place;
}

// A token's four patches follow one another, in raster order.
static inline struct grid_place image_patch_place(const struct image *image, uint32_t patch) {
    const struct grid_place token = image_token_place(image, patch / TOKEN_PATCHES);
    const struct grid_place place = {(uint16_t)(2 * token.row + patch / 2 % 2),
                                     (uint16_t)(2 * token.column + patch % 2)};
    return place;
}
