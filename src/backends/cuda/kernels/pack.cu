// Moves matrices between plain layouts and the kernels' own. None of this runs during a pass.
#include "backends/cuda/kernels/quantized.cuh"
#include "types/weight_groups.h"

namespace {

// Returns the checkpoint's row for a place in the epilogue's order of the outputs, or -1 for padding.
__device__ int source_row(uint32_t place, const packed_linear &packed, uint32_t outputs) {
    if (packed.epilogue == EPILOGUE_GATED) {
        const uint32_t run = place / GATED_RUN;
        const uint32_t output = run / 2 * GATED_RUN + place % GATED_RUN;
        return output < outputs / 2 ? (int)(output + run % 2 * (outputs / 2)) : -1;
    }
    if (packed.epilogue != EPILOGUE_QKV) {
        return place < outputs ? (int)place : -1;
    }
    const uint32_t in_head = place % HEAD_SIZE;
    const uint32_t first = place / HEAD_SIZE * packed.head_size;
    if (first >= outputs || in_head >= packed.head_size) {
        return -1;
    }
    return (int)(first + (3 * first < 2 * outputs ? in_head % 2 * (packed.head_size / 2) + in_head / 2
                                                  : exchange_in_group(in_head)));
}

struct source_weights {
    device_matrix_part part;
    uint32_t row;
    uint32_t inputs;

    __device__ source_weights(const pack_source &source, uint32_t output) : row(output), inputs(source.inputs) {
        int index = 0;
        for (; row >= source.parts[index].rows; index++) {
            row -= source.parts[index].rows;
        }
        part = source.parts[index];
    }

