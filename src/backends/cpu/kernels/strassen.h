// Two panels of int16 times pairs of tiles, in seven products where the plain way takes eight: one level of Strassen's
// method. Integer sums are exact, so the bits are those of the plain way. That way takes over wherever the sum of two
// operands' values would not fit an int16.
//
// Each stretch of the depth is cut in halves. Quarter 2 t + h of the inputs is half h of the pair's tile t; quarter
// 2 p + h of the weights is half h of panel p; quarter 2 t + p of the outputs is tile t times panel p.
#pragma once

#include "backends/cpu/kernels/panel.h"

// first + sign * second, of quarters. With a sign of 0 it is read where it lies; otherwise it is made. Those of the
// inputs are kept, and their `made` counts those before it.
struct factor {
    uint8_t first;
    uint8_t second;
    int8_t sign;
    uint8_t made;
};

static const struct factor input_factors[STRASSEN_PRODUCTS] = {
    {0, 3, 1, 0}, {2, 3, 1, 1}, {0, 0, 0, 0}, {3, 3, 0, 0}, {0, 1, 1, 2}, {2, 0, -1, 3}, {1, 3, -1, 4},
};
static const struct factor weight_factors[STRASSEN_PRODUCTS] = {
    {0, 3, 1, 0}, {0, 0, 0, 0}, {2, 3, -1, 0}, {1, 0, -1, 0}, {3, 3, 0, 0}, {0, 2, 1, 0}, {1, 3, 1, 0},
};

// Sets the top bit of each int16 that wraps.
INLINE words find_wraps(words first, words second, int sign) {
    return (sign > 0 ? ~(first ^ second) : first ^ second) & (first ^ combine(first, second, sign));
}

static bool has_no_wrap(words wraps) {
    uint32_t all = 0;
    for (size_t lane = 0; lane < LANES; lane++) {
        all |= wraps[lane];
    }
    return (all & 0x80008000) == 0;
}

// The chunks in each half of the stretch that starts at `chunk`.
INLINE size_t half_of_stretch(const struct linear *linear, size_t chunk) {
    return min_size(linear->stretch_chunks, linear->chunks - chunk) / 2;
}

INLINE const words *weight_quarter(const struct linear *linear, size_t panel, size_t chunk, size_t quarter) {
    return (const words *)(linear->panels + (panel + quarter / 2) * linear->panel_size) +
           (chunk + quarter % 2 * half_of_stretch(linear, chunk)) * CHUNK_VECTORS;
}

// `row` is in the pair's first tile.
INLINE const words *input_quarter(const struct product_job *job, size_t row, size_t chunk, size_t quarter) {
    return packed_row(job, row + quarter / 2 * TILE_ROWS) +
           (chunk + quarter % 2 * half_of_stretch(job->linear, chunk)) * TILE_ROWS;
}

INLINE words *made_input(const struct product_job *job, size_t row, size_t chunk, size_t made) {
    const size_t half = half_of_stretch(job->linear, chunk);
    const size_t pair = row / (2 * TILE_ROWS);
    const size_t pairs = job->row_count / (2 * TILE_ROWS);
    return (words *)job->made_tiles + (chunk / 2 * STRASSEN_MADE * pairs + (made * pairs + pair) * half) * TILE_ROWS +
           row % TILE_ROWS;
}

// Whether the factors of this panel and the next fit int16.
static bool weight_factors_fit(const struct linear *linear, size_t panel) {
    words wraps = {0};
    for (size_t chunk = 0; chunk < linear->chunks; chunk += linear->stretch_chunks) {
        UNROLLED for (size_t product = 0; product < STRASSEN_PRODUCTS; product++) {
            const struct factor factor = weight_factors[product];
            const words *first = weight_quarter(linear, panel, chunk, factor.first);
            const words *second = weight_quarter(linear, panel, chunk, factor.second);
            for (size_t i = 0, count = half_of_stretch(linear, chunk) * CHUNK_VECTORS; factor.sign && i < count; i++) {
                wraps |= find_wraps(first[i], second[i], factor.sign);
            }
        }
    }
    return has_no_wrap(wraps);
}

