// Decodes PNG, JPEG and WebP files to upright 8-bit RGB, with the values of Transformers' convert_to_rgb: transparent
// pixels are blended onto white, and there is no colour management. A 16-bit sample keeps its high byte, even in plain
// grey, which Pillow clips. Every fault of a file is ERROR_INVALID, and names its cause.
#pragma once

#include "base/error.h"
#include "types/image.h"

enum { IMAGE_MAX_PIXELS = 1 << 27 }; // above a phone's 108 megapixels

enum image_format { IMAGE_PNG, IMAGE_JPEG, IMAGE_WEBP };

struct image_header {
    enum image_format format;
    uint32_t width; // when upright
    uint32_t height;
    unsigned orientation;   // EXIF's, from 1 to 8
    uint64_t working_bytes; // about what decoding allocates, beside the pixels
};

// Finds the format from the bytes, and checks the dimensions. It allocates nothing that grows with them.
bool image_read_header(struct image_header *header, struct str file, struct error *error);

// pixels: [height, width, 3], at the start of image_decoding_room() bytes.
bool image_decode(uint8_t *pixels, const struct image_header *header, struct str file, struct error *error);

static inline size_t image_pixel_bytes(uint32_t width, uint32_t height) {
    return (size_t)width * height * IMAGE_CHANNELS;
}

// A PNG's rows may be inflated where their pixels will be. Each has one more byte, and the whole has two margins.
enum { IMAGE_DECODING_MARGIN = 16 };

static inline size_t image_decoding_room(uint32_t width, uint32_t height) {
    return image_pixel_bytes(width, height) + height + 2 * (size_t)IMAGE_DECODING_MARGIN;
}
