// A stack of transformer layers that see their whole segment: ModernBERT's, BERT's, and those of a head.
#pragma once

#include "arch/loader.h"

// A pre-norm layer has its norms inside `qkv` and `mlp_in`. A post-norm layer normalizes the residual itself.
struct encoder_layer {
    struct linear *qkv;
    struct attention_spec attention;
    struct linear *attention_out;
    struct norm *after_attention; // may be NULL
    struct linear *mlp_in;        // with its activation
    struct linear *mlp_out;
    struct norm *after_mlp; // may be NULL
};

// Activations for all tokens, or for the read ones.
struct encoder_activations {
    struct buffer *residual; // [rows, width]
    struct buffer *attended; // [rows, width]
};

// What the stacks of one network share.
struct encoder_buffers {
    struct encoder_activations tokens;
    struct encoder_activations reads;
    struct buffer *qkv;
    size_t head_size; // that `qkv` is laid out for
};

struct encoder_stack {
    struct encoder_layer *layers; // the owner's
    size_t layer_count;
    bool ends_on_reads; // only the read tokens are finished, in reads.residual
    struct buffer *token_mlp;
    struct buffer *read_mlp;
};

struct encoder_buffers encoder_buffers_load(struct loader *loader, size_t width, size_t head_size);

// Replaces the QKV buffer if it is laid out for another head size.
void encoder_buffers_fit_heads(struct encoder_buffers *buffers, struct loader *loader, size_t width, size_t head_size);

// Makes the stack's own buffers. The caller loads the layers.
struct encoder_stack encoder_stack_load(struct loader *loader, struct encoder_layer *layers, size_t layer_count,
                                        size_t mlp_width, bool ends_on_reads);

// Runs the layers over tokens.residual.
void encoder_stack_forward(const struct encoder_stack *stack, const struct encoder_buffers *buffers,
                           struct backend *backend, const struct pass *pass);

// Returns the multiply-adds of one segment.
double encoder_stack_work(const struct encoder_stack *stack, size_t width, size_t mlp_weights, size_t length);
