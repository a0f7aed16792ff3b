// Split-K for the portable GEMM. A deep matrix with few outputs has too few tiles to fill a GPU at short prompts, and
// each tile is one long chain of additions. So its inputs are cut into "splits", which are summed from zero and then
// added first to last. Where the grid has a block for each split of each tile, the block that ends last adds them.
// Otherwise one block takes a tile's splits in turn. Both ways give the same bits, and no block waits for another.
#pragma once

#include "backends/cuda/kernels/device.cuh"

// One warp's partial sums in the scratch memory, where each block has room for a tile of TILE_SUMS.
template <int TILE_SUMS, int SUMS> struct partial_sums {
    const split_scratch &scratch;
    uint32_t warp; // counts the block's runs of 32 SUMS values

    __device__ float4 *of_block(uint32_t block) const {
        return (float4 *)(scratch.sums + block * TILE_SUMS + warp * 32 * SUMS) + threadIdx.x % 32;
    }

    __device__ void save(const float (&sums)[SUMS]) const {
#pragma unroll
        for (int i = 0; i < SUMS; i += 4) {
            store_if(true, of_block(blockIdx.x) + 8 * i, &sums[i]);
        }
    }

    // sums = combine(sums, those that a block saved)
    template <typename Combine> __device__ void load(float (&sums)[SUMS], uint32_t block, Combine combine) const {
        constexpr int AT_ONCE = SUMS % 64 == 0 ? 64 : SUMS;
#pragma unroll
        for (int first = 0; first < SUMS; first += AT_ONCE) {
            float4 saved[AT_ONCE / 4];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i += 4) {
                saved[i / 4] = __ldcg(of_block(block) + 8 * (first + i));
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                sums[first + i] = combine(sums[first + i], (&saved[i / 4].x)[i % 4]);
            }
        }
    }

    __device__ void add(float (&sums)[SUMS], uint32_t block) const {
        load(sums, block, [](float sum, float saved) { return sum + saved; });
    }

    // Returns whether this warp is the last of a tile's blocks to have saved. The counter then wraps back to zero.
    __device__ bool arrives_last(uint32_t first_block, uint32_t splits) const {
        __threadfence();
        __syncwarp();
        uint32_t earlier = 0;
        if (threadIdx.x % 32 == 0) {
            earlier = atomicInc(scratch.arrivals + first_block * MAX_SPLIT_WARPS + warp, splits - 1);
            __threadfence();
        }
        __syncwarp();
        return uniform(earlier) == splits - 1;
    }

    // `sums` are those of one split. Returns true if they have become the total of all splits.
    __device__ bool join(float (&sums)[SUMS], uint32_t split, uint32_t splits, bool are_side_by_side) const {
        if (!are_side_by_side && split > 0) {
            add(sums, blockIdx.x);
        }
        if (!are_side_by_side && split + 1 == splits) {
            return true;
        }
        save(sums);
        const uint32_t first_block = blockIdx.x - split;
        if (!are_side_by_side || !arrives_last(first_block, splits)) {
            return false;
        }
        load(sums, first_block, [](float, float saved) { return saved; });
#pragma unroll 1
        for (uint32_t i = 1; i < splits; i++) {
            add(sums, first_block + i);
        }
        return true;
    }
};
