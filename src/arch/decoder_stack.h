// What decoders have in common: an embedding, and layers of a token mixer and a gated MLP, each behind a norm. A
// decoder's own file reads its config into a decoder_config, and says which tensors make each layer.
#pragma once

#include "arch/head.h"

// The private config of a decoder's backbone.
struct decoder_config {
    struct mixer_spec attention; // the two mixers, without a layer's tensors
    struct mixer_spec recurrent;
    bool layer_has_attention[BACKBONE_MAX_LAYERS]; // the other layers are recurrent
    enum norm_kind norm;
    double theta;
    bool ties_embedding;
};

struct decoder_layer {
    enum mixer_kind kind;
    struct linear *mixer_in; // with its norm
    struct mixer *mixer;
    struct linear *mixer_out;
    struct linear *mlp_in; // with its norm and activation
    struct linear *mlp_out;
};

// Activations for all tokens, or for the read ones.
struct decoder_activations {
    struct buffer *residual;
    struct buffer *mixed[MIXER_KINDS];
    struct buffer *mlp;
};

struct decoder_stack {
    size_t width;
    size_t mlp_width;
    size_t layer_count;
    struct norm_spec norm;                 // without a weight
    struct mixer_spec mixers[MIXER_KINDS]; // without a layer's tensors; zeroed for a kind that no layer has
    const char *const *prefixes;           // see struct decoder_format
    const char *prefix;                    // the one that the checkpoint uses
    const struct tensor *embedding_weight; // while loading
    struct table *embedding;
    struct feature_pool *features; // NULL for text alone
    struct buffer *projected[MIXER_KINDS];
    struct decoder_activations tokens;
    struct decoder_activations reads;
    struct decoder_layer layers[BACKBONE_MAX_LAYERS];
};

// The layer that is being loaded.
struct decoder_place {
    struct loader *loader;
    struct decoder_stack *stack;
    size_t layer;
};

// The names of a layer's modules, apart from the mixer's own.
struct decoder_names {
    const char *mixer_norm;
    const char *mixer_out;
    const char *mlp_norm;
    const char *gate;
    const char *up;
    const char *down;
};

// How a backbone's checkpoints are laid out.
struct decoder_format {
    const char *const *prefixes; // that its tensors, or an adapter's, may have. Ends with NULL
    const char *final_norm;
    const char *attention_fields; // the config's keys that shape each mixer, for messages
    const char *recurrent_fields;
    void (*load_layer)(struct decoder_place place, struct mixer_spec mixer); // ends with decoder_load_layer
};

const struct tensor *decoder_find(struct decoder_place place, const char *name, struct tensor_shape shape);
const struct tensor *decoder_find_vector(struct decoder_place place, const char *name, size_t size);

// Appends the weight of a module whose input is the residual.
void decoder_append_rows(struct matrix *matrix, struct decoder_place place, const char *module, size_t rows);

void decoder_load_layer(struct decoder_place place, const struct matrix *projections, struct mixer_spec mixer,
                        const struct decoder_names *names);

struct backbone_output decoder_stack_load(struct decoder_stack *stack, struct loader *loader,
                                          const struct net_spec *spec, const struct decoder_format *format);

forward_function decoder_stack_forward;
double decoder_stack_work(const void *backbone, size_t first, size_t length);
