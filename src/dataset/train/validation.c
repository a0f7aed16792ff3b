// The penalties are tried from the strongest down, and each fit starts from its fold's last one. A penalty is judged by
// its held-out log loss at its own best temperature, so that it is chosen for how it ranks and not for how sure it is.
#include "dataset/train/validation.h"

#include <math.h>

#include "dataset/train/regression.h"
#include "models/common/softmax.h"

static const double penalties[] = {3, 1, 0.3, 0.1, 0.03, 0.01, 0.003};
static const double most_sharpness = 1e3; // the inverse of a temperature, and the inverse of its least value
enum { ALWAYS_TRIED = 4, NEWTON_STEPS = 40 };

struct search {
    struct lesson *lesson;
    struct regression *regression;
    size_t size; // of one set of weights
    struct row_list labelled;
    struct row_list fitted[FOLD_COUNT];
    struct row_list held[FOLD_COUNT];
    float *fold_weights; // [FOLD_COUNT][size]
    float *logits;       // [rows][options], held out
    float *best_weights; // the mean over the folds, at the best penalty so far
    float *best_logits;
};

// `folds` has a bit for each fold to take. The list's rows are NULL when out of memory.
static struct row_list list_rows(const struct lesson *lesson, unsigned folds, struct arena *arena) {
    uint32_t *rows = ARENA_NEW(arena, uint32_t, lesson->features->count);
    size_t count = 0;
    for (uint32_t row = 0; rows && row < lesson->features->count; row++) {
        rows[count] = row;
        count += lesson->labels[row] != NO_LABEL && folds >> lesson->features->folds[row] & 1;
    }
    return (struct row_list){rows, count};
}

static bool start_search(struct search *search, struct lesson *lesson, struct arena *arena) {
    const struct features *features = lesson->features;
    const size_t size = features->stride * regression_columns(lesson->option_count);
    *search = (struct search){
        .lesson = lesson,
        .regression = regression_create(features, lesson->labels, lesson->option_count, lesson->pool, arena),
        .size = size,
        .labelled = list_rows(lesson, ~0U, arena),
        .fold_weights = ARENA_NEW(arena, float, FOLD_COUNT *size),
        .logits = ARENA_NEW(arena, float, features->count * lesson->option_count),
        .best_weights = ARENA_NEW(arena, float, size),
        .best_logits = ARENA_NEW(arena, float, features->count * lesson->option_count),
    };
    bool ok = search->regression && search->labelled.rows && search->fold_weights && search->logits &&
              search->best_weights && search->best_logits;
    for (unsigned fold = 0; fold < FOLD_COUNT; fold++) {
        search->fitted[fold] = list_rows(lesson, ~(1U << fold), arena);
        search->held[fold] = list_rows(lesson, 1U << fold, arena);
        ok = ok && search->fitted[fold].rows && search->held[fold].rows;
    }
    return ok;
}

static void find_probabilities(double *out, const float *logits, size_t count, double temperature) {
    for (size_t i = 0; i < count; i++) {
        out[i] = logits[i];
    }
    softmax(out, count, temperature);
}

// The held-out loss, and its derivatives with respect to the sharpness.
struct slope {
    double loss;
    double first;
    double second;
};

// Labels are smoothed by one row's worth, as in Platt scaling. Otherwise a few rows that are all right would make the
// model certain of everything.
static struct slope measure_sharpness(const struct search *search, double sharpness) {
    const size_t count = search->lesson->option_count;
    const double smoothing = 2 / (double)(search->labelled.count + 2);
    struct slope slope = {0};
    for (size_t at = 0; at < search->labelled.count; at++) {
        const size_t row = search->labelled.rows[at];
        const float *logits = search->logits + row * count;
        double probabilities[QUESTION_MAX_OPTIONS];
        find_probabilities(probabilities, logits, count, 1 / sharpness);
        double target = (1 - smoothing) * logits[search->lesson->labels[row]];
        double mean = 0;
        double square = 0;
        size_t top = 0;
        for (size_t i = 0; i < count; i++) {
            target += smoothing / (double)count * logits[i];
            mean += probabilities[i] * logits[i];
            square += probabilities[i] * logits[i] * logits[i];
            top = logits[i] > logits[top] ? i : top;
        }
        slope.loss += sharpness * (logits[top] - target) - log(probabilities[top]);
        slope.first += mean - target;
        slope.second += square - mean * mean;
    }
    return slope;
}

