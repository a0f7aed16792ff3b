// Flash attention within an encoder's segments: qkv [tokens, 3 * heads * 64] to out [tokens, heads * head_size]. A
// block takes 64 queries of one head, 16 to a warp, through the keys in tiles of 64. Tiles are counted from the
// segment's start, so its place in the batch changes nothing. Tiles outside the window are skipped, and tokens past the
// segment's end are read as zeros, so that a neighbour's NaN cannot spread. Where spans are isolated, no tile is
// skipped.
#include "backends/cuda/kernels/softmax.cuh"

namespace {

constexpr int TILE = QUERY_TILE_ROWS;
constexpr int THREADS = 128;
constexpr int STAGES = 3; // all that a window of 64 to each side needs
constexpr int TILE_BYTES = TILE * LINE_BYTES;
constexpr int SHARED_BYTES = 2 * STAGES * TILE_BYTES; // so that two blocks fit a consumer card's multiprocessor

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

// Hides the keys past the segment's end, those of other spans, and those more than `window` positions away.
__device__ void hide_other_spans(tile_scores &scores, const device_batch &batch, const query_tile &work,
                                 int first_query, int first_key, int window) {
    const int32_t *spans = batch.spans + work.segment_start;
    const int32_t *positions = batch.positions + work.segment_start;
    const int last = (int)work.segment_length - 1;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int query = min(first_query + (int)threadIdx.x % 32 / 4 + 8 * half, last);
        const int my_span = __ldg(spans + query);
        const int my_position = __ldg(positions + query);
#pragma unroll
        for (int i = 0; i < KEY_TILE / 4; i++) {
            const int key = first_key + i / 2 * 8 + (int)threadIdx.x % 4 * 2 + i % 2;
            const int span = __ldg(spans + min(key, last));
            const int offset = __ldg(positions + min(key, last)) - my_position;
            if (key > last || offset > window || offset < -window || (span && my_span && span != my_span)) {
                scores[i / 2 * 4 + 2 * half + i % 2] = -INFINITY;
            }
        }
    }
}

template <bool ISOLATES>
__device__ void attend_to_tile(softmax_state<HEAD_SIZE> &state, const fragment (&queries)[4], uint32_t keys,
                               const device_batch &batch, const query_tile &work, int first_query, int first_key,
                               const head_shape &shape) {
    tile_scores scores = {};
#pragma unroll
    for (int step = 0; step < 4; step++) {
#pragma unroll
        for (int part = 0; part < 4; part++) {
            warp_mma(scores, part, queries[step], load_right(keys, 16 * part, step));
        }
    }
    if (ISOLATES) {
        hide_other_spans(scores, batch, work, first_query, first_key, (int)shape.window);
    } else {
        hide_unseen_keys(scores, first_query, first_key, (int)work.segment_length, (int)shape.window);
    }
    state.weigh(scores, shape.scale);
    state.add_values(scores, keys + TILE_BYTES);
}

template <bool ISOLATES>
__device__ void attend_to_segment(const activations &out, const activations &qkv, const device_batch &batch,
                                  const query_tile &work, const head_shape &shape, uint32_t shared) {
    const uint32_t window = ISOLATES ? work.segment_length : shape.window;
    const uint32_t head = blockIdx.x;
    const uint32_t heads = gridDim.x;
    const uint32_t first_tile = (work.first_query - min(work.first_query, window)) / TILE;
    const uint32_t tile_count =
        min(work.first_query + TILE - 1 + window, work.segment_length - 1) / TILE + 1 - first_tile;
    const auto stage_of = [&](uint32_t i) { return shared + 2 * (i % STAGES) * TILE_BYTES; };
    const auto fetch = [&](uint32_t i) {
        if (i < tile_count) {
            fetch_tile(stage_of(i), qkv, heads + head, work, (first_tile + i) * TILE);
            fetch_tile(stage_of(i) + TILE_BYTES, qkv, 2 * heads + head, work, (first_tile + i) * TILE);
        }
        copies_commit();
    };
    fetch_tile(stage_of(STAGES - 1), qkv, head, work, work.first_query); // the queries pass through the last stage
    for (uint32_t i = 0; i < STAGES - 1; i++) {
        fetch(i);
    }
    const uint32_t my_row = threadIdx.x / 32 * 16;
    const uint32_t first_query = work.first_query + my_row;
    fragment queries[4];
    copies_wait<STAGES - 2>();
    __syncthreads();
#pragma unroll
    for (int step = 0; step < 4; step++) {
        queries[step] = load_left(stage_of(STAGES - 1), my_row, step);
    }
    softmax_state<HEAD_SIZE> state;
    for (uint32_t i = 0; i < tile_count; i++) {
        copies_wait<STAGES - 2>();
        __syncthreads();
        fetch(i + STAGES - 1);
        if (first_query < work.segment_length) {
            attend_to_tile<ISOLATES>(state, queries, stage_of(i), batch, work, (int)first_query,
                                     (int)((first_tile + i) * TILE), shape);
        }
    }
    state.store(out, OPERANDS_FP16, work.segment_start + first_query, (int)(work.segment_length - first_query), head,
                shape.size);
}

template <bool ISOLATES>
__global__ __launch_bounds__(THREADS, ISOLATES ? 3 : 4) void attend(const __grid_constant__ activations out,
                                                                    const __grid_constant__ activations qkv,
                                                                    const __grid_constant__ device_batch batch,
                                                                    head_shape shape) {
    let_next_kernel_start();
    const uint32_t count = __ldg(&batch.header->query_tiles);
    query_tile work = blockIdx.y < count ? batch.query_tiles[blockIdx.y] : query_tile{};
    await_previous_kernel();
    for (uint32_t index = blockIdx.y; index < count; index += gridDim.y) {
        if (index != blockIdx.y) {
            work = batch.query_tiles[index];
            __syncthreads(); // the copies go where others may still read
        }
        attend_to_segment<ISOLATES>(out, qkv, batch, work, shape, shared_address(block_memory()));
    }
}

} // namespace

cudaError_t attention_init(unsigned lone_shared_bytes) {
    const unsigned most_bytes = max((unsigned)SHARED_BYTES, lone_shared_bytes);
    const cudaError_t status = allow_shared_memory(attend<false>, most_bytes);
    return status == cudaSuccess ? allow_shared_memory(attend<true>, most_bytes) : status;
}

cudaError_t launch_attention(activations out, activations qkv, device_batch batch, attention_spec spec,
                             struct launch launch) {
    if (launch.uses_hopper && !spec.isolates_spans) {
        return launch_hopper_attention(out, qkv, batch, spec, launch);
    }
    const head_shape shape = {(uint32_t)spec.head_size, (uint32_t)spec.window, LOG2_E / sqrtf((float)spec.head_size)};
    const unsigned heads = qkv.width / (3 * HEAD_SIZE);
    unsigned blocks = likely_tiles(launch.rows); // of each head
    unsigned shared_bytes = SHARED_BYTES;
    // One wave of blocks would crowd onto the first multiprocessors to have room, and leave the others idle.
    if (launch.lone_shared_bytes && heads * count_steps(launch.rows, TILE) <= launch.multiprocessors) {
        blocks = min(blocks, launch.multiprocessors / heads);
        shared_bytes = max(shared_bytes, launch.lone_shared_bytes);
    }
    return launch_kernel(spec.isolates_spans ? attend<true> : attend<false>, dim3(heads, blocks), THREADS, shared_bytes,
                         1, launch, out, qkv, batch, shape);
}
