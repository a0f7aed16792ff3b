// What each format gives: its header and its pixels as they are stored, before they are turned upright.
#pragma once

#include "image/decode.h"

struct stored_image {
    uint32_t width;
    uint32_t height;
    unsigned orientation;
    uint64_t working_bytes;
};

struct image_reader {
    bool (*read_header)(struct stored_image *stored, struct str file, struct error *error);
    bool (*decode)(uint8_t *pixels, const struct stored_image *stored, struct str file, struct error *error);
};

extern const struct image_reader png_reader, jpeg_reader, webp_reader;

#define FAIL_CUT(error, format) FAIL((error), ERROR_INVALID, "The " format " file is cut short: send all of it")
#define FAIL_ANIMATED(error, format) FAIL((error), ERROR_INVALID, "The " format " file is animated: send one frame")

// Returns (value * alpha + 255 * (255 - alpha)) / 255, rounded to the nearest, like Pillow's alpha_composite on white.
static inline uint8_t blend_onto_white(unsigned value, unsigned alpha) {
    return (uint8_t)(UINT8_MAX - ((UINT8_MAX - value) * alpha + UINT8_MAX / 2) / UINT8_MAX);
}

// Turns `count` RGBA pixels into RGB. Most screenshots with alpha are opaque, so the colours are first only copied.
static inline void flatten_rgba(uint8_t *restrict out, const uint8_t *restrict rgba, size_t count) {
    uint32_t common_bits = UINT32_MAX;
    size_t x = 0;
    for (; x + 1 < count; x++) { // the next pixel overwrites this one's alpha
        uint32_t pixel;
        memcpy(&pixel, rgba + x * 4, 4);
        memcpy(out + x * IMAGE_CHANNELS, &pixel, 4);
        common_bits &= pixel;
    }
    uint8_t common[4];
    memcpy(common, &common_bits, 4);
    for (x = common[3] == UINT8_MAX ? x : 0; x < count; x++) {
        for (size_t channel = 0; channel < IMAGE_CHANNELS; channel++) {
            out[x * IMAGE_CHANNELS + channel] = blend_onto_white(rgba[x * 4 + channel], rgba[x * 4 + 3]);
        }
    }
}

// orientation.c

// Returns 1 to 8. An EXIF block that is broken or has no orientation gives 1.
unsigned exif_orientation(struct str exif);

static inline bool orientation_swaps_sides(unsigned orientation) {
    return orientation >= 5;
}

// `pixels` has the stored size.
void turn_upright(uint8_t *out, const uint8_t *pixels, const struct stored_image *stored);

static inline uint32_t read_number(const char *bytes, size_t size, bool is_big_endian) {
    uint32_t value = 0;
    for (size_t i = 0; i < size; i++) {
        value = value << 8 | (uint8_t)bytes[is_big_endian ? i : size - 1 - i];
    }
    return value;
}
