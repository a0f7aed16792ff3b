// GEMMs with quantized weights on Hopper. wgmma takes only its left operand from registers, so the warpgroups compute
// the transpose, out^T = weights * in^T: each warp unpacks its own weights, and every weight is unpacked once for all
// of a tile's rows. The sums are transposed back through shared memory. In one more warpgroup, two warps fill the ring
// of stages, which is laid out as in gemm_hopper.cuh, and two measure the rows for a norm.
#pragma once

#include "backends/cuda/kernels/gemm_hopper.cuh"
#include "backends/cuda/kernels/quantized.cuh"

namespace {

constexpr int COPYING_WARPS = 2;
constexpr int MEASURING_WARPS = 2;

template <typename Shape> __global__ void quantized_gemm_kernel(const __grid_constant__ gemm p);

// Each of the WARPGROUPS takes its share of a tile's columns, 64 at a time, and all of its rows.
template <int BITS_, int ROWS_, int COLUMNS_, int WARPGROUPS_, int RESIDENT_> struct quantized_shape {
    static constexpr enum operand_type TYPE = OPERANDS_BF16;
    static constexpr int BITS = BITS_;
    static constexpr int ROWS = ROWS_;
    static constexpr int COLUMNS = COLUMNS_;
    static constexpr int WARPGROUPS = WARPGROUPS_;
    static constexpr int RESIDENT = RESIDENT_;
    static constexpr int CLUSTER = 1;
    static constexpr bool IS_PINGPONG = false;

    static constexpr int BLOCKS = COLUMNS / WARPGROUPS / 64; // of 64 columns, in a warpgroup
    static constexpr int SLABS = BLOCKS * ROWS / 16;         // of [16, 64], in a warpgroup
    static constexpr bool MOVES_REGISTERS = WARPGROUPS == 2 && SLABS > 8;
    static constexpr int THREADS = (WARPGROUPS + 1) * WARPGROUP; // the last warpgroup copies and measures
    static constexpr int ROUNDS = count_steps(SLABS, 4);         // of the epilogue

    // Shared memory: the ring, a slab of FP32 sums for each warp that finishes one, and a norm's scales.
    static constexpr int SUMS_PITCH = 64 + 4; // so that a warp's stores meet no bank twice
    static constexpr int SLABS_AT_ONCE = SLABS < 4 ? SLABS : 4;
    static constexpr int SUMS_BYTES = WARPGROUPS * SLABS_AT_ONCE * 16 * SUMS_PITCH * sizeof(float);
    static constexpr int OTHER_BYTES = LINES_ALIGNMENT + 2 * 8 + SUMS_BYTES + ROWS * sizeof(float);
    static constexpr int ROWS_BYTES = ROWS * LINE_BYTES;
    static constexpr int WEIGHTS_BYTES = (FACTOR_LINES<BITS> + weight_lines<BITS>(COLUMNS)) * LINE_BYTES;
    static constexpr int STAGE_BYTES = ROWS_BYTES + WEIGHTS_BYTES + 2 * 8;
    static constexpr int STAGES = ((228 / RESIDENT - 1) * 1024 - OTHER_BYTES) / STAGE_BYTES;
    static constexpr int SHARED_BYTES = STAGES * STAGE_BYTES + OTHER_BYTES;
    static_assert(STAGES >= 3);

    static grid_size plan(unsigned tiles, unsigned, const struct launch &launch) {
        return {min(tiles, launch.multiprocessors * RESIDENT), SHARED_BYTES};
    }

    template <enum epilogue> static auto kernel() {
        return quantized_gemm_kernel<quantized_shape>;
    }
};

// The whole work of a thread that copies one operand into the ring. `copy(tile, block, stage)` starts a stage's copies.
template <typename Shape, typename Copy>
__device__ void fill_stages(ring<Shape> stages, const schedule<Shape> &tiles, Copy copy) {
    ring_place<Shape::STAGES> place;
#pragma unroll 1
    for (uint32_t index = tiles.first; index < tiles.count; index += tiles.stride) {
        const slab_place tile = tiles.bounds(index);
#pragma unroll 1
        for (uint32_t block = 0; block < tiles.depth; block++, place.step()) {
            barrier_wait(stages.emptied(place.stage), place.parity ^ 1);
            copy(tile, block, place.stage);
        }
    }
}

// The weights need not wait for the previous kernel.
template <typename Shape>
__device__ void copy_weights(const gemm &p, ring<Shape> stages, const schedule<Shape> &tiles) {
    if (is_elected()) {
        fill_stages(stages, tiles, [&](slab_place tile, uint32_t block, uint32_t stage) {
            const uint32_t filled = stages.filled(stage);
            barrier_arrive_expecting(filled, Shape::WEIGHTS_BYTES);
            bulk_copy(stages.weights(stage), factors_at<Shape::BITS>(p.linear, block), LINE_BYTES, filled);
            bulk_copy(stages.weights(stage) + LINE_BYTES, weights_at<Shape::BITS>(p.linear, block, tile.column),
                      Shape::WEIGHTS_BYTES - LINE_BYTES, filled);
        });
    }
}

template <typename Shape> __device__ void copy_rows(const gemm &p, ring<Shape> stages, const schedule<Shape> &tiles) {
    await_previous_kernel();
    if (is_elected()) {
        fill_stages(stages, tiles, [&](slab_place tile, uint32_t block, uint32_t stage) {
            const uint32_t bytes = (tile.end_row - tile.row) * LINE_BYTES;
            barrier_arrive_expecting(stages.filled(stage), bytes);
            bulk_copy(stages.rows(stage), line_at(p.in.halves, p.in.padded_rows, block, tile.row), bytes,
                      stages.filled(stage));
        });
    }
}

// A barrier for all of the block's warps but those that copy. They meet twice in each round of a tile's epilogue.
struct meeting {
    uint32_t barrier;
    uint32_t parity = 0;

