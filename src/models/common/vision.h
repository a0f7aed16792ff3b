// What the models that see through Qwen's vision tower share: its files, and how images stand among tokens.
#pragma once

#include "models/common/family.h"

// An image in a prompt's text. Its pad stands for all of the image's tokens.
#define VISION_MARKER "<|vision_start|><|image_pad|><|vision_end|>"

// Makes a decoder whose config and tokenizer are read take images, if "<folder>config.json" has a tower and the user
// wants it. `folder` is "" or ends with '/'. Faults go to settings->error.
bool vision_open(struct layout *layout, struct source *source, const char *folder, struct layout_options options,
                 struct settings *settings);

// A run of tokens that ends with an image's marker. A zeroed one is empty.
struct pictured {
    const int32_t *ids; // with one pad for each image
    size_t id_count;
    const struct image **images;
    size_t image_count;
    size_t length; // in a path, with every image's tokens
};

// The request's images, each by its index, in the order in which a prompt shows them.
struct image_order {
    const size_t *indexes; // NULL for 0, 1, 2, ...
    size_t count;
};

// The images' markers, side by side.
bool vision_line_up(struct pictured *out, const struct decision *decision, const struct layout *layout,
                    struct image_order order, struct error *error);

// Takes off the front of an encoded text all up to the end of its last marker. It has a marker for each image.
bool vision_take_front(struct pictured *out, struct tokens *text, const struct decision *decision,
                       const struct layout *layout, struct image_order order, struct error *error);

static inline size_t pictured_segment_count(const struct pictured *pictured) {
    return pictured->image_count > 0 ? 2 * pictured->image_count + 1 : 0;
}

// Writes that many segments below `parent`. Returns the last, which is worth keeping, or `parent` if there are none.
const struct segment *pictured_write_segments(struct segment *segments, const struct segment *parent,
                                              const struct pictured *pictured, const struct layout *layout);
