// The training rows' features, their folds for cross-validation, and the matrix product that every fit is made of.
#pragma once

#include <stdint.h>

#include "base/bytes.h"
#include "base/error.h"
#include "models/trained/head.h"

enum {
    FOLD_COUNT = 5,
    PRODUCT_ROWS = 4,     // a product's rows are a multiple of this
    PRODUCT_COLUMNS = 16, // and its columns of this
    BLOCK_ROWS = 64,      // training rows that are multiplied at once
};

// A matrix with a row for each training row. It is empty when zeroed.
struct features {
    size_t width;  // of an embedding
    size_t stride; // floats in a row: width + 1 features, and then zeros up to a multiple of PRODUCT_COLUMNS
    size_t count;
    struct bytes values;
    uint32_t *originals; // [count] the first row with the same embedding, once features_assign_folds has run
    uint8_t *folds;      // [count]
};

static inline float *features_row(const struct features *features, size_t row) {
    return (float *)features->values.data + row * features->stride;
}

// Adds a row that holds an embedding's bytes. Returns false when out of memory.
bool features_add(struct features *features, struct str embedding);

// Deals the distinct rows to the folds, class by class, and sets how many those are. Equal rows share a fold, so that
// no row is scored by a fit on its copy.
bool features_assign_folds(size_t *distinct_count, struct features *features, const uint8_t *classes,
                           struct arena *arena, struct error *error);

// Sets the head's width, mean and scale, and turns each row's embedding into features whose mean squared length is 1.
bool features_standardize(struct trained_head *head, struct features *features, struct arena *arena,
                          struct error *error);

// Copies `count` of the rows into a block of BLOCK_ROWS, and zeroes the rest of it.
void features_gather(float *block, const struct features *features, const uint32_t *rows, size_t count);

// The value at (row, column) is values[row * row_step + column * column_step].
struct strided {
    const float *values;
    size_t row_step;
    size_t column_step;
};

// out[rows][columns] += left[rows][depth] * right[depth][columns]. Each sum is taken in order, on any CPU.
void add_product(float *out, struct strided left, const float *right, size_t rows, size_t depth, size_t columns);
