// An encoder's attention with both of its GEMMs in int16, which VNNI and AVX2 run faster than FP32. The softmax and the
// sums over tiles stay in FP32. Each query, key and value has a scale of its own, and so do each query's weights in one
// tile, so no token changes another's rounding.
//
// No int32 sum can overflow, by Cauchy-Schwarz. Queries, keys and weights are scaled to an L2 norm of NORM_LEVEL. A
// value is scaled to a peak of VALUE_LEVEL, so a tile's column of values has a norm of at most 8 * VALUE_LEVEL.
#pragma once

#include "backends/cpu/kernels/microkernel.h"
#include "backends/cpu/kernels/online_softmax.h"

enum { NORM_LEVEL = 32760, VALUE_LEVEL = 8190 };
_Static_assert(KEY_TILE <= 8 * 8 && (NORM_LEVEL + 5LL) * 8 * VALUE_LEVEL <= INT32_MAX, "P V must not overflow");

// Norms and peaks are at least this large, so that their reciprocals are finite.
static const float least_size = 0x1p-50F;

// One tile's keys and values, each in pairs of int16. A scale is NaN or infinite if its row is.
struct rounded_tile {
    float *keys;   // [KEY_TILE + KEY_GROUP, stride / 2], with neighbouring columns in a pair
    float *values; // [KEY_TILE / 2, stride], with neighbouring keys in a pair
    float key_scales[KEY_TILE + KEY_GROUP];
    float value_scales[KEY_TILE];
    size_t stride;
};

// Rounds low * low_factor and high * high_factor, and joins them lane by lane. Adding 1.5 * 2^23 leaves the nearest
// integer in a float's lowest bits.
INLINE floats round_into_pairs(floats low, floats low_factor, floats high, floats high_factor) {
    const floats rounder = splat(0x1.8p23F);
    return (floats)(((words)multiply_add(low, low_factor, rounder) & 0xFFFF) |
                    (words)multiply_add(high, high_factor, rounder) << 16);
}

// Rounds one side of rows: [count, 2] in place to [count / 2, 2], and returns each lane's scale. `count` is a multiple
// of 4.
INLINE floats round_lanes(floats *rows, size_t count) {
    floats squares[4] = {splat(least_size * least_size)};
    for (size_t row = 0; row < count; row += 4) {
        UNROLLED for (size_t i = 0; i < 4; i++) {
            squares[i] = multiply_add(rows[2 * (row + i)], rows[2 * (row + i)], squares[i]);
        }
    }
    const floats norm = square_root((squares[0] + squares[1]) + (squares[2] + squares[3]));
    const floats factor = NORM_LEVEL / norm;
    _Pragma("GCC unroll 2") for (size_t row = 0; row < count; row += 2) {
        rows[row] = round_into_pairs(rows[2 * row], factor, rows[2 * row + 2], factor);
    }
    return norm * (1.0F / NORM_LEVEL);
}

// Call this after begin_block.
static void round_queries(struct query_block *block, size_t stride) {
    for (size_t side = 0; side < count_sides(block); side++) {
        block->query_scales[side] = round_lanes(block->queries + side, stride);
    }
}

// The larger of two magnitudes. As integers, the bits of NaN are the largest of all.
INLINE floats larger_magnitude(floats a, floats b) {
    return blend((ints)a > (ints)b, a, b);
}

// Returns a vector with the L2 norm, or else the peak, of each of `count` rows, up to LANES. Further lanes repeat the
// last row.
INLINE floats measure_rows(const float *rows, size_t count, size_t stride, bool takes_peaks) {
    floats sizes[LANES];
    UNROLLED for (size_t i = 0; i < LANES; i++) {
        sizes[i] = splat(takes_peaks ? least_size : least_size * least_size);
    }
    for (size_t column = 0; column < stride; column += LANES) {
        UNROLLED for (size_t i = 0; i < LANES; i++) {
            const floats x = load(rows + min_size(i, count - 1) * stride + column);
            sizes[i] = takes_peaks ? larger_magnitude(sizes[i], magnitude(x)) : multiply_add(x, x, sizes[i]);
        }
    }
    UNROLLED for (size_t half = LANES / 2; half > 0; half /= 2) {
        UNROLLED for (size_t i = 0; i < half; i++) {
            const floats low = zip_low(sizes[i], sizes[i + half]);
            const floats high = zip_high(sizes[i], sizes[i + half]);
            sizes[i] = takes_peaks ? larger_magnitude(low, high) : low + high;
        }
    }
    return takes_peaks ? sizes[0] : square_root(sizes[0]);
}

// Rounds `count` keys, up to LANES, to the tile's places from `first` on. A row's last vector may run into the next
// row, which is written after it.
static void round_keys(struct rounded_tile *tile, size_t first, const float *keys, size_t count) {
    const size_t stride = tile->stride;
    const floats norms = measure_rows(keys, count, stride, false);
    const floats factors = NORM_LEVEL / norms;
    store(tile->key_scales + first, norms * (1.0F / NORM_LEVEL));
    for (size_t key = 0; key < count; key++, keys += stride) {
        for (size_t column = 0; column < stride; column += 2 * LANES) {
            const floats high = column + LANES < stride ? load(keys + column + LANES) : splat(0);
            store(tile->keys + ((first + key) * stride + column) / 2,
                  (floats)round_to_pairs(load(keys + column) * factors[key], high * factors[key]));
        }
    }
}

