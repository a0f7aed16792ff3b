// The part of DeltaNet that carries the state, on any GPU: delta_scratch to O [tokens, heads, 128].
#include "backends/cuda/kernels/delta_states.cuh"

namespace {

constexpr int WARPS = 2;
constexpr int FETCHERS = 64; // a block's first threads only copy, on schedulers that would otherwise idle
constexpr int THREADS = FETCHERS + WARPS * 32;
constexpr int NORM_THREADS = 256;
constexpr int NORMS_AT_ONCE = 4;

using stage = chunk_stage<WARPS, LINE_BYTES>;
static_assert(2 * sizeof(stage) <= 99 * 1024);

__device__ uint32_t my_warp() {
    return (threadIdx.x - FETCHERS) / 32;
}

__device__ void fetch(stage &into, const device_mixer &mixer, uint32_t index) {
    const chunk_source<WARPS> source(mixer, index);
    copy_bytes<sizeof into.lines, FETCHERS>(shared_address(&into.lines), source.lines);
    copy_bytes<sizeof into.values, FETCHERS>(shared_address(into.values), source.values);
    copy_bytes<sizeof into.mixes, FETCHERS>(shared_address(&into.mixes), source.mixes);
    copies_commit();
}

// out += x * triangle^T
__device__ void mix_tokens(token_columns &out, const token_columns &x, const chunk_mixes &mixes, enum triangle which) {
#pragma unroll
    for (int step = 0; step < BANDS; step++) {
        const fragment left = as_left(x, step);
#pragma unroll
        for (int band = step; band < BANDS; band++) {
            const square_place square(which, band, step);
            warp_mma(out, band, left, load_right(shared_address(mixes.triangles), square.line, square.step));
        }
    }
}

__device__ void store_outputs(const state_slab &state, const chunk_mixes &mixes, const token_columns &outputs) {
    const uint32_t width = state.mixer.heads * DELTA_HEAD;
    const int own = (int)(threadIdx.x % 32 / 4) - (int)mixes.lead;
    __half *target = delta_scratch(state.mixer).outputs + ((ptrdiff_t)mixes.first_token + own) * width +
                     state.index * 16 + threadIdx.x % 4 * 2;
    const uint32_t count = mixes.count;
#pragma unroll
    for (int i = 0; i < CHUNK_TOKENS / 4; i++) {
        const uint32_t pair = transpose_square(pack_halves(outputs[2 * i], outputs[2 * i + 1]));
        store_if((uint32_t)(own + i / 2 * 8) < count, (float *)(target + (size_t)(i / 2 * 8) * width + i % 2 * 8),
                 __uint_as_float(pair));
    }
}

__device__ void run_chunk(state_slab &state, const stage &in) {
    const chunk_mixes &mixes = in.mixes;
    const uint32_t queries = shared_address(in.lines.queries);
    const uint32_t keys = shared_address(in.lines.keys);
    state.begin_chunk(mixes);
    token_columns errors = {};
    token_columns outputs = {};
#pragma unroll
    for (int step = 0; step < DELTA_HEAD / 16; step++) {
        const fragment left = as_left(state.values, step);
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            warp_mma(errors, band, left, load_right(keys + step / 4 * BLOCK_BYTES, 16 * band, step % 4));
            warp_mma(outputs, band, left, load_right(queries + step / 4 * BLOCK_BYTES, 16 * band, step % 4));
        }
    }
    scale_tokens(errors, mixes.from_start);
    scale_tokens(outputs, mixes.from_start);
    subtract_from_values(errors, in.values, my_warp());
    token_columns updates = {};
    mix_tokens(updates, errors, mixes, TRIANGLE_SOLVE);
    mix_tokens(outputs, updates, mixes, TRIANGLE_ATTEND);
    store_outputs(state, mixes, outputs);

    if (is_whole(mixes)) {
        scale_tokens(updates, mixes.to_end);
        state.decay(mixes.from_start[CHUNK_TOKENS - 1]);
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            const fragment left = as_left(updates, band);
#pragma unroll
            for (int part = 0; part < DELTA_HEAD / 16; part++) {
                warp_mma(state.values, part, left,
                         load_right_transposed(keys + part / 4 * BLOCK_BYTES, 16 * band, part % 4));
            }
        }
    }
    state.end_chunk(mixes);
}

