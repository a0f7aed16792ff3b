// Online softmax over tiles of 64 keys, for one warp's 16 queries. A thread has two of them, 8 apart.
#pragma once

#include "backends/cuda/kernels/warp_mma.cuh"

constexpr int KEY_TILE = 64;

// A query's running maximum (its peak) moves only when a score passes it by this many powers of two, so the sums seldom
// need rescaling.
constexpr float PEAK_SLACK = 8;

using tile_scores = float[KEY_TILE / 2];

// Hides the keys outside [least, most] from the thread's upper (0) or lower (1) query.
__device__ inline void hide_keys(tile_scores &scores, int half, int least, int most) {
    const int my_first = threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < KEY_TILE / 4; i++) {
        const int key = i / 2 * 8 + i % 2;
        if (key < least - my_first || key > most - my_first) {
            scores[i / 2 * 4 + 2 * half + i % 2] = -INFINITY;
        }
    }
}

// Hides the keys past a segment's end, and those further than `window` from each of the warp's queries.
__device__ inline void hide_unseen_keys(tile_scores &scores, int first_query, int first_key, int length, int window) {
    if (first_key + KEY_TILE > length || first_key + KEY_TILE - 1 - first_query > window ||
        first_query + 15 - first_key > window) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int query = first_query + threadIdx.x % 32 / 4 + 8 * half;
            hide_keys(scores, half, query - window - first_key, min(query + window, length - 1) - first_key);
        }
    }
}

// HEAD is the columns of V, in whole groups.
template <int HEAD> struct softmax_state {
    static_assert(HEAD % GROUP_COLUMNS == 0);

    float sums[HEAD / 2] = {};
    float peaks[2] = {-1e30F, -1e30F}; // finite, so that a tile of hidden keys weighs 0 and not NaN
    float totals[2] = {};              // of this thread's keys

    float rescales[2] = {};
    bool peaks_moved; // of any query of the warp

    // Turns scores into weights. `scale` is log2(e) / sqrt(the head's size). The exponentials come after the last
    // branch, so that they can overlap with the multiplications that follow.
    __device__ void weigh(tile_scores &scores, float scale) {
        move_peaks(scores, scale);
        rescale_sums();
        exponentiate(scores, scale);
    }

    __device__ void move_peaks(const tile_scores &scores, float scale) {
        float highest[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float lanes[2] = {scores[2 * half], scores[2 * half + 1]};
#pragma unroll
            for (int i = 2 * half + 4; i < KEY_TILE / 2; i += 4) {
                lanes[0] = fmaxf(lanes[0], scores[i]);
                lanes[1] = fmaxf(lanes[1], scores[i + 1]);
            }
            highest[half] = fmaxf(lanes[0], lanes[1]);
        }
        const auto passes = [&](int half) { return (highest[half] - peaks[half]) * scale > PEAK_SLACK; };
        peaks_moved = __any_sync(ALL_LANES, passes(0) || passes(1));
        if (peaks_moved) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                highest[half] = fmaxf(highest[half], __shfl_xor_sync(ALL_LANES, highest[half], 1));
                highest[half] = fmaxf(highest[half], __shfl_xor_sync(ALL_LANES, highest[half], 2));
                const float peak = passes(half) ? highest[half] : peaks[half];
                rescales[half] = fast_exp2((peaks[half] - peak) * scale); // exactly 1 if it stays
                totals[half] *= rescales[half];
                peaks[half] = peak;
            }
        }
    }

    __device__ void exponentiate(tile_scores &scores, float scale) {
#pragma unroll
        for (int i = 0; i < KEY_TILE / 2; i += 2) {
            const float shift = -peaks[i / 2 % 2] * scale;
            scores[i] = fast_exp2(fmaf(scores[i], scale, shift));
            scores[i + 1] = fast_exp2(fmaf(scores[i + 1], scale, shift));
            totals[i / 2 % 2] += scores[i] + scores[i + 1];
        }
    }

    __device__ void rescale_sums() {
        if (peaks_moved) {
#pragma unroll
            for (int i = 0; i < HEAD / 2; i++) {
                sums[i] *= rescales[i / 2 % 2];
            }
        }
    }

    __device__ void add_values(const tile_scores &weights, uint32_t values) {
#pragma unroll
        for (int step = 0; step < KEY_TILE / 16; step++) {
            const fragment left = as_left(weights, step);
#pragma unroll
            for (int part = 0; part < HEAD / 16; part++) {
                warp_mma(sums, part, left, load_right_transposed(values + part / 4 * BLOCK_BYTES, 16 * step, part % 4));
            }
        }
    }

    // Returns 1 / the softmax's denominator. The whole warp calls this.
    __device__ float share(int half) const {
        return __fdividef(1, sum_over_quad(totals[half]));
    }

    // V's columns are stored exchanged, so that a thread's sums are eight neighbours, as in a GEMM.
    __device__ octet result(int group, int half, float share) const {
        octet x = octet_of(sums, group, half);
#pragma unroll
        for (float &value : x.at) {
            value *= share;
        }
        return x;
    }

    // The warp's first `rows` results go to rows from `first_row` on, in the columns of one head.
    __device__ void store(const activations &out, enum operand_type type, uint32_t first_row, int rows, uint32_t head,
                          uint32_t head_size) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float my_share = share(half);
            const int row = threadIdx.x % 32 / 4 + 8 * half;
#pragma unroll
            for (int group = 0; group < HEAD / GROUP_COLUMNS; group++) {
                const uint32_t column = group * GROUP_COLUMNS + threadIdx.x % 4 * 8;
                store_halves_if(row < rows && column < head_size,
                                piece_at(out, first_row + row, head * head_size + column),
                                result(group, half, my_share), type);
            }
        }
    }
};
