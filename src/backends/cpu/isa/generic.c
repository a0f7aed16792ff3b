// Compiles the kernels for any little-endian CPU, with the compiler's portable vectors. multiply_add() is not fused.
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define LANES 4
#define TILE_ROWS 6
#define KEY_GROUP 4
#define STEP_BYTES 4 // as with VNNI, so that VNNI's int8 path is tested on every machine
#define STRASSEN_PAIRS 3
#include "backends/cpu/kernels/vector.h"

INLINE floats splat(float value) {
    return (floats){value, value, value, value};
}

INLINE floats multiply_add(floats a, floats b, floats c) {
    return a * b + c;
}

INLINE floats maximum(floats a, floats b) {
    return blend(a > b, a, b);
}

INLINE floats minimum(floats a, floats b) {
    return blend(a < b, a, b);
}

INLINE unsigned lanes_over(floats values, floats limit) {
    const ints bits = (values > limit) & (ints){1, 2, 4, 8};
    return (unsigned)(bits[0] | bits[1] | bits[2] | bits[3]);
}

INLINE floats square_root(floats values) {
    return (floats){sqrtf(values[0]), sqrtf(values[1]), sqrtf(values[2]), sqrtf(values[3])};
}

INLINE floats swap_neighbours(floats values) {
    return (floats){values[1], values[0], values[3], values[2]};
}

INLINE floats zip_low(floats a, floats b) {
    return (floats){a[0], b[0], a[1], b[1]};
}

INLINE floats zip_high(floats a, floats b) {
    return (floats){a[2], b[2], a[3], b[3]};
}

INLINE floats widen_f16(halves values) {
    const ints bits = __builtin_convertvector(values, ints);
    const ints unsigned_bits = bits & 0x7FFF;
    const floats denormal = __builtin_convertvector(unsigned_bits, floats) * 0x1p-24F;
    const ints normal = ((unsigned_bits << 13) + (112 << 23)) | ((unsigned_bits >= 0x7C00) & 0x7F800000);
    return (floats)((words)blend(unsigned_bits < 0x400, denormal, (floats)normal) | (words)(bits & 0x8000) << 16);
}

INLINE floats widen_bf16(halves values) {
    return (floats)(__builtin_convertvector(values, words) << 16);
}

INLINE words round_to_pairs(floats low, floats high) {
    const float rounder = 0x1.8p23F; // adding this leaves the nearest integer in the lowest bits
    const words a = (words)(low + rounder) & 0xFFFF;
    const words b = (words)(high + rounder) & 0xFFFF;
    return (words){a[0], a[2], b[0], b[2]} | (words){a[1], a[3], b[1], b[3]} << 16;
}

INLINE words multiply_fractions(words a, words b) {
#ifdef __SSE2__
    const words high = (words)_mm_mulhi_epi16((__m128i)a, (__m128i)b);
    const words low = (words)_mm_mullo_epi16((__m128i)a, (__m128i)b);
    const __m128i carried = _mm_avg_epu16(_mm_srli_epi16((__m128i)low, 14), _mm_setzero_si128());
    return (words)_mm_add_epi16(_mm_slli_epi16((__m128i)high, 1), carried);
#else
    const ints firsts = ((ints)(a << 16) >> 16) * ((ints)(b << 16) >> 16) + 0x4000;
    const ints seconds = ((ints)a >> 16) * ((ints)b >> 16) + 0x4000;
    return ((words)firsts >> 15 & 0xFFFF) | (words)seconds >> 15 << 16;
#endif
}

INLINE words arrange_pairs(words pairs) {
    return pairs;
}

// The sums are unsigned so that they wrap, because the unused rows of a short tile may hold anything.
INLINE ints add_pair_products(ints sums, words weights, words pair) {
#ifdef __SSE2__
    return (ints)((words)sums + (words)_mm_madd_epi16((__m128i)weights, (__m128i)pair));
#else
    const ints firsts = ((ints)(weights << 16) >> 16) * ((ints)(pair << 16) >> 16);
    const ints seconds = ((ints)weights >> 16) * ((ints)pair >> 16);
    return (ints)((words)sums + (words)firsts + (words)seconds);
#endif
}

INLINE ints add_quad_products(ints sums, words weights, words quad) {
    sums = add_pair_products(sums, (words)((shorts)(weights << 8) >> 8), quad & 0x00FF00FF);
    return add_pair_products(sums, (words)((shorts)weights >> 8), quad >> 8 & 0x00FF00FF);
}

#include "backends/cpu/kernels/all.h"

const struct kernels generic_kernels = KERNELS;
const struct gemm_kernels generic_gemm = GEMM_KERNELS(false);
