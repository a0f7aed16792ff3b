// Quantized weights inside a GEMM: their layout, their unpacking into BF16 fragments, and the epilogue that follows.
// types/weight_groups.h defines the rounding.
//
// For each 64 inputs, a matrix has one line of column factors, and then [padded rows / 16][2] parts. So a tile's
// weights for one stage are one run of bytes, as they are in BF16. A "part" is one weight group of each of 16 rows. It
// holds each lane's levels in the order of a tensor core's fragments, and then the 16 scales. A "column factor" is the
// column scale times the gain of the norm before the GEMM, in BF16.
//
// Levels are stored with a bias that makes them unsigned. Masked out of a word, such a level is a BF16 as it stands:
// the bit patterns from 0 to 255 are the multiples of 2^-133. So one fused multiply-add removes the bias and applies
// the scale to two weights, and one multiplication applies their column factors.
#pragma once

#include "backends/cuda/kernels/epilogue.cuh"

// Scales and column factors are stored times these, which together make up for the levels' 2^-133.
constexpr float SCALE_GAIN = 0x1p100F;
constexpr float FACTOR_GAIN = 0x1p33F;

// The lines that 64 inputs of some rows take, at BITS bits a weight. Quantized rows come in multiples of 32.
template <int BITS> __host__ __device__ constexpr uint32_t weight_lines(uint32_t rows) {
    return BITS == 16 ? rows : rows / 32 * (2 * BITS + 1);
}

template <int BITS> constexpr int FACTOR_LINES = BITS == 16 ? 0 : 1;

// The lines from one block of 64 inputs to the next.
template <int BITS> __host__ __device__ uint32_t block_lines(const packed_linear &matrix) {
    return FACTOR_LINES<BITS> + weight_lines<BITS>(matrix.padded_rows);
}

template <int BITS> __device__ char *factors_at(const packed_linear &matrix, uint32_t block) {
    return line_at(matrix.weights, block_lines<BITS>(matrix), block, 0);
}

template <int BITS> __device__ char *weights_at(const packed_linear &matrix, uint32_t block, uint32_t row) {
    return line_at(matrix.weights, block_lines<BITS>(matrix), block, FACTOR_LINES<BITS> + weight_lines<BITS>(row));
}

// The column factors of a lane's two pairs of inputs, in one step of 16 inputs. A line holds its factors in the order
// of exchange_in_group.
struct step_factors {
    uint32_t of_pair[2];
};

struct group_factors {
    step_factors of_step[2];

    // `stage` is in shared memory, and has the line of factors and then a tile's parts. `group` is 0 or 1.
    __device__ static group_factors load(const char *stage, int group) {
        const uint4 pairs = ((const uint4 *)stage)[4 * group + threadIdx.x % 4];
        return {{{{pairs.x, pairs.y}}, {{pairs.z, pairs.w}}}};
    }
};

