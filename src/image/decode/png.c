// Decodes PNG. The file's chunks are checked and summed up in a `struct png`. Its rows are then inflated at once by
// libdeflate, which needs to know their size, unfiltered, and converted to RGB.
#include <libdeflate.h>
#include <stdlib.h>

#include "base/large_block.h"
#include "base/numbers.h"
#include "image/decode/formats.h"
#include "image/decode/unfilter.h"

enum png_colour { PNG_GREY = 0, PNG_RGB = 2, PNG_PALETTE = 3, PNG_GREY_ALPHA = 4, PNG_RGB_ALPHA = 6 };

struct png {
    uint32_t width;
    uint32_t height;
    unsigned depth;   // bits in a sample
    unsigned samples; // in a pixel
    enum png_colour colour;
    bool is_interlaced;
    unsigned orientation;
    uint8_t palette[256][IMAGE_CHANNELS];  // blended onto white; black beyond the file's entries
    bool has_clear_colour;                 // grey or RGB with a tRNS chunk
    unsigned clear_colour[IMAGE_CHANNELS]; // the samples of a transparent pixel
    size_t compressed_size;
};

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

// Also joins the compressed rows in `compressed` (png->compressed_size bytes), unless that is NULL. The rows have
// zlib's checksum, so the CRCs of their chunks are not checked.
static bool png_read_chunks(struct png *png, uint8_t *compressed, struct str file, struct error *error) {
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

_Static_assert((int)IMAGE_DECODING_MARGIN >= UNFILTER_SLACK, "rows that are unfiltered in place need both margins");

// The pixels of one of Adam7's passes.
struct pass {
    uint8_t x;
    uint8_t y;
    uint8_t x_step;
    uint8_t y_step;
};

// A file that is not interlaced has only the first of these passes.
static const struct pass passes[] = {{0, 0, 1, 1}, {0, 0, 8, 8}, {4, 0, 8, 8}, {0, 4, 4, 8},
                                     {2, 0, 4, 4}, {0, 2, 2, 4}, {1, 0, 2, 2}, {0, 1, 1, 2}};

static const struct pass *first_pass(const struct png *png) {
    return passes + png->is_interlaced;
}

static const struct pass *end_of_passes(const struct png *png) {
    return png->is_interlaced ? passes + COUNT_OF(passes) : passes + 1;
}

static size_t count_places(size_t size, size_t first, size_t step) {
    return size > first ? divide_up(size - first, step) : 0;
}

static size_t row_bytes(const struct png *png, size_t pixels) {
    return divide_up(pixels * png->samples * png->depth, 8);
}

// Each row starts with its filter's number.
static size_t inflated_size(const struct png *png) {
    size_t size = 0;
    for (const struct pass *pass = first_pass(png); pass < end_of_passes(png); pass++) {
        const size_t width = count_places(png->width, pass->x, pass->x_step);
        size += width > 0 ? count_places(png->height, pass->y, pass->y_step) * (1 + row_bytes(png, width)) : 0;
    }
    return size;
}

static unsigned read_sample(const struct png *png, const uint8_t *row, size_t index) {
    if (png->depth >= 8) {
        return png->depth == 8 ? row[index] : (unsigned)row[2 * index] << 8 | row[2 * index + 1];
    }
    const size_t bit = index * png->depth;
    return (unsigned)row[bit / 8] >> (8 - png->depth - bit % 8) & ((1U << png->depth) - 1);
}

// Returns a sample on the scale from 0 to 255.
static uint8_t read_level(const struct png *png, const uint8_t *row, size_t index) {
    return png->depth >= 8 ? row[index * (png->depth / 8)]
                           : (uint8_t)(read_sample(png, row, index) * (UINT8_MAX / ((1U << png->depth) - 1)));
}

static uint8_t read_alpha(const struct png *png, const uint8_t *row, size_t x) {
    if (png->colour == PNG_GREY_ALPHA || png->colour == PNG_RGB_ALPHA) {
        return read_level(png, row, (x + 1) * png->samples - 1);
    }
    bool is_clear = png->has_clear_colour;
    for (size_t i = 0; is_clear && i < png->samples; i++) {
        is_clear = read_sample(png, row, x * png->samples + i) == png->clear_colour[i];
    }
    return is_clear ? 0 : UINT8_MAX;
}

// Writes `width` pixels, `x_step` apart.
static void spread_row(uint8_t *restrict out, const struct png *png, const uint8_t *row, size_t width, size_t x_step) {
    const bool is_packed = png->depth == 8 && x_step == 1;
    if (is_packed && png->colour == PNG_RGB && !png->has_clear_colour) { // the last pass of an interlaced image
        memcpy(out, row, width * IMAGE_CHANNELS);
        return;
    }
    if (is_packed && png->colour == PNG_RGB_ALPHA) {
        flatten_rgba(out, row, width);
        return;
    }
    for (size_t x = 0; x < width; x++) {
        uint8_t *pixel = out + x * x_step * IMAGE_CHANNELS;
        if (png->colour == PNG_PALETTE) {
            memcpy(pixel, png->palette[read_sample(png, row, x)], IMAGE_CHANNELS);
            continue;
        }
        if (png->samples < IMAGE_CHANNELS) {
            memset(pixel, read_level(png, row, x * png->samples), IMAGE_CHANNELS);
        } else {
            for (size_t channel = 0; channel < IMAGE_CHANNELS; channel++) {
                pixel[channel] = read_level(png, row, x * png->samples + channel);
            }
        }
        const uint8_t alpha = read_alpha(png, row, x);
        for (size_t channel = 0; alpha < UINT8_MAX && channel < IMAGE_CHANNELS; channel++) {
            pixel[channel] = blend_onto_white(pixel[channel], alpha);
        }
    }
}

// Returns whether an unfiltered row is already a row of RGB pixels, as in most screenshots.
static bool decodes_in_place(const struct png *png) {
    return png->depth == 8 && png->colour == PNG_RGB && !png->is_interlaced && !png->has_clear_colour;
}

// `rows` has room for two of `row_room` bytes.
static bool unfilter_passes(uint8_t *pixels, const struct png *png, const uint8_t *inflated, uint8_t *rows,
                            size_t row_room, struct error *error) {
    for (const struct pass *pass = first_pass(png); pass < end_of_passes(png); pass++) {
        const size_t width = count_places(png->width, pass->x, pass->x_step);
        const size_t size = row_bytes(png, width);
        uint8_t *above = memset(rows, 0, row_room);
        for (size_t y = pass->y; width > 0 && y < png->height; y += pass->y_step, inflated += 1 + size) {
            if (inflated[0] > FILTER_PAETH) {
                return FAIL(error, ERROR_INVALID, "The PNG file is corrupt: a row has the unknown filter %d",
                            inflated[0]);
            }
            uint8_t *out = pixels + (y * png->width + pass->x) * IMAGE_CHANNELS;
            uint8_t *row = decodes_in_place(png) ? out : above == rows ? rows + row_room : rows;
            png_unfilter(row, inflated + 1, above, inflated[0], size, row_bytes(png, 1));
            if (row != out) {
                spread_row(out, png, row, width, pass->x_step);
            }
            above = row;
        }
    }
    return true;
}

static bool inflate_rows(uint8_t *inflated, size_t size, struct png *png, struct str file, struct error *error) {
    uint8_t *compressed = large_block_take(png->compressed_size);
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    bool ok = ((compressed && inflater) || FAIL_MEMORY(error)) && png_read_chunks(png, compressed, file, error);
    if (ok) {
        const enum libdeflate_result result =
            libdeflate_zlib_decompress(inflater, compressed, png->compressed_size, inflated, size, NULL);
        ok = result == LIBDEFLATE_SUCCESS ||
             FAIL(error, ERROR_INVALID, "The PNG file is corrupt: its compressed rows %s",
                  result == LIBDEFLATE_BAD_DATA ? "are damaged or cut short" : "do not fit its width and height");
    }
    libdeflate_free_decompressor(inflater);
    large_block_free(compressed);
    return ok;
}

static bool decode(uint8_t *pixels, const struct stored_image *stored, struct str file, struct error *error) {
    struct png png;
    if (!png_read_chunks(&png, NULL, file, error)) {
        return false;
    }
    const size_t size = inflated_size(&png);
    const size_t row_room = row_bytes(&png, stored->width) + UNFILTER_SLACK;
    uint8_t *apart = decodes_in_place(&png) ? NULL : large_block_take(size + UNFILTER_SLACK);
    uint8_t *inflated = decodes_in_place(&png) ? pixels + IMAGE_DECODING_MARGIN : apart;
    uint8_t *rows = calloc(2, row_room);
    bool ok = (inflated && rows) || FAIL_MEMORY(error);
    if (ok) {
        memset(inflated + size, 0, UNFILTER_SLACK);
        ok = inflate_rows(inflated, size, &png, file, error) &&
             unfilter_passes(pixels, &png, inflated, rows, row_room, error);
    }
    free(rows);
    large_block_free(apart);
    return ok;
}

static bool read_header(struct stored_image *stored, struct str file, struct error *error) {
    struct png png;
    if (!png_read_chunks(&png, NULL, file, error)) {
        return false;
    }
    const size_t apart = decodes_in_place(&png) ? 0 : inflated_size(&png);
    *stored = (struct stored_image){png.width, png.height, png.orientation, apart + png.compressed_size};
    return true;
}

const struct image_reader png_reader = {read_header, decode};