// The loss is convex in the sharpness. Newton's method is kept between the values that are known to bracket the
// minimum.
static double fit_temperature(double *temperature, const struct search *search) {
    double low = 1 / most_sharpness;
    double high = most_sharpness;
    double sharpness = 1;
    struct slope slope = measure_sharpness(search, sharpness);
    for (size_t step = 0; step < NEWTON_STEPS; step++) {
        *(slope.first > 0 ? &high : &low) = sharpness;
        const double newton = sharpness - slope.first / fmax(slope.second, 1e-12);
        const double next = newton >= low && newton <= high ? newton : sqrt(low * high);
        if (fabs(next - sharpness) < 1e-3 * sharpness) {
            break;
        }
        sharpness = next;
        slope = measure_sharpness(search, sharpness);
    }
    *temperature = 1 / sharpness;
    return slope.loss;
}

static void report_fits(const struct search *search, size_t done) {
    const size_t rows = search->labelled.count;
    report_progress(search->lesson->reporter, search->lesson->task, rows * done / (COUNT_OF(penalties) * FOLD_COUNT),
                    rows);
}

static void keep_as_best(struct search *search) {
    float *spare = search->best_logits;
    search->best_logits = search->logits;
    search->logits = spare;
    memset(search->best_weights, 0, search->size * sizeof(float));
    for (size_t i = 0; i < FOLD_COUNT * search->size; i++) {
        search->best_weights[i % search->size] += search->fold_weights[i] / FOLD_COUNT;
    }
}

static void choose_penalty(struct search *search) {
    double best_loss = INFINITY;
    for (size_t i = 0; i < COUNT_OF(penalties); i++) {
        for (size_t fold = 0; fold < FOLD_COUNT; fold++) {
            float *weights = search->fold_weights + fold * search->size;
            report_fits(search, i * FOLD_COUNT + fold);
            regression_fit(weights, search->regression, search->fitted[fold], penalties[i]);
            regression_predict(search->logits, search->regression, weights, search->held[fold]);
        }
        double temperature;
        const double loss = fit_temperature(&temperature, search);
        if (i == 0 || loss < best_loss) {
            best_loss = loss;
            search->lesson->penalty = penalties[i];
            search->lesson->temperature = temperature;
            keep_as_best(search);
        } else if (i + 1 >= ALWAYS_TRIED) {
            return;
        }
    }
}

static bool add_samples(struct samples *samples, const struct search *search) {
    const struct lesson *lesson = search->lesson;
    for (size_t at = 0; at < search->labelled.count; at++) {
        const uint32_t row = search->labelled.rows[at];
        struct sample *sample = samples_add(samples);
        if (!sample) {
            return false;
        }
        *sample = (struct sample){.label = lesson->labels[row], .record = row};
        find_probabilities(sample->probabilities, search->best_logits + row * lesson->option_count,
                           lesson->option_count, lesson->temperature);
    }
    return true;
}

bool lesson_learn(float *weights, struct samples *held_out, struct lesson *lesson, struct error *error) {
    struct arena arena = {0};
    struct search search;
    bool ok = start_search(&search, lesson, &arena);
    if (ok) {
        choose_penalty(&search);
        regression_fit(search.best_weights, search.regression, search.labelled, lesson->penalty);
        report_fits(&search, COUNT_OF(penalties) * FOLD_COUNT);
        const size_t columns = regression_columns(lesson->option_count);
        for (size_t option = 0; option < lesson->option_count; option++) {
            for (size_t i = 0; i <= lesson->features->width; i++) {
                *weights++ = (float)(search.best_weights[i * columns + option] / lesson->temperature);
            }
        }
        ok = add_samples(held_out, &search);
    }
    arena_free(&arena);
    return ok || FAIL_MEMORY(error);
}
