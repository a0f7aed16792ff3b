// Compiles the kernels for the NEON of every 64-bit Arm core: 32 registers of 4 lanes.
#ifdef __aarch64__
#include <arm_neon.h>

#define LANES 4
#define TILE_ROWS 12
#define KEY_GROUP 8
#define STEP_BYTES 2
#define STRASSEN_PAIRS 3
#include "backends/cpu/kernels/vector.h"

INLINE floats splat(float value) {
    return (floats)vdupq_n_f32(value);
}

INLINE floats multiply_add(floats a, floats b, floats c) {
    return (floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

INLINE floats maximum(floats a, floats b) {
    return (floats)vmaxq_f32((float32x4_t)a, (float32x4_t)b);
}

INLINE floats minimum(floats a, floats b) {
    return (floats)vminq_f32((float32x4_t)a, (float32x4_t)b);
}

INLINE unsigned lanes_over(floats values, floats limit) {
    return vaddvq_u32((uint32x4_t)((values > limit) & (ints){1, 2, 4, 8}));
}

INLINE floats square_root(floats values) {
    return (floats)vsqrtq_f32((float32x4_t)values);
}

INLINE floats swap_neighbours(floats values) {
    return (floats)vrev64q_f32((float32x4_t)values);
}

INLINE floats zip_low(floats a, floats b) {
    return (floats)vzip1q_f32((float32x4_t)a, (float32x4_t)b);
}

INLINE floats zip_high(floats a, floats b) {
    return (floats)vzip2q_f32((float32x4_t)a, (float32x4_t)b);
}

INLINE floats widen_f16(halves values) {
    return (floats)vcvt_f32_f16((float16x4_t)values);
}

INLINE floats widen_bf16(halves values) {
    return (floats)vshll_n_u16((uint16x4_t)values, 16);
}

INLINE words round_to_pairs(floats low, floats high) {
    return (words)vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32((float32x4_t)low)), vcvtnq_s32_f32((float32x4_t)high));
}

INLINE words multiply_fractions(words a, words b) {
    return (words)vqrdmulhq_s16((int16x8_t)a, (int16x8_t)b);
}

// Moves the first value of each pair to the low half of the vector, and the second to the high half, for smlal.
INLINE words arrange_pairs(words pairs) {
    const uint8x16_t order = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    return (words)vqtbl1q_u8((uint8x16_t)pairs, order);
}

INLINE ints add_pair_products(ints sums, words weights, words pair) {
    const float first = ((floats)pair)[0]; // reading only one lane lets the compiler drop the broadcast
    __asm__("smlal %0.4s, %1.4h, %2.h[0]\n\tsmlal2 %0.4s, %1.8h, %2.h[1]" : "+&w"(sums) : "w"(weights), "x"(first));
    return sums;
}

#include "backends/cpu/kernels/all.h"

const struct kernels neon_kernels = KERNELS;
const struct gemm_kernels neon_gemm = GEMM_KERNELS(false);
#endif
