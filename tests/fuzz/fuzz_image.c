// An input is a PNG, JPEG or WebP file. PNG's chunks and filters and the EXIF reader are ours.
#include "fuzz.h"
#include "image/decode.h"

enum { MAX_DECODED_SIZE = 1 << 18 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const struct str file = {(const char *)data, size};
    struct image_header header;
    struct error error;
    bool ok = image_read_header(&header, file, &error);
    if (ok) {
        const size_t bytes = image_pixel_bytes(header.width, header.height);
        REQUIRE(bytes > 0 && bytes <= (size_t)IMAGE_MAX_PIXELS * IMAGE_CHANNELS);
        uint8_t *pixels = bytes <= MAX_DECODED_SIZE ? malloc(image_decoding_room(header.width, header.height)) : NULL;
        ok = !pixels || image_decode(pixels, &header, file, &error);
        free(pixels);
    }
    if (!ok) {
        require_refusal(&error, ERROR_INVALID);
    }
    return 0;
}
