// The attention of paged_attention.cu on Hopper, with the same shapes. One warpgroup takes one chunk's queries of one
// head. At head sizes of 256 and 512 that is a whole thread block. At 128, reading the KV blocks from L2 would take
// longer than multiplying them, so a thread block has two warpgroups, whose heads share a key head and its tiles. Gated
// heads are paired too, in a batch that is large enough to fill the GPU with such blocks.
#include "backends/cuda/kernels/paged_attention.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

namespace {

// Adds one tile's weighted values to the sums, once the barrier `filled` says that they have arrived.
template <int COLUMNS>
__device__ void add_values(softmax_state<COLUMNS> &state, const tile_scores &weights, uint32_t values, uint32_t filled,
                           uint32_t parity) {
    fragment rounded[KEY_TILE / 16];
    round_to_left(rounded, weights);
    barrier_wait(filled, parity);
    pin(state.sums);
    wgmma_fence();
    start_transposed_wgmma(state.sums, rounded, values);
    wgmma_commit();
    await_wgmma<0>(state.sums);
}

// write_kv starts an attention kernel only once the queries are there. Without write_kv, the kernel must wait for them.
__device__ void await_queries(const mixing &m) {
    if (m.mixer.shares_kv) {
        await_previous_kernel();
    }
}

// Wide heads. Shared memory holds one tile of keys and one of values, and each is refilled while the other is used.

template <int BYTES> struct tile_buffer {
    uint32_t lines;
    uint32_t filled;

    // The whole block calls this, once it is done with the buffer's tile.
    __device__ void refill(const char *from, bool wanted) const {
        __syncthreads();
        if (wanted && uniform(threadIdx.x / 32) == 0 && is_elected()) {
            barrier_arrive_expecting(filled, BYTES);
            bulk_copy(lines, from, BYTES, filled);
        }
    }
};

template <int HEAD> struct workspace {
    static constexpr int BYTES = TILE_BYTES<HEAD>;
    static constexpr int VALUE_BYTES = TILE_BYTES<SPLIT_COLUMNS<HEAD>>;
    static constexpr int BARRIERS = 2 * BYTES + VALUE_BYTES;
    static constexpr int SHARED_BYTES = BARRIERS + 2 * 8 + LINES_ALIGNMENT;

    uint32_t queries;
    tile_buffer<BYTES> keys;
    tile_buffer<VALUE_BYTES> values;
    uint32_t parity;

    __device__ explicit workspace(uint32_t base)
        : queries(base), keys{base + BYTES, base + BARRIERS}, values{base + 2 * BYTES, base + BARRIERS + 8}, parity(0) {
    }
};

template <int HEAD, bool GATED>
__device__ void attend_to_path(const mixing &m, const query_chunk &piece, workspace<HEAD> &work) {
    const uint32_t head = blockIdx.x / SPLITS<HEAD>;
    const uint32_t key_head = head / (m.mixer.heads / m.mixer.key_heads);
    const uint32_t to_values = TILE_BYTES<HEAD> + blockIdx.x % SPLITS<HEAD> * workspace<HEAD>::VALUE_BYTES;
    const uint32_t *blocks = m.batch.block_table + piece.first_block;
    const uint32_t first = uniform(piece.first_seen(m.mixer.window));
    const uint32_t last = uniform(piece.last_seen());
    const char *kv_block = keys_at<HEAD>(m.mixer, blocks[first], key_head);

    stage_queries<HEAD, GATED>(shared_pointer<char>(work.queries), m, piece, head);
    publish_to_wgmma();
    await_previous_kernel();
    work.keys.refill(kv_block, true);
    work.values.refill(kv_block + to_values, true);
    softmax_state<SPLIT_COLUMNS<HEAD>> state;
#pragma unroll 1
    for (uint32_t i = first; i <= last; i++, work.parity ^= 1) {
        kv_block = keys_at<HEAD>(m.mixer, blocks[min(i + 1, last)], key_head);
        tile_scores scores = {};
        barrier_wait(work.keys.filled, work.parity);
        wgmma_of_lines<HEAD / 16>(scores, work.queries, work.keys.lines);
        work.keys.refill(kv_block, i < last);
        hide_unseen_keys(scores, piece, i, m.mixer.window);
        state.weigh(scores, LOG2_E * m.mixer.score_scale);
        add_values(state, scores, work.values.lines, work.values.filled, work.parity);
        work.values.refill(kv_block + to_values, i < last);
    }
    if (my_first_query() < piece.count) {
        store_results<GATED>(m, state, piece, blockIdx.x);
    }
}

// Late chunks have the most to read, so they start first.
template <int HEAD, bool GATED>
__global__ __launch_bounds__(WARPGROUP, 2) void attend(const __grid_constant__ mixing m) {
    let_next_kernel_start();
    workspace<HEAD> work(aligned_block_memory());
    if (threadIdx.x == 0) {
        barrier_init(work.keys.filled, 1);
        barrier_init(work.values.filled, 1);
        barriers_publish();
    }
    const uint32_t count = uniform(count_query_chunks(m));
    await_queries(m);
    for (uint32_t index = blockIdx.y; index < count; index += gridDim.y) {
        const query_chunk piece(m, count - 1 - index);
        if (is_used(m, piece)) {
            attend_to_path<HEAD, GATED>(m, piece, work);
        }
    }
    await_previous_kernel();
}

template <int HEAD, bool GATED> cudaError_t run(const mixing &m, unsigned chunks, const struct launch &launch) {
    return launch_kernel(attend<HEAD, GATED>, dim3(m.mixer.heads * SPLITS<HEAD>, chunks), WARPGROUP,
                         workspace<HEAD>::SHARED_BYTES, 1, launch, m);
}

// Pairs of heads. Keys and values each pass through a ring of two stages, so the two warpgroups may drift apart, and
// one's softmax overlaps the other's multiplications.

template <int HEAD> constexpr int PAIRED_BARRIERS = 6 * TILE_BYTES<HEAD>;
template <int HEAD> constexpr int PAIRED_SHARED_BYTES = PAIRED_BARRIERS<HEAD> + 8 * 8 + LINES_ALIGNMENT;
template <int HEAD> constexpr int PAIRED_RESIDENT = HEAD > 128 ? 1 : 2;

// A thread block numbers its tiles from 0 on, over all its chunks.
template <int BYTES> struct tile_ring {
    uint32_t stages;
    uint32_t barriers;

    __device__ uint32_t lines(uint32_t tile) const {
        return stages + tile % 2 * BYTES;
    }
    __device__ uint32_t filled(uint32_t tile) const {
        return barriers + tile % 2 * 8;
    }
    __device__ uint32_t emptied(uint32_t tile) const {
        return filled(tile) + 16;
    }
    __device__ static uint32_t parity(uint32_t tile) {
        return tile / 2 % 2;
    }

    // One whole warp calls this. It waits until every warp is done with the stage's previous tile.
    __device__ void fetch(uint32_t tile, const char *from) const {
        barrier_wait(emptied(tile), parity(tile) ^ 1);
        if (is_elected()) {
            barrier_arrive_expecting(filled(tile), BYTES);
            bulk_copy(lines(tile), from, BYTES, filled(tile));
        }
        __syncwarp();
    }
};

// One warpgroup's view of its thread block.
template <int HEAD> struct paired_work {
    uint32_t queries;
    tile_ring<TILE_BYTES<HEAD>> keys;
    tile_ring<TILE_BYTES<HEAD>> values;
    uint32_t key_head;
    uint32_t head;
    bool fetches; // this warp fills the rings
    uint32_t tile;
};

template <int HEAD, bool GATED>
__device__ void attend_as_pair(const mixing &m, const query_chunk &piece, paired_work<HEAD> &work) {
    const uint32_t *blocks = m.batch.block_table + piece.first_block;
    const uint32_t first = uniform(piece.first_seen(m.mixer.window));
    const uint32_t last = uniform(piece.last_seen());
    for (uint32_t i = first; work.fetches && i <= min(first + 1, last); i++) {
        const char *kv_block = keys_at<HEAD>(m.mixer, blocks[i], work.key_head);
        work.keys.fetch(work.tile + i - first, kv_block);
        work.values.fetch(work.tile + i - first, kv_block + TILE_BYTES<HEAD>);
    }
    softmax_state<HEAD> state;
#pragma unroll 1
    for (uint32_t i = first; i <= last; i++, work.tile++) {
        const uint32_t tile = work.tile;
        const bool fetches = work.fetches && i + 2 <= last;
        const uint32_t later_block = fetches ? blocks[i + 2] : 0;
        tile_scores scores = {};
        barrier_wait(work.keys.filled(tile), work.keys.parity(tile));
        wgmma_of_lines<HEAD / 16>(scores, work.queries, work.keys.lines(tile));
        warp_arrive(work.keys.emptied(tile));
        if (fetches) {
            work.keys.fetch(tile + 2, keys_at<HEAD>(m.mixer, later_block, work.key_head));
        }
        hide_unseen_keys(scores, piece, i, m.mixer.window);
        state.weigh(scores, LOG2_E * m.mixer.score_scale);
        add_values(state, scores, work.values.lines(tile), work.values.filled(tile), work.keys.parity(tile));
        warp_arrive(work.values.emptied(tile));
        if (fetches) {
            work.values.fetch(tile + 2, keys_at<HEAD>(m.mixer, later_block, work.key_head) + TILE_BYTES<HEAD>);
        }
    }
    if (my_first_query() < piece.count) {
        store_results<GATED>(m, state, piece, work.head);
    }
}

// Late chunks have the most to read, so they start first. Where a multiprocessor takes two thread blocks, `wave`
// chunks give one to each. The second wave is reversed, so that the longest chunk runs beside the shortest.
__device__ uint32_t chunk_of_rank(uint32_t rank, uint32_t count, uint32_t wave) {
    const uint32_t end = min(count, 2 * wave);
    return count - 1 - (rank >= wave && rank < end ? wave + (end - 1 - rank) : rank);
}

// If a key head has an odd number of heads, its last thread block leaves one warpgroup idle.
template <int HEAD, bool GATED>
__global__ __launch_bounds__(2 * WARPGROUP,
                             PAIRED_RESIDENT<HEAD>) void attend_in_pairs(const __grid_constant__ mixing m,
                                                                         uint32_t wave) {
    let_next_kernel_start();
    const uint32_t group = m.mixer.heads / m.mixer.key_heads;
    const uint32_t pairs = count_steps(group, 2);
    const uint32_t first_member = blockIdx.x % pairs * 2;
    const uint32_t members = min(group - first_member, 2U);
    const uint32_t warp = uniform(threadIdx.x / 32);
    const uint32_t base = aligned_block_memory();
    paired_work<HEAD> work = {base + warp / 4 * TILE_BYTES<HEAD>,
                              {base + 2 * TILE_BYTES<HEAD>, base + PAIRED_BARRIERS<HEAD>},
                              {base + 4 * TILE_BYTES<HEAD>, base + PAIRED_BARRIERS<HEAD> + 32},
                              blockIdx.x / pairs,
                              blockIdx.x / pairs * group + first_member + warp / 4,
                              warp == 4 * (members - 1),
                              0};
    if (threadIdx.x == 0) {
        for (uint32_t stage = 0; stage < 2; stage++) {
            barrier_init(work.keys.filled(stage), 1);
            barrier_init(work.values.filled(stage), 1);
            barrier_init(work.keys.emptied(stage), 4 * members);
            barrier_init(work.values.emptied(stage), 4 * members);
        }
        barriers_publish();
    }
    const bool is_member = warp / 4 < members;
    const uint32_t count = uniform(count_query_chunks(m));
    await_queries(m);
    for (uint32_t rank = blockIdx.y; rank < count; rank += gridDim.y) {
        const query_chunk piece(m, chunk_of_rank(rank, count, wave));
        if (!is_used(m, piece)) {
            continue;
        }
        if (is_member) {
            stage_queries<HEAD, GATED>(shared_pointer<char>(work.queries), m, piece, work.head);
            publish_to_wgmma();
        }
        __syncthreads();
        await_previous_kernel();
        if (is_member) {
            attend_as_pair<HEAD, GATED>(m, piece, work);
        }
        __syncthreads();
    }
    await_previous_kernel();
}

template <int HEAD, bool GATED>
cudaError_t run_in_pairs(const mixing &m, unsigned chunks, const struct launch &launch) {
    const unsigned blocks = m.mixer.key_heads * count_steps(m.mixer.heads / m.mixer.key_heads, 2);
    return launch_kernel(attend_in_pairs<HEAD, GATED>, dim3(blocks, chunks), 2 * WARPGROUP, PAIRED_SHARED_BYTES<HEAD>,
                         1, launch, m, PAIRED_RESIDENT<HEAD> > 1 ? launch.multiprocessors / blocks : 0);
}

template <int HEAD, bool GATED> cudaError_t allow_pairs() {
    return allow_shared_memory(attend_in_pairs<HEAD, GATED>, PAIRED_SHARED_BYTES<HEAD>);
}

// Pairs are half as many blocks, each twice as large, so they need several waves to end evenly.
cudaError_t run_gated(const mixing &m, unsigned chunks, const struct launch &launch) {
    constexpr unsigned LEAST_WAVES = 3;
    const unsigned pairs = m.mixer.heads / 2 * count_steps(launch.rows, CHUNK_TOKENS);
    return m.mixer.heads / m.mixer.key_heads % 2 == 0 && pairs >= LEAST_WAVES * launch.multiprocessors
               ? run_in_pairs<GATED_HEAD_SIZE, true>(m, chunks, launch)
               : run<GATED_HEAD_SIZE, true>(m, chunks, launch);
}

} // namespace

cudaError_t hopper_paged_attention_init() {
    cudaError_t status = allow_shared_memory(attend<GATED_HEAD_SIZE, true>, workspace<GATED_HEAD_SIZE>::SHARED_BYTES);
    status = status == cudaSuccess ? allow_shared_memory(attend<256, false>, workspace<256>::SHARED_BYTES) : status;
    status = status == cudaSuccess ? allow_shared_memory(attend<512, false>, workspace<512>::SHARED_BYTES) : status;
    status = status == cudaSuccess ? allow_pairs<GATED_HEAD_SIZE, true>() : status;
    return status == cudaSuccess ? allow_pairs<128, false>() : status;
}

cudaError_t launch_hopper_paged_attention(const mixing &m, unsigned chunks, const struct launch &launch) {
    return m.mixer.is_gated           ? run_gated(m, chunks, launch)
           : m.mixer.head_size == 128 ? run_in_pairs<128, false>(m, chunks, launch)
           : m.mixer.head_size == 256 ? run<256, false>(m, chunks, launch)
                                      : run<512, false>(m, chunks, launch);
}
