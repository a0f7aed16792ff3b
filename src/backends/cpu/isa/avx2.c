// Compiles the kernels for AVX2 with FMA and F16C: 16 registers of 8 lanes. vector.h says what each function does.
#ifdef __x86_64__
#include <immintrin.h>

#define LANES 8
#define TILE_ROWS 6
#define KEY_GROUP 4
#define STEP_BYTES 2
#define STRASSEN_PAIRS 3
#include "backends/cpu/kernels/vector.h"

INLINE floats splat(float value) {
    return _mm256_set1_ps(value);
}

INLINE floats multiply_add(floats a, floats b, floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE floats maximum(floats a, floats b) {
    return _mm256_max_ps(a, b);
}

INLINE floats minimum(floats a, floats b) {
    return _mm256_min_ps(a, b);
}

INLINE unsigned lanes_over(floats values, floats limit) {
    return (unsigned)_mm256_movemask_ps((floats)(values > limit));
}

INLINE floats square_root(floats values) {
    return _mm256_sqrt_ps(values);
}

INLINE floats swap_neighbours(floats values) {
    return _mm256_permute_ps(values, 0xB1);
}

INLINE floats zip_low(floats a, floats b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}

INLINE floats zip_high(floats a, floats b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

INLINE floats widen_f16(halves values) {
    return _mm256_cvtph_ps((__m128i)values);
}

INLINE floats widen_bf16(halves values) {
    return (floats)((words)_mm256_cvtepu16_epi32((__m128i)values) << 16);
}

INLINE words round_to_pairs(floats low, floats high) {
    const __m256i mixed = _mm256_packs_epi32(_mm256_cvtps_epi32(low), _mm256_cvtps_epi32(high));
    return (words)_mm256_permute4x64_epi64(mixed, 0xD8);
}

INLINE words multiply_fractions(words a, words b) {
    return (words)_mm256_mulhrs_epi16((__m256i)a, (__m256i)b);
}

INLINE words arrange_pairs(words pairs) {
    return pairs;
}

// Assembly is needed because, with intrinsics, GCC regroups the unrolled loop's additions and runs out of registers.
INLINE ints add_pair_products(ints sums, words weights, words pair) {
    ints products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(weights), "x"(pair));
    return sums;
}

#include "backends/cpu/kernels/all.h"

const struct kernels avx2_kernels = KERNELS;
const struct gemm_kernels avx2_gemm = GEMM_KERNELS(false);
#endif
