// Image input for the models that use Qwen's vision encoder: its configs, and the segments that hold image tokens.
#pragma once

#include "models/common/family.h"

// Marks an image in a prompt's text. The one pad stands for all of the image's tokens.
#define VISION_MARKER "<|vision_start|><|image_pad|><|vision_end|>"

// Enables images for an opened decoder, if "<folder>config.json" has a vision encoder and the user wants it. `folder`
// is "" or ends with '/'.
bool vision_open(struct layout *layout, struct source *source, const char *folder, struct layout_options options,
                 struct settings *settings);

// Returns the token that stands for each of an image's tokens.
int32_t image_pad(const struct layout *layout);

// The part of a prompt up to the end of its last image's marker. A zeroed struct is empty.
struct image_prefix {
    const int32_t *ids; // with one pad for each image
    size_t id_count;
    const struct image **images;
    size_t image_count;
    size_t length; // with each pad expanded to its image's tokens
};

// The request's images, each by its index, in the order in which a prompt shows them.
struct image_order {
    const size_t *indexes; // NULL for 0, 1, 2, ...
    size_t count;
};

// Makes a prefix of only the images' markers.
bool image_prefix_make(struct image_prefix *out, const struct decision *decision, const struct layout *layout,
                       struct image_order order, struct error *error);

// Splits the prefix off an encoded text that has a marker for each image.
bool image_prefix_take(struct image_prefix *out, struct tokens *text, const struct decision *decision,
                       const struct layout *layout, struct image_order order, struct error *error);

static inline size_t image_segment_count(const struct image_prefix *prefix) {
    return prefix->image_count > 0 ? 2 * prefix->image_count + 1 : 0;
}

// Writes the prefix's segments below `parent`. Returns the last one, or `parent` if there are none.
const struct segment *image_write_segments(struct segment *segments, const struct segment *parent,
                                           const struct image_prefix *prefix, const struct layout *layout);