    __device__ float operator[](uint32_t column) const {
        float change = 0;
#pragma unroll 8
        for (size_t r = 0; r < part.rank; r++) {
            change = fmaf(table_value(part.lora_b, (size_t)row * part.rank + r),
                          table_value(part.lora_a, r * inputs + column), change);
        }
        return fmaf(part.scale, change, table_value(part.weight, (size_t)row * inputs + column));
    }
};

template <typename Weights>
__device__ void pack_fp8_row(const packed_linear &packed, uint32_t row, Weights weight_at, int *overflow) {
    float peak = 0;
    for (uint32_t column = threadIdx.x; column < 2 * packed.inputs; column += 32) {
        peak = fmaxf(peak, fabsf(weight_at(column)));
    }
    const float scale = fp8_scale(largest_over_warp(peak));
    if (threadIdx.x == 0) {
        packed.scales[exchange_in_group(row)] = scale;
    }
    if (!isfinite(scale)) {
        *overflow = 1;
    }
    for (uint32_t column = threadIdx.x; column < 2 * packed.inputs; column += 32) {
        char *line = line_at(packed.weights, packed.padded_rows, column / LINE_BYTES, row);
        line[piece_offset(row, column / 16) + column % 16] = (char)pack_fp8({{weight_at(column)}}, 1 / scale).x;
    }
}

// Packs weights [outputs, inputs], one warp to a row. With a LayerNorm, w' = w * gain less its mean, since (x - mean x)
// . v = x . (v - mean v); and the norm's bias, through w, joins the GEMM's own.
__global__ void pack_weights(packed_linear packed, const __grid_constant__ pack_source source, int *overflow) {
    const uint32_t row = blockIdx.x;
    const uint32_t place = exchange_in_group(row);
    const int from = source_row(place, packed, source.outputs);
    const source_weights weights(source, max(from, 0));
    const device_norm norm = source.norm;

    float mean = 0;
    float bias = 0;
    if (from >= 0 && packed.centers) {
        for (uint32_t column = threadIdx.x; column < source.inputs; column += 32) {
            const float weight = weights[column];
            mean = fmaf(weight, norm.weight[column], mean);
            bias = norm.bias ? fmaf(weight, norm.bias[column], bias) : 0;
        }
        mean = sum_over_warp(mean) / (float)source.inputs;
        bias = sum_over_warp(bias);
    }
    if (packed.bias && threadIdx.x == 0) {
        packed.bias[place] = bias + (from >= 0 && source.bias ? source.bias[from] : 0);
    }
    const auto folded = [&](uint32_t column) {
        const bool inside = from >= 0 && column < source.inputs;
        const float value = inside ? weights[column] : 0;
        return inside && norm.weight ? fmaf(value, norm_gain(norm, norm.weight[column]), -mean) * RESIDUAL_SHRINK
                                     : value;
    };
    if (packed.operands == OPERANDS_FP8) {
        pack_fp8_row(packed, row, folded, overflow);
        return;
    }
    for (uint32_t column = threadIdx.x; column < packed.inputs; column += 32) {
        const float value = folded(column);
        const uint4 rounded = pack_octet({{value}}, packed.operands);
        if (!isfinite(widen(rounded, dtype_of(packed.operands)).at[0])) {
            *overflow = 1;
        }
        char *line = line_at(packed.weights, packed.padded_rows, column / BLOCK_COLUMNS, row);
        ((uint16_t *)(line + piece_offset(row, column / 8)))[column % 8] = (uint16_t)rounded.x;
    }
}

using padded_group = float[WEIGHT_GROUP + 1]; // so that 32 of them start in 32 banks

template <int BITS> __device__ void pack_factors(const packed_linear &packed, const pack_source &source) {
    const device_norm norm = source.norm;
    for (uint32_t column = threadIdx.x; column < source.inputs; column += 32) {
        const float gain = norm.weight ? norm_gain(norm, norm.weight[column]) : 1;
        __nv_bfloat16 *line = (__nv_bfloat16 *)factors_at<BITS>(packed, column / BLOCK_COLUMNS);
        line[exchange_in_group(column % BLOCK_COLUMNS)] =
            __float2bfloat16(table_value(source.column_scales, column) * gain * FACTOR_GAIN);
    }
}

// Rounds and packs weights [outputs, inputs] into zeroed memory, one warp to a row. The warp reads 32 weight groups
// together, and then each lane rounds one of them.
template <int BITS>
__global__ void quantize_weights(packed_linear packed, const __grid_constant__ pack_source source, int *overflow) {
    static_assert(WEIGHT_GROUP == 32);
    const uint32_t row = blockIdx.x;
    const uint32_t place = exchange_in_group(row);
    const int from = source_row(place, packed, source.outputs);
    if (row == 0) {
        pack_factors<BITS>(packed, source);
    }
    if (from < 0) {
        return;
    }
    if (packed.bias && threadIdx.x == 0) {
        packed.bias[place] = source.bias[from];
    }
    const source_weights weights(source, from);
    padded_group *groups = (padded_group *)block_memory();
    const uint32_t group_count = count_steps(source.inputs, WEIGHT_GROUP);
    for (uint32_t first = 0; first < group_count; first += 32) {
#pragma unroll 1
        for (uint32_t group = first; group < min(first + 32, group_count); group++) {
            const uint32_t column = group * WEIGHT_GROUP + threadIdx.x;
            groups[group - first][threadIdx.x] =
                column < source.inputs ? weights[column] / table_value(source.column_scales, column) : 0;
        }
        __syncwarp();
        if (first + threadIdx.x < group_count) {
            int8_t levels[WEIGHT_GROUP];
            const float scale = round_weight_group(levels, groups[threadIdx.x], BITS) * SCALE_GAIN;
            if (!isfinite(scale)) {
                *overflow = 1;
            }
            quantized_part<BITS>::store(packed, row, first + threadIdx.x, levels, scale);
        }
        __syncwarp();
    }
}

// These two kernels copy from and to plain [rows, width], one warp to a row.
__global__ void import_rows(activations out, const float *plain, uint32_t width) {
    const uint32_t row = blockIdx.x;
    for (uint32_t first = 0; first < out.width; first += 32 * 8) {
        const uint32_t column = first + threadIdx.x * 8;
        octet x;
        for (uint32_t i = 0; i < 8; i++) {
            x.at[i] = column + i < width ? plain[(size_t)row * width + column + i] : 0;
        }
        if (out.remainders) {
            store_residual(out, row, column, x, column < out.width);
        } else if (column < out.width) {
            store_operand(out, row, column, x);
        }
    }
}

__global__ void export_rows(float *plain, activations in, uint32_t width) {
    const uint32_t row = blockIdx.x;
    for (uint32_t column = threadIdx.x * 8; column < width; column += 32 * 8) {
        const octet x = load_octet(in, row, column);
        for (uint32_t i = 0; i < 8 && column + i < width; i++) {
            plain[(size_t)row * width + column + i] = x.at[i];
        }
    }
}

template <typename... Parameters, typename... Arguments>
cudaError_t launch_warps(void (*kernel)(Parameters...), uint32_t count, size_t shared_bytes, cudaStream_t stream,
                         Arguments... arguments) {
    const struct launch plainly = {stream, false, 0, 0, 0, false};
    return count ? launch_kernel(kernel, dim3(count), 32, shared_bytes, 1, plainly, arguments...) : cudaSuccess;
}

} // namespace

size_t packed_weights_size(packed_linear packed) {
    const size_t lines = packed.weight_format == WEIGHTS_INT4   ? block_lines<4>(packed)
                         : packed.weight_format == WEIGHTS_INT8 ? block_lines<8>(packed)
                                                                : block_lines<16>(packed);
    return packed.inputs / BLOCK_COLUMNS * lines * LINE_BYTES;
}

cudaError_t launch_pack_weights(packed_linear packed, pack_source source, int *overflow, cudaStream_t stream) {
    if (packed.weight_format == WEIGHTS_DEFAULT) {
        return launch_warps(pack_weights, packed.padded_rows, 0, stream, packed, source, overflow);
    }
    return launch_warps(packed.weight_format == WEIGHTS_INT4 ? quantize_weights<4> : quantize_weights<8>,
                        packed.outputs, 32 * sizeof(padded_group), stream, packed, source, overflow);
}

cudaError_t launch_import_rows(activations out, const float *plain, uint32_t rows, uint32_t width,
                               cudaStream_t stream) {
    return launch_warps(import_rows, rows, 0, stream, out, plain, width);
}

cudaError_t launch_export_rows(float *plain, activations in, uint32_t rows, uint32_t width, cudaStream_t stream) {
    return launch_warps(export_rows, rows, 0, stream, plain, in, width);
}
