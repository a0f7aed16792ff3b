// A pick whose piece holds dot products of other pieces, so that thousands of vectors need not leave the device. Only
// a head that reads ranges may have such picks. A run is packed into its pick's table_row.
#pragma once

#include "types/plan.h"

// For i < count, value i is `piece` of range pick.read + i, times `other_piece` of the range that lies `distance`
// before pick.read. With a distance of 0, each range is its own other. The values from `count` on are zeros.
struct dot_run {
    uint32_t count;       // 1 to PIECE_VALUES
    uint32_t piece;       // below 16
    uint32_t other_piece; // below 16
    uint32_t distance;    // below 32,768
};

#ifdef __CUDACC__
#define DOT_RUN_FUNCTION __device__ static inline
#else
#define DOT_RUN_FUNCTION static inline
#endif

static inline struct pick dot_run_pick(uint32_t read, struct dot_run run) {
    const struct pick pick = {read,
                              1U << 31 | run.distance << 16 | run.other_piece << 12 | run.piece << 8 | (run.count - 1)};
    return pick;
}

// Returns a run with a count of 0 if the pick is a plain one.
DOT_RUN_FUNCTION struct dot_run dot_run_of(struct pick pick) {
    const uint32_t bits = pick.table_row;
    const struct dot_run run = {bits >> 31 ? (bits & 255) + 1 : 0, bits >> 8 & 15, bits >> 12 & 15,
                                bits >> 16 & 0x7FFF};
    return run;
}

DOT_RUN_FUNCTION uint32_t dot_run_other(struct pick pick, struct dot_run run, uint32_t i) {
    return run.distance ? pick.read - run.distance : pick.read + i;
}
