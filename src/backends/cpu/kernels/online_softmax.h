// The online softmax (as in FlashAttention) that both attention kernels use, in FP32 at every precision. It works on a
// block of 2 * LANES queries, held as two vectors ("sides"). Each query has one lane to itself, so its result does not
// depend on the others, no sum crosses lanes, and keys and values are read in place.
#pragma once

#include <float.h>

#include "backends/cpu/jobs.h"
#include "backends/cpu/kernels/vector.h"

enum { BLOCK_QUERIES = 2 * LANES, QUERY_TILE_BLOCKS = QUERY_TILE / BLOCK_QUERIES };

struct query_block {
    floats running_max[2]; // the largest score so far
    floats running_sum[2]; // the sum of 2^(score - running_max) so far
    floats *queries;       // [head_size, 2], transposed, and scaled so that scores are base-2 logarithms
    floats *sums;          // [head_size, 2], the values summed with the same weights as running_sum
    size_t first;
    size_t count;
};

// The small GEMM behind both Q K^T and P V. For each of KEY_GROUP rows i, and each side:
//   out[i][side] = out[i][side] * rescale[side] + sum of scalars[i * row_stride + s * step_stride] * vectors[s][side]
// over the steps s. If `rescale` is NULL, the old contents of `out` are ignored.
INLINE void multiply_group(floats *out, const floats *rescale, const float *scalars, size_t row_stride,
                           size_t step_stride, const floats *vectors, size_t steps) {
    floats acc[2 * KEY_GROUP];
    UNROLLED for (size_t i = 0; i < 2 * KEY_GROUP; i++) {
        acc[i] = rescale ? out[i] * rescale[i % 2] : splat(0);
    }
    _Pragma("GCC unroll 4") for (size_t step = 0; step < steps; step++) {
        UNROLLED for (size_t i = 0; i < 2 * KEY_GROUP; i++) {
            acc[i] = multiply_add(splat(scalars[i / 2 * row_stride + step * step_stride]), vectors[2 * step + i % 2],
                                  acc[i]);
        }
    }
    UNROLLED for (size_t i = 0; i < 2 * KEY_GROUP; i++) {
        out[i] = acc[i];
    }
}

// Lays out in scratch block `index` of the query tile that starts at query `first`, out of `count` queries in all.
INLINE struct query_block place_block(floats *scratch, size_t size, size_t first, size_t index, size_t count) {
    floats *queries = scratch + 4 * size * index;
    first += index * BLOCK_QUERIES;
    return (struct query_block){.queries = queries,
                                .sums = queries + 2 * size,
                                .first = first,
                                .count = min_size(BLOCK_QUERIES, count - first)};
}

// Starts a block: loads, scales and transposes queries: [block->count, head_stride(head_size)], and zeroes the sums.
static void begin_block(struct query_block *block, const float *queries, size_t head_size, double score_scale) {
    const size_t size = head_stride(head_size);
    const float scale = (float)(M_LOG2E * score_scale);
    for (size_t side = 0; side < 2; side++) {
        block->running_max[side] = splat(-FLT_MAX); // finite, because a whole tile of keys may be masked for a query
        block->running_sum[side] = splat(0);
        for (size_t column = 0; column < size; column += LANES) {
            floats square[LANES];
            UNROLLED for (size_t i = 0; i < LANES; i++) {
                const size_t query = min_size(side * LANES + i, block->count - 1);
                square[i] = load(queries + query * size + column) * scale;
            }
            transpose(square);
            UNROLLED for (size_t i = 0; i < LANES; i++) {
                block->queries[2 * (column + i) + side] = square[i];
                block->sums[2 * (column + i) + side] = splat(0);
            }
        }
    }
}

// Turns scores: [count, 2] into softmax weights in place. Sets `rescale` to the factor by which earlier sums shrink.
static void update_softmax(floats rescale[2], floats *scores, struct query_block *block, size_t count) {
    floats running_max[2] = {block->running_max[0], block->running_max[1]};
    for (size_t key = 0; key < count; key++) {
        UNROLLED for (size_t side = 0; side < 2; side++) {
            running_max[side] = maximum(running_max[side], scores[2 * key + side]);
        }
    }
    floats total[2] = {0};
    for (size_t key = 0; key < count; key++) {
        UNROLLED for (size_t side = 0; side < 2; side++) {
            const floats weight = exp2_or_zero(scores[2 * key + side] - running_max[side]);
            scores[2 * key + side] = weight;
            total[side] += weight;
        }
    }
    UNROLLED for (size_t side = 0; side < 2; side++) {
        rescale[side] = exp2_or_zero(block->running_max[side] - running_max[side]);
        block->running_max[side] = running_max[side];
        block->running_sum[side] = multiply_add(block->running_sum[side], rescale[side], total[side]);
    }
}

// Ends a block: divides its sums by running_sum, and transposes them to out: [block->count, stride].
static void end_block(float *out, size_t stride, const struct query_block *block, size_t head_size) {
    for (size_t side = 0; side * LANES < block->count; side++) {
        const floats share = 1 / block->running_sum[side];
        const size_t rows = block->count - side * LANES;
        for (size_t column = 0; column < head_size; column += LANES) {
            floats square[LANES];
            UNROLLED for (size_t i = 0; i < LANES; i++) {
                square[i] = block->sums[2 * (column + i) + side] * share;
            }
            transpose(square);
            UNROLLED for (size_t i = 0; i < LANES; i++) {
                if (i < rows) {
                    store(out + (side * LANES + i) * stride + column, square[i]);
                }
            }
        }
    }
}
