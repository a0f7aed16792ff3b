// GEMMs from sm_80 on: out [rows, outputs] = epilogue(in [rows, inputs] * weights^T). Tiles fit the 99 KB of shared
// memory that consumer cards give a block.
#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/tiling.cuh"
#include "backends/cuda/kernels/warp_mma.cuh"

namespace {

template <typename Shape, enum epilogue EPILOGUE> __global__ void gemm_kernel(const __grid_constant__ gemm p);

// Each warp holds SLABS times 16 rows by 64 columns.
template <enum operand_type TYPE_, int ROWS_, int COLUMNS_, int SLABS_, int STAGES_> struct shape {
    static constexpr enum operand_type TYPE = TYPE_;
    static constexpr int ROWS = ROWS_;
    static constexpr int COLUMNS = COLUMNS_;
    static constexpr int SLABS = SLABS_;
    static constexpr int STAGES = STAGES_;
    static constexpr int WARP_COLUMNS = 64;
    static constexpr int WARPS_ACROSS = COLUMNS / WARP_COLUMNS;
    static constexpr int THREADS = ROWS / (16 * SLABS) * WARPS_ACROSS * 32;
    static constexpr int STAGE_BYTES = (ROWS + COLUMNS) * LINE_BYTES;
    static constexpr int SHARED_BYTES = STAGES * STAGE_BYTES;
    static constexpr int RESIDENT = 2;
    static constexpr int CLUSTER = 1;
    static constexpr bool IS_PINGPONG = false;
    static_assert(SHARED_BYTES <= 99 * 1024);

    template <enum epilogue EPILOGUE> static auto kernel() {
        return gemm_kernel<shape, EPILOGUE>;
    }
};

template <typename Shape, enum epilogue EPILOGUE>
__device__ void multiply_tile(const gemm &p, uint32_t stages, uint32_t row, uint32_t end_row, uint32_t column) {
    const uint32_t depth = p.linear.inputs / BLOCK_COLUMNS;
    const auto stage_of = [&](uint32_t block) { return stages + block % Shape::STAGES * Shape::STAGE_BYTES; };
    const auto fetch = [&](uint32_t block) {
        if (block < depth) {
            copy_bytes<Shape::ROWS * LINE_BYTES, Shape::THREADS>(stage_of(block),
                                                                 line_at(p.in.halves, p.in.padded_rows, block, row));
            copy_bytes<Shape::COLUMNS * LINE_BYTES, Shape::THREADS>(
                stage_of(block) + Shape::ROWS * LINE_BYTES,
                line_at(p.linear.weights, p.linear.padded_rows, block, column));
        }
        copies_commit();
    };
    for (uint32_t block = 0; block < Shape::STAGES - 1; block++) {
        fetch(block);
    }
    const uint32_t warp = threadIdx.x / 32;
    const uint32_t my_row = warp / Shape::WARPS_ACROSS * 16 * Shape::SLABS;
    const uint32_t my_column = warp % Shape::WARPS_ACROSS * Shape::WARP_COLUMNS;
    slab<Shape::TYPE, EPILOGUE, Shape::WARP_COLUMNS, Shape::SLABS == 1> slabs[Shape::SLABS];
#pragma unroll
    for (int i = 0; i < Shape::SLABS; i++) {
        slabs[i].look_ahead(p, row + my_row + 16 * i, end_row, column + my_column);
        slabs[i].begin(p, row + my_row + 16 * i, end_row, column + my_column);
    }
    for (uint32_t block = 0; block < depth; block++) {
        copies_wait<Shape::STAGES - 2>();
        __syncthreads();
        fetch(block + Shape::STAGES - 1);
#pragma unroll
        for (int step = 0; step < 4; step++) {
            fragment left[Shape::SLABS];
#pragma unroll
            for (int i = 0; i < Shape::SLABS; i++) {
                left[i] = load_left(stage_of(block), my_row + 16 * i, step);
            }
#pragma unroll
            for (int part = 0; part < Shape::WARP_COLUMNS / 16; part++) {
                const fragment right = load_right(stage_of(block), Shape::ROWS + my_column + 16 * part, step);
#pragma unroll
                for (int i = 0; i < Shape::SLABS; i++) {
                    warp_mma<Shape::TYPE>(slabs[i].sums, part, left[i], right);
                }
            }
        }
    }
    __syncthreads(); // the next tile's copies go where others may still read
#pragma unroll
    for (int i = 0; i < Shape::SLABS; i++) {
        slabs[i].end(p, row + my_row + 16 * i, end_row, column + my_column);
    }
}

template <typename Shape, enum epilogue EPILOGUE>
__global__ __launch_bounds__(Shape::THREADS) void gemm_kernel(const __grid_constant__ gemm p) {
    let_next_kernel_start();
    const uint32_t row_count = __ldg(p.out.row_count);
    const tile_order order(p, row_count, Shape::ROWS, Shape::COLUMNS);
    await_previous_kernel();
    for (uint32_t tile = blockIdx.x; tile < order.count(); tile += gridDim.x) {
        const uint2 place = order.place(tile);
        const uint32_t row = place.y * Shape::ROWS;
        multiply_tile<Shape, EPILOGUE>(p, shared_address(block_memory()), row, min(row + Shape::ROWS, row_count),
                                       place.x * Shape::COLUMNS);
    }
}

template <enum operand_type TYPE> tiling_set make_set() {
    static const tiling tilings[] = {
        tiling_of<shape<TYPE, 64, 64, 1, 5>>::named("64x64"),
        tiling_of<shape<TYPE, 128, 128, 4, 3>>::named("128x128"),
    };
    return {tilings, sizeof tilings / sizeof *tilings};
}

} // namespace

tiling_set portable_tilings(enum operand_type operands) {
    return operands == OPERANDS_BF16 ? make_set<OPERANDS_BF16>() : make_set<OPERANDS_FP16>();
}
