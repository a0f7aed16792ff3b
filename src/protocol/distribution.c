#include "protocol/distribution.h"

#include <math.h>

#include "protocol/printing.h"

static double as_printed(double probability) {
    if (probability < 1e-290) { // the scale below would overflow
        return 0;
    }
    const double scale = pow(10, PRINTED_DIGITS - 1 - floor(log10(probability)));
    return round(probability * scale) / scale;
}

void distribution_round(struct distribution *out, const double *probabilities, size_t count) {
    out->count = count;
    for (size_t i = 0; i < count; i++) {
        out->values[i] = as_printed(clamp_to_unit(probabilities[i]));
    }
    out->top = likeliest_option(out->values, count);
}

double choice_confidence(const struct distribution *p) {
    const double n = (double)p->count;
    return p->count < 2 ? 1 : clamp_to_unit((n * p->values[p->top] - 1) / (n - 1));
}

// Returns 1 - d / u. d is the mean distance from the likeliest level, and u is a uniform distribution's from its
// middle.
double score_confidence(const struct distribution *p) {
    const double n = (double)p->count;
    double distance = 0;
    for (size_t i = 0; i < p->count; i++) {
        distance += p->values[i] * fabs((double)i - (double)p->top);
    }
    return p->count < 2 ? 1 : clamp_to_unit(1 - distance / (p->count % 2 ? (n * n - 1) / (4 * n) : n / 4));
}

double expected_level(const struct distribution *p) {
    double sum = 0;
    for (size_t i = 0; i < p->count; i++) {
        sum += (double)i * p->values[i];
    }
    return fmin(sum, (double)p->count - 1);
}
