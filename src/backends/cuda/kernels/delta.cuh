// Gated DeltaNet at head size 128, in chunks, and what its kernels hand to one another.
//
// With G the running sum of g within a chunk, and D[i][j] = exp(G[i] - G[j]) for j <= i:
//   delta_chunks.cu, for all chunks at once:  T = (I + strictly_lower(beta K K^T * D))^-1 beta   and   P = Q K^T * D
//   delta_states.cuh, chunk after chunk:      U = T (V - exp(G) K S);   O = exp(G) Q S + P U;
//                                             S = exp(G[63]) S + K^T (exp(G[63] - G) U);   then the gated norm of O
// Operands are FP16, which has TF32's digits, and all of them are normalised or of the size of V. S and every sum are
// FP32. Row i uses later rows only times an exact zero, so a chunk that ends early gives the same bits.
#pragma once

#include "backends/cuda/kernels/warp_mma.cuh"

constexpr int DELTA_HEAD = DELTA_HEAD_SIZE;
constexpr int DELTA_PIECES = DELTA_HEAD / 8;

enum triangle { TRIANGLE_SOLVE, TRIANGLE_ATTEND }; // T and P

// Where a square of 16 rows (a band) by 16 columns (a part) of T or P is. The two triangles lie side by side in 96
// swizzled lines: the first 32 columns of all rows, then the other columns of the last 32 rows.
struct square_place {
    uint32_t line;
    uint32_t step;

    __device__ square_place(enum triangle which, uint32_t band, uint32_t part)
        : line(16 * band + part / 2 * 32), step(2 * which + part % 2) {}
};

// Q and K [64, 128] of one chunk and key head, as swizzled lines.
struct chunk_keys {
    char queries[2 * BLOCK_BYTES];
    char keys[2 * BLOCK_BYTES];
};

struct alignas(32) chunk_mixes {
    char triangles[96 * LINE_BYTES];
    float from_start[CHUNK_TOKENS]; // exp(G)
    float to_end[CHUNK_TOKENS];     // exp(G[63] - G)
    uint32_t lead;
    uint32_t count;
    uint32_t first_token;
    int32_t state_in;
    int32_t save;
};

// 32 columns of V, swizzled so that any eight neighbouring rows of a piece lie in different banks.
struct value_group {
    uint4 pieces[CHUNK_TOKENS][4];

    __device__ static uint32_t offset(uint32_t token, uint32_t piece) {
        return (token * 4 + (piece ^ token / 2) % 4) * sizeof(uint4);
    }
};

// T, P, the decays and V [64, 128] of one chunk and value head.
struct chunk_values {
    chunk_mixes mixes;
    value_group values[DELTA_HEAD / GROUP_COLUMNS];
};

// The scratch memory: all chunk_keys, all chunk_values, then O as FP16 [tokens][heads][128], which Hopper does not use.
struct delta_scratch {
    chunk_keys *keys;
    chunk_values *values;
    __half *outputs;

    __device__ explicit delta_scratch(const device_mixer &mixer)
        : keys((chunk_keys *)mixer.scratch), values((chunk_values *)(keys + mixer.chunk_capacity * mixer.key_heads)),
          outputs((__half *)(values + mixer.chunk_capacity * mixer.heads)) {}
};

// A recurrent state is each head's S, in state_slab's order, and then the "tail": the inputs of the last tokens, as
// rows of BF16 [q | k | v | a | b].
struct state_shape {
    uint32_t channels;
    uint32_t tail_width;
    size_t states_bytes;
    size_t bytes;

    __host__ __device__ state_shape(uint32_t heads, uint32_t key_heads)
        : channels((2 * key_heads + heads) * DELTA_HEAD), tail_width(channels + count_steps(2 * heads, 8) * 8),
          states_bytes((size_t)heads * DELTA_HEAD * DELTA_HEAD * sizeof(float)),
          bytes(states_bytes + (size_t)CHUNK_WINDOW * tail_width * sizeof(uint16_t)) {}
};

cudaError_t delta_chunks_init(unsigned lone_shared_bytes);
cudaError_t launch_delta_chunks(const mixing &m, const struct launch &launch);
