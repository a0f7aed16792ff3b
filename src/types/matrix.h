// A weight matrix as a network wants it: the rows of a few tensors, one after another, each with its adapter merged in.
#pragma once

#include "types/tensor.h"

// weight + scale * up * down. Without an adapter, `down` and `up` are NULL.
struct matrix_part {
    const struct tensor *weight; // [rows, columns]
    const struct tensor *lora_a; // [rank, columns], PEFT's lora_A
    const struct tensor *lora_b; // [rows, rank], PEFT's lora_B
    float scale;
};

enum { MATRIX_MAX_PARTS = 4, MATRIX_MAX_RANK = 1024 };

struct matrix {
    size_t rows;
    size_t columns;
    struct matrix_part parts[MATRIX_MAX_PARTS];
    size_t part_count;
};

// An empty matrix if `tensor` is NULL.
struct matrix matrix_of(const struct tensor *tensor);

// A zeroed matrix is an empty one. A part without a weight is left out.
void matrix_append(struct matrix *matrix, struct matrix_part part);

// The part that holds a row. `*row` becomes its index there.
const struct matrix_part *matrix_find_row(const struct matrix *matrix, size_t *row);

static inline size_t matrix_part_rank(const struct matrix_part *part) {
    return part->lora_a ? part->lora_a->shape[0] : 0;
}

// The adapters of all parts as one: weight + ups * downs, with ups [rows, rank] and downs [rank, columns].
size_t matrix_rank(const struct matrix *matrix);
void matrix_read_lora_a(float *out, size_t stride, const struct matrix *matrix); // its rows, `stride` apart
void matrix_read_lora_b(float *out, size_t stride, const struct matrix *matrix,
                        size_t row); // one row's values, likewise

struct matrix matrix_without_adapters(struct matrix matrix);

// One row, merged in FP32. It is the slow, obvious way.
void matrix_read_row(float *out, const struct matrix *matrix, size_t row);
