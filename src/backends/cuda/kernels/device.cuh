// What every kernel shares: overlapped launches, the addresses of the layouts in kernels.h, and activation functions. A
// "quad" is four neighbouring threads, which hold one "group" of 32 columns of a row.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include "backends/cuda/kernels/instructions.cuh"
#include "backends/cuda/kernels/kernels.h"

constexpr unsigned ALL_LANES = 0xFFFFFFFF;
constexpr float LOG2_E = 1.44269504F;
constexpr int LINE_BYTES = BLOCK_COLUMNS * sizeof(__half);

template <typename... Parameters, typename... Arguments>
cudaError_t launch_kernel(void (*kernel)(Parameters...), dim3 grid, unsigned threads, size_t shared_bytes,
                          unsigned cluster, const struct launch &launch, Arguments... arguments) {
    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config = {grid, dim3(threads), shared_bytes, launch.stream, attributes, 0};
    if (launch.overlaps) {
        attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (cluster > 1) {
        attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
        attributes[config.numAttrs++].val.clusterDim = {cluster, 1, 1};
    }
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// Kernels that ask for different splits of L1 and shared memory cannot share a multiprocessor, so all ask for the same.
template <typename Kernel> cudaError_t allow_shared_memory(Kernel kernel, int bytes) {
    const cudaError_t status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    return status != cudaSuccess ? status
                                 : cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                                        cudaSharedmemCarveoutMaxShared);
}

__host__ __device__ constexpr unsigned count_steps(size_t size, unsigned step) {
    return (unsigned)((size + step - 1) / step);
}

// Blocks start wherever the previous kernel has just ended, as many as fit, and may leave much of the GPU idle. So
// those of a small grid ask for so much shared memory that no multiprocessor takes more than its share of them.
inline size_t spreading_bytes(size_t needed, unsigned blocks, const struct launch &launch) {
    return max(needed, (size_t)2 * launch.lone_shared_bytes / (count_steps(blocks, launch.multiprocessors) + 1));
}

// Guesses how many tiles of up to 64 tokens a batch has. Each segment or path ends in a partial tile.
inline unsigned likely_tiles(size_t rows) {
    return count_steps(rows, 64) * 3 / 2;
}

// Tells the compiler that a value is the same across the warp, and that it is to be kept and not worked out again.
__device__ inline uint32_t uniform(uint32_t value) {
    return __shfl_sync(ALL_LANES, value, 0);
}

// The first byte of a row's line in one block of columns.
__device__ inline char *line_at(void *halves, uint32_t padded_rows, uint32_t block, uint32_t row) {
    return (char *)halves + ((size_t)block * padded_rows + row) * LINE_BYTES;
}

// Where a line keeps its piece of eight columns.
__device__ inline uint32_t piece_offset(uint32_t row, uint32_t piece) {
    return ((piece ^ row) & 7) * 16;
}

// `column` is a multiple of 8.
__device__ inline uint4 *piece_at(const activations &buffer, uint32_t row, uint32_t column) {
    return (uint4 *)(line_at(buffer.halves, buffer.padded_rows, column / BLOCK_COLUMNS, row) +
                     piece_offset(row, column / 8));
}

__device__ inline uint4 load_if(bool wanted, const uint4 *from) {
    const float4 x = load_if(wanted, (const float4 *)from);
    return {__float_as_uint(x.x), __float_as_uint(x.y), __float_as_uint(x.z), __float_as_uint(x.w)};
}

__device__ inline uint32_t pack_halves(float low, float high) {
    const __half2 pair = __floats2half2_rn(low, high);
    return *(const uint32_t *)&pair;
}

// Eight neighbouring columns of a row: what one thread reads or writes at a time.
struct octet {
    float at[8];
};

// x + y * weight
__device__ inline octet add_weighted(octet x, const octet &y, float weight = 1) {
#pragma unroll
    for (int i = 0; i < 8; i++) {
        x.at[i] = fmaf(y.at[i], weight, x.at[i]);
    }
    return x;
}

__device__ inline uint4 pack_octet(const octet &x, enum operand_type type, float scale = 1) {
    uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const float2 pair = {x.at[2 * i] * scale, x.at[2 * i + 1] * scale};
        const __nv_bfloat162 wide = __float22bfloat162_rn(pair);
        pairs[i] = type == OPERANDS_BF16 ? *(const uint32_t *)&wide : pack_halves(pair.x, pair.y);
    }
    return make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
}

// Returns the divisor that makes a row's largest magnitude the largest E4M3 value.
__device__ inline float fp8_scale(float peak) {
    return fmaxf(peak, 0x1p-100F) / 448;
}

__device__ inline uint2 pack_fp8(const octet &x, float scale) {
    uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        pairs[i] = __nv_cvt_float2_to_fp8x2({x.at[2 * i] * scale, x.at[2 * i + 1] * scale}, __NV_SATFINITE, __NV_E4M3);
    }
    return {pairs[0] | pairs[1] << 16, pairs[2] | pairs[3] << 16};
}

