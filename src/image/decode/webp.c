// WebP through libwebp.
#include "image/decode/formats.h"

#include <webp/decode.h>

#include "base/large_block.h"

enum { RIFF_HEADER = 12, CHUNK_HEADER = 8, RGBA_BYTES = 4 };
enum { WORKING_BYTES_PER_PIXEL = 5 }; // a lossless file's ARGB, and alpha

static bool check_status(VP8StatusCode status, struct error *error) {
    switch (status) {
    case VP8_STATUS_OK:
        return true;
    case VP8_STATUS_OUT_OF_MEMORY:
        return FAIL_MEMORY(error);
    case VP8_STATUS_NOT_ENOUGH_DATA:
    case VP8_STATUS_SUSPENDED:
        return FAIL_CUT(error, "WebP");
    default:
        return FAIL(error, ERROR_INVALID, "The WebP file is corrupt");
    }
}

static unsigned find_orientation(struct str file) {
    for (size_t at = RIFF_HEADER; at + CHUNK_HEADER <= file.size;) {
        const size_t size = read_number(file.data + at + 4, 4, false);
        if (memcmp(file.data + at, "EXIF", 4) == 0 && size <= file.size - at - CHUNK_HEADER) {
            return exif_orientation((struct str){file.data + at + CHUNK_HEADER, size});
        }
        at += CHUNK_HEADER + size + size % 2;
    }
    return 1;
}

static bool read_header(struct stored_image *stored, struct str file, struct error *error) {
    if (read_number(file.data + 4, 4, false) > file.size - CHUNK_HEADER) {
        return FAIL_CUT(error, "WebP");
    }
    WebPBitstreamFeatures features;
    if (!check_status(WebPGetFeatures((const uint8_t *)file.data, file.size, &features), error)) {
        return false;
    }
    const uint64_t pixel_bytes = WORKING_BYTES_PER_PIXEL + (features.has_alpha ? RGBA_BYTES : 0);
    *stored = (struct stored_image){(uint32_t)features.width, (uint32_t)features.height, find_orientation(file),
                                    (uint64_t)features.width * (uint64_t)features.height * pixel_bytes};
    return !features.has_animation || FAIL_ANIMATED(error, "WebP");
}

static bool decode(uint8_t *pixels, const struct stored_image *stored, struct str file, struct error *error) {
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config)) {
        return FAIL(error, ERROR_INTERNAL, "libwebp is of another version than onepass was built with");
    }
    if (!check_status(WebPGetFeatures((const uint8_t *)file.data, file.size, &config.input), error)) {
        return false;
    }
    const size_t count = (size_t)stored->width * stored->height;
    uint8_t *rgba = config.input.has_alpha ? large_block_take(count * RGBA_BYTES) : NULL;
    if (config.input.has_alpha && !rgba) {
        return FAIL_MEMORY(error);
    }
    const size_t pixel_bytes = rgba ? RGBA_BYTES : IMAGE_CHANNELS;
    config.output.colorspace = rgba ? MODE_RGBA : MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA.rgba = rgba ? rgba : pixels;
    config.output.u.RGBA.stride = (int)(stored->width * pixel_bytes);
    config.output.u.RGBA.size = count * pixel_bytes;
    const bool ok = check_status(WebPDecode((const uint8_t *)file.data, file.size, &config), error);
    for (size_t y = 0; ok && rgba && y < stored->height; y++) {
        flatten_rgba(pixels + y * stored->width * IMAGE_CHANNELS, rgba + y * stored->width * RGBA_BYTES, stored->width);
    }
    large_block_free(rgba);
    return ok;
}

const struct image_reader webp_reader = {read_header, decode};
