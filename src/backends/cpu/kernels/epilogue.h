// The GEMM's fused epilogue. While a tile's sums are still in the L1 cache, it dequantizes them, adds the bias and any
// unmerged LoRA, applies the activation, gate, RoPE or residual add, and stores the result.
#pragma once

#include "backends/cpu/jobs.h"
#include "backends/cpu/kernels/vector.h"

// Where a panel's output vectors go in row 0. There are two, but one for a gated GEMM and perhaps for QKV's last panel.
struct destination {
    float *vectors[2];
    size_t count;
    size_t stride;
};

static struct destination destination_of(const struct gemm_job *job, size_t panel) {
    const struct linear *linear = job->linear;
    float *values = job->out->values;
    if (linear->kind == LINEAR_GATED) {
        return (struct destination){{values + panel * LANES}, 1, job->out->stride};
    }
    const size_t first = 2 * panel * LANES;
    if (linear->kind != LINEAR_QKV) {
        return (struct destination){{values + first, values + first + LANES}, 2, job->out->stride};
    }
    struct destination to = {.stride = head_stride(linear->head_size)};
    const size_t rows = count_rows(job->batch->size, job->out->spec.rows);
    for (size_t column = first; to.count < 2 && column < linear->outputs; column += LANES) {
        const size_t within_head = column % to.stride;
        to.vectors[to.count++] = values + (column - within_head) * rows + within_head;
    }
    return to;
}

static void prefetch_outputs(const struct destination *to, size_t first, size_t rows) {
    for (size_t side = 0; side < to->count; side++) {
        for (size_t row = first; row < first + rows; row++) {
            __builtin_prefetch(to->vectors[side] + row * to->stride, 0, 2);
        }
    }
}

INLINE floats activate(floats x, enum activation activation) {
    if (activation == ACTIVATION_SILU || activation == ACTIVATION_GELU_TANH) {
        return activation == ACTIVATION_SILU ? silu(x) : gelu_tanh(x);
    }
    return activation == ACTIVATION_GELU ? gelu(x) : activation == ACTIVATION_RELU ? maximum(splat(0), x) : x;
}

// Applies RoPE. Adjacent lanes of `x` are a pair (a, b), and the same lanes of `cos_sin` are its (cos, sin).
INLINE floats apply_rope(floats x, floats cos_sin) {
    const ints even = (lane_numbers() & 1) == 0;
    const floats swapped = swap_neighbours(cos_sin);
    return multiply_add(swap_neighbours(x), blend(even, -swapped, cos_sin), x * blend(even, cos_sin, swapped));
}

// One side of a panel over the rows of a tile: its raw sums, and what value_at() needs to dequantize them.
struct column {
    const floats *sums;      // [rows, 2]
    const float *row_scales; // [rows], or NULL if the sums are floats
    floats scales;
    floats biases;
};

INLINE struct column column_of(const struct gemm_job *job, const floats *sums, size_t vector, size_t first) {
    const struct linear *linear = job->linear;
    return (struct column){sums + vector % 2, linear->format == PANEL_INT16 ? job->row_scales + first : NULL,
                           load(linear->scales + vector * LANES), load(linear->biases + vector * LANES)};
}

INLINE floats value_at(struct column column, size_t row) {
    if (!column.row_scales) {
        return column.sums[2 * row] + column.biases;
    }
    const floats sum = __builtin_convertvector((ints)column.sums[2 * row], floats);
    return multiply_add(sum * column.scales, splat(column.row_scales[row]), column.biases);
}

// Writes the columns' values plus the unmerged LoRA's term to `values`, [rows, 2], and points the columns at them.
static void add_lora(struct column columns[2], floats *values, const struct gemm_job *job, size_t panel, size_t first,
                     size_t rows) {
    const size_t rank = job->linear->rank;
    const floats *lora_b = (const floats *)job->linear->lora_b + 2 * panel * rank;
    for (size_t row = 0; row < rows; row++) {
        floats terms[2] = {0};
        for (size_t r = 0; r < rank; r++) {
            const floats lora_hidden = splat(job->lora_hidden[(first + row) * rank + r]);
            terms[0] = multiply_add(lora_hidden, lora_b[2 * r], terms[0]);
            terms[1] = multiply_add(lora_hidden, lora_b[2 * r + 1], terms[1]);
        }
        values[2 * row] = value_at(columns[0], row) + terms[0];
        values[2 * row + 1] = value_at(columns[1], row) + terms[1];
    }
    columns[0] = (struct column){.sums = values};
    columns[1] = (struct column){.sums = values + 1};
}

// Finishes and stores sums: [rows, 2], which are one panel's results for the slab's rows from `first`.
static void apply_epilogue(const struct gemm_job *job, const struct destination *to, const floats *sums, size_t panel,
                           size_t first, size_t rows) {
    struct column columns[2] = {column_of(job, sums, 2 * panel, first), column_of(job, sums, 2 * panel + 1, first)};
    floats with_lora[2 * TILE_ROWS];
    if (job->linear->rank > 0) {
        add_lora(columns, with_lora, job, panel, first, rows);
    }
    const struct linear *linear = job->linear;
    const enum activation activation = linear->kind == LINEAR_QKV ? ACTIVATION_NONE : linear->activation;
    const size_t stride = to->stride;
    for (size_t side = 0; side < to->count; side++) {
        const size_t vector = 2 * panel + side;
        const struct column column = columns[side];
        float *out = to->vectors[side] + (job->slab_start + first) * stride;
        if (linear->kind == LINEAR_ADD) {
            for (size_t row = 0; row < rows; row++) {
                store(out + row * stride, load(out + row * stride) + value_at(column, row));
            }
        } else if (linear->kind == LINEAR_GATED) {
            const struct column gates = columns[1];
            for (size_t row = 0; row < rows; row++) {
                store(out + row * stride, activate(value_at(column, row), activation) * value_at(gates, row));
            }
        } else if (job->cos_sin && vector * LANES < linear->outputs / 3 * 2) {
            const float *cos_sin = job->cos_sin + vector * LANES % stride;
            for (size_t row = 0, index = job->slab_start + first; row < rows; row++, index++) {
                const size_t position = job->positions ? (size_t)job->positions[index] : index;
                store(out + row * stride, apply_rope(value_at(column, row), load(cos_sin + position * stride)));
            }
        } else {
            for (size_t row = 0; row < rows; row++) {
                store(out + row * stride, activate(value_at(column, row), activation));
            }
        }
    }
}
