// Laya: a ModernBERT encoder under a small transformer that gives one logit at each option's MASK, in the row
//     CLS {kind} question: {instructions} SEP MASK {option} MASK {option} ... SEP {state} SEP
// model.c reads the files, question.c turns a question into tokens, and rounds.c lays out rows and reads their logits.
// routing.c picks the English or the multilingual weights, and extras.c adds the fields of Laya's own server.
#pragma once

#include "models/common/prompt.h"
#include "models/common/window.h"

#define LAYA_CONFIG_FILE "rl_agent_config.json"

enum { LAYA_KINDS = 3, LAYA_BUCKETS = 4 };

// The act head, which runs on the host.
struct laya_action {
    size_t width; // the encoder's
    size_t count;
    const float *hidden; // [256, width + 4]
    const float *hidden_bias;
    const float *output; // [count, 256]
    const float *output_bias;
};

struct laya {
    struct vocabulary vocabulary;
    struct window window;
    size_t head_max_len;                           // the tokens that instructions and options shared in training
    double temperatures[LAYA_KINDS][LAYA_BUCKETS]; // by kind and laya_bucket()
    struct pick picks[QUESTION_MAX_OPTIONS];       // every row's picks are the first of these
    struct laya_action *action;                    // NULL without --extras
};

static inline size_t laya_bucket(size_t option_count) {
    return option_count <= 2 ? 0 : option_count <= 5 ? 1 : option_count <= 10 ? 2 : 3;
}

struct laya_question {
    struct tokens heading;  // the kind and the instructions
    struct tokens *options; // in request order, without their MASKs
    uint8_t *order;         // the option that each place of the row shows
    bool partial;           // a text is too long for any row, and counting stopped there
};

// Checks Laya's own fields of the question, and encodes its texts.
bool laya_encode_question(struct laya_question *out, struct prompt *prompt, const struct question *question);

bool laya_prepare(struct decision *decision, const struct layout *layout, struct error *error);
bool laya_finish(struct decision *decision, const struct layout *layout, const float *readouts, struct error *error);

bool laya_find_variants(struct variants *variants, struct origin origin, struct error *error);
bool laya_route(struct route *route, const struct variants *variants, const struct request *request,
                struct error *error);

// Turns a head that gives logits into one that gives vectors, and a row into one that also reads its first token.
void laya_declare_action(struct laya_action *action, struct net_spec *net, struct settings_scope config);
bool laya_read_first_token(struct segment *row, const struct laya_action *action, struct arena *arena);

// Takes such a row's pieces, and returns those after them, or NULL when out of memory. `act_input` may be NULL.
const float *laya_unpack_row(float *logits, const float **act_input, const float *pieces, size_t option_count,
                             const struct laya_action *action, struct arena *arena);

// What that gave for the question's last row.
const float *laya_act_input(const struct decision *decision, size_t question);

bool laya_read_weights(struct layout *layout, const struct weights *weights, struct arena *arena, struct error *error);
bool laya_add_extras(struct decision *decision, const struct layout *layout, const struct route *route);
