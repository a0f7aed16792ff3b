// Calibrated probabilities for each question of a request, in request order.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/str.h"

struct span {
    size_t label;
    size_t start; // code points; the end is exclusive
    size_t end;
    struct str text;
    double probability;
};

struct answer {
    double *probabilities;       // one for each of the question's options; they sum to 1
    size_t dropped_state_tokens; // above 0 only where the user asked for truncation
    bool is_dropped_estimate;    // the middle of a huge state was never tokenized
    bool lost_start;             // the dropped tokens include a conversation's oldest turns
    bool lost_end;               // the dropped tokens include the state's end, or other members' end
    bool is_calibrated;          // by the user's calibration file
    bool needs_review;           // the model does not trust this answer
    struct str extras;           // the model's own members: see models/common/extras.h

    // Labels' probabilities are independent. For a span question, each is the largest over the words.
    double threshold;
    const struct span *spans;
    size_t span_count;
    const char *span_head; // static; NULL where the model has only one
};

// One of the request's images, as the model saw it.
struct answer_image {
    unsigned width;
    unsigned height;
    unsigned tokens;
    unsigned unscaled_tokens; // what the model's own rule gives, if the user's limit scaled it down; otherwise 0
};

struct answers {
    struct answer *items;
    size_t input_tokens;
    bool has_calibration;              // the user gave a file for this model
    bool has_review;                   // the model says of each answer whether it needs review
    const struct answer_image *images; // one for each of the request's
    size_t image_count;
    struct str extras;
};