    __device__ void sync() {
        barrier_arrive(barrier);
        barrier_wait(barrier, parity);
        parity ^= 1;
    }
};

template <typename Shape> __device__ float2 *norm_scales_after(ring<Shape> stages) {
    return shared_pointer<float2>(stages.end() + Shape::SUMS_BYTES);
}

// The whole work of a warp that measures rows: it works out a norm's scales while the others multiply.
template <typename Shape>
__device__ void measure_tiles(const gemm &p, ring<Shape> stages, const schedule<Shape> &tiles, uint32_t warp) {
    meeting others = {stages.turn(0)};
    await_previous_kernel();
#pragma unroll 1
    for (uint32_t index = tiles.first; index < tiles.count; index += tiles.stride) {
        const slab_place tile = tiles.bounds(index);
        if (p.linear.normalizes) {
            share_norm_scales<10, MEASURING_WARPS>(p, norm_scales_after(stages), warp, tile.row, tile.end_row);
        }
#pragma unroll 1
        for (int i = 0; i < 2 * Shape::ROUNDS; i++) {
            others.sync();
        }
    }
}

// A warp that unpacks and multiplies.
template <typename Shape> struct quantized_warp {
    using part = quantized_part<Shape::BITS>;
    static constexpr int BLOCKS = Shape::BLOCKS;
    static constexpr int SLAB_SUMS = 8; // of one thread, for 16 rows
    static constexpr int SLABS_DOWN = Shape::ROWS / 16;

    const gemm &p;
    ring<Shape> stages;
    uint32_t warp;
    meeting others = {stages.turn(0)};
    ring_place<Shape::STAGES> place = {};

    // A warp's weights for one half of a stage, still packed.
    struct packed_group {
        group_factors factors;
        part parts[BLOCKS];
    };

    __device__ packed_group load_group(uint32_t stage, int group) const {
        const char *weights = shared_pointer<const char>(stages.weights(stage));
        packed_group loaded = {group_factors::load(weights, group), {}};
#pragma unroll
        for (int i = 0; i < BLOCKS; i++) {
            loaded.parts[i] = part::load(weights, (warp / 4 * BLOCKS + i) * 4 + warp % 4, group);
        }
        return loaded;
    }

    // sums [BLOCKS, 64, ROWS] += weights [BLOCKS, 64, inputs] * in [ROWS, inputs]^T. While the tensor cores work on one
    // group, the warp unpacks the next. With few rows its own latencies decide the time, so it loads a whole stage
    // ahead, and asks early whether the stage after that has arrived.
    __device__ void multiply(float (&sums)[BLOCKS][Shape::ROWS / 2], uint32_t depth) {
        const uint32_t first_rows = locate_lines(stages.rows(0));
        barrier_wait(stages.filled(place.stage), place.parity);
        uint32_t stage = place.stage;
        uint32_t last_stage = 0;
        packed_group packed[2] = {load_group(stage, 0), load_group(stage, 1)};
        fragment left[2][2 * BLOCKS];
        ring_place<Shape::STAGES> next = place;
        next.step();
        bool next_has_arrived = false;
        __builtin_assume(depth > 0); // as in consume()
#pragma unroll 1
        for (uint32_t block = 0; block < depth; block++) {
            const bool is_last = block + 1 == depth;
            if (!next_has_arrived && !is_last) {
                barrier_wait(stages.filled(next.stage), next.parity);
            }
            const uint32_t rows = first_rows + stage * (Shape::ROWS_BYTES / 16);
            const uint32_t next_stage = is_last ? stage : next.stage; // so that the loads need no branch
            next.step();
#pragma unroll
            for (int group = 0; group < 2; group++) {
#pragma unroll
                for (int i = 0; i < 2 * BLOCKS; i++) {
                    left[group][i] =
                        packed[group].parts[i % BLOCKS].as_left(i / BLOCKS, packed[group].factors.of_step[i / BLOCKS]);
                }
                packed[group] = load_group(next_stage, group);
                pin(left[group]);
                wgmma_fence();
#pragma unroll
                for (int i = 0; i < 2 * BLOCKS; i++) {
                    fragment_wgmma<false, true, OPERANDS_BF16>(sums[i % BLOCKS], left[group][i],
                                                               describe_columns(rows, 2 * group + i / BLOCKS));
                }
                wgmma_commit();
                wgmma_wait<1>(); // with this wait anywhere else, ptxas runs each wgmma alone
                if (group == 0) {
                    if (block > 0) {
                        barrier_arrive(stages.emptied(last_stage));
                    }
                    next_has_arrived = barrier_test(stages.filled(next.stage), next.parity);
                }
            }
            last_stage = stage;
            stage = next_stage;
        }
        wgmma_wait<0>();
        barrier_arrive(stages.emptied(last_stage));
        place.skip(depth);
    }

    __device__ static float &slab_sum(float (&sums)[BLOCKS][Shape::ROWS / 2], int slab, int index) {
        return sums[slab / SLABS_DOWN][slab % SLABS_DOWN * SLAB_SUMS + index];
    }

    // In each round, a warpgroup writes its first four slabs to shared memory, and each warp finishes one of them. The
    // other slabs then move up in the registers, so that all rounds run the same code.
    __device__ void finish(float (&sums)[BLOCKS][Shape::ROWS / 2], slab_place tile, const float2 *norm_scales) {
        constexpr int PITCH = Shape::SUMS_PITCH;
        const uint32_t r = threadIdx.x % 32 / 4;
        const uint32_t q = threadIdx.x % 4;
        float *ours = shared_pointer<float>(stages.end()) + warp / 4 * Shape::SLABS_AT_ONCE * 16 * PITCH;
        float *target = ours + 2 * q * PITCH + warp % 4 * 16 + r;
        const float *source = ours + (warp % 4 * 16 + r) * PITCH + 2 * q;
#pragma unroll 1
        for (uint32_t first = 0; first < 4 * Shape::ROUNDS; first += 4) {
#pragma unroll
            for (int i = 0; i < Shape::SLABS_AT_ONCE * SLAB_SUMS; i++) {
                target[(i / 4 * 8 + i % 2) * PITCH + i / 2 % 2 * 8] = slab_sum(sums, i / SLAB_SUMS, i % SLAB_SUMS);
            }
#pragma unroll
            for (int i = 0; i < (Shape::SLABS - 4) * SLAB_SUMS; i++) {
                slab_sum(sums, i / SLAB_SUMS, i % SLAB_SUMS) = slab_sum(sums, i / SLAB_SUMS + 4, i % SLAB_SUMS);
            }
            others.sync();
            const uint32_t mine = first + warp % 4;
            const uint32_t row = mine % SLABS_DOWN * 16;
            const uint32_t column = (warp / 4 * BLOCKS + mine / SLABS_DOWN) * 64;
            if (mine < Shape::SLABS && tile.row + row < tile.end_row) {
                finish_quantized<64>(p, {tile.row + row, tile.end_row, tile.column + column}, norm_scales + row / 2,
                                     [&](int i) { return source[i / 2 % 2 * 8 * PITCH + i / 4 * 8 + i % 2]; });
            }
            others.sync();
        }
    }

    __device__ void run(const schedule<Shape> &tiles) {
        await_previous_kernel();
#pragma unroll 1
        for (uint32_t index = tiles.first; index < tiles.count; index += tiles.stride) {
            const slab_place tile = tiles.bounds(index);
            float sums[BLOCKS][Shape::ROWS / 2] = {};
#pragma unroll
            for (auto &block : sums) {
                pin(block);
            }
            multiply(sums, tiles.depth);
#pragma unroll
            for (auto &block : sums) {
                pin(block);
            }
            finish(sums, tile, norm_scales_after(stages));
        }
    }
};

template <typename Shape>
__global__ __launch_bounds__(Shape::THREADS,
                             Shape::RESIDENT) void quantized_gemm_kernel(const __grid_constant__ gemm p) {
    let_next_kernel_start();
    const schedule<Shape> tiles(p);
    const ring<Shape> stages = {aligned_block_memory()};
    const uint32_t warp = uniform(threadIdx.x / 32);
    if (warp == 0 && is_elected()) {
        // Every thread releases a stage itself: racecheck takes a thread's reads to be over only when it has arrived.
#pragma unroll
        for (int stage = 0; stage < Shape::STAGES; stage++) {
            barrier_init(stages.filled(stage), COPYING_WARPS);
            barrier_init(stages.emptied(stage), Shape::WARPGROUPS * WARPGROUP);
        }
        barrier_init(stages.turn(0), Shape::THREADS - COPYING_WARPS * 32);
        barriers_publish();
    }
    __syncthreads();

    if (warp >= 4 * Shape::WARPGROUPS) {
        if (Shape::MOVES_REGISTERS) {
            give_up_registers<88>();
        }
        if (warp % 4 == 0) {
            copy_weights(p, stages, tiles);
        } else if (warp % 4 == 1) {
            copy_rows(p, stages, tiles);
        } else {
            measure_tiles(p, stages, tiles, warp % 4 - COPYING_WARPS);
        }
    } else {
        if (Shape::MOVES_REGISTERS) {
            take_registers<208>();
        }
        quantized_warp<Shape>{p, stages, warp}.run(tiles);
    }
}

template <int BITS> struct hopper_quantized_tiling {
    template <int ROWS, int COLUMNS, int WARPGROUPS, int RESIDENT = 1> static constexpr tiling make(const char *name) {
        return tiling_of<quantized_shape<BITS, ROWS, COLUMNS, WARPGROUPS, RESIDENT>>::named(name);
    }
};

} // namespace
