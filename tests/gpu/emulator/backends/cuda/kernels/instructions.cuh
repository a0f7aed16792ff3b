// Stands in for the file of the same name in src/.
#pragma once

constexpr bool KERNELS_OVERLAP = true;

inline void let_next_kernel_start() {}

inline void await_previous_kernel() {}

inline char *block_memory() {
    return emulator::me->block->shared;
}

inline uint32_t shared_address(const void *pointer) {
    return emulator::SHARED_BASE + (uint32_t)((const char *)pointer - block_memory());
}

template <typename Value> void store_if(bool wanted, Value *to, Value value) {
    if (wanted) {
        *emulator::aligned(to) = value;
    }
}

inline void store_if(bool wanted, float4 *to, const float *values) {
    store_if(wanted, to, float4{values[0], values[1], values[2], values[3]});
}

inline float4 load_if(bool wanted, const float4 *from) {
    return wanted ? __ldg(from) : float4{};
}

inline float fast_exp2(float x) {
    return x < -126 ? 0 : exp2f(x);
}

inline float fast_tanh(float x) {
    return tanhf(x);
}

inline float fast_reciprocal(float x) {
    return 1 / x;
}

struct fragment {
    uint32_t at[4];
};

void copy_piece(uint32_t to, const void *from, bool wanted = true);
void copies_commit();
void finish_copies(unsigned pending_groups);
fragment load_fragment(uint32_t address);
fragment load_fragment_transposed(uint32_t address);
uint32_t transpose_square(uint32_t pair);
void multiply_fragments(bool is_bf16, float *sums, const fragment &left, const fragment &right);

inline void copy_piece_if(bool wanted, uint32_t to, const void *from) {
    if (wanted) {
        copy_piece(to, from);
    }
}

// A GPU would ignore a wrong address, but here it faults.
inline void prefetch_if(bool wanted, const void *line) {
    if (wanted) {
        (void)*(const volatile char *)line;
    }
}

template <int THREADS> void block_barrier() {
    __syncthreads();
}

template <int PENDING> void copies_wait() {
    finish_copies(PENDING);
}

template <bool BF16> void multiply_fragments(float *sums, const fragment &left, const fragment &right) {
    multiply_fragments(BF16, sums, left, right);
}
