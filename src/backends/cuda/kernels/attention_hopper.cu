// The attention of attention.cu and patch_attention.cu on Hopper, with the same shapes. A warpgroup takes 64 queries of
// one head through the keys in tiles of 64, and runs one tile's softmax while the tensor cores add the previous tile's
// values. Tiles are counted from the segment's start, and values past its end are zeros.
//
// A "run" is one query tile for each of a block's warpgroups, all of one segment. A short segment's run takes less time
// than fetching it, so blocks are persistent, and their first warp fetches ahead from one run into the next.
#include "backends/cuda/kernels/handover.cuh"
#include "backends/cuda/kernels/softmax.cuh"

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

// The hardware swizzles by the address's own bits, so a line that is copied unchanged must keep its row number modulo
// 8. A segment's lines therefore start up to seven lines into a buffer.
constexpr int SLACK_BYTES = 8 * LINE_BYTES;

// A block's shape for heads of up to KEY_COLUMNS values. Its warpgroups share their keys, which changes no bit. A stage
// is refilled LAG tiles after its keys were scored, which lets warpgroups drift apart.
template <int KEY_COLUMNS, int WARPGROUPS_, int RESIDENT_, int STAGES_, int LAG_> struct shape {
    static constexpr int WARPGROUPS = WARPGROUPS_;
    static constexpr int RESIDENT = RESIDENT_;
    static constexpr int STAGES = STAGES_;
    static constexpr int LAG = LAG_;
    static constexpr int THREADS = WARPGROUPS * WARPGROUP;
    static constexpr int QUERIES = WARPGROUPS * QUERY_TILE_ROWS;
    static constexpr int STEPS = KEY_COLUMNS / 16;
    static constexpr int VALUE_COLUMNS = count_steps(KEY_COLUMNS, GROUP_COLUMNS) * GROUP_COLUMNS;
    static constexpr int BLOCKS = count_steps(KEY_COLUMNS, BLOCK_COLUMNS);
};

template <typename Shape> struct workspace {
    char stages[Shape::STAGES][(1 + Shape::BLOCKS) * BLOCK_BYTES + SLACK_BYTES]; // the keys' first block, then values
    char queries[Shape::BLOCKS * Shape::QUERIES * LINE_BYTES + SLACK_BYTES];
    handover of_stage[Shape::STAGES];
    handover of_queries;
    query_tile runs[32]; // the first tile of each
    uint32_t run_count;

    __device__ query_tile run(uint32_t number) const {
        const query_tile found = runs[number];
        return {uniform(found.segment_start), uniform(found.segment_length), uniform(found.first_query)};
    }
};

template <typename Shape> constexpr int SHARED_BYTES = sizeof(workspace<Shape>) + LINES_ALIGNMENT;

// The first key of the first tile, and the last key, that `count` queries of a segment see.
struct key_range {
    uint32_t first;
    uint32_t last;

    __device__ key_range(const job &j, const query_tile &run, uint32_t first_query, uint32_t count)
        : first((first_query - min(first_query, j.window)) / KEY_TILE * KEY_TILE),
          last(min(first_query + count - 1 + j.window, run.segment_length - 1)) {}
};

// The copies into the workspace. Only the block's first warp calls these functions.
template <typename Shape> struct fetcher {
    const job &j;
    const workspace<Shape> &work;
    ring_place<Shape::STAGES> place = {};
    uint32_t next_run = 0;
    uint32_t row = 1; // of the next tile; past last_row between two runs
    uint32_t last_row = 0;
    uint32_t end_row = 0; // of the segment

    // `part` is 0 for the head's queries, 1 for its keys and 2 for its values.
    __device__ const char *source(uint32_t part, uint32_t block, uint32_t first_row) const {
        return line_at(j.qkv.halves, j.qkv.padded_rows, (part * gridDim.x + blockIdx.x) * Shape::BLOCKS + block,
                       first_row);
    }

    __device__ void fetch_queries(uint32_t number, uint32_t parity) const {
        const query_tile run = work.run(number);
        const uint32_t first_row = run.segment_start + run.first_query;
        const uint32_t bytes = min(run.segment_length - run.first_query, (uint32_t)Shape::QUERIES) * LINE_BYTES;
        const uint32_t filled = shared_address(&work.of_queries.filled);
        work.of_queries.await_emptied(parity);
        if (is_elected()) {
            barrier_arrive_expecting(filled, Shape::BLOCKS * bytes);
#pragma unroll
            for (int i = 0; i < Shape::BLOCKS; i++) {
                bulk_copy(shared_address(work.queries) + (i * Shape::QUERIES + first_row % 8) * LINE_BYTES,
                          source(0, i, first_row), bytes, filled);
            }
        }
        __syncwarp();
    }

    // Does nothing after the last tile of the workspace's last run.
    __device__ void fetch_tile() {
        if (row > last_row) {
            if (next_run == uniform(work.run_count)) {
                return;
            }
            const query_tile run = work.run(next_run++);
            const key_range keys(j, run, run.first_query, Shape::QUERIES);
            row = run.segment_start + keys.first;
            last_row = run.segment_start + keys.last;
            end_row = run.segment_start + run.segment_length;
        }
        const uint32_t bytes = min(end_row - row, (uint32_t)KEY_TILE) * LINE_BYTES;
        const uint32_t to = shared_address(work.stages[place.stage]) + row % 8 * LINE_BYTES;
        const uint32_t filled = shared_address(&work.of_stage[place.stage].filled);
        work.of_stage[place.stage].await_emptied(place.parity);
        if (is_elected()) {
            barrier_arrive_expecting(filled, bytes + Shape::BLOCKS * BLOCK_BYTES);
            bulk_copy(to, source(1, 0, row), bytes, filled);
#pragma unroll
            for (int i = 0; i < Shape::BLOCKS; i++) {
                bulk_copy(to + (1 + i) * BLOCK_BYTES, source(2, i, row), bytes, filled);
                if (bytes < BLOCK_BYTES) {
                    bulk_copy(to + (1 + i) * BLOCK_BYTES + bytes, ZERO_LINES, BLOCK_BYTES - bytes, filled);
                }
            }
        }
        __syncwarp();
        place.step();
        row += KEY_TILE;
    }
};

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

