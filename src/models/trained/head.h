// What training learns on top of a frozen encoder, and the arithmetic that applies it. An embedding is standardized
// into features. Each question is a logistic regression on those. Their Mahalanobis distance from the training rows is
// the state's novelty.
#pragma once

#include <stddef.h>

enum { TRAINED_MAX_WIDTH = 4096 };

// A state has width + 1 features, of which the last is always 1.
struct trained_head {
    size_t width;
    const float *mean;    // [width]
    const float *scale;   // [width]
    const float *weights; // [option][feature], with every question's options in turn
    size_t option_count;
    const double *thresholds; // [question] a less likely answer needs review; INFINITY if every answer does
    const float *cholesky;    // the factor of the features' second moments: its lower triangle, row after row
    double novelty_limit;     // the answers about a state of greater novelty need review
};

static inline size_t triangle_size(size_t side) {
    return side * (side + 1) / 2;
}

// `features` may be the embedding itself.
void trained_standardize(float *features, const struct trained_head *head, const float *embedding);

// Returns |z|^2, where cholesky * z = features.
float trained_novelty(const float *cholesky, const float *features, size_t feature_count);
