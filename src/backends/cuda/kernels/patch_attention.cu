// Flash attention among all of an image's patches: patch_heads to out [patches, heads * head_size]. A block takes 128
// queries of one head through the keys in tiles of 64. A warp has two slabs of 16 queries, so that each fragment of K
// and of V serves two MMAs.
#include "backends/cuda/kernels/softmax.cuh"

namespace {

constexpr int THREADS = 128;
constexpr int SLABS = 2;
constexpr int QUERIES = THREADS / 32 * SLABS * 16;

// A block's shape for heads of up to KEY_COLUMNS values.
template <int KEY_COLUMNS_> struct shape {
    static constexpr int KEY_COLUMNS = KEY_COLUMNS_;
    static constexpr int VALUE_COLUMNS = count_steps(KEY_COLUMNS, GROUP_COLUMNS) * GROUP_COLUMNS;
    static constexpr int BLOCKS = count_steps(KEY_COLUMNS, BLOCK_COLUMNS);
    static constexpr int STAGE_BYTES = 2 * BLOCKS * BLOCK_BYTES; // keys and values; at first, the queries
    static constexpr int STAGES = 3;
    static constexpr int SHARED_BYTES = STAGES * STAGE_BYTES;
    static_assert(SHARED_BYTES <= 99 * 1024);
};

// Patches past the image's end are read as zeros, whatever an earlier image left there.
template <typename Shape, int COLUMNS, bool OF_KEYS = false>
__device__ void fetch_tile(uint32_t to, const activations &rotated, uint32_t head, uint32_t first, uint32_t patches) {
    constexpr int PIECES = COLUMNS / 8;
    static_assert(KEY_TILE * PIECES % THREADS == 0);
#pragma unroll
    for (int round = 0; round < KEY_TILE * PIECES / THREADS; round++) {
        const uint32_t line = (round * THREADS + threadIdx.x) / PIECES;
        const uint32_t piece = (round * THREADS + threadIdx.x) % PIECES;
        const bool inside = first + line < patches;
        const uint32_t column = OF_KEYS && piece >= 8 ? (head + gridDim.y) * Shape::BLOCKS * BLOCK_COLUMNS +
                                                            LAST_KEYS_COLUMN + piece % 8 * 8
                                                      : head * Shape::BLOCKS * BLOCK_COLUMNS + piece * 8;
        copy_piece(piece_address(to + piece / 8 * BLOCK_BYTES, line, piece % 8),
                   piece_at(rotated, inside ? first + line : 0, column), inside);
    }
}

template <typename Shape> struct warp_queries {
    static constexpr int STEPS = Shape::KEY_COLUMNS / 16;
    fragment queries[SLABS][STEPS];
    softmax_state<Shape::VALUE_COLUMNS> states[SLABS];

    // The stage holds two tiles of queries, where keys and values would be.
    __device__ void load(uint32_t stage) {
#pragma unroll
        for (int i = 0; i < SLABS * STEPS; i++) {
            const uint32_t row = (threadIdx.x / 32 * SLABS + i / STEPS) * 16;
            const int step = i % STEPS;
            queries[i / STEPS][step] =
                load_left(stage + (row / KEY_TILE * Shape::BLOCKS + step / 4) * BLOCK_BYTES, row % KEY_TILE, step % 4);
        }
    }

    __device__ void attend_to_tile(uint32_t keys, int key_count, float scale) {
        tile_scores scores[SLABS] = {};
#pragma unroll
        for (int i = 0; i < STEPS * KEY_TILE / 16; i++) {
            const int step = i / 4;
            const fragment right = load_right(keys + step / 4 * BLOCK_BYTES, 16 * (i % 4), step % 4);
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++) {
                warp_mma(scores[slab], i % 4, queries[slab][step], right);
            }
        }
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
            if (key_count < KEY_TILE) {
                hide_keys(scores[slab], 0, 0, key_count - 1);
                hide_keys(scores[slab], 1, 0, key_count - 1);
            }
            states[slab].weigh(scores[slab], scale);
        }
        const uint32_t values = keys + Shape::BLOCKS * BLOCK_BYTES;
#pragma unroll
        for (int step = 0; step < KEY_TILE / 16; step++) {
            const fragment left[SLABS] = {as_left(scores[0], step), as_left(scores[1], step)};
#pragma unroll
            for (int part = 0; part < Shape::VALUE_COLUMNS / 16; part++) {
                const fragment right = load_right_transposed(values + part / 4 * BLOCK_BYTES, 16 * step, part % 4);
#pragma unroll
                for (int slab = 0; slab < SLABS; slab++) {
                    warp_mma(states[slab].sums, part, left[slab], right);
                }
            }
        }
    }

    __device__ void store(const activations &out, uint32_t first_query, uint32_t patches, uint32_t head_size) const {
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
            const uint32_t row = first_query + (threadIdx.x / 32 * SLABS + slab) * 16;
            states[slab].store(out, OPERANDS_BF16, row, (int)(patches - row), blockIdx.y, head_size);
        }
    }
};

