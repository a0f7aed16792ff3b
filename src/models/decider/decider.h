// Decider: a Qwen3.5 tuned whole, as the decider-ai package serves it. There is no chat template:
//     Context:\n{state}\n\nQuestion: {instructions}\nOptions:\n(A) {option}\n(B) {option}\nAnswer: (
#pragma once

#include "models/common/decoder/decoder.h"

// max(least, base + slope ln n), for a prompt with n options.
struct temperature {
    double base;
    double slope;
    double least;
};

// A decoder's `own`.
struct decider {
    struct temperature temperatures[QUESTION_NOUL + 1];
    bool isolates_levels;
    struct tokens lead; // "\n("
};

extern const struct decoder_style decider_style;

void decider_write_state(struct writer *writer, const struct json *state);
bool decider_prepare(struct decision *decision, const struct layout *layout, struct error *error);
bool decider_add_extras(struct decision *decision, const struct layout *layout, const struct route *route);