// One warp's way through the block's runs.
template <typename Shape> struct attender {
    const job &j;
    const workspace<Shape> &work;
    fetcher<Shape> copies = {j, work};
    uint32_t warp = uniform(threadIdx.x / 32);
    ring_place<Shape::STAGES> place = {};
    uint32_t query_parity = 0;

    __device__ void next_tile() {
        if (warp == 0) {
            copies.fetch_tile();
        }
        place.step();
    }

    // Passes over the tiles from `key` to `last`, which only other warpgroups see.
    __device__ void skip_tiles(uint32_t key, int last) {
#pragma unroll 1
        for (; (int)key <= last; key += KEY_TILE) {
            work.of_stage[place.stage].await_filled(place.parity);
            work.of_stage[place.stage].release();
            next_tile();
        }
    }

    // Queries past the segment's end repeat its last query.
    __device__ void take_queries(fragment (&queries)[Shape::STEPS], const query_tile &run) {
        const uint32_t line =
            run.segment_start % 8 + min(warp * 16 + threadIdx.x % 16, run.segment_length - 1 - run.first_query);
        work.of_queries.await_filled(query_parity);
#pragma unroll
        for (int step = 0; step < Shape::STEPS; step++) {
            queries[step] = load_fragment(piece_address(shared_address(work.queries), step / 4 * Shape::QUERIES + line,
                                                        2 * step + threadIdx.x / 16 % 2));
        }
        pin(queries);
        work.of_queries.release_by_thread();
        query_parity ^= 1;
    }

    __device__ void attend_to_run(uint32_t number) {
        const query_tile run = work.run(number);
        const uint32_t first_query = run.first_query + warp * 16;
        const key_range all(j, run, run.first_query, Shape::QUERIES);
        const key_range mine(j, run, first_query / QUERY_TILE_ROWS * QUERY_TILE_ROWS, QUERY_TILE_ROWS);
        const auto lines = [&](uint32_t stage) {
            return shared_address(work.stages[stage]) + run.segment_start % 8 * LINE_BYTES;
        };
        fragment queries[Shape::STEPS];
        take_queries(queries, run);
        if (first_query / QUERY_TILE_ROWS * QUERY_TILE_ROWS >= run.segment_length) {
            skip_tiles(all.first, (int)all.last);
            return;
        }
        skip_tiles(all.first, (int)mine.first - 1);
        softmax_state<Shape::VALUE_COLUMNS> state;
        fragment weights[4] = {}; // of the previous tile; zeros at first
        uint32_t stage_before = place.stage;
        uint32_t key = mine.first;
#pragma unroll 1
        do {
            work.of_stage[place.stage].await_filled(place.parity);
            tile_scores scores;
            pin(weights);
            pin(state.sums);
            wgmma_fence();
            start_scoring(scores, queries, lines(place.stage));
            start_transposed_wgmma(state.sums, weights, lines(stage_before) + BLOCK_BYTES);
            wgmma_commit();
            await_wgmma<1>(scores);
            hide_unseen_keys(scores, (int)first_query, (int)key, (int)run.segment_length, (int)j.window);
            state.move_peaks(scores, j.scale);
            state.exponentiate(scores, j.scale);
            // The compiler would hoist a single wait above the exponentials. All four warps must take the same wait.
            if (key > mine.first) {
                await_wgmma<0>(state.sums);
                state.rescale_sums();
            }
            await_wgmma<0>(state.sums);
            pin(weights);
            round_to_left(weights, scores);
            if (key > mine.first) {
                work.of_stage[stage_before].release();
            } else if (warp == 0 && number + 1 < uniform(work.run_count)) {
                copies.fetch_queries(number + 1, query_parity);
            }
            stage_before = place.stage;
            next_tile();
            key += KEY_TILE;
        } while (key <= mine.last);
        pin(state.sums);
        wgmma_fence();
        start_transposed_wgmma(state.sums, weights, lines(stage_before) + BLOCK_BYTES);
        wgmma_commit();
        await_wgmma<0>(state.sums);
        work.of_stage[stage_before].release();
        skip_tiles(key, (int)all.last);
        state.store(j.out, j.out.operands, run.segment_start + first_query, (int)(run.segment_length - first_query),
                    blockIdx.x, j.head_size);
    }

    __device__ void attend_to_runs() {
        const uint32_t count = uniform(work.run_count);
        if (warp == 0 && count > 0) {
            copies.next_run = 0;
            copies.fetch_queries(0, query_parity);
#pragma unroll 1
            for (int i = 0; i <= Shape::STAGES - Shape::LAG; i++) {
                copies.fetch_tile();
            }
        }
#pragma unroll 1
        for (uint32_t number = 0; number < count; number++) {
            attend_to_run(number);
        }
    }
};

