// Laya's act head runs on the host, and gives the act_probability of the `extras` option. The head needs the first
// token's hidden state, so with it the network returns vectors: for each option a piece that starts with its logit,
// and then that hidden state.
#pragma once

#include "models/common/family.h"

struct act_head {
    size_t width; // the encoder's
    size_t count;
    const float *hidden; // [256, width + 4]
    const float *hidden_bias;
    const float *output; // [count, 256]
    const float *output_bias;
};

// Turns the network's head from one that gives logits into one that gives vectors.
void act_head_declare(struct act_head *act, struct net_spec *net, struct settings_scope config);
bool act_head_read_weights(struct act_head *act, const struct weights *weights, struct arena *arena,
                           struct error *error);

// Makes a sequence also read its first token.
bool act_head_add_read(struct segment *sequence, const struct act_head *act, struct arena *arena);

// Splits a sequence's readouts into its logits and, unless `act_input` is NULL, the head's input. Returns the next
// sequence's readouts, or NULL when out of memory.
const float *act_head_unpack(float *logits, const float **act_input, const float *pieces, size_t option_count,
                             const struct act_head *act, struct arena *arena);

double act_probability(const struct act_head *act, const float *input);
