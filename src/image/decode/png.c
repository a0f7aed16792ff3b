// PNG's rows: inflated at once by libdeflate, which needs to know their size, then unfiltered and spread into RGB.
#include "image/decode/png.h"

#include <libdeflate.h>
#include <stdlib.h>

#include "base/large_block.h"
#include "base/numbers.h"
#include "image/decode/unfilter.h"

_Static_assert((int)IMAGE_DECODING_MARGIN >= UNFILTER_SLACK, "rows that are unfiltered in place need both margins");

// The pixels of one of Adam7's passes.
struct pass {
    uint8_t x;
    uint8_t y;
    uint8_t x_step;
    uint8_t y_step;
};

// The first is the only one of a file that is not interlaced.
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

// A sample on the scale from 0 to 255.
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

// Whether an unfiltered row is a row of pixels already, as in most screenshots.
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
