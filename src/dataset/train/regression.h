// Multinomial logistic regression with an L2 penalty, fitted by L-BFGS. The result depends on the rows and their order
// alone, and not on the number of threads.
#pragma once

#include "base/numbers.h"
#include "base/thread_pool.h"
#include "dataset/train/features.h"

// The memory for fitting one question. Its weights are [features->stride][regression_columns(option_count)].
struct regression;

static inline size_t regression_columns(size_t option_count) {
    return round_up(option_count, PRODUCT_COLUMNS);
}

// `labels` holds each row's option. Returns NULL when out of memory.
struct regression *regression_create(const struct features *features, const uint8_t *labels, size_t option_count,
                                     struct thread_pool *pool, struct arena *arena);

struct row_list {
    const uint32_t *rows;
    size_t count;
};

// Moves the weights from where they are to the minimum of: the rows' summed log loss + penalty / 2 * |weights|^2.
void regression_fit(float *weights, struct regression *regression, struct row_list rows, double penalty);

// Writes the listed rows of `logits`, which is [features->count][option_count].
void regression_predict(float *logits, struct regression *regression, const float *weights, struct row_list rows);
