// The attention of attention.cu and patch_attention.cu on Hopper, with the same shapes. A warpgroup takes 64 queries of
// one head through the keys in tiles of 64, and runs one tile's softmax while the tensor cores add the previous tile's
// values. Tiles are counted from the segment's start, and values past its end are zeros.
#include "backends/cuda/kernels/softmax.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

namespace {

__device__ const uint4 ZERO_LINES[BLOCK_BYTES / sizeof(uint4)] = {};

struct job {
    activations out;
    activations qkv;         // each head in whole blocks
    const query_tile *tiles; // NULL if all rows are one segment
    const uint32_t *tile_count;
    uint32_t head_size;
    uint32_t window;
    float scale;
};

// A block's shape for heads of up to KEY_COLUMNS values. Its warpgroups share their keys, which changes no bit.
template <int KEY_COLUMNS, int WARPGROUPS_, int RESIDENT_> struct shape {
    static constexpr int WARPGROUPS = WARPGROUPS_;
    static constexpr int RESIDENT = RESIDENT_;
    static constexpr int THREADS = WARPGROUPS * WARPGROUP;
    static constexpr int QUERIES = WARPGROUPS * QUERY_TILE_ROWS;
    static constexpr int STEPS = KEY_COLUMNS / 16;
    static constexpr int VALUE_COLUMNS = count_steps(KEY_COLUMNS, GROUP_COLUMNS) * GROUP_COLUMNS;
    static constexpr int BLOCKS = count_steps(KEY_COLUMNS, BLOCK_COLUMNS);
    static constexpr int STAGE_BYTES = (1 + BLOCKS) * BLOCK_BYTES; // the keys' first block, then the values'
    // A stage is refilled this many tiles after its keys were scored, which lets warpgroups drift apart.
    static constexpr int LAG = WARPGROUPS == 1 ? 2 : 3;
    static constexpr int STAGES = 2 * LAG;
    static constexpr int LINES_BYTES = STAGES * STAGE_BYTES + 8 * LINE_BYTES;
    static constexpr int SHARED_BYTES = LINES_BYTES + 2 * STAGES * 8 + LINES_ALIGNMENT;
};

// The ring of key and value tiles. The hardware swizzles by the address's own bits, so a line that is copied unchanged
// must keep its row number modulo 8. A segment's stages therefore start up to seven lines in.
template <typename Shape> struct tile_ring {
    uint32_t base;
    uint32_t first_line = 0;
    ring_place<Shape::STAGES> fetched = {};
    ring_place<Shape::STAGES> used = {};

    __device__ uint32_t lines(uint32_t stage) const {
        return base + first_line * LINE_BYTES + stage * Shape::STAGE_BYTES;
    }
    __device__ uint32_t filled(uint32_t stage) const {
        return base + Shape::LINES_BYTES + stage * 8;
    }
    __device__ uint32_t emptied(uint32_t stage) const {
        return filled(Shape::STAGES + stage);
    }

    // Only the block's first warp calls this.
    __device__ void fetch_next(const activations &qkv, uint32_t row, uint32_t end_row) {
        const uint32_t bytes = min(end_row - row, (uint32_t)KEY_TILE) * LINE_BYTES;
        const uint32_t to = lines(fetched.stage);
        const uint32_t barrier = filled(fetched.stage);
        barrier_wait(emptied(fetched.stage), fetched.parity ^ 1);
        if (is_elected()) {
            barrier_arrive_expecting(barrier, bytes + Shape::BLOCKS * BLOCK_BYTES);
            bulk_copy(to, line_at(qkv.halves, qkv.padded_rows, (gridDim.x + blockIdx.x) * Shape::BLOCKS, row), bytes,
                      barrier);
#pragma unroll
            for (int i = 0; i < Shape::BLOCKS; i++) {
                const uint32_t block = (2 * gridDim.x + blockIdx.x) * Shape::BLOCKS + i;
                bulk_copy(to + (1 + i) * BLOCK_BYTES, line_at(qkv.halves, qkv.padded_rows, block, row), bytes, barrier);
                if (bytes < BLOCK_BYTES) {
                    bulk_copy(to + (1 + i) * BLOCK_BYTES + bytes, ZERO_LINES, BLOCK_BYTES - bytes, barrier);
                }
            }
        }
        __syncwarp();
        fetched.step();
    }
};

// Queries past the segment's end repeat its last query.
template <typename Shape>
__device__ void load_queries(fragment (&queries)[Shape::STEPS], const activations &qkv, const query_tile &work,
                             uint32_t first_query) {
#pragma unroll
    for (int i = 0; i < 4 * Shape::STEPS; i++) {
        const uint32_t query = min(first_query + threadIdx.x % 32 / 4 + i % 2 * 8, work.segment_length - 1);
        const uint32_t column = blockIdx.x * Shape::BLOCKS * BLOCK_COLUMNS + i / 2 * 8;
        queries[i / 4].at[i % 4] =
            __ldcg((const uint32_t *)piece_at(qkv, work.segment_start + query, column) + threadIdx.x % 4);
    }
}

// A wide head's last keys are where patch_heads says.
template <int STEPS>
__device__ void start_scoring(tile_scores &scores, const fragment (&queries)[STEPS], uint32_t stage) {
    start_wgmma(scores, (const fragment(&)[4])queries, stage);
    if constexpr (STEPS > 4) {
        fragment_wgmma<false>(scores, queries[4],
                              describe_columns(locate_lines(stage + BLOCK_BYTES), LAST_KEYS_COLUMN / 16));
    }
    wgmma_commit();
}

template <typename Shape>
__device__ void attend_to_segment(const job &j, const query_tile &work, tile_ring<Shape> &ring) {
    const uint32_t first_key = (work.first_query - min(work.first_query, j.window)) / KEY_TILE * KEY_TILE;
    const uint32_t last_key = min(work.first_query + Shape::QUERIES - 1 + j.window, work.segment_length - 1);
    const uint32_t count = (last_key - first_key) / KEY_TILE + 1;
    const uint32_t warp = uniform(threadIdx.x / 32);
    const uint32_t first_query = work.first_query + warp * 16;
    const auto fetch = [&](uint32_t tile) {
        if (warp == 0 && tile < count) {
            ring.fetch_next(j.qkv, work.segment_start + first_key + tile * KEY_TILE,
                            work.segment_start + work.segment_length);
        }
    };
    fragment queries[Shape::STEPS];
    load_queries<Shape>(queries, j.qkv, work, first_query);
    ring.first_line = work.segment_start % 8;
#pragma unroll 1
    for (uint32_t tile = 0; tile < Shape::STAGES; tile++) {
        fetch(tile);
    }
    softmax_state<Shape::VALUE_COLUMNS> state;
    fragment weights[4] = {}; // of the previous tile; zeros at first
    uint32_t stage_before = ring.used.stage;
    pin(queries);
#pragma unroll 1
    for (uint32_t tile = 0; tile < count; tile++) {
        barrier_wait(ring.filled(ring.used.stage), ring.used.parity);
        tile_scores scores;
        pin(weights);
        pin(state.sums);
        wgmma_fence();
        start_scoring(scores, queries, ring.lines(ring.used.stage));
        start_transposed_wgmma(state.sums, weights, ring.lines(stage_before) + BLOCK_BYTES);
        wgmma_commit();
        await_wgmma<1>(scores);
        hide_unseen_keys(scores, (int)first_query, (int)(first_key + tile * KEY_TILE), (int)work.segment_length,
                         (int)j.window);
        state.weigh(scores, j.scale);
        // The compiler would hoist a single wait above the exponentials. All four warps must take the same wait.
        if (tile > 0) {
            await_wgmma<0>(state.sums);
            state.rescale_sums();
        }
        await_wgmma<0>(state.sums);
        pin(weights);
        round_to_left(weights, scores);
        if (tile > 0) {
            warp_arrive(ring.emptied(stage_before));
        }
        if (tile + 1 >= Shape::LAG) {
            fetch(tile + 1 - Shape::LAG + Shape::STAGES);
        }
        stage_before = ring.used.stage;
        ring.used.step();
    }
    pin(state.sums);
    wgmma_fence();
    start_transposed_wgmma(state.sums, weights, ring.lines(stage_before) + BLOCK_BYTES);
    wgmma_commit();
    await_wgmma<0>(state.sums);
    warp_arrive(ring.emptied(stage_before));
    state.store(j.out, j.out.operands, work.segment_start + first_query, (int)(work.segment_length - first_query),
                blockIdx.x, j.head_size);
}

// A block looks at as many query tiles as it has warpgroups, and takes those that begin a run of that many.
template <typename Shape>
__global__ __launch_bounds__(Shape::THREADS, Shape::RESIDENT) void attend(const __grid_constant__ job j) {
    let_next_kernel_start();
    const uint32_t rows = __ldg(j.out.row_count);
    const uint32_t count = uniform(j.tiles ? __ldg(j.tile_count) : count_steps(rows, QUERY_TILE_ROWS));
    tile_ring<Shape> ring = {aligned_block_memory()};
    if (threadIdx.x < Shape::STAGES) {
        barrier_init(ring.filled(threadIdx.x), 1);
        barrier_init(ring.emptied(threadIdx.x), Shape::THREADS / 32);
        barriers_publish();
    }
    for (uint32_t index = blockIdx.y * Shape::WARPGROUPS; index < count;) {
        const query_tile found = j.tiles ? j.tiles[index] : query_tile{0, rows, index * QUERY_TILE_ROWS};
        const query_tile work = {uniform(found.segment_start), uniform(found.segment_length),
                                 uniform(found.first_query)};
        __syncthreads(); // the next segment's stages overlap others of the last one
        await_previous_kernel();
        if (work.first_query % Shape::QUERIES == 0) {
            attend_to_segment(j, work, ring);
        }
        index += (index + 1) % Shape::WARPGROUPS == 0 ? (gridDim.y - 1) * Shape::WARPGROUPS + 1 : 1;
    }
    await_previous_kernel();
}

template <typename Shape> cudaError_t run(const job &j, unsigned heads, unsigned tiles, const struct launch &launch) {
    return launch_kernel(attend<Shape>, dim3(heads, count_steps(tiles, Shape::WARPGROUPS)), Shape::THREADS,
                         Shape::SHARED_BYTES, 1, launch, j);
}

template <typename... Shapes> cudaError_t init() {
    cudaError_t status = cudaSuccess;
    ((status = status == cudaSuccess ? allow_shared_memory(attend<Shapes>, Shapes::SHARED_BYTES) : status), ...);
    return status;
}

using lone = shape<HEAD_SIZE, 1, 3>;
using paired = shape<HEAD_SIZE, 2, 2>;
using wide = shape<MAX_PATCH_HEAD_SIZE, 3, 1>;

// Paired warpgroups halve what is read from L2, and lone warpgroups spread over more of the GPU.
cudaError_t run_small(const job &j, unsigned heads, unsigned tiles, const struct launch &launch) {
    const bool is_crowded = heads * count_steps(launch.rows, QUERY_TILE_ROWS) > 2 * launch.multiprocessors;
    return is_crowded && j.window >= paired::QUERIES ? run<paired>(j, heads, tiles, launch)
                                                     : run<lone>(j, heads, tiles, launch);
}

} // namespace

cudaError_t hopper_attention_init() {
    return init<lone, paired, wide>();
}

cudaError_t launch_hopper_attention(activations out, activations qkv, device_batch batch, attention_spec spec,
                                    struct launch launch) {
    const float scale = LOG2_E / sqrtf((float)spec.head_size);
    const job j = {
        out,  qkv, batch.query_tiles, &batch.header->query_tiles, (uint32_t)spec.head_size, (uint32_t)spec.window,
        scale};
    return run_small(j, qkv.width / (3 * HEAD_SIZE), likely_tiles(launch.rows), launch);
}

cudaError_t launch_hopper_patch_attention(activations out, patch_heads in, struct launch launch) {
    const float scale = LOG2_E / sqrtf((float)in.head_size);
    const job j = {out, in.rotated, nullptr, nullptr, in.head_size, out.padded_rows, scale};
    const unsigned tiles = count_steps(launch.rows, QUERY_TILE_ROWS);
    return in.head_size <= HEAD_SIZE ? run_small(j, in.heads, tiles, launch) : run<wide>(j, in.heads, tiles, launch);
}
