// A decoder's attention, gated at head size 256 or ungated at 64, 128, 256 or 512: in [rows, mixer_inputs] to out
// [rows, heads * HEAD]. One kernel writes each chunk's keys and values to its KV block. Then a thread block takes one
// chunk's queries of one head through the KV blocks that they see, each of which is one key tile.
#include "backends/cuda/kernels/paged_attention.cuh"

namespace {

constexpr int FILL_WARPS = 8;
constexpr int THREADS = 128;

// The thread blocks of write_kv that fill one key head of one KV block.
template <int HEAD, bool GATED> constexpr int FILL_BLOCKS = CHUNK_TOKENS / FILL_WARPS / head_row<HEAD, GATED>::ROWS;

// Gives this lane's octets of one token's values in FP16. The whole warp calls this.
template <typename Row>
__device__ void load_values(uint4 (&out)[Row::PARTS], const mixing &m, uint32_t row, uint32_t column) {
    octet x[Row::PARTS];
#pragma unroll
    for (int part = 0; part < Row::PARTS; part++) {
        const uint32_t group = column + Row::my_octet(part) / 4 * GROUP_COLUMNS;
        x[part] = load_exchanged_octet(m.in, row, group, group + GROUP_COLUMNS);
    }
    const float scale = m.mixer.normalizes_values ? Row::inverse_rms(x, m.mixer.epsilon) : 1;
#pragma unroll
    for (int part = 0; part < Row::PARTS; part++) {
        out[part] = pack_octet(x[part], OPERANDS_FP16, scale);
    }
}

// The lanes of a head_row write one token of a KV block. Tokens past the chunk's end become zeros, since a NaN would
// survive a weight of 0. The next kernel starts only once the QKV GEMM has ended, so it may read its queries while this
// one runs. The bound on registers leaves room for it.
template <int HEAD, bool GATED>
__global__ __launch_bounds__(FILL_WARPS * 32, 4) void write_kv(const __grid_constant__ mixing m) {
    using row = head_row<HEAD, GATED>;
    const uint32_t count = __ldg(&m.batch.header->chunks);
    const uint32_t key_head = blockIdx.x / FILL_BLOCKS<HEAD, GATED>;
    const uint32_t token = blockIdx.x % FILL_BLOCKS<HEAD, GATED> * FILL_WARPS * row::ROWS + threadIdx.x / row::LANES;
    const uint32_t key_column = m.mixer.heads * row::QUERY_STEP + key_head * HEAD;
#pragma unroll 1
    for (uint32_t index = blockIdx.y; index < count; index += gridDim.y) {
        const chunk &piece = m.batch.chunks[index];
        const int source = piece.sources[CHUNK_HISTORY + token];
        char *target = keys_at<HEAD>(m.mixer, m.batch.block_table[piece.first_block + piece.index], key_head);
        const uint32_t from = max(source, 0);
        const uint2 position = load_position(m.batch, from);
        await_previous_kernel();
        let_next_kernel_start();
        uint4 keys[row::PARTS] = {};
        uint4 values[row::PARTS] = {};
        if (__any_sync(ALL_LANES, source >= 0)) {
            const typename row::norm norm(m.mixer, m.mixer.key_norm);
            const row key(m.in, m.mixer, from, key_column, position);
            load_values<row>(values, m, from, key_column + m.mixer.key_heads * HEAD);
            key.normalize_and_rotate(keys, norm, m.mixer.epsilon);
        }
#pragma unroll
        for (int part = 0; part < row::PARTS; part++) {
            const uint32_t offset = row::my_offset(token, part);
            if (source == CHUNK_SAVED) {
                const char *saved = keys_at<HEAD>(m.mixer, piece.block_in, key_head) + offset;
                keys[part] = __ldcg((const uint4 *)saved);
                values[part] = __ldcg((const uint4 *)(saved + TILE_BYTES<HEAD>));
            } else if (source < 0) {
                keys[part] = values[part] = uint4{};
            }
            *(uint4 *)(target + offset) = keys[part];
            *(uint4 *)(target + TILE_BYTES<HEAD> + offset) = values[part];
        }
    }
}

template <int COLUMNS> __device__ void score(tile_scores &scores, uint32_t queries, uint32_t keys) {
#pragma unroll
    for (int step = 0; step < COLUMNS / 16; step++) {
        const fragment left = load_left(queries + step / 4 * BLOCK_BYTES, my_first_query(), step % 4);
#pragma unroll
        for (int part = 0; part < KEY_TILE / 16; part++) {
            warp_mma(scores, part, left, load_right(keys + step / 4 * BLOCK_BYTES, 16 * part, step % 4));
        }
    }
}

template <int COLUMNS>
__device__ void add_tile(softmax_state<COLUMNS> &state, tile_scores &scores, const mixing &m, const query_chunk &piece,
                         uint32_t index, uint32_t values) {
    hide_unseen_keys(scores, piece, index, m.mixer.window);
    state.weigh(scores, LOG2_E * m.mixer.score_scale);
    state.add_values(scores, values);
}

// Shared memory holds one tile of keys and one of values, and each is refilled while the other is used.
template <int HEAD, bool GATED>
__device__ void attend_to_path(const mixing &m, const query_chunk &piece, char *shared) {
    constexpr int BYTES = TILE_BYTES<HEAD>;
    const uint32_t head = blockIdx.x;
    const uint32_t key_head = head / (m.mixer.heads / m.mixer.key_heads);
    const uint32_t queries = shared_address(shared);
    const uint32_t keys = queries + BYTES;
    const uint32_t values = keys + BYTES;
    const uint32_t *blocks = m.batch.block_table + piece.first_block;
    const uint32_t first = piece.first_seen(m.mixer.window);
    const uint32_t last = piece.last_seen();
    const bool has_queries = my_first_query() < piece.count;

    const char *kv_block = keys_at<HEAD>(m.mixer, blocks[first], key_head);
    copy_bytes<BYTES, THREADS>(keys, kv_block);
    copies_commit();
    if (has_queries) {
        stage_queries<HEAD, GATED>(shared, m, piece, head);
    }
    softmax_state<HEAD> state;
#pragma unroll 1
    for (uint32_t i = first; i <= last; i++) {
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
        }
        if (has_queries) {
            add_tile(state, scores, m, piece, i, values);
        }
    }
    if (has_queries) {
        store_results<GATED>(m, state, piece, head);
    }
}

