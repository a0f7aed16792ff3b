// What CUDA C++ adds to C++, for a host compiler. It is included before each kernel file.
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstring>
#include <tuple>
#include <type_traits>

#include "runtime.hh"

#undef __launch_bounds__
#undef __grid_constant__
#define __launch_bounds__(...)
#define __grid_constant__
#define __builtin_assume(condition) ((condition) ? (void)0 : emulator::refuse("an assumption does not hold"))
#define threadIdx (emulator::me->index)
#define blockIdx (emulator::me->block->index)
#define blockDim (uint3{emulator::me->shape->threads, 1, 1})
#define gridDim (emulator::grid_size())
#define cudaLaunchKernelEx emulator::launch_function

using std::isfinite;
using std::isinf;

namespace emulator {

inline dim3 grid_size() {
    return me->shape->blocks;
}

template <typename... Parameters, typename... Arguments>
cudaError_t launch_function(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...), Arguments... arguments) {
    const std::tuple<Parameters...> copies(arguments...);
    return launch(*config, (const void *)kernel, [=] { std::apply(kernel, copies); });
}

template <typename To, typename From> To same_bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <typename Value> Value *aligned(Value *pointer) {
    if ((uintptr_t)pointer % sizeof(Value)) {
        refuse("global memory is addressed out of line");
    }
    return pointer;
}

uint32_t shuffle(uint32_t value, unsigned from);

} // namespace emulator

template <typename... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attribute, int value) {
    return cudaFuncSetAttribute((const void *)kernel, attribute, value);
}

template <typename A, typename B> constexpr std::common_type_t<A, B> min(A a, B b) {
    using common = std::common_type_t<A, B>;
    return (common)a < (common)b ? a : b;
}

template <typename A, typename B> constexpr std::common_type_t<A, B> max(A a, B b) {
    using common = std::common_type_t<A, B>;
    return (common)a > (common)b ? a : b;
}

template <typename Value> Value __ldg(const Value *from) {
    return *emulator::aligned(from);
}
#define __ldca __ldg
#define __ldcg __ldg
#define __ldcv __ldg

template <typename Value> Value __shfl_sync(unsigned, Value value, unsigned lane) {
    return emulator::same_bits<Value>(emulator::shuffle(emulator::same_bits<uint32_t>(value), lane));
}

template <typename Value> Value __shfl_xor_sync(unsigned lanes, Value value, unsigned flip) {
    return __shfl_sync(lanes, value, threadIdx.x ^ flip);
}

template <typename Value> Value __shfl_up_sync(unsigned lanes, Value value, unsigned distance) {
    return __shfl_sync(lanes, value, threadIdx.x % 32 < distance ? threadIdx.x : threadIdx.x - distance);
}

inline uint32_t __ballot_sync(unsigned lanes, bool holds) {
    uint32_t bits = (uint32_t)holds << threadIdx.x % 32;
    for (unsigned flip = 1; flip < 32; flip *= 2) {
        bits |= __shfl_xor_sync(lanes, bits, flip);
    }
    return bits;
}

inline bool __any_sync(unsigned lanes, bool holds) {
    return __ballot_sync(lanes, holds) != 0;
}

#define __popc __builtin_popcount

inline void __syncwarp() {
    emulator::with_warp([](void **) {}, nullptr);
}

inline void __syncthreads() {
    emulator::wait_for_block();
}

inline void __threadfence() {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

inline uint32_t atomicInc(uint32_t *counter, uint32_t last) {
    uint32_t before = 0;
    while (!__atomic_compare_exchange_n(counter, &before, before >= last ? 0 : before + 1, false, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST)) {
    }
    return before;
}

inline float __uint_as_float(uint32_t bits) {
    return emulator::same_bits<float>(bits);
}

inline uint32_t __float_as_uint(float value) {
    return emulator::same_bits<uint32_t>(value);
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
    const uint64_t bytes = (uint64_t)high << 32 | low;
    uint32_t result = 0;
    for (unsigned i = 0; i < 4; i++) {
        result |= (uint32_t)(bytes >> (selector >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
    }
    return result;
}

// Where the kernels use this, the result is exact in FP32, and so is rounded once.
inline __nv_bfloat162 __hfma2(__nv_bfloat162 a, __nv_bfloat162 b, __nv_bfloat162 c) {
    return __floats2bfloat162_rn(fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y));
}

inline float __fdividef(float a, float b) {
    return a / b;
}

inline float rsqrtf(float x) {
    return 1 / sqrtf(x);
}
