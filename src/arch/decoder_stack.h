// What decoders have in common: an embedding, and layers of a mixer and a gated MLP, each behind a norm.
// A decoder's backbone is this struct; its own file only says which tensors make each layer.
#pragma once

#include "arch/backbone.h"

enum { DECODER_MAX_LAYERS = 256 };

struct decoder_layer {
    enum mixer_kind kind;
    struct linear *mixer_in; // with its norm
    struct mixer *mixer;
    struct linear *mixer_out;
    struct linear *mlp_in; // with its norm and activation
    struct linear *mlp_out;
};

// Activations for one count of rows.
struct decoder_rows {
    struct buffer *stream;
    struct buffer *mixed[MIXER_KINDS];
    struct buffer *mlp;
};

struct decoder_stack {
    // Set before decoder_stack_begin, with each layer's kind.
    size_t width;
    size_t mlp_width;
    size_t layer_count;
    size_t vocabulary_size;
    struct norm_spec norm;                 // without a weight
    struct mixer_spec mixers[MIXER_KINDS]; // without a layer's tensors; zeroed for a kind that no layer has
    const char *const *prefixes;           // that its tensors, or an adapter's, may have. Ends with NULL

    const char *prefix;                    // the one that they have
    const struct tensor *embedding_weight; // while loading
    struct table *embedding;
    struct feature_pool *features; // NULL for text alone
    struct buffer *projected[MIXER_KINDS];
    struct decoder_rows tokens;
    struct decoder_rows reads;
    struct decoder_layer layers[DECODER_MAX_LAYERS];
};

// Where in the files a layer is being read.
struct decoder_place {
    struct loader *loader;
    struct decoder_stack *stack;
    size_t layer;
};

// A layer's modules beside its mixer's own.
struct decoder_names {
    const char *mixer_norm;
    const char *mixer_out;
    const char *mlp_norm;
    const char *gate;
    const char *up;
    const char *down;
};

// Loads the embedding and the buffers.
void decoder_stack_begin(struct decoder_stack *stack, struct loader *loader, const struct net_spec *spec, double theta);

const struct tensor *decoder_find(struct decoder_place place, const char *name, struct tensor_shape shape);
const struct tensor *decoder_find_vector(struct decoder_place place, const char *name, size_t size);

// Appends a module that reads the stream.
void decoder_append_rows(struct matrix *matrix, struct decoder_place place, const char *module, size_t rows);

void decoder_load_layer(struct decoder_place place, const struct matrix *projections, struct mixer_spec mixer,
                        const struct decoder_names *names);

struct backbone_end decoder_stack_end(struct decoder_stack *stack, struct loader *loader, const struct net_spec *spec,
                                      const char *final_norm, bool ties_embedding);

forward_function decoder_stack_forward;
double decoder_stack_work(const void *backbone, size_t first, size_t length);
