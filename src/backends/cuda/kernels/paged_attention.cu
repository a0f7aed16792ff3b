// A decoder's attention, gated at head size 256 or ungated at 64: in [tokens, mixer_inputs] to out [tokens, heads *
// HEAD]. One kernel writes each chunk's keys and values to its KV block. Then a thread block takes one chunk's queries
// of one head through the KV blocks of its path, each of which is one key tile.
#include "backends/cuda/kernels/paged_attention.cuh"

namespace {

constexpr int FILL_WARPS = 8;
constexpr int THREADS = 128;

// A warp writes one token of a KV block. Tokens past the chunk's end become zeros, since a NaN would survive a weight
// of 0. The next kernel starts only once the QKV GEMM has ended, so it may read its queries while this one runs.
template <int HEAD> __global__ void write_kv(const __grid_constant__ mixing m) {
    const uint32_t count = __ldg(&m.batch.header->chunks);
    const uint32_t key_head = blockIdx.x / (CHUNK_TOKENS / FILL_WARPS);
    const uint32_t token = blockIdx.x % (CHUNK_TOKENS / FILL_WARPS) * FILL_WARPS + threadIdx.x / 32;
    const uint32_t key_column = m.mixer.heads * QUERY_STEP<HEAD> + key_head * HEAD;
    const uint32_t value_group = key_column + m.mixer.key_heads * HEAD + my_octet<HEAD>() / 4 * GROUP_COLUMNS;
    const octet gains = load_gains<HEAD>(m.mixer, m.mixer.key_norm);
    await_previous_kernel();
    let_next_kernel_start();
    for (uint32_t index = blockIdx.y; index < count; index += gridDim.y) {
        const chunk &piece = m.batch.chunks[index];
        const int source = piece.sources[CHUNK_HISTORY + token];
        char *target = keys_at<HEAD>(m.mixer, m.batch.block_table[piece.first_block + piece.index], key_head);
        uint4 keys = {};
        uint4 values = {};
        if (source >= 0) {
            const head_row<HEAD> key(m.in, m.mixer, source, key_column, load_position(m.batch, source));
            values = load_exchanged(m.in, source, value_group, value_group + GROUP_COLUMNS);
            keys = key.normalize_and_rotate(gains, m.mixer.epsilon);
        } else if (source == CHUNK_SAVED) {
            const char *saved = keys_at<HEAD>(m.mixer, piece.block_in, key_head) + my_offset<HEAD>(token);
            keys = __ldcg((const uint4 *)saved);
            values = __ldcg((const uint4 *)(saved + TILE_BYTES<HEAD>));
        }
        store_my_octet<HEAD>(target, token, keys);
        store_my_octet<HEAD>(target + TILE_BYTES<HEAD>, token, values);
    }
}

template <int HEAD> __device__ void score(tile_scores &scores, uint32_t queries, uint32_t keys) {
#pragma unroll
    for (int step = 0; step < HEAD / 16; step++) {
        const fragment left = load_left(queries + step / 4 * BLOCK_BYTES, threadIdx.x / 32 * 16, step % 4);
#pragma unroll
        for (int part = 0; part < KEY_TILE / 16; part++) {
            warp_mma(scores, part, left, load_right(keys + step / 4 * BLOCK_BYTES, 16 * part, step % 4));
        }
    }
}

// Shared memory holds one tile of keys and one of values, and each is refilled while the other is used.
template <int HEAD> __device__ void attend_to_path(const mixing &m, const chunk &piece, char *shared) {
    constexpr int BYTES = TILE_BYTES<HEAD>;
    const uint32_t head = blockIdx.x;
    const uint32_t key_head = head / (m.mixer.heads / m.mixer.key_heads);
    const uint32_t queries = shared_address(shared);
    const uint32_t keys = queries + BYTES;
    const uint32_t values = keys + BYTES;
    const uint32_t *blocks = m.batch.block_table + piece.first_block;
    const uint32_t last = last_kv_block(piece);
    const bool has_queries = threadIdx.x / 32 * 16 < piece.count;

    const char *kv_block = keys_at<HEAD>(m.mixer, blocks[0], key_head);
    copy_bytes<BYTES, THREADS>(keys, kv_block);
    copies_commit();
    if (has_queries) {
        stage_queries<HEAD>(shared, m, piece.first_token, piece.count, head);
    }
    softmax_state<HEAD> state;
#pragma unroll 1
    for (uint32_t i = 0; i <= last; i++) {
        copies_wait<0>();
        __syncthreads();
        copy_bytes<BYTES, THREADS>(values, kv_block + BYTES);
        copies_commit();
        kv_block = keys_at<HEAD>(m.mixer, blocks[min(i + 1, last)], key_head);
        tile_scores scores = {};
        if (has_queries) {
            score<HEAD>(scores, queries, keys);
        }
        copies_wait<0>();
        __syncthreads();
        if (i < last) {
            copy_bytes<BYTES, THREADS>(keys, kv_block);
            copies_commit();
        } else {
            hide_later_keys(scores, piece);
        }
        if (has_queries) {
            state.weigh(scores, LOG2_E / (HEAD == 64 ? 8 : 16));
            state.rescale_sums();
            state.add_values(scores, values);
        }
    }
    if (has_queries) {
        store_results(m, state, piece, head);
    }
}

// Late chunks have the most to read, so they start first.
template <int HEAD> __global__ __launch_bounds__(THREADS, 2) void attend(const __grid_constant__ mixing m) {
    let_next_kernel_start();
    const uint32_t count = __ldg(&m.batch.header->chunks);
    await_previous_kernel();
    for (uint32_t index = blockIdx.y; index < count; index += gridDim.y) {
        attend_to_path<HEAD>(m, m.batch.chunks[count - 1 - index], block_memory());
    }
}

template <int HEAD> cudaError_t init() {
    const cudaError_t status = allow_shared_memory(write_kv<HEAD>, 0);
    return status == cudaSuccess ? allow_shared_memory(attend<HEAD>, 3 * TILE_BYTES<HEAD>) : status;
}

template <int HEAD> cudaError_t run(const mixing &m, const struct launch &launch) {
    const unsigned chunks = likely_tiles(launch.rows);
    const dim3 fill_grid(m.mixer.key_heads * CHUNK_TOKENS / FILL_WARPS, chunks);
    const cudaError_t status = launch_kernel(write_kv<HEAD>, fill_grid, FILL_WARPS * 32, 0, 1, launch, m);
    const dim3 grid(m.mixer.heads, chunks);
    if (status != cudaSuccess) {
        return status;
    }
    return HEAD == PAGED_HEAD_SIZE && launch.uses_hopper
               ? launch_hopper_paged_attention(m, grid, launch)
               : launch_kernel(attend<HEAD>, grid, THREADS, 3 * TILE_BYTES<HEAD>, 1, launch, m);
}

} // namespace

cudaError_t paged_attention_init() {
    const cudaError_t status = init<PAGED_HEAD_SIZE>();
    return status == cudaSuccess ? init<HEAD_SIZE>() : status;
}

size_t kv_block_size(size_t key_heads, size_t head_size) {
    return key_heads * 2 * head_size / BLOCK_COLUMNS * BLOCK_BYTES;
}

cudaError_t launch_paged_attention(const mixing *m, struct launch launch) {
    return m->mixer.head_size == PAGED_HEAD_SIZE ? run<PAGED_HEAD_SIZE>(*m, launch) : run<HEAD_SIZE>(*m, launch);
}
