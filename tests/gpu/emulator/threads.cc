#include "threads.hh"

#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

// Saves the registers that a call must keep, and goes on from the other stack. swapcontext makes a system call.
extern "C" void switch_stacks(void **from, void *to);
asm(R"(
    .text
    .hidden switch_stacks
switch_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
)");

namespace emulator {

thread_local thread *me;

namespace {

constexpr unsigned MAX_CLUSTER = 2;
constexpr unsigned MAX_THREADS = 1024;
constexpr size_t MAX_SHARED_BYTES = 227 << 10;
constexpr size_t STACK_BYTES = (32 << 10) + 192; // an odd size, so that the stacks' tops share no cache set
constexpr size_t SAVED_REGISTERS = 6;

struct machine {
    std::vector<char> stacks = std::vector<char>(MAX_THREADS * STACK_BYTES);
    std::vector<uint4> shared = std::vector<uint4>(MAX_CLUSTER * MAX_SHARED_BYTES / sizeof(uint4));
    thread threads[MAX_THREADS];
    lane_set warps[MAX_THREADS / LANES];
    thread_block blocks[MAX_CLUSTER];
    unsigned warp_count;
    unsigned step; // from a warp to the next
    unsigned launches = 0;
    unsigned alive[MAX_CLUSTER + 1]; // threads of each block, and of the cluster
    unsigned waiting[MAX_CLUSTER + 1];
    uint32_t parked[MAX_CLUSTER + 1][MAX_THREADS / LANES];
    size_t fruitless_waits;
    const std::function<void()> *kernel;
    void *host_stack_pointer;
    sigjmp_buf on_fault;
};

thread_local machine *running;

unsigned my_lane() {
    return me->index.x % LANES;
}

void switch_to(thread *next) {
    thread *from = me;
    if (next != from) {
        me = next;
        switch_stacks(&from->stack_pointer, next->stack_pointer);
    }
}

// The next runnable lane after this one, in this warp if it may stay. Returns if that is this thread.
void move_on(bool may_stay) {
    machine &m = *running;
    const unsigned mine = (unsigned)(me->warp - m.warps);
    const uint32_t later = me->warp->runnable & ~((2U << my_lane()) - 1);
    if (later) {
        return switch_to(&m.threads[mine * LANES + __builtin_ctz(later)]);
    }
    for (unsigned i = may_stay ? 0 : 1; i <= m.warp_count; i++) {
        const unsigned warp = (mine + i * m.step) % m.warp_count;
        if (m.warps[warp].runnable) {
            return switch_to(&m.threads[warp * LANES + __builtin_ctz(m.warps[warp].runnable)]);
        }
    }
    if (m.alive[MAX_CLUSTER] > 0) {
        refuse("every thread waits for another");
    }
    switch_stacks(&me->stack_pointer, m.host_stack_pointer);
}

void open_barrier_if_full(unsigned barrier) {
    machine &m = *running;
    if (m.waiting[barrier] > 0 && m.waiting[barrier] == m.alive[barrier]) {
        for (unsigned warp = 0; warp < m.warp_count; warp++) {
            m.warps[warp].runnable |= m.parked[barrier][warp];
            m.parked[barrier][warp] = 0;
        }
        m.waiting[barrier] = 0;
    }
}

void wait_at(unsigned barrier) {
    machine &m = *running;
    m.fruitless_waits = 0;
    m.waiting[barrier]++;
    m.parked[barrier][me->warp - m.warps] |= 1U << my_lane();
    me->warp->runnable &= ~(1U << my_lane());
    open_barrier_if_full(barrier);
    move_on(m.waiting[barrier] > 0);
}

void start_thread() {
    machine &m = *running;
    (*m.kernel)();
    if (me->warp->arrived || !me->warp->mmas.empty()) {
        refuse("a lane ended in the middle of its warp's work");
    }
    me->warp->alive &= ~(1U << my_lane());
    me->warp->runnable &= ~(1U << my_lane());
    for (const unsigned barrier : {(unsigned)(me->block - m.blocks), MAX_CLUSTER}) {
        m.alive[barrier]--;
        open_barrier_if_full(barrier);
    }
    move_on(true);
}

void reset_thread(machine &m, unsigned index, const grid_shape &shape) {
    thread &fresh = m.threads[index];
    void **top = (void **)((uintptr_t)&m.stacks[(index + 1) * STACK_BYTES - 1] & ~(uintptr_t)15);
    top[-2] = (void *)start_thread;
    fresh.stack_pointer = top - 2 - SAVED_REGISTERS;
    fresh.index = {index % shape.threads, 0, 0};
    fresh.block = &m.blocks[index / shape.threads];
    fresh.warp = &m.warps[index / LANES];
    fresh.shape = &shape;
    fresh.copies.clear();
    fresh.copy_groups = 0;
}

void run_cluster(machine &m, const grid_shape &shape, uint3 first) {
    for (unsigned rank = 0; rank < shape.cluster; rank++) {
        char *shared = (char *)m.shared.data() + rank * MAX_SHARED_BYTES;
        m.blocks[rank] = {{first.x + rank, first.y, 0}, (char *)memset(shared, 0xFF, shape.shared_bytes), {}};
        m.alive[rank] = shape.threads;
    }
    m.alive[MAX_CLUSTER] = shape.cluster * shape.threads;
    for (unsigned index = 0; index < m.alive[MAX_CLUSTER]; index++) {
        reset_thread(m, index, shape);
    }
    for (unsigned warp = 0; warp < m.warp_count; warp++) {
        m.warps[warp].alive = m.warps[warp].runnable = ~0U;
    }
    me = &m.threads[m.step == 1 ? 0 : (m.warp_count - 1) * LANES];
    switch_stacks(&m.host_stack_pointer, me->stack_pointer);
}

void catch_fault(int number) {
    if (me) {
        siglongjmp(running->on_fault, 1);
    }
    signal(number, SIG_DFL);
}

} // namespace

bool run_grid(const grid_shape &shape, const std::function<void()> &kernel) {
    if (shape.threads % LANES || shape.cluster > MAX_CLUSTER || shape.cluster * shape.threads > MAX_THREADS ||
        shape.shared_bytes > MAX_SHARED_BYTES || shape.blocks.z != 1) {
        refuse("a launch has a shape that the emulator does not know");
    }
    static thread_local const auto own = std::make_unique<machine>();
    machine &m = *(running = own.get());
    m.kernel = &kernel;
    m.warp_count = shape.cluster * shape.threads / LANES;
    m.step = m.launches++ / 3 % 2 ? m.warp_count - 1 : 1;
    signal(SIGSEGV, catch_fault);
    const bool ok = sigsetjmp(m.on_fault, 1) == 0;
    for (unsigned y = 0; ok && y < shape.blocks.y; y++) {
        for (unsigned x = 0; x < shape.blocks.x; x += shape.cluster) {
            run_cluster(m, shape, {x, y, 0});
        }
    }
    me = nullptr;
    return ok;
}

void refuse(const char *what) {
    fprintf(stderr, "emulated GPU: %s\n", what);
    if (me) {
        fprintf(stderr, "in thread %u of block (%u, %u)\n", me->index.x, me->block->index.x, me->block->index.y);
    }
    abort();
}

void with_warp(void (*instruction)(void **operands), void *operands) {
    lane_set &warp = *me->warp;
    const uint32_t mine = 1U << my_lane();
    if (warp.arrived && warp.instruction != (const void *)instruction) {
        refuse("the lanes of a warp meet at different instructions");
    }
    warp.instruction = (const void *)instruction;
    warp.operands[my_lane()] = operands;
    warp.arrived |= mine;
    if (warp.arrived == ~0U) {
        instruction(warp.operands);
        warp.arrived = 0;
        warp.runnable = ~0U;
        running->fruitless_waits = 0;
    } else {
        warp.runnable &= ~mine;
        move_on(true);
    }
}

void wait_for_block() {
    wait_at((unsigned)(me->block - running->blocks));
}

void wait_for_cluster() {
    wait_at(MAX_CLUSTER);
}

void wait_until(const std::function<bool()> &is_over) {
    while (!is_over()) {
        if (running->fruitless_waits++ > 4 * MAX_THREADS) {
            refuse("a barrier's phase never ends");
        }
        move_on(false);
    }
    running->fruitless_waits = 0;
}

thread_block *cluster_block(unsigned rank) {
    if (rank >= me->shape->cluster || running->alive[rank] == 0) {
        refuse("a block outside the cluster, or one that has ended, is addressed");
    }
    return &running->blocks[rank];
}

char *shared_at(const thread_block *block, uint32_t address, uint32_t bytes, uint32_t alignment) {
    if (address < SHARED_BASE || address - SHARED_BASE + bytes > me->shape->shared_bytes || address % alignment) {
        refuse("shared memory is addressed out of bounds or out of line");
    }
    return block->shared + (address - SHARED_BASE);
}

} // namespace emulator
