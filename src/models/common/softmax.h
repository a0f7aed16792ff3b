// Turns logits into probabilities.
#pragma once

#include <math.h>
#include <stddef.h>

static inline double sigmoid(double logit) {
    return 1 / (1 + exp(-logit));
}

// log(1 + e^value), without overflow.
static inline double softplus(double value) {
    return fmax(value, 0) + log1p(exp(-fabs(value)));
}

// Works in place. The values must be finite.
static inline void softmax(double *values, size_t count, double temperature) {
    double largest = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        largest = fmax(largest, values[i]);
    }
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        values[i] = exp((values[i] - largest) / temperature);
        sum += values[i];
    }
    for (size_t i = 0; i < count; i++) {
        values[i] /= sum;
    }
}