// Likewise. An odd last value is paired with itself, where its weight will be zero.
static void round_values(struct rounded_tile *tile, size_t first, const float *values, size_t count) {
    const size_t stride = tile->stride;
    const floats peaks = measure_rows(values, count, stride, true);
    const floats factors = VALUE_LEVEL / peaks;
    store(tile->value_scales + first, peaks * (1.0F / VALUE_LEVEL));
    for (size_t key = 0; key < count; key += 2) {
        const float *low = values + key * stride;
        const float *high = key + 1 < count ? low + stride : low;
        for (size_t column = 0; column < stride; column += LANES) {
            store(tile->values + (first + key) / 2 * stride + column,
                  round_into_pairs(load(low + column), splat(factors[key]), load(high + column),
                                   splat(factors[key + 1])));
        }
    }
}

// Rounds the first `count` of a tile's keys and values, each [count, tile->stride].
static void round_tile(struct rounded_tile *tile, const float *keys, const float *values, size_t count) {
    for (size_t first = 0; first < count; first += LANES) {
        round_keys(tile, first, keys + first * tile->stride, min_size(count - first, LANES));
        round_values(tile, first, values + first * tile->stride, min_size(count - first, LANES));
    }
}

// As multiply_group, in pairs of int16 and from zero. If the loop is unrolled, GCC copies the sums between registers.
INLINE void multiply_rounded_group(floats *out, const float *scalars, size_t row_stride, size_t step_stride,
                                   const floats *vectors, size_t steps, size_t sides) {
    ints acc[2 * KEY_GROUP] = {0};
    for (size_t step = 0; step < steps; step++) {
        UNROLLED for (size_t i = 0; i < 2 * KEY_GROUP; i += 2 / sides) {
            acc[i] = add_pair_products(acc[i], arrange_pairs((words)vectors[2 * step + i % 2]),
                                       (words)splat(scalars[i / 2 * row_stride + step * step_stride]));
        }
    }
    UNROLLED for (size_t i = 0; i < 2 * KEY_GROUP; i += 2 / sides) {
        out[i] = __builtin_convertvector(acc[i], floats);
    }
}

INLINE void score_sides(floats *scores, const struct query_block *block, const struct rounded_tile *tile, size_t first,
                        size_t end, size_t sides) {
    const size_t pairs = tile->stride / 2;
    for (size_t key = first; key < end; key += KEY_GROUP, scores += 2 * KEY_GROUP) {
        floats sums[2 * KEY_GROUP];
        multiply_rounded_group(sums, tile->keys + key * pairs, pairs, 1, block->queries, pairs, sides);
        UNROLLED for (size_t i = 0; i < 2 * KEY_GROUP; i += 2 / sides) {
            scores[i] = sums[i] * block->query_scales[i % 2] * tile->key_scales[key + i / 2];
        }
    }
}

// As score_keys, for the tile's keys from `first` to `end`.
static void score_rounded_keys(floats *scores, const struct query_block *block, const struct rounded_tile *tile,
                               size_t first, size_t end) {
    if (count_sides(block) == 2) {
        score_sides(scores, block, tile, first, end, 2);
    } else {
        score_sides(scores, block, tile, first, end, 1);
    }
}

INLINE void add_sides(struct query_block *block, floats *scores, const struct rounded_tile *tile, size_t first,
                      size_t count, size_t sides) {
    floats rescales[2];
    floats scales[2];
    for (size_t side = 0; side < sides; side++) {
        rescales[side] = update_softmax(scores, block, side, count);
        _Pragma("GCC unroll 4") for (size_t key = 0; key < count; key++) {
            scores[2 * key + side] *= tile->value_scales[first + key];
        }
        scales[side] = round_lanes(scores + side, round_up(count, 4));
    }
    const float *values = tile->values + first / 2 * tile->stride;
    for (size_t column = 0; column < tile->stride; column += KEY_GROUP) {
        floats sums[2 * KEY_GROUP];
        floats *out = block->sums + 2 * column;
        multiply_rounded_group(sums, values + column, 1, tile->stride, scores, divide_up(count, 2), sides);
        UNROLLED for (size_t i = 0; i < 2 * KEY_GROUP; i += 2 / sides) {
            out[i] = multiply_add(sums[i], scales[i % 2], out[i] * rescales[i % 2]);
        }
    }
}

// As add_values, for the tile's values from `first`, which is even, to `end`.
static void add_rounded_values(struct query_block *block, floats *scores, const struct rounded_tile *tile, size_t first,
                               size_t end) {
    if (count_sides(block) == 2) {
        add_sides(block, scores, tile, first, end - first, 2);
    } else {
        add_sides(block, scores, tile, first, end - first, 1);
    }
}
