// Learns one question. Cross-validation picks the penalty, and its held-out logits give the temperature. The weights
// are then fitted on all rows.
#pragma once

#include "base/reporter.h"
#include "base/thread_pool.h"
#include "dataset/eval/fit.h"
#include "dataset/train/features.h"

enum { NO_LABEL = UINT8_MAX };
_Static_assert((int)QUESTION_MAX_OPTIONS <= (int)NO_LABEL, "a label is one byte");

struct lesson {
    // The caller sets these.
    const struct features *features;
    const uint8_t *labels; // [features->count] each row's option, or NO_LABEL
    size_t option_count;
    struct thread_pool *pool;
    const struct reporter *reporter;
    const char *task; // for the progress

    double penalty;
    double temperature;
};

// Writes weights[option][feature], with the temperature in them. Adds to `held_out` the probabilities that each
// labelled row got while its fold was held out, in the order of the rows.
bool lesson_learn(float *weights, struct samples *held_out, struct lesson *lesson, struct error *error);
