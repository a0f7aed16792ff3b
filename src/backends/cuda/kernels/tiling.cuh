// What all GEMM kernels share: the order of the tiles, and how a shape becomes a struct tiling.
#pragma once

#include "backends/cuda/kernels/device.cuh"

// Where the weights fit the L2 cache, neighbouring blocks take the same rows, which then come from memory once.
// Otherwise they take the same weights, down a band of rows. A QKV GEMM goes backwards, so that attention starts on the
// rows that the cache has most surely kept.
struct tile_order {
    uint32_t down;
    uint32_t across;
    uint32_t band;
    bool is_backwards;

    __device__ tile_order(const gemm &p, uint32_t row_count, uint32_t rows, uint32_t columns)
        : down(count_steps(row_count, rows)), across(count_steps(p.linear.outputs, columns)),
          band((uint64_t)p.linear.outputs * p.linear.inputs <= CACHED_WEIGHTS ? 1 : BAND_ROWS / rows),
          is_backwards(p.linear.epilogue == EPILOGUE_QKV && count() > gridDim.x) {}

    __device__ uint32_t count() const {
        return down * across;
    }

    // Returns a tile's column (x) and row (y), counted in tiles.
    __device__ uint2 place(uint32_t tile) const {
        tile = is_backwards ? count() - 1 - tile : tile;
        if (band == 1) {
            return {tile % across, tile / across};
        }
        const uint32_t top = tile / (band * across) * band;
        const uint32_t height = min(band, down - top);
        const uint32_t within = tile - top * across;
        return {within / height, top + within % height};
    }

  private:
    static constexpr uint32_t CACHED_WEIGHTS = 6 << 20;
    static constexpr uint32_t BAND_ROWS = 2304;
};

struct grid_size {
    unsigned blocks;
    unsigned shared_bytes; // of each block
};

// Makes the struct tiling of a Shape, which has the tile's constants, a kernel<EPILOGUE>() and a plan() of its grid.
template <typename Shape> struct tiling_of {
    using kernel_function = void (*)(gemm);

    // The last tile starts at least one group before the outputs' end, and all of its weights are read.
    static_assert(Shape::COLUMNS <= ROW_PADDING + (Shape::COLUMNS % BLOCK_COLUMNS ? GROUP_COLUMNS : BLOCK_COLUMNS));

    // Returns NULL if the shape has no kernel with that epilogue.
    static kernel_function kernel(enum epilogue epilogue) {
        kernel_function kernels[EPILOGUE_COUNT] = {Shape::template kernel<EPILOGUE_RESIDUAL>(),
                                                   Shape::template kernel<EPILOGUE_OPERAND>(),
                                                   Shape::template kernel<EPILOGUE_GATED>()};
        if constexpr (Shape::TYPE == OPERANDS_FP16) {
            kernels[EPILOGUE_QKV] = Shape::template kernel<EPILOGUE_QKV>();
        }
        return kernels[epilogue];
    }

    static cudaError_t init(unsigned lone_shared_bytes) {
        const unsigned most_bytes = max((unsigned)Shape::SHARED_BYTES, lone_shared_bytes);
        cudaError_t status = cudaSuccess;
        for (int epilogue = 0; epilogue < EPILOGUE_COUNT && status == cudaSuccess; epilogue++) {
            const kernel_function function = kernel((enum epilogue)epilogue);
            status = function ? allow_shared_memory(function, most_bytes) : cudaSuccess;
        }
        return status;
    }

    static cudaError_t run(const gemm *p, struct launch launch) {
        if (!kernel(p->linear.epilogue)) {
            return cudaErrorInvalidValue;
        }
        const unsigned tiles =
            count_steps(launch.rows, Shape::ROWS * Shape::CLUSTER) * count_steps(p->linear.outputs, Shape::COLUMNS);
        const grid_size grid = Shape::plan(tiles, p->linear.splits, launch);
        return launch_kernel(kernel(p->linear.epilogue), dim3(grid.blocks), Shape::THREADS, grid.shared_bytes,
                             Shape::CLUSTER, launch, *p);
    }

    static constexpr tiling named(const char *name) {
        return {name, Shape::ROWS, Shape::COLUMNS, Shape::IS_PINGPONG, Shape::CLUSTER, init, run};
    }
};
