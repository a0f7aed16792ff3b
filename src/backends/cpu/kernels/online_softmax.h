// The online softmax (as in FlashAttention) that both attention kernels use, and their GEMMs in FP32. It works on a
// block of 2 * LANES queries, held as two vectors ("sides"). Each query has one lane to itself, so its result does not
// depend on the others, no sum crosses lanes, and keys and values are read in place.
#pragma once

#include <float.h>

#include "backends/cpu/jobs.h"
#include "backends/cpu/kernels/vector.h"

enum { BLOCK_QUERIES = 2 * LANES, QUERY_TILE_BLOCKS = QUERY_TILE / BLOCK_QUERIES };

struct query_block {
    floats running_max[2];  // the largest score so far
    floats running_sum[2];  // the sum of 2^(score - running_max) so far
    floats query_scales[2]; // of queries that integer_attention.h has rounded
    floats *queries;        // [head_size, 2], transposed, and scaled so that scores are base-2 logarithms
    floats *sums;           // [head_size, 2], the values summed with the same weights as running_sum
    size_t first;
    size_t count;
};

// Returns how many of a block's sides hold queries.
INLINE size_t count_sides(const struct query_block *block) {
    return block->count > LANES ? 2 : 1;
}

// The small GEMM behind both Q K^T and P V. For each of KEY_GROUP rows i, and each side:
//   out[i][side] = out[i][side] * rescale[side] + sum of scalars[i * row_stride + s * step_stride] * vectors[s][side]
// over the steps s. If `rescale` is NULL, the old contents of `out` are ignored. `sides` must be a constant.
INLINE void multiply_group(floats *out, const floats *rescale, const float *scalars, size_t row_stride,
                           size_t step_stride, const floats *vectors, size_t steps, size_t sides) {
    floats acc[2 * KEY_GROUP];
    UNROLLED for (size_t i = 0; i < 2 * KEY_GROUP; i += 2 / sides) {
        acc[i] = rescale ? out[i] * rescale[i % 2] : splat(0);
    }
    _Pragma("GCC unroll 4") for (size_t step = 0; step < steps; step++) {
        UNROLLED for (size_t i = 0; i < 2 * KEY_GROUP; i += 2 / sides) {
            acc[i] = multiply_add(splat(scalars[i / 2 * row_stride + step * step_stride]), vectors[2 * step + i % 2],
                                  acc[i]);
        }
    }
    UNROLLED for (size_t i = 0; i < 2 * KEY_GROUP; i += 2 / sides) {
        out[i] = acc[i];
    }
}

// Lays out in scratch block `index` of the query tile that starts at query `first`, out of `count` queries in all.
INLINE void place_block(struct query_block *block, floats *scratch, size_t size, size_t first, size_t index,
                        size_t count) {
    block->queries = scratch + 4 * size * index;
    block->sums = block->queries + 2 * size;
    block->first = first + index * BLOCK_QUERIES;
    block->count = min_size(BLOCK_QUERIES, count - block->first);
}

// Starts a block: loads, scales and transposes queries: [block->count, head_stride(head_size)], and zeroes the sums.
static void begin_block(struct query_block *block, const float *queries, size_t head_size, double score_scale) {
    const size_t size = head_stride(head_size);
    const float scale = (float)(M_LOG2E * score_scale);
    for (size_t side = 0; side < count_sides(block); side++) {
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

// Turns one side of scores: [count, 2] into softmax weights in place. Returns the factor by which earlier sums shrink.
static floats update_softmax(floats *scores, struct query_block *block, size_t side, size_t count) {
    enum { TOGETHER = 4 };
    scores += side;
    for (size_t key = count; key % TOGETHER != 0; key++) {
        scores[2 * key] = splat(-INFINITY);
    }
    floats maxima[TOGETHER];
    UNROLLED for (size_t i = 0; i < TOGETHER; i++) {
        maxima[i] = block->running_max[side];
    }
    for (size_t key = 0; key < count; key += TOGETHER) {
        UNROLLED for (size_t i = 0; i < TOGETHER; i++) {
            maxima[i] = maximum(maxima[i], scores[2 * (key + i)]);
        }
    }
    const floats running_max = maximum(maximum(maxima[0], maxima[1]), maximum(maxima[2], maxima[3]));
    floats total = {0};
    for (size_t key = 0; key < count; key += TOGETHER) {
        floats exponents[TOGETHER];
        floats weights[TOGETHER];
        UNROLLED for (size_t i = 0; i < TOGETHER; i++) {
            weights[i] = exponents[i] = scores[2 * (key + i)] - running_max;
        }
        fast_exp2(weights, TOGETHER);
        UNROLLED for (size_t i = 0; i < TOGETHER; i++) {
            total += scores[2 * (key + i)] = zero_if_tiny(weights[i], exponents[i]);
        }
    }
    const floats rescale = exp2_or_zero(block->running_max[side] - running_max);
    block->running_max[side] = running_max;
    block->running_sum[side] = multiply_add(block->running_sum[side], rescale, total);
    return rescale;
}

// Writes scores: [count, 2] for keys: [count, key_stride], and for up to KEY_GROUP - 1 keys after those.
static void score_keys(floats *scores, const struct query_block *block, const float *keys, size_t key_stride,
                       size_t count, size_t head_size) {
    for (size_t key = 0; key < count; key += KEY_GROUP, scores += 2 * KEY_GROUP, keys += KEY_GROUP * key_stride) {
        if (count_sides(block) == 2) {
            multiply_group(scores, NULL, keys, key_stride, 1, block->queries, head_size, 2);
        } else {
            multiply_group(scores, NULL, keys, key_stride, 1, block->queries, head_size, 1);
        }
    }
}

// Adds `count` keys' values, weighted by the softmax of their scores, to the block's sums. Value c of key k is at
// values[k * key_stride + c / MAX_LANES * group_stride + c % MAX_LANES].
static void add_values(struct query_block *block, floats *scores, const float *values, size_t key_stride,
                       size_t group_stride, size_t count, size_t head_size) {
    floats rescale[2];
    for (size_t side = 0; side < count_sides(block); side++) {
        rescale[side] = update_softmax(scores, block, side, count);
    }
    for (size_t column = 0; column < head_size; column += KEY_GROUP) {
        const float *group = values + column / MAX_LANES * group_stride + column % MAX_LANES;
        if (count_sides(block) == 2) {
            multiply_group(block->sums + 2 * column, rescale, group, 1, key_stride, scores, count, 2);
        } else {
            multiply_group(block->sums + 2 * column, rescale, group, 1, key_stride, scores, count, 1);
        }
    }
}

// Ends a block: divides its sums by running_sum, and transposes them to out: [block->count, stride].
static void end_block(float *out, size_t stride, const struct query_block *block, size_t head_size) {
    for (size_t side = 0; side < count_sides(block); side++) {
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
