#include "dataset/train/features.h"

#include <math.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/numbers.h"

bool features_add(struct features *features, struct str embedding) {
    features->width = embedding.size / sizeof(float);
    features->stride = round_up(features->width + 1, PRODUCT_COLUMNS);
    const size_t size = features->stride * sizeof(float);
    if (!bytes_reserve(&features->values, size)) {
        return false;
    }
    memcpy(memset(features_row(features, features->count++), 0, size), embedding.data, embedding.size);
    features->values.size += size;
    return true;
}

struct sort_key {
    uint32_t class;
    uint32_t row;
    uint64_t hash;
    struct str embedding;
};

static int compare_embeddings(const struct sort_key *a, const struct sort_key *b) {
    return a->hash != b->hash ? (a->hash > b->hash) - (a->hash < b->hash) : str_compare(a->embedding, b->embedding);
}

static int compare_keys(const void *left, const void *right) {
    const struct sort_key *a = left;
    const struct sort_key *b = right;
    const int order = a->class != b->class ? (a->class > b->class) - (a->class < b->class) : compare_embeddings(a, b);
    return order ? order : (a->row > b->row) - (a->row < b->row);
}

bool features_assign_folds(size_t *distinct_count, struct features *features, const uint8_t *classes,
                           struct arena *arena, struct error *error) {
    features->originals = ARENA_NEW(arena, uint32_t, features->count);
    features->folds = ARENA_NEW(arena, uint8_t, features->count);
    struct sort_key *keys = features->originals && features->folds ? calloc(features->count + 1, sizeof *keys) : NULL;
    if (!keys) {
        return FAIL_MEMORY(error);
    }
    for (uint32_t row = 0; row < features->count; row++) {
        const struct str embedding = {(const char *)features_row(features, row), features->width * sizeof(float)};
        keys[row] = (struct sort_key){0, row, hash_text(embedding), embedding};
    }
    qsort(keys, features->count, sizeof *keys, compare_keys);
    size_t distinct = 0;
    for (size_t i = 0; i < features->count; i++) {
        if (distinct == 0 || compare_embeddings(&keys[distinct - 1], &keys[i]) != 0) {
            keys[distinct] = keys[i];
            keys[distinct++].class = classes[keys[i].row];
        }
        features->originals[keys[i].row] = keys[distinct - 1].row;
    }
    qsort(keys, distinct, sizeof *keys, compare_keys);
    for (size_t i = 0; i < distinct; i++) {
        features->folds[keys[i].row] = (uint8_t)(i % FOLD_COUNT);
    }
    for (size_t row = 0; row < features->count; row++) {
        features->folds[row] = features->folds[features->originals[row]];
    }
    free(keys);
    *distinct_count = distinct;
    return true;
}

// An encoder that was not trained for embeddings has a few values that vary far more than the rest. The scale evens
// that out, but only in part, so that it never magnifies a value that hardly varies.
bool features_standardize(struct trained_head *head, struct features *features, struct arena *arena,
                          struct error *error) {
    const size_t width = features->width;
    float *mean = ARENA_NEW(arena, float, width);
    float *scale = ARENA_NEW(arena, float, width);
    double *sums = ARENA_NEW(arena, double, width);
    double *variances = ARENA_NEW(arena, double, width);
    if (!mean || !scale || !sums || !variances) {
        return FAIL_MEMORY(error);
    }
    for (size_t row = 0; row < features->count; row++) {
        const float *values = features_row(features, row);
        for (size_t i = 0; i < width; i++) {
            sums[i] += values[i];
            variances[i] += (double)values[i] * values[i];
        }
    }
    double usual = 0;
    for (size_t i = 0; i < width; i++) {
        const double average = sums[i] / (double)features->count;
        mean[i] = (float)average;
        variances[i] = fmax(variances[i] / (double)features->count - average * average, 1e-20);
        usual += variances[i] / (double)width;
    }
    double total = 0;
    for (size_t i = 0; i < width; i++) {
        total += variances[i] / (variances[i] + usual);
    }
    for (size_t i = 0; i < width; i++) {
        scale[i] = (float)(1 / sqrt((variances[i] + usual) * total));
    }
    head->width = width;
    head->mean = mean;
    head->scale = scale;
    for (size_t row = 0; row < features->count; row++) {
        trained_standardize(features_row(features, row), head, features_row(features, row));
    }
    return true;
}

void features_gather(float *block, const struct features *features, const uint32_t *rows, size_t count) {
    const size_t stride = features->stride;
    for (size_t i = 0; i < count; i++) {
        memcpy(block + i * stride, features_row(features, rows[i]), stride * sizeof *block);
    }
    memset(block + count * stride, 0, (BLOCK_ROWS - count) * stride * sizeof *block);
}

// ---- The matrix product

typedef float floats
    __attribute__((vector_size(PRODUCT_COLUMNS / 2 * sizeof(float)), aligned(sizeof(float)), may_alias));

// Keeps a tile of PRODUCT_ROWS x PRODUCT_COLUMNS sums in registers.
static inline __attribute__((always_inline)) void multiply(float *out, struct strided left, const float *right,
                                                           size_t rows, size_t depth, size_t columns) {
    for (size_t column = 0; column < columns; column += PRODUCT_COLUMNS) {
        for (size_t row = 0; row < rows; row += PRODUCT_ROWS) {
            floats sums[PRODUCT_ROWS][2] = {0};
            for (size_t at = 0; at < depth; at++) {
                const floats *factors = (const floats *)(right + at * columns + column);
#pragma GCC unroll 4
                for (size_t i = 0; i < PRODUCT_ROWS; i++) {
                    const float value = left.values[(row + i) * left.row_step + at * left.column_step];
                    sums[i][0] += value * factors[0];
                    sums[i][1] += value * factors[1];
                }
            }
#pragma GCC unroll 4
            for (size_t i = 0; i < PRODUCT_ROWS; i++) {
                floats *target = (floats *)(out + (row + i) * columns + column);
                target[0] += sums[i][0];
                target[1] += sums[i][1];
            }
        }
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void multiply_wide(float *out, struct strided left, const float *right,
                                                          size_t rows, size_t depth, size_t columns) {
    multiply(out, left, right, rows, depth, columns);
}
#endif

void add_product(float *out, struct strided left, const float *right, size_t rows, size_t depth, size_t columns) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        multiply_wide(out, left, right, rows, depth, columns);
        return;
    }
#endif
    multiply(out, left, right, rows, depth, columns);
}
