// What both kernels of a decoder's attention share: the KV blocks' layout, and a chunk's queries and results.
#pragma once

#include "backends/cuda/kernels/softmax.cuh"

// A KV block is [key heads][keys, values][TILE_BYTES].
template <int HEAD> constexpr int TILE_BYTES = HEAD / BLOCK_COLUMNS *BLOCK_BYTES;
template <int HEAD> constexpr bool IS_GATED = HEAD == PAGED_HEAD_SIZE;
template <int HEAD> constexpr int QUERY_STEP = IS_GATED<HEAD> ? 2 * HEAD : HEAD; // columns from one head to the next

template <int HEAD> __device__ char *keys_at(const device_mixer &mixer, uint32_t kv_block, uint32_t key_head) {
    return (char *)mixer.pool + ((size_t)kv_block * mixer.key_heads + key_head) * 2 * TILE_BYTES<HEAD>;
}

// A warp holds one row of a tile, with an octet in each lane. Lanes past a small head repeat the first ones.
template <int HEAD> __device__ uint32_t my_octet() {
    return threadIdx.x % (HEAD / 8);
}

template <int HEAD> __device__ uint32_t my_offset(uint32_t row) {
    return my_octet<HEAD>() / 8 * BLOCK_BYTES + row * LINE_BYTES + piece_offset(row, my_octet<HEAD>());
}

template <int HEAD> __device__ void store_my_octet(char *tile, uint32_t row, uint4 bits) {
    if (threadIdx.x % 32 < HEAD / 8) {
        *(uint4 *)(tile + my_offset<HEAD>(row)) = bits;
    }
}

template <int HEAD> __device__ octet load_gains(const device_mixer &mixer, const float *weights) {
    octet gains = load_constants(weights + my_octet<HEAD>() * 8);
#pragma unroll
    for (float &gain : gains.at) {
        gain += mixer.head_norm == NORM_RMS_PLUS_ONE ? 1 : 0;
    }
    return gains;
}

// Returns a token's position, and its grid_place as one word, which is 0 for text.
__device__ inline uint2 load_position(const device_batch &batch, uint32_t row) {
    return {(uint32_t)batch.positions[row], ((const uint32_t *)batch.places)[row]};
}

// One token's query or key in one head. Lanes 0 to 3 rotate with lanes 4 to 7.
template <int HEAD> struct head_row {
    uint4 raw;
    octet angles[2];

    head_row() = default;

    __device__ head_row(const activations &in, const device_mixer &mixer, uint32_t row, uint32_t column,
                        uint2 position) {
        raw = __ldcg(piece_at(in, row, column + my_octet<HEAD>() * 8));
        const uint32_t first_pair = threadIdx.x % 4 * 8;
        const float *table = mixer.rotary + (size_t)position.x * PAGED_ROTARY_SIZE + 2 * first_pair;
        angles[0] = load_constants(table);
        angles[1] = load_constants(table + 8);
        if (position.y != 0) {
#pragma unroll
            for (uint32_t i = 0; i < 8; i++) {
                const uint32_t pair = first_pair + i;
                const uint32_t further = pair % 3 == 1 && pair < 3 * mixer.row_pairs      ? position.y & 0xFFFF
                                         : pair % 3 == 2 && pair < 3 * mixer.column_pairs ? position.y >> 16
                                                                                          : 0;
                const float2 angle = __ldg((const float2 *)(table + further * PAGED_ROTARY_SIZE) + i);
                angles[i / 4].at[i % 4 * 2] = angle.x;
                angles[i / 4].at[i % 4 * 2 + 1] = angle.y;
            }
        }
    }

    __device__ uint4 normalize_and_rotate(const octet &gains, float epsilon) const {
        const uint32_t lane = threadIdx.x % 32;
        octet x = widen(raw, DTYPE_BF16);
        const float scale = rsqrtf(fmaf(sum_over_lanes<HEAD / 8>(sum_and_squares(x).y), 1.0F / HEAD, epsilon));
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const float mine = x.at[i] * scale * gains.at[i];
            const float other = __shfl_xor_sync(ALL_LANES, mine, 4);
            const float *angle = &angles[i / 4].at[i % 4 * 2];
            x.at[i] = lane < 8 ? fmaf(mine, angle[0], (lane < 4 ? -other : other) * angle[1]) : mine;
        }
        return pack_octet(x, OPERANDS_FP16);
    }
};