// Converts eight F16 or BF16 values to FP32.
__device__ inline octet widen(uint4 bits, enum dtype dtype) {
    const uint32_t pairs[4] = {bits.x, bits.y, bits.z, bits.w};
    octet x;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const float2 pair = dtype == DTYPE_F16
                                ? __half22float2(*(const __half2 *)&pairs[i])
                                : make_float2(__uint_as_float(pairs[i] << 16), __uint_as_float(pairs[i] & 0xFFFF0000));
        x.at[2 * i] = pair.x;
        x.at[2 * i + 1] = pair.y;
    }
    return x;
}

__device__ inline void store_halves_if(bool wanted, uint4 *to, const octet &x, enum operand_type type) {
    store_if(wanted, to, pack_octet(x, type));
}

__device__ inline void store_operand(const activations &out, uint32_t row, uint32_t column, const octet &x) {
    store_halves_if(true, piece_at(out, row, column), x, out.operands);
}

constexpr int GROUP_OCTETS = GROUP_COLUMNS / 8;

// Remainders are [groups][padded rows][GROUP_OCTETS], so that a GEMM's warp moves one run of 512 bytes at a time.
__device__ inline uint4 *remainder_at(const activations &residual, uint32_t row, uint32_t column) {
    const size_t group = column / GROUP_COLUMNS;
    return (uint4 *)residual.remainders + (group * residual.padded_rows + row) * GROUP_OCTETS + column / 8 % 4;
}

// A group's sum, then its sum of squares. Rows 8 apart are neighbours, since one thread of a GEMM has both.
__device__ inline float *sums_at(const activations &residual, uint32_t row, uint32_t group) {
    return residual.sums + 2 * (group * residual.padded_rows + (row & ~15U) + row % 8 * 2 + row / 8 % 2);
}

__device__ inline octet join(float4 low, float4 high) {
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

__device__ inline enum dtype dtype_of(enum operand_type operands) {
    return operands == OPERANDS_BF16 ? DTYPE_BF16 : DTYPE_F16;
}

// An octet of a residual, as memory has it. The halves are the values over RESIDUAL_SHRINK, rounded. Beside an FP16,
// the remainder is the rounding's error, in FP16 too. A BF16 is the upper bits of an FP32, so its remainder is the
// lower bits.
struct split_octet {
    uint4 halves;
    uint4 remainders;

    __device__ static split_octet of(octet x, enum operand_type type) {
        if (type == OPERANDS_FP16) {
            const uint4 halves = pack_octet(x, type, 1 / RESIDUAL_SHRINK);
            return {halves, pack_octet(add_weighted(x, widen(halves, DTYPE_F16), -RESIDUAL_SHRINK), type)};
        }
        uint32_t bits[8];
#pragma unroll
        for (int i = 0; i < 8; i++) {
            bits[i] = __float_as_uint(x.at[i] * (1 / RESIDUAL_SHRINK));
            x.at[i] = __uint_as_float(bits[i] | 1); // a tie rounds up, so the lower bits tell which way it went
        }
        const auto pair = [&](int i) { return __byte_perm(bits[2 * i], bits[2 * i + 1], 0x5410); };
        return {pack_octet(x, type), make_uint4(pair(0), pair(1), pair(2), pair(3))};
    }

    __device__ octet values(enum operand_type type) const {
        octet x = widen(halves, dtype_of(type));
        if (type == OPERANDS_FP16) {
            return add_weighted(widen(remainders, DTYPE_F16), x, RESIDUAL_SHRINK);
        }
        const uint32_t pairs[4] = {remainders.x, remainders.y, remainders.z, remainders.w};
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int16_t lower = (int16_t)(pairs[i / 2] >> i % 2 * 16);
            x.at[i] = __uint_as_float(__float_as_uint(x.at[i]) + lower) * RESIDUAL_SHRINK;
        }
        return x;
    }
};

// Activations are read past L1, which may hold what an earlier kernel saw.
__device__ inline octet load_residual(const activations &in, uint32_t row, uint32_t column) {
    return split_octet{__ldcg(piece_at(in, row, column)), __ldcg(remainder_at(in, row, column))}.values(in.operands);
}

// Loads from a residual or an operand buffer.
__device__ inline octet load_octet(const activations &in, uint32_t row, uint32_t column) {
    return in.remainders ? load_residual(in, row, column)
                         : widen(__ldcg(piece_at(in, row, column)), dtype_of(in.operands));
}

// Loads a lane's octet of BF16 values, in the order of exchange_in_group, which attention's V has. `group` is a
// group's first column, and pairs from `end` on are zeros.
__device__ inline octet load_exchanged_octet(const activations &in, uint32_t row, uint32_t group, uint32_t end) {
    uint32_t pairs[4];
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
        pairs[i] =
            group + 8 * i < end ? __ldcg((const uint32_t *)piece_at(in, row, group + 8 * i) + threadIdx.x % 4) : 0;
    }
    return widen(make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]), DTYPE_BF16);
}

