// What both kernels that carry DeltaNet's state share. Everything is transposed here: a warp keeps 16 value columns of
// one head's state in its registers, as S^T [16, 128], through a whole tree of chunks. Only the warp at that place in
// the grid touches those columns of a saved state, so a branch of the tree may load what an earlier chunk saved, and no
// block waits for another.
#pragma once

#include "backends/cuda/kernels/delta.cuh"

constexpr int BANDS = CHUNK_TOKENS / 16;

using state_columns = float[DELTA_HEAD / 2];
using token_columns = float[CHUNK_TOKENS / 2];

// What a block of WARPS such warps reads of a chunk.
template <int WARPS, int ALIGNMENT> struct alignas(ALIGNMENT) chunk_stage {
    chunk_keys lines;
    value_group values[WARPS / 2];
    chunk_mixes mixes;
};

// Where the parts of a block's chunk_stage are in the scratch memory.
template <int WARPS> struct chunk_source {
    static constexpr int BLOCKS_PER_HEAD = DELTA_HEAD / (16 * WARPS);
    const chunk_keys *lines;
    const value_group *values;
    const chunk_mixes *mixes;

    __device__ chunk_source(const device_mixer &mixer, uint32_t index) {
        const delta_scratch scratch(mixer);
        const uint32_t head = blockIdx.x / BLOCKS_PER_HEAD;
        const chunk_values &own = scratch.values[index * mixer.heads + head];
        lines = &scratch.keys[index * mixer.key_heads + head / (mixer.heads / mixer.key_heads)];
        values = &own.values[blockIdx.x % BLOCKS_PER_HEAD * WARPS / 2];
        mixes = &own.mixes;
    }
};

// Multiplies each token's column by its factor.
__device__ inline void scale_tokens(token_columns &x, const float *factors) {
#pragma unroll
    for (int i = 0; i < CHUNK_TOKENS / 2; i += 4) {
        const float2 pair = *(const float2 *)&factors[2 * i + threadIdx.x % 4 * 2];
        x[i] *= pair.x;
        x[i + 1] *= pair.y;
        x[i + 2] *= pair.x;
        x[i + 3] *= pair.y;
    }
}

// x = V^T - x, for one of the block's warps
__device__ inline void subtract_from_values(token_columns &x, const value_group *values, uint32_t warp) {
    const uint32_t lane = threadIdx.x % 32;
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
        const fragment own = load_fragment_transposed(
            shared_address(&values[warp / 2]) +
            value_group::offset(16 * band + lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2));
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const float2 pair = __half22float2(*(const __half2 *)&own.at[i]);
            x[8 * band + 2 * i] = pair.x - x[8 * band + 2 * i];
            x[8 * band + 2 * i + 1] = pair.y - x[8 * band + 2 * i + 1];
        }
    }
}

__device__ inline bool is_whole(const chunk_mixes &mixes) {
    return mixes.lead + mixes.count == CHUNK_TOKENS;
}

// A warp's share of the state. Slabs of 16 columns are counted through all heads.
struct state_slab {
    const device_mixer &mixer;
    uint32_t index;
    state_columns values = {};
    int held = CHUNK_NONE; // the saved state, if any, that has the same values

    __device__ float4 *in_pool(int state_id) const {
        float4 *states = (float4 *)((char *)mixer.pool + state_id * state_shape(mixer.heads, mixer.key_heads).bytes);
        return states + index * (16 * DELTA_HEAD / 4) + threadIdx.x % 32;
    }

    __device__ void begin_chunk(const chunk_mixes &mixes) {
        const int state_id = mixes.state_in;
        if (state_id != CHUNK_CARRIED && state_id != held) {
            const float4 *source = in_pool(max(state_id, 0));
#pragma unroll
            for (int i = 0; i < DELTA_HEAD / 2; i += 4) {
                const float4 x = load_if(state_id >= 0, source + i * 8);
                values[i] = x.x;
                values[i + 1] = x.y;
                values[i + 2] = x.z;
                values[i + 3] = x.w;
            }
            held = state_id;
        }
    }

    __device__ void decay(float factor) {
#pragma unroll
        for (float &value : values) {
            value *= factor;
        }
    }

    __device__ void end_chunk(const chunk_mixes &mixes) {
        if (mixes.save != CHUNK_NONE) {
            float4 *target = in_pool(mixes.save);
#pragma unroll
            for (int i = 0; i < DELTA_HEAD / 2; i += 4) {
                store_if(true, target + i * 8, &values[i]);
            }
            held = mixes.save;
        } else if (is_whole(mixes)) {
            held = CHUNK_CARRIED;
        }
    }
};

// The gated norm of one token's O in one head, given the sum of its squares. Q's factor of 1 / sqrt(128) is applied
// only here, to keep O well within FP16's range.
__device__ inline octet normalize_and_gate(uint4 outputs, float squares, const octet &weight, uint4 gates,
                                           float epsilon) {
    constexpr float QUERY_SCALE = 0.08838834765F;
    const float scale = QUERY_SCALE * rsqrtf(fmaf(squares, QUERY_SCALE * QUERY_SCALE / DELTA_HEAD, epsilon));
    const octet gate = widen(gates, DTYPE_BF16);
    octet x = widen(outputs, DTYPE_F16);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        x.at[i] = x.at[i] * scale * weight.at[i] * silu(gate.at[i]);
    }
    return x;
}

// A small batch is most often one request, whose time is that of its one tree.
inline unsigned likely_trees(size_t rows) {
    return rows <= 1024 ? 1 : 4;
}

// Hopper's kernel also applies the gated norm.
cudaError_t launch_hopper_delta_states(const mixing &m, const struct launch &launch);
