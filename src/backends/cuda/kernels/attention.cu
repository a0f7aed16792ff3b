// Flash attention within an encoder's segments: qkv [tokens, 3 * heads * 64] to out [tokens, heads * head_size]. A
// block takes 64 queries of one head, 16 to a warp, through the keys in tiles of 64. Tiles are counted from the
// segment's start, so its place in the batch changes nothing. Tiles outside the window are skipped, and tokens past the
// segment's end are read as zeros, so that a neighbour's NaN cannot spread.
#include "backends/cuda/kernels/softmax.cuh"

namespace {

constexpr int TILE = QUERY_TILE_ROWS;
constexpr int THREADS = 128;
constexpr int STAGES = 3; // all that a window of 64 to each side needs
constexpr int TILE_BYTES = TILE * LINE_BYTES;
constexpr int SHARED_BYTES = (1 + 2 * STAGES) * TILE_BYTES;

struct head_shape {
    uint32_t size;
    uint32_t window;
    float scale;
};

__device__ void fetch_tile(uint32_t to, const activations &qkv, uint32_t block, const query_tile &work,
                           uint32_t first) {
#pragma unroll
    for (int round = 0; round < TILE * 8 / THREADS; round++) {
        const uint32_t line = round * (THREADS / 8) + threadIdx.x / 8;
        const uint32_t piece = threadIdx.x % 8;
        const bool inside = first + line < work.segment_length;
        const uint32_t row = work.segment_start + (inside ? first + line : 0);
        copy_piece(piece_address(to, line, piece), piece_at(qkv, row, block * BLOCK_COLUMNS + piece * 8), inside);
    }
}

__device__ void attend_to_tile(softmax_state<HEAD_SIZE> &state, const fragment (&queries)[4], uint32_t keys,
                               int first_query, int first_key, int length, int window, float scale) {
    tile_scores scores = {};
#pragma unroll
    for (int step = 0; step < 4; step++) {
#pragma unroll
        for (int part = 0; part < 4; part++) {
            warp_mma(scores, part, queries[step], load_right(keys, 16 * part, step));
        }
    }
    hide_unseen_keys(scores, first_query, first_key, length, window);
    state.weigh(scores, scale);
    state.rescale_sums();
    state.add_values(scores, keys + TILE_BYTES);
}

__device__ void attend_to_segment(const activations &out, const activations &qkv, const query_tile &work,
                                  const head_shape &shape, uint32_t shared) {
    const uint32_t window = shape.window;
    const uint32_t head = blockIdx.x;
    const uint32_t heads = gridDim.x;
    const uint32_t first_tile = (work.first_query - min(work.first_query, window)) / TILE;
    const uint32_t tile_count =
        min(work.first_query + TILE - 1 + window, work.segment_length - 1) / TILE + 1 - first_tile;
    const auto stage_of = [&](uint32_t i) { return shared + (1 + 2 * (i % STAGES)) * TILE_BYTES; };
    const auto fetch = [&](uint32_t i) {
        if (i < tile_count) {
            fetch_tile(stage_of(i), qkv, heads + head, work, (first_tile + i) * TILE);
            fetch_tile(stage_of(i) + TILE_BYTES, qkv, 2 * heads + head, work, (first_tile + i) * TILE);
        }
        copies_commit();
    };
    fetch_tile(shared, qkv, head, work, work.first_query);
    for (uint32_t i = 0; i < STAGES - 1; i++) {
        fetch(i);
    }
    const uint32_t my_row = threadIdx.x / 32 * 16;
    const uint32_t first_query = work.first_query + my_row;
    fragment queries[4];
    softmax_state<HEAD_SIZE> state;
    for (uint32_t i = 0; i < tile_count; i++) {
        copies_wait<STAGES - 2>();
        __syncthreads();
        fetch(i + STAGES - 1);
        if (i == 0) {
#pragma unroll
            for (int step = 0; step < 4; step++) {
                queries[step] = load_left(shared, my_row, step);
            }
        }
        if (first_query < work.segment_length) {
            attend_to_tile(state, queries, stage_of(i), (int)first_query, (int)((first_tile + i) * TILE),
                           (int)work.segment_length, (int)window, shape.scale);
        }
    }
    state.store(out, OPERANDS_FP16, work.segment_start + first_query, (int)(work.segment_length - first_query), head,
                shape.size);
}

__global__ __launch_bounds__(THREADS, 3) void attend(const __grid_constant__ activations out,
                                                     const __grid_constant__ activations qkv,
                                                     const __grid_constant__ device_batch batch, head_shape shape) {
    let_next_kernel_start();
    const uint32_t count = __ldg(&batch.header->query_tiles);
    query_tile work = blockIdx.y < count ? batch.query_tiles[blockIdx.y] : query_tile{};
    await_previous_kernel();
    for (uint32_t index = blockIdx.y; index < count; index += gridDim.y) {
        if (index != blockIdx.y) {
            work = batch.query_tiles[index];
            __syncthreads(); // the copies go where others may still read
        }
        attend_to_segment(out, qkv, work, shape, shared_address(block_memory()));
    }
}

} // namespace

cudaError_t attention_init() {
    return allow_shared_memory(attend, SHARED_BYTES);
}

cudaError_t launch_attention(activations out, activations qkv, device_batch batch, attention_spec spec,
                             struct launch launch) {
    if (launch.uses_hopper) {
        return launch_hopper_attention(out, qkv, batch, spec, launch);
    }
    const head_shape shape = {(uint32_t)spec.head_size, (uint32_t)spec.window, LOG2_E / sqrtf((float)spec.head_size)};
    return launch_kernel(attend, dim3(qkv.width / (3 * HEAD_SIZE), likely_tiles(launch.rows)), THREADS, SHARED_BYTES, 1,
                         launch, out, qkv, batch, shape);
}
