// Measures one question's answers: accuracy, losses, reliability, thresholds and the confusion matrix.
#pragma once

#include "dataset/eval/fit.h"

enum { RELIABILITY_BINS = 10, COVERAGE_POINTS = 200, MAX_SURE_ERRORS = 20 };

struct bin {
    size_t count;
    double probability; // the mean of the answers' probabilities
    double accuracy;
};

// A threshold, and the records whose probability reaches it. Where no threshold will do, count is 0.
struct cutoff {
    double threshold;
    size_t count;
    size_t right;
};

// One record's wrong answer.
struct wrong_answer {
    size_t record;
    size_t label;
    size_t answer;
    double probability;
};

struct metrics {
    size_t count;
    size_t right;
    size_t commonest; // records with the commonest label
    double brier;
    double log_loss;
    double calibration_error;
    struct bin bins[RELIABILITY_BINS];
    struct cutoff cutoff; // the lowest threshold on the answer's probability that reaches the precision
    struct cutoff curve[COVERAGE_POINTS + 1]; // from the highest threshold to the lowest
    size_t curve_count;
    struct wrong_answer surest[MAX_SURE_ERRORS]; // the likeliest first, and of equals the earliest
    size_t surest_count;

    size_t option_count;
    size_t *confusion;             // [label][answer]
    struct cutoff *option_cutoffs; // the same, on each option's own probability
};

// A noul's Brier score counts one side.
bool metrics_measure(struct metrics *metrics, const struct samples *samples, bool is_noul, double precision,
                     struct arena *arena, struct error *error);

size_t metrics_labelled(const struct metrics *metrics, size_t option);
size_t metrics_answered(const struct metrics *metrics, size_t option);

// A cell of the confusion matrix, off its diagonal.
struct mistake {
    size_t label;
    size_t answer;
    size_t count;
};

// Finds up to `most` mistakes, commonest first. Returns their count.
size_t metrics_mistakes(struct mistake *mistakes, size_t most, const struct metrics *metrics);

// Returns an end of Wilson's 95% interval for a share: `side` is -1 or 1.
double wilson_bound(size_t right, size_t count, int side);

static inline double share_of(size_t part, size_t whole) {
    return whole ? (double)part / (double)whole : 0;
}