// One lane's share of a part. Lane 4 r + q has rows r and r + 8. Of each it has four pairs of inputs, of which pair i
// is inputs 8 i + 2 q and 8 i + 2 q + 1. The two halves of a word hold the two inputs of its pairs.
template <int BITS> struct quantized_part {
    static constexpr int WORDS = BITS / 4;       // of one row in one lane
    static constexpr int WORD_PAIRS = 4 / WORDS; // the pairs in a word
    static constexpr int LEVEL_BYTES = 32 * 2 * WORDS * sizeof(uint32_t);
    static constexpr int BYTES = LEVEL_BYTES + 16 * sizeof(__nv_bfloat16);
    static constexpr int BIAS = 1 << (BITS - 1);

    uint32_t words[2][WORDS]; // of rows r and r + 8
    uint32_t scale_bits;      // likewise

    // Loads a stage's part for the tile's rows [16 index, 16 index + 16).
    __device__ static quantized_part load(const char *stage, uint32_t index, int group) {
        const char *part = stage + LINE_BYTES + (2 * index + group) * BYTES;
        const uint32_t scales = ((const uint32_t *)(part + LEVEL_BYTES))[threadIdx.x % 32 / 4];
        if constexpr (BITS == 4) {
            const uint2 mine = ((const uint2 *)part)[threadIdx.x % 32];
            return {{{mine.x}, {mine.y}}, scales};
        } else {
            const uint4 mine = ((const uint4 *)part)[threadIdx.x % 32];
            return {{{mine.x, mine.y}, {mine.z, mine.w}}, scales};
        }
    }

    __device__ static __nv_bfloat162 as_pair(uint32_t bits) {
        return *(const __nv_bfloat162 *)&bits;
    }

    __device__ static __nv_bfloat162 spread(__nv_bfloat162 of_rows, int half) {
        return half ? __high2bfloat162(of_rows) : __low2bfloat162(of_rows);
    }

    // The weights of pair `index` of the lane's upper (0) or lower (1) row. In int4, an odd pair is left in the upper
    // four bits of its bytes, and its scale is divided by 16 instead.
    __device__ uint32_t unpack_pair(int half, int index, step_factors factors) const {
        constexpr uint32_t BOTH = 0x00010001;
        constexpr uint32_t NEGATIVE = 0x8000;
        constexpr uint32_t SIXTEENTH = 0x3D80;
        const bool is_raised = BITS == 4 && index % 2;
        const uint32_t word = words[half][index / WORD_PAIRS];
        const uint32_t levels = BITS == 8 ? __byte_perm(word, 0, index % 2 ? 0x4341 : 0x4240)
                                          : word >> index / 2 * 8 & (is_raised ? 0xF0 : 0x0F) * BOTH;
        const __nv_bfloat162 scales = as_pair(scale_bits);
        const __nv_bfloat162 steps = is_raised ? __hmul2(scales, as_pair(SIXTEENTH * BOTH)) : scales;
        const __nv_bfloat162 offsets = __hmul2(scales, as_pair((NEGATIVE | BIAS) * BOTH));
        const __nv_bfloat162 weights = __hmul2(__hfma2(as_pair(levels), spread(steps, half), spread(offsets, half)),
                                               as_pair(factors.of_pair[index % 2]));
        return *(const uint32_t *)&weights;
    }

    // The first (0) or last (1) 16 inputs, as the tensor cores' left or right operand.
    __device__ fragment as_left(int step, step_factors factors) const {
        return {{unpack_pair(0, 2 * step, factors), unpack_pair(1, 2 * step, factors),
                 unpack_pair(0, 2 * step + 1, factors), unpack_pair(1, 2 * step + 1, factors)}};
    }

    __device__ fragment as_right(int step, step_factors factors) const {
        const fragment left = as_left(step, factors);
        return {{left.at[0], left.at[2], left.at[1], left.at[3]}};
    }

    // Writes one weight group of a row into a matrix. `scale` has its gain.
    __device__ static void store(const packed_linear &matrix, uint32_t row, uint32_t group, const int8_t *levels,
                                 float scale) {
        char *part = weights_at<BITS>(matrix, group / 2, 0) + (row / 16 * 2 + group % 2) * BYTES;
#pragma unroll
        for (int i = 0; i < 4 * WORDS; i++) {
            uint32_t word = 0;
#pragma unroll
            for (int field = 0; field < 2 * WORD_PAIRS; field++) {
                const int input =
                    8 * (i % WORDS * WORD_PAIRS + field % WORD_PAIRS) + 2 * (i / WORDS) + field / WORD_PAIRS;
                word |= (uint32_t)(levels[input] + BIAS) << field * BITS;
            }
            ((uint32_t(*)[2][WORDS])part)[row % 8 * 4 + i / WORDS][row / 8 % 2][i % WORDS] = word;
        }
        ((__nv_bfloat16 *)(part + LEVEL_BYTES))[row % 8 * 2 + row / 8 % 2] = __float2bfloat16(scale);
    }
};

// Column factors do not undo the RESIDUAL_SHRINK of a norm's input, so the slab's own scales stay in.
template <epilogue EPILOGUE, int COLUMNS, typename Sums>
__device__ void finish_quantized_as(const gemm &p, slab_place place, float2 norm_scales, Sums sum_at) {
    slab<OPERANDS_BF16, EPILOGUE, COLUMNS> result;
    result.look_ahead(p, place);
    result.fetch(p, place);
    result.scales = {result.scales.x * norm_scales.x, result.scales.y * norm_scales.y};
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; i++) {
        result.sums[i] = sum_at(i);
    }
    result.compute(p, place);
    result.store(p, place);
}

// Runs the GEMM's epilogue on one slab, whose sums `sum_at(i)` gives. `norm_scales` are share_norm_scales' for the
// slab's rows. A quantized kernel calls this in a loop, and so holds each epilogue once: that keeps its code small
// enough for one kernel to serve all epilogues.
template <int COLUMNS, typename Sums>
__device__ void finish_quantized(const gemm &p, slab_place place, const float2 *norm_scales, Sums sum_at) {
    const float2 mine = p.linear.normalizes ? norm_scales[threadIdx.x % 32 / 4] : float2{1, 1};
    if (p.linear.epilogue == EPILOGUE_GATED) {
        finish_quantized_as<EPILOGUE_GATED, COLUMNS>(p, place, mine, sum_at);
    } else if (p.linear.epilogue == EPILOGUE_RESIDUAL) {
        finish_quantized_as<EPILOGUE_RESIDUAL, COLUMNS>(p, place, mine, sum_at);
    } else {
        finish_quantized_as<EPILOGUE_OPERAND, COLUMNS>(p, place, mine, sum_at);
    }
}