// From `row` of a pair's first tile and the same row of its second, both packed. Returns whether they fit int16.
static bool make_input_factors(const struct product_job *job, size_t row) {
    const struct linear *linear = job->linear;
    words wraps = {0};
    for (size_t chunk = 0; chunk < linear->chunks; chunk += linear->stretch_chunks) {
        const size_t count = half_of_stretch(linear, chunk) * TILE_ROWS;
        UNROLLED for (size_t product = 0; product < STRASSEN_PRODUCTS; product++) {
            const struct factor factor = input_factors[product];
            const words *first = input_quarter(job, row, chunk, factor.first);
            const words *second = input_quarter(job, row, chunk, factor.second);
            words *out = made_input(job, row, chunk, factor.made);
            for (size_t i = 0; factor.sign && i < count; i += TILE_ROWS) {
                wraps |= find_wraps(first[i], second[i], factor.sign);
                out[i] = combine(first[i], second[i], factor.sign);
            }
        }
    }
    return has_no_wrap(wraps);
}

// products: [STRASSEN_PRODUCTS, TILE_ROWS, 2]
static void finish_pair(const struct product_job *job, const struct destination to[2], const words *products,
                        size_t panel, size_t row) {
    enum { SIZE = 2 * TILE_ROWS };
    floats quarters[4][SIZE];
    for (size_t i = 0; i < SIZE; i++) {
        const words *m = products + i;
        quarters[0][i] = (floats)(m[0] + m[3 * SIZE] - m[4 * SIZE] + m[6 * SIZE]);
        quarters[1][i] = (floats)(m[2 * SIZE] + m[4 * SIZE]);
        quarters[2][i] = (floats)(m[SIZE] + m[3 * SIZE]);
        quarters[3][i] = (floats)(m[0] - m[SIZE] + m[2 * SIZE] + m[5 * SIZE]);
    }
    for (size_t quarter = 0; quarter < 4; quarter++) {
        finish_tile(job, &to[quarter % 2], quarters[quarter], panel + quarter % 2, row + quarter / 2 * TILE_ROWS,
                    TILE_ROWS);
    }
}

// This panel and the next, times the pairs of tiles that start at `rows`.
static void multiply_pairs(const struct product_job *job, size_t panel, const size_t *rows, size_t pairs,
                           void *scratch) {
    const struct linear *linear = job->linear;
    const struct destination to[2] = {destination_of(job, panel), destination_of(job, panel + 1)};
    const size_t chunk_size = CHUNK_VECTORS * sizeof(floats);
    words *products = (words *)scratch + STRETCH_SIZE / sizeof(words); // [pairs, STRASSEN_PRODUCTS, TILE_ROWS, 2]

    // The next stretch of each panel is fetched over three products. The next task is most likely the next two panels.
    struct stretch stretch = {.ahead_step =
                                  min_size(divide_up(2 * chunk_size / PREFETCHES_PER_CHUNK, 3 * pairs), CACHE_LINE)};
    for (size_t chunk = 0; chunk < linear->chunks; chunk += linear->stretch_chunks) {
        const bool is_last = chunk + linear->stretch_chunks >= linear->chunks;
        const uintptr_t next = (uintptr_t)linear->panels + panel * linear->panel_size +
                               (is_last ? 2 * linear->panel_size : (chunk + linear->stretch_chunks) * chunk_size);
        stretch.chunks = half_of_stretch(linear, chunk);
        stretch.is_first = chunk == 0;
        for (size_t product = 0; product < STRASSEN_PRODUCTS; product++) {
            const struct factor factor = input_factors[product];
            const struct factor weights = weight_factors[product];
            const struct combination with = {
                weights.sign, (const floats *)weight_quarter(linear, panel, chunk, weights.second), scratch};
            stretch.weights = (const floats *)weight_quarter(linear, panel, chunk, weights.first);
            stretch.ahead = product == 0 ? next : product == 3 ? next + linear->panel_size : stretch.ahead;
            for (size_t pair = 0; pair < pairs; pair++) {
                const size_t row = rows[pair];
                words *own = products + pair * STRASSEN_PRODUCTS * 2 * TILE_ROWS;
                if (is_last && product >= 3) {
                    prefetch_outputs(&to[product % 2], job->first_row + row + (product - 3) / 2 * TILE_ROWS, TILE_ROWS);
                }
                const words *tile = factor.sign ? made_input(job, row, chunk, factor.made)
                                                : input_quarter(job, row, chunk, factor.first);
                floats *sums = (floats *)own + product * 2 * TILE_ROWS;
                if (pair == 0 && with.sign != 0) {
                    multiply_combining(sums, (const float *)tile, &stretch, with);
                } else {
                    multiply_tile(sums, (const float *)tile, &stretch, TILE_ROWS, IN_PAIRS);
                }
                if (is_last && product + 1 == STRASSEN_PRODUCTS) {
                    finish_pair(job, to, own, panel, row);
                }
            }
        }
    }
}
