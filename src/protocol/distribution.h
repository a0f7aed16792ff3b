// Probabilities as a client will read them. All else is derived from these, so that a client can recompute it.
#pragma once

#include "types/request.h"

struct distribution {
    double values[QUESTION_MAX_OPTIONS];
    size_t count;
    size_t top; // the first index of the largest
};

void distribution_round(struct distribution *out, const double *probabilities, size_t count);

double choice_confidence(const struct distribution *p);
double score_confidence(const struct distribution *p);
double expected_level(const struct distribution *p);

static inline double clamp_to_unit(double value) {
    return value > 1 ? 1 : value > 0 ? value : 0;
}

// The first index of the largest.
static inline size_t likeliest_option(const double *probabilities, size_t count) {
    size_t top = 0;
    for (size_t i = 1; i < count; i++) {
        top = probabilities[i] > probabilities[top] ? i : top;
    }
    return top;
}
