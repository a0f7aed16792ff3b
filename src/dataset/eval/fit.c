// The logits are slope * log(p) + bias, so the loss is convex in (biases, slope), and Newton's method finds its
// minimum. Only options that some record is labelled with take part. Of any other option the records say only that it
// is rare in this file, and a fit would erase a catch-all such as "other".
#include "dataset/eval/fit.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "client/client.h"
#include "models/common/softmax.h"

enum { MAX_STEPS = 100, MAX_HALVINGS = 40, SEARCH_STEPS = 30, MAX_SIZE = QUESTION_MAX_OPTIONS + 1 };

// The inverse variance of a Gaussian prior around "no change". Without it, labels that are all right would send a
// value to infinity.
static const double prior_weight = 0.25;
static const double least_slope = 1e-3; // a model that is worse than chance is flattened, never reversed
static const double tolerance = 1e-10;
static const double most_sharpening = 2;
static const double sharpening_prior_weight = 16; // on its logarithm

struct problem {
    const struct samples *samples;
    struct fold fold;
    bool is_labelled[QUESTION_MAX_OPTIONS];
    size_t size;       // the labelled options' biases, then the slope
    size_t free_count; // how many of those values, from the first, may change
    double gradient[MAX_SIZE];
    double hessian[MAX_SIZE][MAX_SIZE]; // its lower triangle
};

static void add_derivatives(struct problem *problem, const double *q, const double *x, size_t label) {
    const size_t slope = problem->size - 1;
    double mean = 0;
    for (size_t i = 0; i < slope; i++) {
        mean += q[i] * x[i];
    }
    problem->gradient[slope] += mean - x[label];
    for (size_t i = 0; i < slope; i++) {
        problem->gradient[i] += q[i] - (i == label);
        for (size_t j = 0; j <= i; j++) {
            problem->hessian[i][j] -= q[i] * q[j];
        }
        problem->hessian[i][i] += q[i];
        problem->hessian[slope][i] += q[i] * (x[i] - mean);
        problem->hessian[slope][slope] += q[i] * (x[i] - mean) * (x[i] - mean);
    }
}

static double loss_at(struct problem *problem, const double *point, bool with_derivatives) {
    const size_t slope = problem->size - 1;
    double loss = 0;
    for (size_t i = 0; i < problem->size; i++) {
        const double offset = point[i] - (i == slope);
        loss += prior_weight * offset * offset / 2;
        if (with_derivatives) {
            problem->gradient[i] = prior_weight * offset;
            memset(problem->hessian[i], 0, sizeof problem->hessian[i]);
            problem->hessian[i][i] = prior_weight;
        }
    }
    for (size_t index = 0; index < problem->samples->count; index++) {
        const struct sample *sample = sample_at(problem->samples, index);
        if (!is_fitted_on(sample, problem->fold)) {
            continue;
        }
        double x[MAX_SIZE] = {0};
        double q[MAX_SIZE] = {0};
        size_t label = 0;
        for (size_t option = 0, i = 0; option < problem->samples->option_count; option++) {
            if (problem->is_labelled[option]) {
                label = option == sample->label ? i : label;
                x[i] = calibration_logit(sample->probabilities[option]);
                q[i] = point[slope] * x[i] + point[i];
                i++;
            }
        }
        softmax(q, slope, 1);
        loss -= log(q[label]);
        if (with_derivatives) {
            add_derivatives(problem, q, x, label);
        }
    }
    return loss;
}

// Solves hessian * step = gradient by Cholesky's method, in the Hessian's place. The prior keeps it positive definite.
static void solve(double *step, struct problem *problem) {
    double(*factor)[MAX_SIZE] = problem->hessian;
    const size_t count = problem->free_count;
    for (size_t i = 0; i < count; i++) {
        step[i] = problem->gradient[i];
        for (size_t j = 0; j <= i; j++) {
            for (size_t k = 0; k < j; k++) {
                factor[i][j] -= factor[i][k] * factor[j][k];
            }
            factor[i][j] = j < i ? factor[i][j] / factor[j][j] : sqrt(factor[i][i]);
            step[i] = j < i ? step[i] - factor[i][j] * step[j] : step[i] / factor[i][i];
        }
    }
    for (size_t i = count; i-- > 0;) {
        for (size_t j = i + 1; j < count; j++) {
            step[i] -= factor[j][i] * step[j];
        }
        step[i] /= factor[i][i];
    }
}

