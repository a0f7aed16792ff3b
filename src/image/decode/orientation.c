// EXIF's orientation: a camera stores its sensor's rows as they are, and notes how it was held.
#include "base/numbers.h"
#include "image/decode/formats.h"

enum { TIFF_HEADER = 8, ENTRY_SIZE = 12, ORIENTATION_TAG = 0x112, TYPE_LONG = 4, TILE = 32 };

unsigned exif_orientation(struct str exif) {
    const struct str label = STR("Exif\0\0");
    if (exif.size >= label.size && memcmp(exif.data, label.data, label.size) == 0) {
        exif = (struct str){exif.data + label.size, exif.size - label.size};
    }
    const bool is_big = str_starts_with(exif, "MM");
    if (exif.size < TIFF_HEADER || !(is_big || str_starts_with(exif, "II"))) {
        return 1;
    }
    const size_t directory = read_number(exif.data + 4, 4, is_big);
    if (directory > exif.size - 2) {
        return 1;
    }
    const size_t count =
        min_size(read_number(exif.data + directory, 2, is_big), (exif.size - directory - 2) / ENTRY_SIZE);
    for (size_t i = 0; i < count; i++) {
        const char *entry = exif.data + directory + 2 + i * ENTRY_SIZE;
        if (read_number(entry, 2, is_big) == ORIENTATION_TAG) {
            const uint32_t value =
                read_number(entry + 8, read_number(entry + 2, 2, is_big) == TYPE_LONG ? 4 : 2, is_big);
            return value >= 1 && value <= 8 ? value : 1;
        }
    }
    return 1;
}

void turn_upright(uint8_t *out, const uint8_t *pixels, const struct stored_image *stored) {
    const unsigned orientation = stored->orientation;
    const bool swaps = orientation_swaps_sides(orientation);
    const bool mirrors_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
    const bool mirrors_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    const ptrdiff_t stride = (ptrdiff_t)stored->width * IMAGE_CHANNELS;
    const ptrdiff_t column_step = mirrors_columns ? -IMAGE_CHANNELS : IMAGE_CHANNELS;
    const ptrdiff_t row_step = mirrors_rows ? -stride : stride;
    const uint8_t *corner =
        pixels + (mirrors_columns ? stride - IMAGE_CHANNELS : 0) + (mirrors_rows ? stride * (stored->height - 1) : 0);
    const ptrdiff_t x_step = swaps ? row_step : column_step;
    const ptrdiff_t y_step = swaps ? column_step : row_step;
    const size_t width = swaps ? stored->height : stored->width;
    const size_t height = swaps ? stored->width : stored->height;
    // Copying in narrow bands keeps the source's rows in the cache.
    for (size_t band = 0; band < width; band += TILE) {
        for (size_t y = 0; y < height; y++) {
            for (size_t x = band; x < min_size(band + TILE, width); x++) {
                memcpy(out + (y * width + x) * IMAGE_CHANNELS, corner + (ptrdiff_t)y * y_step + (ptrdiff_t)x * x_step,
                       IMAGE_CHANNELS);
            }
        }
    }
}
