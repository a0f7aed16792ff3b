// Picks the format's reader, holds every format to the same limits, and turns the pixels upright.
#include "base/large_block.h"
#include "base/numbers.h"
#include "image/decode/formats.h"
#include "image/resize.h"

static const struct image_reader *const readers[] = {
    [IMAGE_PNG] = &png_reader, [IMAGE_JPEG] = &jpeg_reader, [IMAGE_WEBP] = &webp_reader};

static bool has_at(struct str file, size_t offset, const char *signature) {
    return file.size > offset && str_starts_with((struct str){file.data + offset, file.size - offset}, signature);
}

static bool refuse_format(struct str file, struct error *error) {
    static const struct {
        size_t offset;
        const char *signature;
        const char *name;
    } others[] = {
        {0, "GIF8", "a GIF"},      {0, "BM", "a BMP"},       {0, "II*", "a TIFF"}, {0, "MM", "a TIFF"},
        {4, "ftypavi", "an AVIF"}, {4, "ftyphei", "a HEIC"}, {0, "%PDF", "a PDF"}, {0, "<svg", "an SVG"},
    };
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (has_at(file, others[i].offset, others[i].signature)) {
            return FAIL(error, ERROR_INVALID, "The image is %s file: send PNG, JPEG or WebP", others[i].name);
        }
    }
    return FAIL(error, ERROR_INVALID, "The image's %zu bytes are not a PNG, JPEG or WebP file", file.size);
}

bool image_read_header(struct image_header *header, struct str file, struct error *error) {
    if (has_at(file, 0, "\x89PNG\r\n\x1a\n")) {
        header->format = IMAGE_PNG;
    } else if (has_at(file, 0, "\xff\xd8\xff")) {
        header->format = IMAGE_JPEG;
    } else if (has_at(file, 0, "RIFF") && has_at(file, 8, "WEBP")) {
        header->format = IMAGE_WEBP;
    } else {
        return refuse_format(file, error);
    }
    struct stored_image stored = {.orientation = 1};
    if (!readers[header->format]->read_header(&stored, file, error)) {
        return false;
    }
    if (stored.width == 0 || stored.height == 0 || stored.width > IMAGE_MAX_SIDE || stored.height > IMAGE_MAX_SIDE ||
        (uint64_t)stored.width * stored.height > IMAGE_MAX_PIXELS) {
        return FAIL(error, ERROR_INVALID,
                    "The image is %u x %u pixels. A side may have 1 to %d, and the whole at most %d: scale it down",
                    stored.width, stored.height, IMAGE_MAX_SIDE, IMAGE_MAX_PIXELS);
    }
    const bool swaps = orientation_swaps_sides(stored.orientation);
    header->width = swaps ? stored.height : stored.width;
    header->height = swaps ? stored.width : stored.height;
    header->orientation = stored.orientation;
    header->working_bytes =
        stored.working_bytes + (stored.orientation == 1 ? 0 : image_pixel_bytes(stored.width, stored.height));
    return true;
}

bool image_decode(uint8_t *pixels, const struct image_header *header, struct str file, struct error *error) {
    const struct image_reader *reader = readers[header->format];
    const bool swaps = orientation_swaps_sides(header->orientation);
    const struct stored_image stored = {.width = swaps ? header->height : header->width,
                                        .height = swaps ? header->width : header->height,
                                        .orientation = header->orientation};
    if (stored.orientation == 1) {
        return reader->decode(pixels, &stored, file, error);
    }
    uint8_t *unturned = large_block_take(image_decoding_room(stored.width, stored.height));
    const bool ok = (unturned || FAIL_MEMORY(error)) && reader->decode(unturned, &stored, file, error);
    if (ok) {
        turn_upright(pixels, unturned, &stored);
    }
    large_block_free(unturned);
    return ok;
}