static void minimise(double *point, struct problem *problem) {
    for (size_t steps = 0; steps < MAX_STEPS; steps++) {
        const double loss = loss_at(problem, point, true);
        double step[MAX_SIZE] = {0};
        solve(step, problem);
        double next[MAX_SIZE] = {0};
        double next_loss = INFINITY;
        for (int halvings = 0; halvings < MAX_HALVINGS && !(next_loss <= loss); halvings++) {
            for (size_t i = 0; i < problem->size; i++) {
                next[i] = point[i] - ldexp(step[i], -halvings);
            }
            next_loss = loss_at(problem, next, false);
        }
        if (next_loss <= loss) {
            memcpy(point, next, sizeof next);
        }
        if (!(loss - next_loss > tolerance * (1 + loss))) {
            return;
        }
    }
}

// Every logit is scaled by `factor`.
static void make_adjustment(struct adjustment *adjustment, const struct problem *problem, const double *point,
                            double factor) {
    adjustment->temperature = 1 / (factor * point[problem->size - 1]);
    for (size_t option = 0, i = 0; option < problem->samples->option_count; option++) {
        adjustment->is_unlabelled[option] = !problem->is_labelled[option];
        adjustment->biases[option] = problem->is_labelled[option] ? factor * point[i++] : 0;
    }
}

// Returns the log loss of the answer's own probability, with every logit scaled by exp(sharpening).
static double answer_loss(const struct problem *problem, const double *point, double sharpening) {
    const struct samples *samples = problem->samples;
    struct adjustment adjustment;
    make_adjustment(&adjustment, problem, point, exp(sharpening));
    double loss = sharpening_prior_weight * sharpening * sharpening / 2;
    for (size_t index = 0; index < samples->count; index++) {
        const struct sample *sample = sample_at(samples, index);
        if (!is_fitted_on(sample, problem->fold)) {
            continue;
        }
        double q[QUESTION_MAX_OPTIONS];
        memcpy(q, sample->probabilities, samples->option_count * sizeof *q);
        adjustment_apply(q, samples->option_count, &adjustment);
        const size_t top = likeliest_option(q, samples->option_count);
        loss -= calibration_logit(top == sample->label ? q[top] : 1 - q[top]);
    }
    return loss;
}

// Among many options, the few records whose label is far down the ranking flatten the fit. The answer's probability,
// which thresholds are put on, then comes out too low. One factor on all logits corrects that, and keeps their ranking.
static double find_sharpening(const struct problem *problem, const double *point) {
    double low = -log(most_sharpening);
    double high = log(most_sharpening);
    for (size_t step = 0; step < SEARCH_STEPS; step++) {
        const double third = (high - low) / 3;
        if (answer_loss(problem, point, low + third) < answer_loss(problem, point, high - third)) {
            high -= third;
        } else {
            low += third;
        }
    }
    return exp((low + high) / 2);
}

bool fit_adjustment(struct adjustment *adjustment, const struct samples *samples, struct fold fold,
                    struct error *error) {
    struct problem *problem = calloc(1, sizeof *problem);
    if (!problem) {
        return FAIL_MEMORY(error);
    }
    size_t slope = 0;
    for (size_t index = 0; index < samples->count; index++) {
        const struct sample *sample = sample_at(samples, index);
        if (is_fitted_on(sample, fold) && !problem->is_labelled[sample->label]) {
            problem->is_labelled[sample->label] = true;
            slope++;
        }
    }
    problem->samples = samples;
    problem->fold = fold;
    problem->size = problem->free_count = slope + 1;
    double point[MAX_SIZE] = {0};
    minimise(point, problem);
    if (point[slope] < least_slope) {
        point[slope] = least_slope;
        problem->free_count--;
        minimise(point, problem);
    }
    const double sharpening = slope > 2 ? find_sharpening(problem, point) : 1; // two options need none
    make_adjustment(adjustment, problem, point, sharpening);
    free(problem);
    return true;
}