__global__ __launch_bounds__(THREADS, 2) void carry_states(const __grid_constant__ mixing m) {
    stage *stages = (stage *)block_memory();
    let_next_kernel_start();
    const uint32_t trees = __ldg(&m.batch.header->trees);
    for (uint32_t tree = blockIdx.y; tree < trees; tree += gridDim.y) {
        const uint32_t first = __ldg(m.batch.tree_starts + tree);
        const uint32_t end = __ldg(m.batch.tree_starts + tree + 1);
        const bool fetches = threadIdx.x < FETCHERS;
        state_slab state = {m.mixer, blockIdx.x * WARPS + my_warp()};
        await_previous_kernel();
        if (fetches) {
            fetch(stages[first % 2], m.mixer, first);
        }
#pragma unroll 1
        for (uint32_t index = first; index < end; index++) {
            copies_wait<0>();
            __syncthreads();
            if (!fetches) {
                run_chunk(state, stages[index % 2]);
            } else if (index + 1 < end) {
                fetch(stages[(index + 1) % 2], m.mixer, index + 1);
            }
        }
        __syncthreads();
    }
    await_previous_kernel();
}

// out [tokens, heads * 128] = norm(O) * silu(z), with sixteen lanes to a head.
__global__ void finish_heads(const __grid_constant__ mixing m) {
    let_next_kernel_start();
    const uint32_t heads = m.mixer.heads;
    const uint32_t count = __ldg(m.out.row_count) * heads;
    const uint32_t column = threadIdx.x % DELTA_PIECES * 8;
    const uint32_t gates = state_shape(heads, m.mixer.key_heads).channels;
    const octet weight = load_constants(m.mixer.out_norm + column);
    const __half *outputs = delta_scratch(m.mixer).outputs;
    await_previous_kernel();
    const uint32_t stride = gridDim.x * NORM_THREADS / DELTA_PIECES;
    for (uint32_t pair = (blockIdx.x * NORM_THREADS + threadIdx.x) / 32 * 2; pair < count;
         pair += NORMS_AT_ONCE * stride) {
        const uint32_t first = pair + threadIdx.x / DELTA_PIECES % 2;
        uint4 raw[NORMS_AT_ONCE][2];
#pragma unroll
        for (int k = 0; k < NORMS_AT_ONCE; k++) {
            const uint32_t item = min(first + k * stride, count - 1);
            raw[k][0] = __ldcg((const uint4 *)(outputs + (size_t)item * DELTA_HEAD + column));
            raw[k][1] = __ldcg(piece_at(m.in, item / heads, gates + item % heads * DELTA_HEAD + column));
        }
#pragma unroll
        for (int k = 0; k < NORMS_AT_ONCE; k++) {
            const uint32_t item = first + k * stride;
            const float squares = sum_over_lanes<DELTA_PIECES>(sum_and_squares(widen(raw[k][0], DTYPE_F16)).y);
            const octet x = normalize_and_gate(raw[k][0], squares, weight, raw[k][1], m.mixer.epsilon);
            store_halves_if(item < count, piece_at(m.out, item / heads, item % heads * DELTA_HEAD + column), x,
                            OPERANDS_BF16);
        }
    }
}

cudaError_t launch_states(const mixing &m, const struct launch &launch) {
    const unsigned heads = m.mixer.heads;
    const dim3 trees(heads * chunk_source<WARPS>::BLOCKS_PER_HEAD, likely_trees(launch.rows));
    const size_t shared_bytes = spreading_bytes(2 * sizeof(stage), trees.x * trees.y, launch);
    const unsigned norms =
        min(count_steps(launch.rows * heads * DELTA_PIECES, NORMS_AT_ONCE * NORM_THREADS), 3 * launch.multiprocessors);
    const cudaError_t status = launch_kernel(carry_states, trees, THREADS, shared_bytes, 1, launch, m);
    return status == cudaSuccess ? launch_kernel(finish_heads, dim3(norms), NORM_THREADS, 0, 1, launch, m) : status;
}

} // namespace

cudaError_t delta_init(unsigned lone_shared_bytes) {
    cudaError_t status = delta_chunks_init(lone_shared_bytes);
    status = status == cudaSuccess
                 ? allow_shared_memory(carry_states, max(2 * (unsigned)sizeof(stage), lone_shared_bytes))
                 : status;
    return status == cudaSuccess ? allow_shared_memory(finish_heads, 0) : status;
}

mixer_size delta_size(size_t heads, size_t key_heads, batch_size capacity) {
    return {state_shape(heads, key_heads).bytes,
            capacity.chunks * (key_heads * sizeof(chunk_keys) + heads * sizeof(chunk_values)) +
                capacity.tokens * heads * DELTA_HEAD * sizeof(__half)};
}

cudaError_t launch_delta(const mixing *m, struct launch launch) {
    const cudaError_t status = launch_delta_chunks(*m, launch);
    return status == cudaSuccess ? (launch.uses_hopper ? launch_hopper_delta_states : launch_states)(*m, launch)
                                 : status;
}
