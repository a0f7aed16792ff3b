// Qwen3.5's vision tower: from one image's pixels to a row of the decoder's width for each of its tokens.
#pragma once

#include "arch/encoder_stack.h"

struct qwen_vision {
    const struct qwen_vision_config *config;
    size_t decoder_width;
    struct buffer *patches;
    struct table *places;
    struct linear *patch_embedding;

    struct encoder_buffers buffers; // whose tokens are the patches
    struct encoder_stack stack;
    struct encoder_layer layers[QWEN_VISION_MAX_LAYERS];

    struct norm *merger_norm;
    struct linear *merger_in;
    struct linear *merger_out;
    struct buffer *joined;
    struct buffer *merger_mlp;
    struct buffer *features; // the result
};

// The config outlives the tower.
void qwen_vision_load(struct qwen_vision *tower, struct loader *loader, const struct qwen_vision_config *config,
                      size_t decoder_width);

void qwen_vision_forward(const struct qwen_vision *tower, struct backend *backend, const struct pass *pass);

// The multiply-adds of one image.
double qwen_vision_work(const struct qwen_vision *tower, size_t tokens);
