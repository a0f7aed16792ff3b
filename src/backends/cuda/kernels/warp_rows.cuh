// Helpers for the kernels in which one warp takes one row at a time, in FP32.
#pragma once

#include "backends/cuda/kernels/device.cuh"

constexpr unsigned ROW_WARPS = 4;
constexpr uint32_t WARP_SPAN = 32 * 8; // columns that a warp reads at a time

__device__ inline uint32_t my_first_row() {
    return blockIdx.x * ROW_WARPS + threadIdx.x / 32;
}

__device__ inline uint32_t row_stride() {
    return gridDim.x * ROW_WARPS;
}

__device__ inline uint32_t my_first_column() {
    return threadIdx.x % 32 * 8;
}

// Calls `work(row)` for this warp's share of the rows, once the previous kernel has ended.
template <typename Work> __device__ void for_my_rows(const uint32_t *row_count, Work work) {
    let_next_kernel_start();
    const uint32_t rows = __ldg(row_count);
    await_previous_kernel();
    for (uint32_t row = my_first_row(); row < rows; row += row_stride()) {
        work(row);
    }
}

// Stores what `make(column)` gives for each octet of a residual's row.
template <typename Make> __device__ void fill_residual_row(const activations &out, uint32_t row, Make make) {
    for (uint32_t first = 0; first < out.width; first += WARP_SPAN) {
        const uint32_t column = first + my_first_column();
        const bool inside = column < out.width;
        store_residual(out, row, column, inside ? make(column) : octet{}, inside);
    }
}

// A norm, fitted to the row that `load(column)` gives.
struct row_norm {
    float mean;
    float scale;

    row_norm() = default;

    template <typename Load> __device__ row_norm(const device_norm &norm, uint32_t width, Load load) {
        float total = 0;
#pragma unroll 4
        for (uint32_t column = my_first_column(); column < width; column += WARP_SPAN) {
            const octet x = load(column);
            total += ((x.at[0] + x.at[1]) + (x.at[2] + x.at[3])) + ((x.at[4] + x.at[5]) + (x.at[6] + x.at[7]));
        }
        mean = norm.kind == NORM_LAYER ? sum_over_warp(total) / (float)width : 0;
        float squares = 0;
#pragma unroll 4
        for (uint32_t column = my_first_column(); column < width; column += WARP_SPAN) {
            for (const float value : load(column).at) {
                squares = fmaf(value - mean, value - mean, squares);
            }
        }
        scale = row_norm(norm, sum_over_warp(squares), width).scale;
    }

    // Fits an RMS norm to a row's sum of squares. A row too large to square is NaN, and not the zeros that dividing by
    // infinity would give.
    __device__ row_norm(const device_norm &norm, float squares, uint32_t width) : mean(0) {
        const float variance = squares / (float)width;
        scale = isinf(variance) ? NAN : 1 / sqrtf(variance + norm.epsilon);
    }

    __device__ octet apply(const device_norm &norm, octet x, uint32_t column) const {
        const octet weight = load_constants(norm.weight + column);
        const octet bias = norm.bias ? load_constants(norm.bias + column) : octet{};
#pragma unroll
        for (int i = 0; i < 8; i++) {
            x.at[i] = fmaf((x.at[i] - mean) * scale, norm_gain(norm, weight.at[i]), bias.at[i]);
        }
        return x;
    }
};

__device__ inline float add_products(float total, const octet &x, const octet &y) {
#pragma unroll
    for (int i = 0; i < 8; i++) {
        total = fmaf(x.at[i], y.at[i], total);
    }
    return total;
}

// Loads plain FP32 memory that a pass writes, past L1.
__device__ inline octet load_floats(const float *from) {
    return join(__ldcg((const float4 *)from), __ldcg((const float4 *)from + 1));
}

__device__ inline void store_floats(float *to, const octet &x) {
    store_if(true, (float4 *)to, x.at);
    store_if(true, (float4 *)to + 1, x.at + 4);
}

inline unsigned count_row_blocks(const struct launch &launch) {
    return min(count_steps(launch.rows, ROW_WARPS), 8 * launch.multiprocessors);
}

template <typename... Parameters, typename... Arguments>
cudaError_t launch_rows(void (*kernel)(Parameters...), const struct launch &launch, Arguments... arguments) {
    return launch_kernel(kernel, dim3(count_row_blocks(launch)), ROW_WARPS * 32, 0, 1, launch, arguments...);
}

template <typename... Kernels> cudaError_t load_row_kernels(Kernels... kernels) {
    cudaError_t status = cudaSuccess;
    ((status = status == cudaSuccess ? allow_shared_memory(kernels, 0) : status), ...);
    return status;
}