// Neighbouring blocks take the same head, whose keys so stay in the L2 cache.
template <typename Shape>
__global__ __launch_bounds__(THREADS, 2) void attend(const __grid_constant__ activations out,
                                                     const __grid_constant__ patch_heads in, float scale) {
    let_next_kernel_start();
    const uint32_t patches = __ldg(out.row_count);
    const uint32_t tiles = count_steps(patches, KEY_TILE);
    const auto stage_of = [](uint32_t tile) {
        return shared_address(block_memory()) + tile % Shape::STAGES * Shape::STAGE_BYTES;
    };
    const auto fetch = [&](uint32_t tile) {
        if (tile < tiles) {
            fetch_tile<Shape, Shape::KEY_COLUMNS, true>(stage_of(tile), in.rotated, in.heads + blockIdx.y,
                                                        tile * KEY_TILE, patches);
            fetch_tile<Shape, Shape::VALUE_COLUMNS>(stage_of(tile) + Shape::STAGE_BYTES / 2, in.rotated,
                                                    2 * in.heads + blockIdx.y, tile * KEY_TILE, patches);
        }
        copies_commit();
    };
    await_previous_kernel();
    for (uint32_t first = blockIdx.x * QUERIES; first < patches; first += gridDim.x * QUERIES) {
        const uint32_t last_stage = stage_of(Shape::STAGES - 1);
        for (uint32_t i = 0; i < QUERIES / KEY_TILE; i++) {
            fetch_tile<Shape, Shape::KEY_COLUMNS>(last_stage + i * Shape::STAGE_BYTES / 2, in.rotated, blockIdx.y,
                                                  first + i * KEY_TILE, patches);
        }
        for (uint32_t tile = 0; tile < Shape::STAGES - 1; tile++) {
            fetch(tile);
        }
        warp_queries<Shape> mine;
        copies_wait<Shape::STAGES - 2>();
        __syncthreads();
        mine.load(last_stage);
#pragma unroll 1
        for (uint32_t tile = 0; tile < tiles; tile++) {
            copies_wait<Shape::STAGES - 2>();
            __syncthreads();
            fetch(tile + Shape::STAGES - 1);
            mine.attend_to_tile(stage_of(tile), (int)(patches - tile * KEY_TILE), scale);
        }
        mine.store(out, first, patches, in.head_size);
        __syncthreads(); // the next copies go where others may still read
    }
}

using small = shape<HEAD_SIZE>;
using wide = shape<MAX_PATCH_HEAD_SIZE>;

} // namespace

cudaError_t patch_attention_init() {
    const cudaError_t status = allow_shared_memory(attend<small>, small::SHARED_BYTES);
    return status == cudaSuccess ? allow_shared_memory(attend<wide>, wide::SHARED_BYTES) : status;
}

cudaError_t launch_patch_attention(activations out, patch_heads heads, struct launch launch) {
    if (launch.uses_hopper) {
        return launch_hopper_patch_attention(out, heads, launch);
    }
    const bool is_small = heads.head_size <= HEAD_SIZE;
    return launch_kernel(is_small ? attend<small> : attend<wide>, dim3(count_steps(launch.rows, QUERIES), heads.heads),
                         THREADS, is_small ? small::SHARED_BYTES : wide::SHARED_BYTES, 1, launch, out, heads,
                         LOG2_E / sqrtf((float)heads.head_size));
}
