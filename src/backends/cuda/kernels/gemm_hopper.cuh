// GEMMs on Hopper: out [rows, outputs] = epilogue(in [rows, inputs] * weights^T). One warp fills a ring of stages with
// bulk copies, and up to three warpgroups multiply. Blocks are persistent. Weights need not wait for the previous
// kernel, so with few rows they have all arrived by the time that the rows do.
#pragma once

#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/tiling.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

namespace {

// The weights to prefetch into L2 while the previous kernel runs. Much more would evict what is still to be read.
constexpr uint32_t PREFETCH_BYTES = 24 << 20;

enum teamwork {
    ALONE,       // one warpgroup
    COOPERATIVE, // one for each 64 rows of a tile
    PINGPONG,    // two, on every other tile
};

template <typename Shape, enum epilogue EPILOGUE> __global__ void gemm_kernel(const __grid_constant__ gemm p);

// Blocks of a cluster take tiles above one another, and each fetches its share of their common weights for all.
template <enum operand_type TYPE_, int ROWS_, int COLUMNS_, int STAGES_, teamwork TEAMWORK, int CLUSTER_> struct shape {
    static constexpr enum operand_type TYPE = TYPE_;
    static constexpr int ROWS = ROWS_;
    static constexpr int COLUMNS = COLUMNS_;
    static constexpr int STAGES = STAGES_;
    static constexpr int CLUSTER = CLUSTER_;
    static constexpr bool IS_PINGPONG = TEAMWORK == PINGPONG;
    static constexpr int SHARERS = TEAMWORK == COOPERATIVE ? ROWS / 64 : 1; // warpgroups on one tile
    static constexpr int WARPGROUPS = IS_PINGPONG ? 2 : SHARERS;

    // A warpgroup multiplies 64 rows at a time. In a shorter tile the rest is whatever follows in shared memory.
    static constexpr int SLABS = count_steps(ROWS / SHARERS, 64);

    static constexpr int ROWS_BYTES = ROWS * LINE_BYTES;
    static constexpr int WEIGHTS_BYTES = COLUMNS * LINE_BYTES;
    static constexpr int SHARED_BYTES = STAGES * (ROWS_BYTES + WEIGHTS_BYTES) + LINES_ALIGNMENT + (2 * STAGES + 2) * 8;
    static constexpr int RESIDENT = SHARED_BYTES <= 112 * 1024 ? 2 : 1;

    // Registers move only between whole warpgroups, so three idle warps then fill up the copying warp's group.
    static constexpr bool MOVES_REGISTERS = WARPGROUPS > 1 && SLABS *COLUMNS > 128;
    static constexpr int THREADS = WARPGROUPS * 128 + (MOVES_REGISTERS ? 128 : 32);
    static constexpr int REGISTERS = // that a multiplying thread can count on
        WARPGROUPS == 3 ? (MOVES_REGISTERS ? 160 : 128) : (MOVES_REGISTERS || WARPGROUPS * RESIDENT == 1 ? 232 : 168);

    // The groups of a residual that fit beside the sums and the addresses. With two or more, the first slab fetches
    // before its GEMM.
    static constexpr int OTHER_REGISTERS = TYPE == OPERANDS_FP8 || IS_PINGPONG ? 72 : 40;
    static constexpr int SPARE_GROUPS = (REGISTERS - SLABS * COLUMNS / 2 - OTHER_REGISTERS) / 16;
    static constexpr bool FETCHES_EARLY = SPARE_GROUPS >= 2;
    static constexpr int MEASURING_LOADS = TYPE == OPERANDS_BF16 && REGISTERS > 128 ? 20 : 8; // under way at once

    // A cluster's tiles count as one.
    static grid_size plan(unsigned tiles, unsigned, const struct launch &launch) {
        return {min(tiles, launch.multiprocessors * RESIDENT / CLUSTER) * CLUSTER, SHARED_BYTES};
    }

    template <enum epilogue EPILOGUE> static auto kernel() {
        return gemm_kernel<shape, EPILOGUE>;
    }
};

// Shared memory: all stages' rows, all stages' weights, the barriers.
template <typename Shape> struct ring {
    uint32_t base;

    __device__ uint32_t rows(uint32_t stage) const {
        return base + stage * Shape::ROWS_BYTES;
    }
    __device__ uint32_t weights(uint32_t stage) const {
        return rows(Shape::STAGES) + stage * Shape::WEIGHTS_BYTES;
    }
    __device__ uint32_t filled(uint32_t stage) const {
        return weights(Shape::STAGES) + stage * 8;
    }
    __device__ uint32_t emptied(uint32_t stage) const {
        return filled(Shape::STAGES + stage);
    }
    __device__ uint32_t turn(uint32_t warpgroup) const {
        return emptied(Shape::STAGES + warpgroup);
    }
    __device__ uint32_t end() const {
        return turn(2);
    }
};

// The tiles of this block.
template <typename Shape> struct schedule {
    uint32_t row_count;
    tile_order order;
    uint32_t count;
    uint32_t first;
    uint32_t stride;
    uint32_t rank;
    uint32_t depth; // stages a tile

    __device__ explicit schedule(const gemm &p)
        : row_count(uniform(__ldg(p.out.row_count))), order(p, row_count, Shape::ROWS * Shape::CLUSTER, Shape::COLUMNS),
          count(order.count()), first(blockIdx.x / Shape::CLUSTER), stride(gridDim.x / Shape::CLUSTER),
          rank(blockIdx.x % Shape::CLUSTER), depth(p.linear.inputs / BLOCK_COLUMNS) {}

    __device__ slab_place bounds(uint32_t tile) const {
        const uint2 place = order.place(tile);
        const uint32_t row = (place.y * Shape::CLUSTER + rank) * Shape::ROWS;
        return {row, min(row + Shape::ROWS, row_count), place.x * Shape::COLUMNS};
    }
};

template <typename Shape> struct tile_fetcher {
    static constexpr uint32_t SHARE_BYTES = Shape::WEIGHTS_BYTES / Shape::CLUSTER;

    const gemm &p;
    ring<Shape> stages;
    uint32_t rank;
    uint32_t row;
    uint32_t row_bytes; // 0 for the tile that only completes a cluster
    uint32_t weight_row;

    __device__ tile_fetcher(const gemm &of, ring<Shape> into, uint32_t my_rank, slab_place tile)
        : p(of), stages(into), rank(my_rank), row(tile.row), row_bytes((max(tile.end_row, row) - row) * LINE_BYTES),
          weight_row(tile.column + rank * (Shape::COLUMNS / Shape::CLUSTER)) {}

    __device__ const char *weights_at(uint32_t block) const {
        return line_at(p.linear.weights, p.linear.padded_rows, block, weight_row);
    }

    __device__ void fetch_weights(uint32_t stage, uint32_t block) const {
        const uint32_t filled = stages.filled(stage);
        barrier_arrive_expecting(filled, row_bytes + Shape::WEIGHTS_BYTES);
        if (Shape::CLUSTER == 1) {
            bulk_copy(stages.weights(stage), weights_at(block), SHARE_BYTES, filled);
        } else {
            bulk_copy_to_all(stages.weights(stage) + rank * SHARE_BYTES, weights_at(block), SHARE_BYTES, filled,
                             (1 << Shape::CLUSTER) - 1);
        }
    }

    __device__ void fetch_rows(uint32_t stage, uint32_t block) const {
        if (row_bytes) {
            bulk_copy(stages.rows(stage), line_at(p.in.halves, p.in.padded_rows, block, row), row_bytes,
                      stages.filled(stage));
        }
    }
};

template <typename Shape> __device__ void feed(const gemm &p, ring<Shape> stages, const schedule<Shape> &tiles) {
    if (tiles.first >= tiles.count) {
        await_previous_kernel();
        return;
    }
    const tile_fetcher<Shape> opening(p, stages, tiles.rank, tiles.bounds(tiles.first));
    const uint32_t early = min(tiles.depth, (uint32_t)Shape::STAGES);
    if (is_elected()) {
#pragma unroll 1
        for (uint32_t block = 0; block < early; block++) {
            opening.fetch_weights(block, block);
        }
        if (opening.row < Shape::ROWS * Shape::CLUSTER) { // the tiles below have the same weights
            const uint32_t fetchers = count_steps(gridDim.x, min(tiles.order.band, tiles.order.down));
            const uint32_t end = min(tiles.depth, early + PREFETCH_BYTES / opening.SHARE_BYTES / fetchers);
#pragma unroll 1
            for (uint32_t block = early; block < end; block++) {
                bulk_prefetch(opening.weights_at(block), opening.SHARE_BYTES);
            }
        }
    }
    await_previous_kernel();
    if (!is_elected()) {
        return;
    }
#pragma unroll 1
    for (uint32_t block = 0; block < early; block++) {
        opening.fetch_rows(block, block);
    }
    ring_place<Shape::STAGES> place;
    place.skip(early);
    for (uint32_t tile = tiles.first, block = early; tile < tiles.count; tile += tiles.stride, block = 0) {
        const tile_fetcher<Shape> fetcher =
            tile == tiles.first ? opening : tile_fetcher<Shape>(p, stages, tiles.rank, tiles.bounds(tile));
#pragma unroll 1
        for (; block < tiles.depth; block++, place.step()) {
            barrier_wait(stages.emptied(place.stage), place.parity ^ 1);
            fetcher.fetch_weights(place.stage, block);
            fetcher.fetch_rows(place.stage, block);
        }
    }
}

// Each warp tells each block of the cluster that it is done with a stage.
template <typename Shape> __device__ void release(ring<Shape> stages, uint32_t stage) {
    const uint32_t lane = threadIdx.x % 32;
    if (Shape::CLUSTER == 1 && lane == 0) {
        barrier_arrive(stages.emptied(stage));
    } else if (Shape::CLUSTER > 1 && lane < Shape::CLUSTER) {
        barrier_arrive_at(stages.emptied(stage), lane);
    }
}

template <typename Shape, enum epilogue EPILOGUE>
__device__ void consume(const gemm &p, ring<Shape> stages, const schedule<Shape> &tiles, uint32_t warp) {
    const uint32_t warpgroup = warp / 4;
    constexpr uint32_t TURNS = Shape::IS_PINGPONG ? 2 : 1;
    const uint32_t my_turn = Shape::IS_PINGPONG ? warpgroup : 0;
    const uint32_t my_rows = Shape::SHARERS > 1 ? warpgroup * 64 : 0;
    ring_place<Shape::STAGES> place;
    place.skip(my_turn * tiles.depth);
    uint32_t turn_parity = my_turn ^ 1;
    const uint32_t first_rows = locate_lines(stages.rows(0) + my_rows * LINE_BYTES);
    const uint32_t first_weights = locate_lines(stages.weights(0));

    for (uint32_t tile = tiles.first + my_turn * tiles.stride; tile < tiles.count; tile += TURNS * tiles.stride) {
        const slab_place first = tiles.bounds(tile).below(my_rows + warp % 4 * 16);
        slab<Shape::TYPE, EPILOGUE, Shape::COLUMNS, Shape::FETCHES_EARLY ? Shape::SPARE_GROUPS : 1> slabs[Shape::SLABS];
#pragma unroll
        for (int i = 0; i < Shape::SLABS; i++) {
            slabs[i].look_ahead(p, first.below(64 * i));
        }
        if (Shape::FETCHES_EARLY && EPILOGUE != EPILOGUE_RESIDUAL) {
            fetch_slabs<64, 1>(p, slabs, first);
        }
        await_previous_kernel();
#pragma unroll
        for (int i = 0; i < Shape::SLABS; i++) {
            slabs[i].template find_scales<Shape::MEASURING_LOADS>(p, first.below(64 * i));
        }
#pragma unroll
        for (auto &one : slabs) {
            pin(one.sums);
        }
        if (Shape::FETCHES_EARLY && EPILOGUE == EPILOGUE_RESIDUAL) {
            fetch_slabs<64, 1>(p, slabs, first);
        }
        if (Shape::IS_PINGPONG) {
            barrier_wait(stages.turn(warpgroup), turn_parity);
            turn_parity ^= 1;
        }
        uint32_t last_stage = 0;
        __builtin_assume(tiles.depth > 0); // or the compiler, seeing a way round the loop, waits after every wgmma
#pragma unroll 1
        for (uint32_t block = 0; block < tiles.depth; block++, place.step()) {
            const uint32_t rows = first_rows + place.stage * (Shape::ROWS_BYTES / 16);
            const uint32_t weights = first_weights + place.stage * (Shape::WEIGHTS_BYTES / 16);
            barrier_wait(stages.filled(place.stage), place.parity);
            wgmma_fence();
#pragma unroll
            for (int step = 0; step < 4; step++) {
#pragma unroll
                for (int i = 0; i < Shape::SLABS; i++) {
                    wgmma<Shape::TYPE>(slabs[i].sums, describe_lines(rows, i * BLOCK_BYTES + step * 32),
                                       describe_columns(weights, step));
                }
            }
            wgmma_commit();
            wgmma_wait<1>();
            if (block > 0) {
                release(stages, last_stage);
            }
            last_stage = place.stage;
        }
        if (Shape::IS_PINGPONG) {
            if (threadIdx.x % 32 == 0) {
                barrier_arrive(stages.turn(warpgroup ^ 1));
            }
            place.skip(tiles.depth);
        }
        wgmma_wait<0>();
        release(stages, last_stage);
#pragma unroll
        for (auto &one : slabs) {
            pin(one.sums);
        }
        if (!Shape::FETCHES_EARLY) {
            fetch_slabs<64, 1>(p, slabs, first);
        }
        finish_slabs<64, 1>(p, slabs, first);
    }
}

template <typename Shape, enum epilogue EPILOGUE>
__global__ __launch_bounds__(Shape::THREADS, Shape::RESIDENT) void gemm_kernel(const __grid_constant__ gemm p) {
    let_next_kernel_start();
    const schedule<Shape> tiles(p);
    const ring<Shape> stages = {aligned_block_memory()};
    const uint32_t warp = uniform(threadIdx.x / 32);
    if (warp == 0 && is_elected()) {
#pragma unroll
        for (int stage = 0; stage < Shape::STAGES; stage++) {
            barrier_init(stages.filled(stage), 1);
            barrier_init(stages.emptied(stage), 4 * Shape::SHARERS * Shape::CLUSTER);
        }
        barrier_init(stages.turn(0), 4);
        barrier_init(stages.turn(1), 4);
        barriers_publish();
    }
    if (Shape::CLUSTER > 1) {
        cluster_sync();
    } else {
        __syncthreads();
    }

    if (warp >= 4 * Shape::WARPGROUPS) {
        if constexpr (Shape::MOVES_REGISTERS) {
            give_up_registers<Shape::WARPGROUPS == 2 ? 40 : 32>();
        }
        if (warp == 4 * Shape::WARPGROUPS) {
            feed(p, stages, tiles);
        }
    } else {
        if constexpr (Shape::MOVES_REGISTERS) {
            take_registers<Shape::REGISTERS>();
        }
        consume<Shape, EPILOGUE>(p, stages, tiles, warp);
    }
    if (Shape::CLUSTER > 1) {
        __syncwarp();
        cluster_sync(); // the other blocks may still arrive at our barriers
    }
}

template <enum operand_type TYPE> struct hopper_tiling {
    template <int ROWS, int COLUMNS, int STAGES, teamwork TEAMWORK, int CLUSTER = 1>
    static constexpr tiling make(const char *name) {
        return tiling_of<shape<TYPE, ROWS, COLUMNS, STAGES, TEAMWORK, CLUSTER>>::named(name);
    }
};

} // namespace