// The queries of a split head leave room in a small GPU's shared memory for only one more buffer. That one holds each
// half of a tile's keys in turn, and then the thread block's half of its values.
template <int HEAD> __device__ void attend_to_path_in_turns(const mixing &m, const query_chunk &piece, char *shared) {
    constexpr int COLUMNS = SPLIT_COLUMNS<HEAD>;
    constexpr int BYTES = TILE_BYTES<COLUMNS>;
    const uint32_t head = blockIdx.x / SPLITS<HEAD>;
    const uint32_t key_head = head / (m.mixer.heads / m.mixer.key_heads);
    const uint32_t queries = shared_address(shared);
    const uint32_t buffer = queries + TILE_BYTES<HEAD>;
    const bool has_queries = my_first_query() < piece.count;
    const auto refill = [&](const char *from) {
        __syncthreads();
        copy_bytes<BYTES, THREADS>(buffer, from);
        copies_commit();
        copies_wait<0>();
        __syncthreads();
    };
    if (has_queries) {
        stage_queries<HEAD, false>(shared, m, piece, head);
    }
    softmax_state<COLUMNS> state;
#pragma unroll 1
    for (uint32_t i = piece.first_seen(m.mixer.window); i <= piece.last_seen(); i++) {
        const char *kv_block = keys_at<HEAD>(m.mixer, m.batch.block_table[piece.first_block + i], key_head);
        tile_scores scores = {};
#pragma unroll 1
        for (int split = 0; split < SPLITS<HEAD>; split++) {
            refill(kv_block + split * BYTES);
            if (has_queries) {
                score<COLUMNS>(scores, queries + split * BYTES, buffer);
            }
        }
        refill(kv_block + TILE_BYTES<HEAD> + blockIdx.x % SPLITS<HEAD> * BYTES);
        if (has_queries) {
            add_tile(state, scores, m, piece, i, buffer);
        }
    }
    if (has_queries) {
        store_results<false>(m, state, piece, blockIdx.x);
    }
}

// Late chunks have the most to read, so they start first.
template <int HEAD, bool GATED> __global__ __launch_bounds__(THREADS, 2) void attend(const __grid_constant__ mixing m) {
    let_next_kernel_start();
    const uint32_t count = count_query_chunks(m);
    await_previous_kernel();
    for (uint32_t index = blockIdx.y; index < count; index += gridDim.y) {
        const query_chunk piece(m, count - 1 - index);
        if (!is_used(m, piece)) {
            continue;
        }
        if constexpr (SPLITS<HEAD> == 1) {
            attend_to_path<HEAD, GATED>(m, piece, block_memory());
        } else {
            attend_to_path_in_turns<HEAD>(m, piece, block_memory());
        }
    }
}

template <int HEAD> constexpr int SHARED_BYTES = 3 * TILE_BYTES<SPLIT_COLUMNS<HEAD>>;

template <int HEAD, bool GATED> cudaError_t init() {
    const cudaError_t status = allow_shared_memory(write_kv<HEAD, GATED>, 0);
    return status == cudaSuccess ? allow_shared_memory(attend<HEAD, GATED>, SHARED_BYTES<HEAD>) : status;
}

template <int HEAD, bool GATED> cudaError_t run(const mixing &m, const struct launch &launch) {
    const unsigned chunks = m.mixer.shares_kv ? (unsigned)launch.rows : likely_tiles(launch.rows);
    if (!m.mixer.shares_kv) {
        const dim3 grid(m.mixer.key_heads * FILL_BLOCKS<HEAD, GATED>, chunks);
        const cudaError_t status = launch_kernel(write_kv<HEAD, GATED>, grid, FILL_WARPS * 32, 0, 1, launch, m);
        if (status != cudaSuccess) {
            return status;
        }
    }
    return HEAD >= 128 && launch.uses_hopper
               ? launch_hopper_paged_attention(m, chunks, launch)
               : launch_kernel(attend<HEAD, GATED>, dim3(m.mixer.heads * SPLITS<HEAD>, chunks), THREADS,
                               SHARED_BYTES<HEAD>, 1, launch, m);
}

} // namespace

cudaError_t paged_attention_init() {
    cudaError_t status = init<GATED_HEAD_SIZE, true>();
    status = status == cudaSuccess ? init<64, false>() : status;
    status = status == cudaSuccess ? init<128, false>() : status;
    status = status == cudaSuccess ? init<256, false>() : status;
    return status == cudaSuccess ? init<512, false>() : status;
}

size_t kv_block_size(size_t key_heads, size_t head_size) {
    return key_heads * 2 * head_size / BLOCK_COLUMNS * BLOCK_BYTES;
}

cudaError_t launch_paged_attention(const mixing *m, struct launch launch) {
    const uint32_t size = m->mixer.head_size;
    return m->mixer.is_gated ? run<GATED_HEAD_SIZE, true>(*m, launch)
           : size == 64      ? run<64, false>(*m, launch)
           : size == 128     ? run<128, false>(*m, launch)
           : size == 256     ? run<256, false>(*m, launch)
                             : run<512, false>(*m, launch);
}
