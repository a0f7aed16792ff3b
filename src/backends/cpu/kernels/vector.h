// The SIMD layer that all kernels are written in: vector types, the primitives that each instruction set supplies, and
// the arithmetic built on them (reductions, exp2 and activations), all of which passes NaN on.
//
// A file in isa/ defines LANES, TILE_ROWS (the rows of the GEMM's register tile, a multiple of 6), KEY_GROUP (the rows
// of attention's, 4 or 8), STEP_BYTES (4 if it has add_quad_products, else 2) and STRASSEN_PAIRS (see gemm_kernels),
// and HAS_WINOGRAD if one of its tables uses winograd.h. It includes this file, defines the functions declared here and
// in microkernel.h, and then includes all.h.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/numbers.h"

#ifndef HAS_WINOGRAD
#define HAS_WINOGRAD 0
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef int16_t shorts __attribute__((vector_size(4 * LANES)));
typedef int8_t byte_pairs __attribute__((vector_size(2 * LANES)));
typedef uint16_t halves __attribute__((vector_size(2 * LANES)));

INLINE floats blend(ints mask, floats if_set, floats if_clear) {
    return (floats)((mask & (ints)if_set) | (~mask & (ints)if_clear));
}

// Each instruction set supplies these primitives.
INLINE floats splat(float value);
INLINE floats multiply_add(floats a, floats b, floats c);
INLINE floats maximum(floats a, floats b);               // NaN if b is NaN
INLINE floats minimum(floats a, floats b);               // NaN if b is NaN
INLINE unsigned lanes_over(floats values, floats limit); // bit i is set if values[i] > limit[i]
INLINE floats square_root(floats values);
INLINE floats swap_neighbours(floats values);
INLINE floats zip_low(floats a, floats b);  // a[0], b[0], a[1], b[1] and so on
INLINE floats zip_high(floats a, floats b); // the same, from the upper halves of a and b
INLINE floats widen_f16(halves values);
INLINE floats widen_bf16(halves values);

// Rounds the lanes of `low` and then of `high` to the nearest int16, and packs them. They must be within int16's range.
INLINE words round_to_pairs(floats low, floats high);

// Returns (a * b + 2^14) >> 15 on int16 lanes. No lane of `b` is INT16_MIN.
INLINE words multiply_fractions(words a, words b);

INLINE floats load(const void *from) {
    floats values;
    memcpy(&values, from, sizeof values);
    return values;
}

INLINE void store(void *to, floats values) {
    memcpy(to, &values, sizeof values);
}

INLINE floats magnitude(floats values) {
    return (floats)((ints)values & INT32_MAX);
}

INLINE ints lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (ints)load(numbers);
}

INLINE float sum_of_lanes(floats values) {
    UNROLLED for (size_t left = LANES; left > 1; left /= 2) {
        values = zip_low(values, values) + zip_high(values, values);
    }
    return values[0];
}

INLINE float largest_lane(floats values) {
    UNROLLED for (size_t left = LANES; left > 1; left /= 2) {
        values = maximum(zip_low(values, values), zip_high(values, values));
    }
    return values[0];
}

INLINE void transpose(floats square[LANES]) {
    UNROLLED for (size_t left = LANES; left > 1; left /= 2) {
        floats zipped[LANES];
        UNROLLED for (size_t i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = zip_low(square[i], square[i + LANES / 2]);
            zipped[2 * i + 1] = zip_high(square[i], square[i + LANES / 2]);
        }
        UNROLLED for (size_t i = 0; i < LANES; i++) {
            square[i] = zipped[i];
        }
    }
}

// Some functions work in place on `count` vectors at once, a constant up to MAX_TOGETHER. Each is a long chain of
// dependent instructions, and a core overlaps such chains better when they are interleaved.
enum { MAX_TOGETHER = 8 };

// Evaluates a polynomial by Horner's rule. The highest power's coefficient comes first.
INLINE void polynomial(floats *x, size_t count, const float *coefficients, size_t terms) {
    floats sums[MAX_TOGETHER];
    UNROLLED for (size_t term = 0; term < terms; term++) {
        UNROLLED for (size_t i = 0; i < count; i++) {
            sums[i] = term ? multiply_add(sums[i], x[i], splat(coefficients[term])) : splat(coefficients[0]);
        }
    }
    UNROLLED for (size_t i = 0; i < count; i++) {
        x[i] = sums[i];
    }
}

// Computes 2^x for x in [-126, 127], to a relative 1e-7, with a minimax polynomial on [-1/2, 1/2].
INLINE void fast_exp2(floats *x, size_t count) {
    static const float coefficients[] = {
        0.00015353362F, 0.0013398875F, 0.00961843692F, 0.0555033237F, 0.240226477F, 0.693147182F, 1};
    const float rounder = 0x1.8p23F + 127; // adding this leaves round(x) plus the exponent bias in the lowest bits
    floats shifted[MAX_TOGETHER];
    UNROLLED for (size_t i = 0; i < count; i++) {
        shifted[i] = x[i] + rounder;
        x[i] -= shifted[i] - rounder;
    }
    polynomial(x, count, coefficients, COUNT_OF(coefficients));
    UNROLLED for (size_t i = 0; i < count; i++) {
        x[i] *= (floats)((words)shifted[i] << 23);
    }
}

// Returns `power`, which is 2^x, or 0 where that is too small to change a softmax sum, which also avoids slow
// denormals.
INLINE floats zero_if_tiny(floats power, floats x) {
    return blend(x < -64, splat(0), power);
}

// Returns 2^x for x <= 0.
INLINE floats exp2_or_zero(floats x) {
    floats power = x;
    fast_exp2(&power, 1);
    return zero_if_tiny(power, x);
}

INLINE floats sigmoid(floats x) {
    const floats small = exp2_or_zero(magnitude(x) * (float)-M_LOG2E);
    return blend(x < 0, small, splat(1)) / (1 + small);
}

INLINE floats silu(floats x) {
    return x * sigmoid(x);
}

// The tanh form of GELU, computed through the identity (1 + tanh(y)) / 2 = sigmoid(2 y).
INLINE floats gelu_tanh(floats x) {
    return x * sigmoid(x * multiply_add(x * x, splat(0.0713548163F), splat(1.59576912F)));
}

// The erf form of GELU: x * Phi(x) = max(x, 0) - |x| * Phi(-|x|), to 1e-7 * max(1, |x|). The polynomial is a minimax
// fit of log2(Phi(-t)) on [0, 6], weighted by its effect on the result. Past 6 the second term is under 1e-8.
INLINE void gelu(floats *x, size_t count) {
    static const float coefficients[] = {-2.33494848e-06F, 3.37378115e-05F, -0.000161293807F,
                                         -0.000191703613F, 0.00712686544F,  -0.0525336117F,
                                         -0.459198296F,    -1.151106F,      -1};
    floats distances[MAX_TOGETHER];
    floats tails[MAX_TOGETHER];
    UNROLLED for (size_t i = 0; i < count; i++) {
        tails[i] = distances[i] = minimum(splat(6), magnitude(x[i]));
    }
    polynomial(tails, count, coefficients, COUNT_OF(coefficients));
    fast_exp2(tails, count);
    UNROLLED for (size_t i = 0; i < count; i++) {
        x[i] = multiply_add(-distances[i], tails[i], maximum(splat(0), x[i]));
    }
}
