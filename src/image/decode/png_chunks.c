#include "image/decode/png.h"

#include <libdeflate.h>

#include "base/numbers.h"

enum { SIGNATURE_SIZE = 8, CHUNK_FRAME = 12, HEADER_SIZE = 13 };

#define FAIL_CORRUPT(error, cause) FAIL((error), ERROR_INVALID, "The PNG file is corrupt: " cause)

struct chunk {
    struct str type;
    struct str data;
};

static bool has_right_checksum(struct chunk chunk) {
    return libdeflate_crc32(0, chunk.type.data, chunk.type.size + chunk.data.size) ==
           read_number(chunk.data.data + chunk.data.size, 4, true);
}

static bool read_first_chunk(struct png *png, struct chunk chunk, struct error *error) {
    // For each colour type: the samples in a pixel, and the depths that it may have, which are powers of two.
    static const struct {
        unsigned samples;
        unsigned depths;
    } colours[] = {[PNG_GREY] = {1, 1 | 2 | 4 | 8 | 16},
                   [PNG_RGB] = {3, 8 | 16},
                   [PNG_PALETTE] = {1, 1 | 2 | 4 | 8},
                   [PNG_GREY_ALPHA] = {2, 8 | 16},
                   [PNG_RGB_ALPHA] = {4, 8 | 16}};
    if (!str_is(chunk.type, "IHDR") || chunk.data.size != HEADER_SIZE || !has_right_checksum(chunk)) {
        return FAIL_CORRUPT(error, "it does not start with a sound IHDR chunk");
    }
    const uint8_t *fields = (const uint8_t *)chunk.data.data + 8;
    const unsigned depth = fields[0];
    const unsigned colour = fields[1];
    if (colour >= COUNT_OF(colours) || (depth & (depth - 1)) || !(depth & colours[colour].depths) || fields[2] != 0 ||
        fields[3] != 0 || fields[4] > 1) {
        return FAIL_CORRUPT(error, "its IHDR chunk names an unknown depth, colour type or method");
    }
    *png = (struct png){.width = read_number(chunk.data.data, 4, true),
                        .height = read_number(chunk.data.data + 4, 4, true),
                        .depth = depth,
                        .samples = colours[colour].samples,
                        .colour = colour,
                        .is_interlaced = fields[4],
                        .orientation = 1};
    return true;
}

static bool take_chunk(struct chunk *chunk, struct str *rest, struct error *error) {
    const size_t size = rest->size >= CHUNK_FRAME ? read_number(rest->data, 4, true) : 0;
    if (rest->size < CHUNK_FRAME + size) {
        return FAIL_CUT(error, "PNG");
    }
    *chunk = (struct chunk){{rest->data + 4, 4}, {rest->data + 8, size}};
    *rest = (struct str){rest->data + CHUNK_FRAME + size, rest->size - CHUNK_FRAME - size};
    return true;
}

// A tRNS chunk gives the alpha of the palette's first entries, or the one colour that is transparent.
static bool read_transparency(struct png *png, struct chunk chunk, struct error *error) {
    if (png->colour == PNG_GREY_ALPHA || png->colour == PNG_RGB_ALPHA) {
        return true;
    }
    png->has_clear_colour = png->colour != PNG_PALETTE;
    if (!has_right_checksum(chunk) || (png->has_clear_colour ? chunk.data.size < 2 * (size_t)png->samples
                                                             : chunk.data.size > COUNT_OF(png->palette))) {
        return FAIL_CORRUPT(error, "its tRNS chunk is damaged");
    }
    for (size_t i = 0; png->has_clear_colour && i < png->samples; i++) {
        png->clear_colour[i] = read_number(chunk.data.data + 2 * i, 2, true) & ((1U << png->depth) - 1);
    }
    for (size_t i = 0; !png->has_clear_colour && i < chunk.data.size; i++) {
        for (size_t channel = 0; channel < IMAGE_CHANNELS; channel++) {
            png->palette[i][channel] = blend_onto_white(png->palette[i][channel], (uint8_t)chunk.data.data[i]);
        }
    }
    return true;
}

// The rows have zlib's checksum, so their chunks' own are not worked out.
bool png_read_chunks(struct png *png, uint8_t *compressed, struct str file, struct error *error) {
    struct str rest = {file.data + SIGNATURE_SIZE, file.size - SIGNATURE_SIZE};
    struct chunk chunk;
    if (!take_chunk(&chunk, &rest, error) || !read_first_chunk(png, chunk, error)) {
        return false;
    }
    bool lacks_palette = png->colour == PNG_PALETTE;
    struct chunk transparency = {0};
    while (!str_is(chunk.type, "IEND")) {
        if (!take_chunk(&chunk, &rest, error)) {
            return false;
        }
        if (str_is(chunk.type, "IDAT")) {
            if (compressed) {
                memcpy(compressed + png->compressed_size, chunk.data.data, chunk.data.size);
            }
            png->compressed_size += chunk.data.size;
        } else if (str_is(chunk.type, "PLTE") && chunk.data.size <= sizeof png->palette && has_right_checksum(chunk)) {
            memcpy(png->palette, chunk.data.data, chunk.data.size);
            lacks_palette = false;
        } else if (str_is(chunk.type, "tRNS")) {
            transparency = chunk;
        } else if (str_is(chunk.type, "eXIf")) {
            png->orientation = exif_orientation(chunk.data);
        } else if (str_is(chunk.type, "acTL") && chunk.data.size >= 4 && read_number(chunk.data.data, 4, true) > 1) {
            return FAIL_ANIMATED(error, "PNG");
        }
    }
    if (lacks_palette) {
        return FAIL_CORRUPT(error, "it lacks a sound PLTE chunk");
    }
    if (transparency.type.data && !read_transparency(png, transparency, error)) {
        return false;
    }
    return png->compressed_size > 0 || FAIL_CORRUPT(error, "it has no IDAT chunk");
}
