// A backbone is a network up to its final norm, which the head applies to the rows that it needs.
// To add one, write its file and list it in net.c.
#pragma once

#include "arch/encoder_stack.h"

// What a loaded backbone takes, and what it leaves for the head.
struct backbone_end {
    size_t width;
    size_t vocabulary_size;
    size_t max_length;
    struct norm_spec norm;
    struct matrix_part output;      // a decoder's output matrix, unless the head brings its own table
    struct feature_pool *features;  // that a decoder takes its images' rows from
    struct encoder_buffers buffers; // a decoder has only the streams, and its result is in that of the reads
};

struct backbone_ops {
    size_t size; // of its own struct, which `load` gets zeroed
    bool is_decoder;
    const char *const *skipped; // see net_spec_skipped
    const char *const *skipped_beside_tower;

    // The spec's numbers outlive the backbone.
    struct backbone_end (*load)(void *backbone, struct loader *loader, const struct net_spec *spec);
    forward_function *forward;
    double (*work)(const void *backbone, size_t first, size_t length);
};

extern const struct backbone_ops modernbert_backbone;
extern const struct backbone_ops qwen35_backbone;
extern const struct backbone_ops lfm2_backbone;
