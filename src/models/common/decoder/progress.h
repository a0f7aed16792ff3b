// A request on its way through a decoder: its prompts' tokens, from prepare to the last finish.
#pragma once

#include "models/common/decoder/decoder.h"

// A heading and the state, which one or more questions continue.
struct context {
    struct tokens heading;
    struct state_cut cut;      // of its first question. Another's differs only if both keep a prefix of the state
    size_t state_length;       // as much of the state as all of its questions keep
    const struct segment *end; // in the plan that is being made, or NULL
};

// A choice with more options than labels is asked in groups, and then once more with each group's winner: the final.
enum stage { STAGE_ONLY, STAGE_GROUPS, STAGE_FINAL, STAGE_ANSWERED };

struct asked {
    struct question_prompt question_prompt;
    struct tokens heading;
    struct context *context;
    struct state_cut cut;
    enum stage stage;
    size_t group_count;
    uint8_t winners[DECODER_MIN_LABELS];
    double fit_mass; // of options asked one by one: the sum of their probabilities of "yes"
};

struct progress {
    const struct decoder *decoder;
    struct window window;
    bool is_chained;
    const struct layout *layout;
    // At most one of the two is not empty. No truncation cuts them.
    struct pictured leading_images;
    struct pictured state_front; // up to the state's last image
    struct tokens state;         // the rest of it
    struct turns turns;          // in that rest
    struct tokens after_state;   // as encoded after the whole state
    struct asked *questions;
    struct context *contexts;
    size_t context_count;
};

static inline size_t pictured_length(const struct progress *progress) {
    return progress->leading_images.length + progress->state_front.length;
}

// Groups differ in size by one at most. `group` may be the count, for the end of the last.
static inline size_t group_start(const struct asked *asked, const struct question *question, size_t group) {
    return group * question->option_count / asked->group_count;
}

// The prompts of the question's present stage.
static inline size_t prompt_count(const struct asked *asked, const struct question *question) {
    if (asked->stage == STAGE_ONLY) {
        return asked->question_prompt.is_one_by_one ? question->option_count : 1;
    }
    return asked->stage == STAGE_GROUPS ? asked->group_count : asked->stage == STAGE_FINAL;
}

// Plans the present stage of every question, and counts its tokens.
bool decoder_plan(struct decision *decision, struct error *error);
