// Hopper's tensor cores, four warps at a time, over swizzled lines in shared memory.
#pragma once

#include "backends/cuda/kernels/hopper.cuh"
#include "backends/cuda/kernels/warp_mma.cuh"

constexpr int WARPGROUP = 128; // threads

// Lines start at a multiple of this, so a block asks for this much more shared memory than it uses.
constexpr int LINES_ALIGNMENT = 1024;

__device__ inline uint32_t aligned_block_memory() {
    return uniform(count_steps(shared_address(block_memory()), LINES_ALIGNMENT) * LINES_ALIGNMENT);
}

template <typename Value> __device__ Value *shared_pointer(uint32_t address) {
    return (Value *)(block_memory() + (address - shared_address(block_memory())));
}

// A place in a ring of stages, and the parity of its barriers' phase.
template <int STAGES> struct ring_place {
    uint32_t stage = 0;
    uint32_t parity = 0;

    __device__ void step() {
        if (++stage == STAGES) {
            stage = 0;
            parity ^= 1;
        }
    }
    __device__ void skip(uint32_t steps) {
        parity ^= (stage + steps) / STAGES & 1;
        stage = (stage + steps) % STAGES;
    }
};

// Arrives once for the whole warp, at a barrier that counts warps.
__device__ inline void warp_arrive(uint32_t barrier) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
        barrier_arrive(barrier);
    }
}

template <int PENDING, int COUNT> __device__ void await_wgmma(float (&sums)[COUNT]) {
    wgmma_wait<PENDING>();
    pin(sums);
}

// Returns the lower word of a wgmma descriptor: the address and the distance between blocks of columns, in units of 16
// bytes. Only a transposed operand crosses blocks.
__device__ inline uint32_t locate_lines(uint32_t address) {
    return (address & 0x3FFFF) / 16 | BLOCK_BYTES / 16 << 16;
}

__device__ inline uint64_t describe_lines(uint32_t location, uint32_t further_bytes = 0) {
    constexpr uint64_t eight_lines = 8 * LINE_BYTES / 16;
    return (location + further_bytes / 16) | eight_lines << 32 | 1ULL << 62;
}

// Columns [16 step, 16 step + 16) of 64 rows.
__device__ inline uint64_t describe_columns(uint32_t location, int step) {
    return describe_lines(location, step / 4 * BLOCK_BYTES + step % 4 * 32);
}

// sums [64, 64] += left * right^T, where both have 16 STEPS columns.
template <int STEPS> __device__ void wgmma_of_lines(float (&sums)[32], uint32_t left, uint32_t right) {
    pin(sums);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        wgmma<OPERANDS_FP16>(sums, describe_columns(locate_lines(left), step),
                             describe_columns(locate_lines(right), step));
    }
    wgmma_commit();
    await_wgmma<0>(sums);
}

// sums [64, 64] = left * right^T, or += with ADDS
template <bool ADDS = false, int STEPS>
__device__ void start_wgmma(float (&sums)[32], const fragment (&left)[STEPS], uint32_t right) {
    const uint32_t location = locate_lines(right);
    fragment_wgmma<false, ADDS>(sums, left[0], describe_lines(location));
#pragma unroll
    for (int step = 1; step < STEPS; step++) {
        fragment_wgmma<false>(sums, left[step], describe_columns(location, step));
    }
}

// sums += left [64, 64] * right
template <int COUNT>
__device__ void start_transposed_wgmma(float (&sums)[COUNT], const fragment (&left)[4], uint32_t right) {
    const uint32_t location = locate_lines(right);
#pragma unroll
    for (int step = 0; step < 4; step++) {
        fragment_wgmma<true>(sums, left[step], describe_lines(location, 16 * step * LINE_BYTES));
    }
}

template <int STEPS> __device__ void round_to_left(fragment (&left)[STEPS], const float (&sums)[8 * STEPS]) {
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        left[step] = as_left(sums, step);
    }
    pin(left);
}
