// A PNG file's chunks, checked and summed up.
#pragma once

#include "image/decode/formats.h"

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

// Also joins the compressed rows in `compressed`, unless that is NULL. It needs room for png->compressed_size.
bool png_read_chunks(struct png *png, uint8_t *compressed, struct str file, struct error *error);
