// The second moments are summed once for each fold. Their sums over the other folds then give the factor that scores a
// fold, and their sum over all folds gives the model's. The constant feature makes the distance one from the mean.
#include "dataset/train/novelty.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"

// This share of the mean variance is added to each variance, so that few rows give a usable covariance too.
static const double shrinkage = 0.3;
static const double familiar_share = 0.95;

// The last factor is the model's own, for which no fold is held out.
struct work {
    const struct features *features;
    float *blocks[FOLD_COUNT];
    float *moments[FOLD_COUNT]; // [stride][stride]
    size_t row_counts[FOLD_COUNT];
    float *factors[FOLD_COUNT + 1];
    float *novelties; // [rows]
};

static void sum_moments(const void *job, size_t fold, unsigned thread) {
    (void)thread;
    const struct work *work = job;
    const struct features *features = work->features;
    float *block = work->blocks[fold];
    for (uint32_t row = 0; row < features->count;) {
        uint32_t rows[BLOCK_ROWS];
        size_t count = 0;
        for (; row < features->count && count < BLOCK_ROWS; row++) {
            rows[count] = row;
            count += features->folds[row] == fold;
        }
        features_gather(block, features, rows, count);
        add_product(work->moments[fold], (struct strided){block, 1, features->stride}, block, features->stride, count,
                    features->stride);
    }
}

static double moment_without(const struct work *work, size_t held_out, size_t i, size_t j) {
    double sum = 0;
    size_t count = 0;
    for (size_t fold = 0; fold < FOLD_COUNT; fold++) {
        sum += fold == held_out ? 0 : work->moments[fold][i * work->features->stride + j];
        count += fold == held_out ? 0 : work->row_counts[fold];
    }
    const size_t width = work->features->width;
    return sum / (double)count + (i == j && i < width ? shrinkage / (double)width : 0);
}

static void factor_and_score(const void *job, size_t held_out, unsigned thread) {
    (void)thread;
    const struct work *work = job;
    const struct features *features = work->features;
    float *factor = work->factors[held_out];
    for (size_t i = 0; i <= features->width; i++) {
        float *row = factor + triangle_size(i);
        for (size_t j = 0; j <= i; j++) {
            const float *other = factor + triangle_size(j);
            double rest = moment_without(work, held_out, i, j);
            for (size_t k = 0; k < j; k++) {
                rest -= (double)row[k] * other[k];
            }
            row[j] = (float)(j < i ? rest / other[j] : sqrt(fmax(rest, 1e-12)));
        }
    }
    for (size_t row = 0; row < features->count; row++) {
        if (features->folds[row] == held_out) {
            work->novelties[row] = trained_novelty(factor, features_row(features, row), features->width + 1);
        }
    }
}

static int compare_floats(const void *left, const void *right) {
    const float a = *(const float *)left;
    const float b = *(const float *)right;
    return (a > b) - (a < b);
}

bool novelty_fit(struct trained_head *head, bool *is_novel, const struct features *features, struct thread_pool *pool,
                 struct arena *arena, struct error *error) {
    const size_t count = features->count;
    struct arena scratch = {0};
    struct work work = {.features = features, .novelties = ARENA_NEW(&scratch, float, count)};
    float *sorted = ARENA_NEW(&scratch, float, count);
    work.factors[FOLD_COUNT] = ARENA_NEW(arena, float, triangle_size(features->width + 1));
    bool ok = work.novelties && sorted && work.factors[FOLD_COUNT];
    for (size_t fold = 0; fold < FOLD_COUNT; fold++) {
        work.blocks[fold] = ARENA_NEW(&scratch, float, BLOCK_ROWS * features->stride);
        work.moments[fold] = ARENA_NEW(&scratch, float, features->stride * features->stride);
        work.factors[fold] = ARENA_NEW(&scratch, float, triangle_size(features->width + 1));
        ok = ok && work.blocks[fold] && work.moments[fold] && work.factors[fold];
    }
    for (size_t row = 0; row < count; row++) {
        work.row_counts[features->folds[row]]++;
    }
    if (ok) {
        thread_pool_run(pool, sum_moments, &work, FOLD_COUNT);
        thread_pool_run(pool, factor_and_score, &work, FOLD_COUNT + 1);
        qsort(memcpy(sorted, work.novelties, count * sizeof *sorted), count, sizeof *sorted, compare_floats);
        head->cholesky = work.factors[FOLD_COUNT];
        head->novelty_limit = sorted[min_size((size_t)ceil(familiar_share * (double)(count + 1)), count) - 1];
        for (size_t row = 0; row < count; row++) {
            is_novel[row] = work.novelties[row] > head->novelty_limit;
        }
    }
    arena_free(&scratch);
    return ok || FAIL_MEMORY(error);
}
