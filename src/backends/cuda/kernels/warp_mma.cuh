// The tensor cores of sm_80 and later, a warp at a time, over swizzled lines in shared memory.
#pragma once

#include "backends/cuda/kernels/device.cuh"

constexpr int BLOCK_BYTES = 64 * LINE_BYTES; // 64 columns of 64 rows; a wider matrix has several, one after another

// The block's first THREADS threads call this.
template <int BYTES, int THREADS> __device__ inline void copy_bytes(uint32_t to, const void *from) {
    static_assert(BYTES % 16 == 0);
#pragma unroll
    for (int done = 0; done < BYTES; done += THREADS * 16) {
        if (done + THREADS * 16 <= BYTES || threadIdx.x * 16 < BYTES - done) {
            copy_piece(to + threadIdx.x * 16 + done, (const char *)from + threadIdx.x * 16 + done);
        }
    }
}

__device__ inline uint32_t piece_address(uint32_t lines, uint32_t row, uint32_t piece) {
    return lines + row * LINE_BYTES + piece_offset(row, piece);
}

// Columns [16 step, 16 step + 16) of a 16-row result, rounded to FP16, as the left operand.
template <int COUNT> __device__ inline fragment as_left(const float (&sums)[COUNT], int step) {
    const float *x = &sums[8 * step];
    return {{pack_halves(x[0], x[1]), pack_halves(x[2], x[3]), pack_halves(x[4], x[5]), pack_halves(x[6], x[7])}};
}

// Rows [row, row + 16) and columns [16 step, 16 step + 16), as the left operand.
__device__ inline fragment load_left(uint32_t lines, uint32_t row, uint32_t step) {
    const uint32_t lane = threadIdx.x % 32;
    return load_fragment(piece_address(lines, row + lane % 16, 2 * step + lane / 16));
}

// Loads such a square as the right operand, whose rows become the result's columns.
__device__ inline fragment load_right(uint32_t lines, uint32_t row, uint32_t step) {
    const uint32_t lane = threadIdx.x % 32;
    return load_fragment(piece_address(lines, row + lane % 8 + lane / 16 * 8, 2 * step + lane / 8 % 2));
}

// Loads such a square as a right operand whose rows are summed over.
__device__ inline fragment load_right_transposed(uint32_t lines, uint32_t row, uint32_t step) {
    const uint32_t lane = threadIdx.x % 32;
    return load_fragment_transposed(piece_address(lines, row + lane % 16, 2 * step + lane / 16));
}

// Adds to columns [16 part, 16 part + 16) of a 16-row result.
template <enum operand_type TYPE = OPERANDS_FP16, int COUNT>
__device__ inline void warp_mma(float (&sums)[COUNT], int part, const fragment &left, const fragment &right) {
    multiply_fragments<TYPE == OPERANDS_BF16>(&sums[8 * part], left, right);
}
