// The GEMM's microkernel: a tile of TILE_ROWS input rows times one K block of a panel, with all sums in registers. Each
// output is summed in order of K in one lane of one register, so neither the batch nor the blocking can change it.
#pragma once

#include "backends/cpu/jobs.h"
#include "backends/cpu/kernels/vector.h"

// Each instruction set supplies the next three functions.
// Reorders a vector of int16 pairs into the form that add_pair_products() takes as its weights.
INLINE words arrange_pairs(words pairs);
// Returns sums[i] + weights[i][0] * pair[0] + weights[i][1] * pair[1], wrapping. All lanes of `pair` are equal.
INLINE ints add_pair_products(ints sums, words weights, words pair);
#if STEP_BYTES == 4
// Does the same over four bytes, which are signed in `weights` and unsigned in `quad`.
INLINE ints add_quad_products(ints sums, words weights, words quad);
#else
#define add_quad_products add_pair_products
#endif

enum {
    SLICE_VECTORS = 2 * LANES,               // vectors in one K slice of a panel
    STEPS_PER_PREFETCH = LANES >= 8 ? 2 : 4, // keeps ahead when two tiles (four on AVX-512) share the weights
    PREFETCHES_PER_SLICE = LANES / STEPS_PER_PREFETCH,
};

typedef uint16_t wrapping_shorts __attribute__((vector_size(4 * LANES)));

// Returns first + sign * second, on int16 lanes, wrapping.
INLINE words combine(words first, words second, int sign) {
    return (words)(sign > 0 ? (wrapping_shorts)first + (wrapping_shorts)second
                            : (wrapping_shorts)first - (wrapping_shorts)second);
}

// One K block of a panel, and the address from which to prefetch weights while it is multiplied.
struct k_block {
    const floats *weights; // [chunks, LANES, 2]
    size_t k_slices;
    bool is_first;         // the sums start from zero
    uintptr_t prefetch_at; // may point past the weights' end, where a prefetch is harmless
    size_t prefetch_step;
};

// For Strassen's method: a sum of two K blocks, which is formed during one tile's multiplication and kept for the rest.
struct weight_sum {
    int sign;
    const floats *second; // the first term is the K block's own weights
    floats *kept;
};

enum arithmetic { IN_FLOATS, IN_PAIRS, IN_QUADS };

INLINE floats add_step(floats sums, floats weights, floats input, enum arithmetic arithmetic) {
    if (arithmetic == IN_FLOATS) {
        return multiply_add(input, weights, sums);
    }
    return (floats)(arithmetic == IN_PAIRS ? add_pair_products((ints)sums, arrange_pairs((words)weights), (words)input)
                                           : add_quad_products((ints)sums, (words)weights, (words)input));
}

// sums[rows, 2] += tile[k_slices, TILE_ROWS, LANES] * the K block. `rows`, `arithmetic` and with.sign (0 for no sum of
// weights) must be compile-time constants, so that the loops unroll.
INLINE void microkernel(floats *sums, const float *tile, struct k_block *k_block, size_t rows,
                        enum arithmetic arithmetic, struct weight_sum with) {
    floats acc[TILE_ROWS][2];
    UNROLLED for (size_t row = 0; row < rows; row++) {
        acc[row][0] = k_block->is_first ? splat(0) : sums[2 * row];
        acc[row][1] = k_block->is_first ? splat(0) : sums[2 * row + 1];
    }
    uintptr_t prefetch_at = k_block->prefetch_at;
    const size_t prefetch_step = k_block->prefetch_step;
    const floats *weights = k_block->weights;
    for (size_t left = k_block->k_slices; left > 0; left--, tile += TILE_ROWS * LANES, weights += SLICE_VECTORS) {
        UNROLLED for (size_t step = 0; step < LANES; step++) {
            if (step % STEPS_PER_PREFETCH == 0) {
                __builtin_prefetch((const void *)prefetch_at, 0, 2); // NOLINT(performance-no-int-to-ptr)
                prefetch_at += prefetch_step;
            }
            floats pair[2] = {weights[2 * step], weights[2 * step + 1]};
            if (with.sign != 0) {
                UNROLLED for (size_t side = 0; side < 2; side++) {
                    *with.kept++ = pair[side] = (floats)combine((words)pair[side], (words)*with.second++, with.sign);
                }
            }
            UNROLLED for (size_t row = 0; row < rows; row++) {
                const floats input = splat(tile[row * LANES + step]);
                UNROLLED for (size_t side = 0; side < 2; side++) {
                    acc[row][side] = add_step(acc[row][side], pair[side], input, arithmetic);
                }
            }
        }
    }
    k_block->prefetch_at = prefetch_at;
    UNROLLED for (size_t row = 0; row < rows; row++) {
        sums[2 * row] = acc[row][0];
        sums[2 * row + 1] = acc[row][1];
    }
}

// Rounds a short tile up to one, two or three thirds of TILE_ROWS. The sums of the extra rows are never read.
INLINE void multiply_thirds(floats *sums, const float *tile, struct k_block *k_block, size_t rows,
                            enum arithmetic arithmetic) {
    if (rows > TILE_ROWS / 3 * 2) {
        microkernel(sums, tile, k_block, TILE_ROWS, arithmetic, (struct weight_sum){0});
    } else if (rows > TILE_ROWS / 3) {
        microkernel(sums, tile, k_block, TILE_ROWS / 3 * 2, arithmetic, (struct weight_sum){0});
    } else {
        microkernel(sums, tile, k_block, TILE_ROWS / 3, arithmetic, (struct weight_sum){0});
    }
}

// The microkernel's entry point. It is not inlined, so that the tile has all the registers to itself.
static __attribute__((noinline)) void multiply_tile(floats *sums, const float *tile, struct k_block *k_block,
                                                    size_t rows, enum arithmetic arithmetic) {
    if (arithmetic == IN_FLOATS) {
        multiply_thirds(sums, tile, k_block, rows, IN_FLOATS);
    } else if (arithmetic == IN_PAIRS || STEP_BYTES == 2) {
        multiply_thirds(sums, tile, k_block, rows, IN_PAIRS);
    } else {
        multiply_thirds(sums, tile, k_block, rows, IN_QUADS);
    }
}

// Multiplies a whole int16 tile by a sum of weights, and leaves k_block->weights pointing at that sum.
static __attribute__((noinline)) void multiply_weight_sum(floats *sums, const float *tile, struct k_block *k_block,
                                                          struct weight_sum with) {
    if (with.sign > 0) {
        microkernel(sums, tile, k_block, TILE_ROWS, IN_PAIRS, (struct weight_sum){1, with.second, with.kept});
    } else {
        microkernel(sums, tile, k_block, TILE_ROWS, IN_PAIRS, (struct weight_sum){-1, with.second, with.kept});
    }
    k_block->weights = with.kept;
}