// The batch's query tiles are dealt to the blocks, as many at a time as a block has warpgroups.
template <typename Shape> __device__ uint32_t dealt_tile(uint32_t number) {
    return (blockIdx.y + number / Shape::WARPGROUPS * gridDim.y) * Shape::WARPGROUPS + number % Shape::WARPGROUPS;
}

// One warp lists the runs that begin at one of the block's next 32 tiles.
template <typename Shape>
__device__ void list_runs(workspace<Shape> &work, const job &j, uint32_t first, uint32_t count, uint32_t rows) {
    const uint32_t dealt = dealt_tile<Shape>(first + threadIdx.x);
    const uint32_t index = min(dealt, count - 1);
    const query_tile tile = j.tiles ? j.tiles[index] : query_tile{0, rows, index * QUERY_TILE_ROWS};
    const bool begins_run = dealt < count && tile.first_query % Shape::QUERIES == 0;
    const uint32_t beginners = __ballot_sync(ALL_LANES, begins_run);
    if (begins_run) {
        work.runs[__popc(beginners & ((1U << threadIdx.x) - 1))] = tile;
    }
    if (threadIdx.x == 0) {
        work.run_count = __popc(beginners);
    }
}

template <typename Shape>
__global__ __launch_bounds__(Shape::THREADS, Shape::RESIDENT) void attend(const __grid_constant__ job j) {
    let_next_kernel_start();
    const uint32_t rows = __ldg(j.out.row_count);
    const uint32_t count = uniform(j.tiles ? __ldg(j.tile_count) : count_steps(rows, QUERY_TILE_ROWS));
    auto &work = *shared_pointer<workspace<Shape>>(aligned_block_memory());
    if (threadIdx.x < Shape::STAGES) {
        work.of_stage[threadIdx.x].init(1, Shape::THREADS / 32);
        if (threadIdx.x == 0) {
            work.of_queries.init(1, Shape::THREADS);
        }
        barriers_publish();
    }
    attender<Shape> warp = {j, work};
#pragma unroll 1
    for (uint32_t first = 0; dealt_tile<Shape>(first) < count; first += 32) {
        if (warp.warp == 0) {
            list_runs(work, j, first, count, rows);
        }
        __syncthreads();
        await_previous_kernel();
        warp.attend_to_runs();
        __syncthreads();
    }
    await_previous_kernel();
}

template <typename Shape> cudaError_t run(const job &j, unsigned heads, unsigned tiles, const struct launch &launch) {
    unsigned blocks = count_steps(tiles, Shape::WARPGROUPS);
    if (j.tiles) {
        blocks = min(blocks, max(Shape::RESIDENT * launch.multiprocessors / heads, 1U));
    }
    return launch_kernel(attend<Shape>, dim3(heads, blocks), Shape::THREADS, SHARED_BYTES<Shape>, 1, launch, j);
}

template <typename... Shapes> cudaError_t init() {
    cudaError_t status = cudaSuccess;
    ((status = status == cudaSuccess ? allow_shared_memory(attend<Shapes>, SHARED_BYTES<Shapes>) : status), ...);
    return status;
}

using lone = shape<HEAD_SIZE, 1, 2, 4, 2>;
using paired = shape<HEAD_SIZE, 2, 2, 5, 2>;
using wide = shape<MAX_PATCH_HEAD_SIZE, 3, 1, 6, 3>;

// Paired warpgroups halve what is read from L2, and lone warpgroups spread over more of the GPU.
cudaError_t run_small(const job &j, unsigned heads, unsigned tiles, const struct launch &launch) {
    const bool is_crowded = heads * count_steps(launch.rows, QUERY_TILE_ROWS) > 2 * launch.multiprocessors;
    return is_crowded ? run<paired>(j, heads, tiles, launch) : run<lone>(j, heads, tiles, launch);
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
