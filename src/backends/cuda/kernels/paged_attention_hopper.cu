// The gated attention of paged_attention.cu on Hopper, with the same shapes. A thread block is one warpgroup. Shared
// memory holds one tile of keys and one of values, and each is refilled while the other is used.
#include "backends/cuda/kernels/paged_attention.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

namespace {

constexpr int HEAD = PAGED_HEAD_SIZE;
constexpr int BYTES = TILE_BYTES<HEAD>;
constexpr int SHARED_BYTES = 3 * BYTES + 2 * 8 + LINES_ALIGNMENT;

struct tile_buffer {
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

struct workspace {
    uint32_t queries;
    tile_buffer keys;
    tile_buffer values;
    uint32_t parity;

    __device__ explicit workspace(uint32_t base)
        : queries(base), keys{base + BYTES, base + 3 * BYTES}, values{base + 2 * BYTES, base + 3 * BYTES + 8},
          parity(0) {}
};

__device__ void add_values(softmax_state<HEAD> &state, const tile_scores &weights, const workspace &work) {
    fragment rounded[KEY_TILE / 16];
    round_to_left(rounded, weights);
    barrier_wait(work.values.filled, work.parity);
    pin(state.sums);
    wgmma_fence();
    start_transposed_wgmma(state.sums, rounded, work.values.lines);
    wgmma_commit();
    await_wgmma<0>(state.sums);
}

__device__ void attend_to_path(const mixing &m, const chunk &piece, workspace &work) {
    const uint32_t head = blockIdx.x;
    const uint32_t key_head = head / (m.mixer.heads / m.mixer.key_heads);
    const uint32_t *blocks = m.batch.block_table + piece.first_block;
    const uint32_t last = uniform(last_kv_block(piece));
    const char *kv_block = keys_at<HEAD>(m.mixer, blocks[0], key_head);

    // write_kv starts this kernel only once the queries are there.
    stage_queries<HEAD>(shared_pointer<char>(work.queries), m, piece.first_token, piece.count, head);
    publish_to_wgmma();
    await_previous_kernel();
    work.keys.refill(kv_block, true);
    work.values.refill(kv_block + BYTES, true);
    softmax_state<HEAD> state;
#pragma unroll 1
    for (uint32_t i = 0; i <= last; i++, work.parity ^= 1) {
        kv_block = keys_at<HEAD>(m.mixer, blocks[min(i + 1, last)], key_head);
        tile_scores scores = {};
        barrier_wait(work.keys.filled, work.parity);
        wgmma_of_lines<HEAD / 16>(scores, work.queries, work.keys.lines);
        work.keys.refill(kv_block, i < last);
        if (i == last) {
            hide_later_keys(scores, piece);
        }
        state.weigh(scores, LOG2_E / 16);
        state.rescale_sums();
        add_values(state, scores, work);
        work.values.refill(kv_block + BYTES, i < last);
    }
    if (threadIdx.x / 32 * 16 < piece.count) {
        store_results(m, state, piece, head);
    }
}

// Late chunks have the most to read, so they start first.
__global__ __launch_bounds__(WARPGROUP, 2) void attend(const __grid_constant__ mixing m) {
    let_next_kernel_start();
    workspace work(aligned_block_memory());
    if (threadIdx.x == 0) {
        barrier_init(work.keys.filled, 1);
        barrier_init(work.values.filled, 1);
        barriers_publish();
    }
    const uint32_t count = uniform(__ldg(&m.batch.header->chunks));
    for (uint32_t index = blockIdx.y; index < count; index += gridDim.y) {
        attend_to_path(m, m.batch.chunks[count - 1 - index], work);
    }
    await_previous_kernel();
}

} // namespace

cudaError_t hopper_paged_attention_init() {
    return allow_shared_memory(attend, SHARED_BYTES);
}

cudaError_t launch_hopper_paged_attention(const mixing &m, dim3 grid, const struct launch &launch) {
    return launch_kernel(attend, grid, WARPGROUP, SHARED_BYTES, 1, launch, m);
}
