// Rounds rows to int8. A few very large channels would leave the rest of their block no bits, so both operands are
// first turned by the same orthogonal matrix, which keeps their product and spreads each channel over the whole block.
#pragma once

#include "backends/cpu/kernels/one_row.h"

enum {
    CHUNK_BYTES = LANES * STEP_BYTES, // values of one row
    BLOCK_CHUNKS = BYTE_BLOCK / CHUNK_BYTES,
    BLOCK_VECTORS = BYTE_BLOCK / LANES,
    INPUT_OFFSET = STEP_BYTES == 4 ? 128 : 0, // which makes a product's inputs unsigned
};

// Fixed signs that look random. Without them a row's mean would gather in one value.
INLINE floats flip_signs(floats values, size_t first) {
    words bits = ((words)lane_numbers() + (uint32_t)first + 1) * 0x9E3779B1U;
    bits = (bits ^ bits >> 15) * 0x85EBCA6BU;
    return (floats)((words)values ^ (bits & 0x80000000U));
}

// The Walsh-Hadamard transform of `count` vectors, a constant power of two.
INLINE void spread_values(floats *out, const float *in, size_t count) {
    floats stages[2][BLOCK_VECTORS];
    const float scale = 1 / sqrtf((float)(count * LANES));
    UNROLLED for (size_t i = 0; i < count; i++) {
        stages[0][i] = flip_signs(load(in + i * LANES), i * LANES) * scale;
    }
    size_t from = 0;
    UNROLLED for (int left = __builtin_ctzl(count * LANES); left > 0; left--, from ^= 1) {
        floats *to = left > 1 ? stages[from ^ 1] : out;
        UNROLLED for (size_t i = 0; i < count / 2; i++) {
            const floats sum = stages[from][i] + stages[from][i + count / 2];
            const floats difference = stages[from][i] - stages[from][i + count / 2];
            to[2 * i] = zip_low(sum, difference);
            to[2 * i + 1] = zip_high(sum, difference);
        }
    }
}

struct byte_block {
    words pairs[BLOCK_VECTORS / 2]; // as int16
    size_t size;                    // in values, a multiple of ROW_STEP
    float scale;                    // NaN if the block holds NaN or an infinity
};

// The block that starts at `first` of a padded row.
static void quantize_block(struct byte_block *block, const float *row, size_t first, size_t width) {
    floats spread[BLOCK_VECTORS];
    const size_t size = block->size = min_size(round_up(width, ROW_STEP) - first, BYTE_BLOCK);
    size_t done = 0;
    UNROLLED for (size_t piece = BYTE_BLOCK; piece >= ROW_STEP; piece /= 2) {
        if (size & piece) {
            spread_values(spread + done / LANES, row + first + done, piece / LANES);
            done += piece;
        }
    }
    const float peak = row_peak((const float *)spread, size) + row_sum((const float *)spread, size) * 0;
    const float factor = INT8_MAX / (peak < 0x1p-100F ? 0x1p-100F : peak);
    for (size_t i = 0; i < size / LANES; i += 2) {
        block->pairs[i / 2] = isnan(factor) ? (words){0} : round_to_pairs(spread[i] * factor, spread[i + 1] * factor);
    }
    block->scale = 1 / factor;
}

INLINE byte_pairs narrow_pairs(words pairs) {
    return __builtin_convertvector((shorts)pairs, byte_pairs);
}

INLINE words widen_pairs(const char *bytes) {
    byte_pairs pairs;
    memcpy(&pairs, bytes, sizeof pairs);
    return (words) __builtin_convertvector(pairs, shorts);
}

// One chunk of the block, as a product's step reads it.
INLINE words chunk_of(const struct byte_block *block, size_t chunk) {
    if (STEP_BYTES == 2) {
        return block->pairs[chunk];
    }
    const byte_pairs both[2] = {narrow_pairs(block->pairs[2 * chunk]), narrow_pairs(block->pairs[2 * chunk + 1])};
#if LANES == 16 // in registers: a wide load would wait for two narrow stores
    typedef uint64_t longs __attribute__((vector_size(sizeof(byte_pairs))));
    return (words)__builtin_shufflevector((longs)both[0], (longs)both[1], 0, 1, 2, 3, 4, 5, 6, 7);
#else
    return (words)load(both);
#endif
}

// A product's input: one chunk every `stride` vectors, and a scale for each block.
static void quantize_inputs(words *out, size_t stride, float *scales, const float *row, size_t width) {
    for (size_t first = 0; first < width; first += BYTE_BLOCK) {
        struct byte_block block;
        quantize_block(&block, row, first, width);
        *scales++ = block.scale;
        for (size_t chunk = 0; chunk < block.size / CHUNK_BYTES; chunk++, out += stride) {
            *out = chunk_of(&block, chunk) ^ INPUT_OFFSET * 0x01010101U;
        }
    }
}

// A row of weights, in place: a step to a word, and where it is narrow, in the word's upper half.
// `factors` is its lane of the first block's.
static void quantize_weights(float *row, float *factors, size_t width) {
    float *out = row;
    for (size_t first = 0; first < width; first += BYTE_BLOCK, factors += 2 * BLOCK_FACTORS * LANES) {
        struct byte_block block;
        quantize_block(&block, row, first, width);
        ints sums = {0};
        for (size_t i = 0; i < block.size / (2 * LANES); i++) {
            sums += ((ints)(block.pairs[i] << 16) >> 16) + ((ints)block.pairs[i] >> 16);
        }
        factors[BLOCK_SCALE * LANES] = block.scale;
        factors[BLOCK_OFFSET * LANES] = (float)INPUT_OFFSET * sum_of_lanes(__builtin_convertvector(sums, floats));
        for (size_t chunk = 0; chunk < block.size / CHUNK_BYTES; chunk++, out += LANES) {
            const words steps = chunk_of(&block, chunk);
            store(out, (floats)(STEP_BYTES == 4 ? steps
                                                : __builtin_convertvector((halves)narrow_pairs(steps), words) << 16));
        }
    }
}
