// The primitives of vector.h on AVX-512 (32 registers of 16 lanes), which avx512.c, vnni.c and amx.h share.
#pragma once

#include <immintrin.h>

#define LANES 16
#include "backends/cpu/kernels/vector.h"

INLINE floats splat(float value) {
    return _mm512_set1_ps(value);
}

INLINE floats multiply_add(floats a, floats b, floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE floats maximum(floats a, floats b) {
    return _mm512_max_ps(a, b);
}

INLINE floats minimum(floats a, floats b) {
    return _mm512_min_ps(a, b);
}

INLINE unsigned lanes_over(floats values, floats limit) {
    return _mm512_cmp_ps_mask(values, limit, _CMP_GT_OQ);
}

INLINE floats square_root(floats values) {
    return _mm512_sqrt_ps(values);
}

INLINE floats swap_neighbours(floats values) {
    return _mm512_permute_ps(values, 0xB1);
}

INLINE floats zip_low(floats a, floats b) {
    return _mm512_permutex2var_ps(a, (__m512i)(ints){0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23}, b);
}

INLINE floats zip_high(floats a, floats b) {
    return _mm512_permutex2var_ps(a, (__m512i)(ints){8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31}, b);
}

INLINE floats widen_f16(halves values) {
    return _mm512_cvtph_ps((__m256i)values);
}

INLINE floats widen_bf16(halves values) {
    return (floats)((words)_mm512_cvtepu16_epi32((__m256i)values) << 16);
}

INLINE words round_to_pairs(floats low, floats high) {
    const __m512i mixed = _mm512_packs_epi32(_mm512_cvtps_epi32(low), _mm512_cvtps_epi32(high));
    return (words)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), mixed);
}

INLINE words multiply_fractions(words a, words b) {
    return (words)_mm512_mulhrs_epi16((__m512i)a, (__m512i)b);
}

INLINE words arrange_pairs(words pairs) {
    return pairs;
}