// Writes the warp's 16 normalised and rotated queries to shared memory. Those past `count` repeat the last.
template <int HEAD>
__device__ void stage_queries(char *queries, const mixing &m, uint32_t first_token, uint32_t count, uint32_t head) {
    constexpr int AT_ONCE = 8;
    const octet gains = load_gains<HEAD>(m.mixer, m.mixer.query_norm);
    const uint32_t my_first = threadIdx.x / 32 * 16;
    const uint2 mine = load_position(m.batch, first_token + min(my_first + threadIdx.x % 16, count - 1));
#pragma unroll 1
    for (uint32_t done = 0; done < 16; done += AT_ONCE) {
        head_row<HEAD> rows[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const uint2 position = {__shfl_sync(ALL_LANES, mine.x, done + i), __shfl_sync(ALL_LANES, mine.y, done + i)};
            rows[i] = head_row<HEAD>(m.in, m.mixer, first_token + min(my_first + done + i, count - 1),
                                     head * QUERY_STEP<HEAD>, position);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            store_my_octet<HEAD>(queries, my_first + done + i, rows[i].normalize_and_rotate(gains, m.mixer.epsilon));
        }
    }
}

// Returns the index, within the path, of the last KV block that a chunk's queries see.
__device__ inline uint32_t last_kv_block(const chunk &piece) {
    return piece.path_length ? (piece.path_length - 1) / CHUNK_TOKENS : piece.index;
}

// Masks the last KV block: the keys after each query or, if attention goes both ways, after the path's end.
__device__ inline void hide_later_keys(tile_scores &scores, const chunk &piece) {
    const int token = piece.lead + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    const int path_end = (piece.path_length - 1) % CHUNK_TOKENS;
    hide_keys(scores, 0, 0, piece.path_length ? path_end : token);
    hide_keys(scores, 1, 0, piece.path_length ? path_end : token + 8);
}

template <int HEAD>
__device__ void store_results(const mixing &m, const softmax_state<HEAD> &state, const chunk &piece, uint32_t head) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const float share = state.share(half);
        const uint32_t own = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half;
        const uint32_t row = piece.first_token + min(own, piece.count - 1);
        const uint32_t column = threadIdx.x % 4 * 8;
        uint4 gates[HEAD / GROUP_COLUMNS];
#pragma unroll
        for (int group = 0; group < HEAD / GROUP_COLUMNS; group++) {
            gates[group] = IS_GATED<HEAD>
                               ? __ldcg(piece_at(m.in, row, (2 * head + 1) * HEAD + group * GROUP_COLUMNS + column))
                               : uint4{};
        }
#pragma unroll
        for (int group = 0; group < HEAD / GROUP_COLUMNS; group++) {
            octet x = state.result(group, half, share);
            const octet gate = widen(gates[group], DTYPE_BF16);
#pragma unroll
            for (int i = 0; i < 8; i++) {
                x.at[i] *= IS_GATED<HEAD> ? sigmoid(gate.at[i]) : 1;
            }
            store_halves_if(own < piece.count, piece_at(m.out, row, head * HEAD + group * GROUP_COLUMNS + column), x,
                            OPERANDS_BF16);
        }
    }
}

// Hopper's kernel runs at head size 256, after the KV blocks have been written.
cudaError_t launch_hopper_paged_attention(const mixing &m, dim3 grid, const struct launch &launch);
