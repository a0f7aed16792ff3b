// Rounds probabilities as they will be printed. The choice, the score and the confidence are derived from the rounded
// values, so that a client can recompute them.
#pragma once

#include "types/request.h"

struct distribution {
    double values[QUESTION_MAX_OPTIONS];
    size_t count;
    size_t top; // the first index of the largest value
};

void distribution_round(struct distribution *out, const double *probabilities, size_t count);

double choice_confidence(const struct distribution *p);
double score_confidence(const struct distribution *p);
double expected_level(const struct distribution *p);

static inline double clamp_to_unit(double value) {
    return value > 1 ? 1 : value > 0 ? value : 0;
}

// Returns the first index of the largest probability.
static inline size_t likeliest_option(const double *probabilities, size_t count) {
    size_t top = 0;
    for (size_t i = 1; i < count; i++) {
        top = probabilities[i] > probabilities[top] ? i : top;
    }
    return top;
}
