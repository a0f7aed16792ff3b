// The instructions of sm_80 and later that CUDA C++ has no words for. All assembly is here or in hopper.cuh, so that
// tests/gpu/emulator can stand in for these two files and run the kernels on a CPU.
#pragma once

#include <stdint.h>

// Whether this code has the two instructions below. The host asks the same of the code that the driver has loaded.
#if __CUDA_ARCH__ >= 900
constexpr bool KERNELS_OVERLAP = true;
#else
constexpr bool KERNELS_OVERLAP = false;
#endif

__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Before this call, a kernel may read only weights and the batch. Some block must call it, even with nothing to do: the
// next kernel takes this one's end to mean that all earlier ones have ended.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The block's shared memory.
__device__ inline char *block_memory() {
    extern __shared__ __align__(128) char shared[];
    return shared;
}

__device__ inline uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

// Stores and loads under a predicate. Given an `if`, the compiler jumps around each one, and works out its address
// anew.
__device__ inline void store_if(bool wanted, float *to, float value) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.f32 [%1], %2; }" ::"r"((int)wanted), "l"(to),
                 "f"(value));
}

__device__ inline void store_if(bool wanted, float4 *to, const float *values) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.f32 [%1], {%2, %3, %4, %5}; }" ::"r"((int)wanted),
        "l"(to), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]));
}

__device__ inline void store_if(bool wanted, uint2 *to, uint2 bits) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }" ::"r"((int)wanted),
                 "l"(to), "r"(bits.x), "r"(bits.y));
}

__device__ inline void store_if(bool wanted, uint4 *to, uint4 bits) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"((int)wanted),
        "l"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w));
}

// Returns zeros unless `wanted`.
__device__ inline float4 load_if(bool wanted, const float4 *from) {
    float4 x = {};
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %4, 0; @p ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%5]; }"
                 : "+f"(x.x), "+f"(x.y), "+f"(x.z), "+f"(x.w)
                 : "r"((int)wanted), "l"(from));
    return x;
}

__device__ inline float fast_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

__device__ inline float fast_reciprocal(float x) {
    float y;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

// The relative error is at most 2^-11.
__device__ inline float fast_tanh(float x) {
    float y;
    asm("tanh.approx.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

// Copies 16 bytes, or writes zeros if the source is not `wanted`.
__device__ inline void copy_piece(uint32_t to, const void *from, bool wanted = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(wanted ? 16 : 0) : "memory");
}

// Copies 16 bytes, or nothing.
__device__ inline void copy_piece_if(bool wanted, uint32_t to, const void *from) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p cp.async.cg.shared.global [%1], [%2], 16; }" ::"r"((int)wanted),
        "r"(to), "l"(from)
        : "memory");
}

// Asks for a line to be brought into L2.
__device__ inline void prefetch_if(bool wanted, const void *line) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p prefetch.global.L2 [%1]; }" ::"r"((int)wanted), "l"(line));
}

// As __syncthreads(), for a block of THREADS whose warps reach it at different places in the code. The short form
// bar.sync would promise that all of them run the same instruction.
template <int THREADS> __device__ inline void block_barrier() {
    asm volatile("barrier.sync 1, %0;" ::"n"(THREADS) : "memory");
}

__device__ inline void copies_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int PENDING> __device__ inline void copies_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// 16 by 16 values across a warp.
struct fragment {
    uint32_t at[4];
};

__device__ inline fragment load_fragment(uint32_t address) {
    fragment f;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
                 : "r"(address)
                 : "memory");
    return f;
}

__device__ inline fragment load_fragment_transposed(uint32_t address) {
    fragment f;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
                 : "r"(address)
                 : "memory");
    return f;
}

// Transposes 8 by 8 values across a warp.
__device__ inline uint32_t transpose_square(uint32_t pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

#define WARP_MMA(TYPES)                                                                                                \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPES                                                                 \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                         \
        : "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])                                       \
        : "r"(left.at[0]), "r"(left.at[1]), "r"(left.at[2]), "r"(left.at[3]), "r"(right.at[2 * half]),                 \
          "r"(right.at[2 * half + 1]))

// sums [16, 16], eight to a thread, += left * right^T
template <bool BF16>
__device__ inline void multiply_fragments(float *sums, const fragment &left, const fragment &right) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int i = 4 * half;
        if (BF16) {
            WARP_MMA("bf16.bf16");
        } else {
            WARP_MMA("f16.f16");
        }
    }
}
