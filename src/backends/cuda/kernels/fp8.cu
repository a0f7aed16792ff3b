// Quantizes a GEMM's input [rows, width] to FP8, a block to a row. Each row has its own scale, so its batch mates
// change nothing.
#include "backends/cuda/kernels/device.cuh"

namespace {

constexpr unsigned WARPS = 8;

// Returns the largest x and the sum of y over the block.
__device__ float2 combine(float2 mine) {
    float2 *shared = (float2 *)block_memory();
    const float2 warp = {largest_over_warp(mine.x), sum_over_warp(mine.y)};
    __syncthreads(); // others may still read the last row's
    if (threadIdx.x % 32 == 0) {
        shared[threadIdx.x / 32] = warp;
    }
    __syncthreads();
    float2 all = {0, 0};
#pragma unroll
    for (unsigned i = 0; i < WARPS; i++) {
        all = {fmaxf(all.x, shared[i].x), all.y + shared[i].y};
    }
    return all;
}

__global__ void quantize_rows(const __grid_constant__ gemm p, activations in) {
    let_next_kernel_start();
    const uint32_t rows = __ldg(in.row_count);
    await_previous_kernel();
    for (uint32_t row = blockIdx.x; row < rows; row += gridDim.x) {
        float2 mine = {0, 0};
#pragma unroll 4
        for (uint32_t column = threadIdx.x * 8; column < in.width; column += WARPS * 32 * 8) {
            for (const float value : load_octet(in, row, column).at) {
                mine = {fmaxf(mine.x, fabsf(value)), fmaf(value, value, mine.y)};
            }
        }
        const float2 all = combine(mine);
        const float scale = fp8_scale(all.x);
        if (threadIdx.x == 0) {
            // As in slab::begin, a norm's folded weights are RESIDUAL_SHRINK times too large.
            const float norm = rsqrtf(all.y / (float)in.width + p.linear.epsilon) / RESIDUAL_SHRINK;
            p.row_scales[row] = p.linear.normalizes ? scale * norm : scale;
        }
#pragma unroll 4
        for (uint32_t column = threadIdx.x * 8; column < 2 * p.in.width; column += WARPS * 32 * 8) {
            const octet x = column < in.width ? load_octet(in, row, column) : octet{};
            ((uint2 *)piece_at(p.in, row, column / 16 * 8))[column / 8 % 2] = pack_fp8(x, 1 / scale);
        }
    }
}

} // namespace

cudaError_t fp8_init() {
    return allow_shared_memory(quantize_rows, WARPS * sizeof(float2));
}

cudaError_t launch_quantize(const gemm *p, activations in, struct launch launch) {
    return launch_kernel(quantize_rows, dim3(min((unsigned)launch.rows, 8 * launch.multiprocessors)), WARPS * 32,
                         WARPS * sizeof(float2), 1, launch, *p, in);
}
