// The arithmetic that mma and wgmma share. Terms are added in order, in FP32.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace emulator {

inline __m256 widen_eight(const void *halves, bool is_bf16) {
    const __m128i bits = _mm_loadu_si128((const __m128i *)halves);
    return is_bf16 ? _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16)) : _mm256_cvtph_ps(bits);
}

// Adds left [16, 16] * right^T to eight columns of a result, of which lane 4 r + q holds columns 2 q and 2 q + 1 of row
// r at `first`, and those of row r + 8 after them. right[k] has input k of the eight columns.
inline void add_mma(float *const *sums, unsigned first, const float (&left)[16][16], const __m256 (&right)[16]) {
    for (unsigned half = 0; half < 2; half++) {
        __m256 totals[8];
        for (unsigned row = 0; row < 8; row++) {
            for (unsigned q = 0; q < 4; q++) {
                memcpy((float *)&totals[row] + 2 * q, sums[4 * row + q] + first + 2 * half, 2 * sizeof(float));
            }
        }
        for (unsigned k = 0; k < 16; k++) {
            for (unsigned row = 0; row < 8; row++) {
                totals[row] = _mm256_fmadd_ps(_mm256_set1_ps(left[8 * half + row][k]), right[k], totals[row]);
            }
        }
        for (unsigned row = 0; row < 8; row++) {
            for (unsigned q = 0; q < 4; q++) {
                memcpy(sums[4 * row + q] + first + 2 * half, (float *)&totals[row] + 2 * q, 2 * sizeof(float));
            }
        }
    }
}

// A left operand, from the four registers of each lane.
inline void read_fragments(uint16_t (&left)[16][16], const uint32_t *const *lanes) {
    for (unsigned lane = 0; lane < 32; lane++) {
        for (unsigned i = 0; i < 4; i++) {
            memcpy(&left[i % 2 * 8 + lane / 4][i / 2 * 8 + lane % 4 * 2], &lanes[lane][i], 4);
        }
    }
}

// Reads eight rows of 16 values.
inline void widen_transposed(__m256 (&out)[16], const uint16_t (&rows)[8][16], bool is_bf16) {
    uint16_t columns[16][8];
    for (unsigned k = 0; k < 16; k++) {
        for (unsigned row = 0; row < 8; row++) {
            columns[k][row] = rows[row][k];
        }
    }
    for (unsigned k = 0; k < 16; k++) {
        out[k] = widen_eight(columns[k], is_bf16);
    }
}

inline void widen_rows(float (&out)[16][16], const uint16_t (&rows)[16][16], bool is_bf16) {
    for (unsigned i = 0; i < 32; i++) {
        _mm256_storeu_ps(&out[i / 2][i % 2 * 8], widen_eight(&rows[i / 2][i % 2 * 8], is_bf16));
    }
}

} // namespace emulator