// Returns the same octet in FP16.
__device__ inline uint4 load_exchanged(const activations &in, uint32_t row, uint32_t group, uint32_t end) {
    return pack_octet(load_exchanged_octet(in, row, group, end), OPERANDS_FP16);
}

__device__ inline octet load_constants(const float *source) {
    return join(__ldg((const float4 *)source), __ldg((const float4 *)source + 1));
}

template <int LANES> __device__ inline float sum_over_lanes(float value) {
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    }
    return value;
}

__device__ inline float sum_over_quad(float value) {
    return sum_over_lanes<4>(value);
}

__device__ inline float sum_over_warp(float value) {
    return sum_over_lanes<32>(value);
}

__device__ inline float largest_over_warp(float value) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

__device__ inline float2 sum_and_squares(const octet &x) {
    float2 sums = {0, 0};
#pragma unroll
    for (const float value : x.at) {
        sums = {sums.x + value, fmaf(value, value, sums.y)};
    }
    return sums;
}

// The whole warp calls this, each four threads with one group of one row.
__device__ inline void store_residual(const activations &out, uint32_t row, uint32_t column, const octet &x,
                                      bool wanted) {
    const float2 mine = sum_and_squares(x);
    const float2 sums = {sum_over_quad(mine.x), sum_over_quad(mine.y)};
    if (wanted) {
        const split_octet parts = split_octet::of(x, out.operands);
        store_if(true, piece_at(out, row, column), parts.halves);
        store_if(true, remainder_at(out, row, column), parts.remainders);
        if (column % GROUP_COLUMNS == 0) {
            *(float2 *)sums_at(out, row, column / GROUP_COLUMNS) = sums;
        }
    }
}

__device__ inline float table_value(const device_table &table, size_t index) {
    if (table.dtype == DTYPE_F32) {
        return ((const float *)table.data)[index];
    }
    const unsigned short bits = ((const unsigned short *)table.data)[index];
    return table.dtype == DTYPE_F16 ? __half2float(__ushort_as_half(bits)) : __uint_as_float((uint32_t)bits << 16);
}

// `index` is a multiple of 8.
__device__ inline octet table_octet(const device_table &table, size_t index) {
    return table.dtype == DTYPE_F32 ? load_constants((const float *)table.data + index)
                                    : widen(__ldg((const uint4 *)((const __half *)table.data + index)), table.dtype);
}

__device__ inline float norm_gain(const device_norm &norm, float weight) {
    return norm.kind == NORM_RMS_PLUS_ONE ? 1 + weight : weight;
}

// In a tensor core's result, thread q of a quad holds columns 8j + 2q and 8j + 2q + 1 of a row. Weight rows are packed
// in this order, which is its own inverse, so that those eight values of a group are its outputs 8q to 8q + 7.
__host__ __device__ constexpr uint32_t exchange_in_group(uint32_t column) {
    return (column & ~31U) + (column >> 1 & 3) * 8 + (column >> 3 & 3) * 2 + (column & 1);
}

// Where a 16-row result keeps value `i` of the octet of a thread's upper (0) or lower (1) row in one group.
__device__ constexpr int result_index(int group, int half, int i) {
    return 16 * group + 4 * (i / 2) + 2 * half + i % 2;
}

template <int COUNT> __device__ inline octet octet_of(const float (&sums)[COUNT], int group, int half) {
    octet x;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        x.at[i] = sums[result_index(group, half, i)];
    }
    return x;
}

__device__ inline float sigmoid(float x) {
    return fast_reciprocal(1 + fast_exp2(-LOG2_E * x));
}

__device__ inline float silu(float x) {
    return x * sigmoid(x);
}

// x Phi(x) = max(x, 0) - |x| Phi(-|x|), with log2 Phi(-t) as a polynomial. It is within 6e-7 of the erf form.
__device__ inline float gelu(float x) {
    const float t = fminf(fabsf(x), 6);
    float exponent = -0.00049228262F;
    exponent = fmaf(exponent, t, 0.0072246799F);
    exponent = fmaf(exponent, t, -0.052198201F);
    exponent = fmaf(exponent, t, -0.45956382F);
    exponent = fmaf(exponent, t, -1.1509959F);
    exponent = fmaf(exponent, t, -1.0000061F);
    return fmaf(-t, fast_exp2(exponent), x < 0 ? 0 : x); // fmaxf would lose a NaN
}

// (1 + tanh(y)) / 2 is sigmoid(2 y).
__device__ inline float gelu_tanh(float x) {
    return x * sigmoid(x * fmaf(x * x, 0.0713548163F, 1.59576912F));
}
