// Laya: a ModernBERT encoder under a small transformer that gives one logit at each option's MASK, in the sequence
//     CLS {kind} question: {instructions} SEP MASK {option} MASK {option} ... SEP {state} SEP
// model.c reads the files, routing.c picks the English or the multilingual weights, and tournament.c builds the
// sequences and reads their logits.
#pragma once

#include "models/common/prompt.h"
#include "models/common/window.h"
#include "models/laya/act_head.h"

#define LAYA_CONFIG_FILE "rl_agent_config.json"

enum { LAYA_KINDS = 3, LAYA_BUCKETS = 4 };

struct laya {
    struct vocabulary vocabulary;
    struct window window;
    size_t head_max_len;                           // the tokens that instructions and options shared in training
    double temperatures[LAYA_KINDS][LAYA_BUCKETS]; // by kind and laya_bucket()
    struct pick picks[QUESTION_MAX_OPTIONS];       // every sequence uses a prefix of these
    bool is_parallel;     // the options share their positions, and cannot see each other in the encoder
    struct act_head *act; // NULL without the `extras` option
};

static inline size_t laya_bucket(size_t option_count) {
    return option_count <= 2 ? 0 : option_count <= 5 ? 1 : option_count <= 10 ? 2 : 3;
}

bool laya_prepare(struct decision *decision, const struct layout *layout, struct error *error);
bool laya_finish(struct decision *decision, const struct layout *layout, const float *readouts, struct error *error);

bool laya_find_variants(struct variants *variants, struct origin origin, struct error *error);
bool laya_route(struct route *route, const struct variants *variants, const struct request *request,
                struct error *error);

bool laya_add_extras(struct decision *decision, const struct layout *layout, const struct route *route);
