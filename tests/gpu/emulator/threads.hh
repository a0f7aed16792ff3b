// Runs a kernel's threads on one CPU thread, each on a stack of its own, a cluster at a time.
//
// The order is as unkind as the rules allow: a warp runs until it must wait for another, a lane until it must wait for
// its warp, and launches take turns at starting from the first warp and from the last.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

namespace emulator {

constexpr unsigned LANES = 32;

// Shared addresses start here, and not at a round number, as on a GPU that keeps some memory for itself.
constexpr uint32_t SHARED_BASE = 1152;

struct grid_shape {
    dim3 blocks;
    unsigned threads;
    unsigned cluster;
    size_t shared_bytes;
};

struct pending_copy {
    char *to;
    const void *from; // NULL for zeros
    uint32_t bytes;
    unsigned group;
};

struct pending_mma {
    float *sums[LANES];
    const uint32_t *fragments[LANES]; // of a left operand in registers, or NULL
    uint64_t left;
    uint64_t right;
    unsigned columns;
    bool is_bf16;
    bool is_fp8;
    bool is_transposed;
    bool adds;
    unsigned group;
};

struct lane_set {
    uint32_t alive;
    uint32_t runnable;
    uint32_t arrived;
    const void *instruction; // that those wait at
    void *operands[LANES];
    std::deque<pending_mma> mmas;
    unsigned mma_groups;
};

struct transaction_barrier {
    uint32_t address;
    uint32_t arrivals;
    uint32_t missing;
    int64_t bytes;
    uint32_t parity;
    std::vector<pending_copy> copies;
};

struct thread_block {
    uint3 index;
    char *shared;
    std::vector<transaction_barrier> barriers;
};

struct thread {
    void *stack_pointer;
    uint3 index;
    thread_block *block;
    lane_set *warp;
    const grid_shape *shape;
    std::vector<pending_copy> copies;
    unsigned copy_groups;
};

extern thread_local thread *me;

// Returns false if a thread touched memory that it does not own.
bool run_grid(const grid_shape &shape, const std::function<void()> &kernel);

// Ends the process, because a kernel has done what none may.
[[noreturn]] void refuse(const char *what);

// Waits for the warp. The last lane to come calls `instruction` with every lane's operands.
void with_warp(void (*instruction)(void **operands), void *operands);

void wait_for_block();
void wait_for_cluster();

// Lets other warps run until `is_over` holds.
void wait_until(const std::function<bool()> &is_over);

thread_block *cluster_block(unsigned rank);

// Checks the range and its alignment.
char *shared_at(const thread_block *block, uint32_t address, uint32_t bytes, uint32_t alignment = 16);

} // namespace emulator
