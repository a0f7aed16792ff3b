// A weight matrix as a network wants it: the rows of a few tensors, one after another, each with its adapter merged in.
#pragma once

#include "types/tensor.h"

// weight + scale * lora_b * lora_a. Without an adapter, both LoRA tensors are NULL.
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

// Returns an empty matrix if `tensor` is NULL.
struct matrix matrix_of(const struct tensor *tensor);

// A zeroed matrix is an empty one. A part without a weight is left out.
void matrix_append(struct matrix *matrix, struct matrix_part part);

// Returns the part that holds a row, and makes `*row` the index within that part.
const struct matrix_part *matrix_find_row(const struct matrix *matrix, size_t *row);

static inline size_t matrix_part_rank(const struct matrix_part *part) {
    return part->lora_a ? part->lora_a->shape[0] : 0;
}

// These give all parts' adapters as one: weight + B * A, with B [rows, rank] and A [rank, columns]. They write the rows
// of A, or the values of one row of B, `stride` apart.
size_t matrix_rank(const struct matrix *matrix);
void matrix_read_lora_a(float *out, size_t stride, const struct matrix *matrix);
void matrix_read_lora_b(float *out, size_t stride, const struct matrix *matrix, size_t row);

struct matrix matrix_without_adapters(struct matrix matrix);

// Reads one row with its adapter merged in FP32, in the slow, obvious way.
void matrix_read_row(float *out, const struct matrix *matrix, size_t row);
