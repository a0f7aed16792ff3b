// The warp-wide instructions, as the PTX manual lays them out. An asynchronous copy spoils its target when it starts,
// and fills it only when it is waited for.
#include "backends/cuda/kernels/instructions.cuh"

#include "tensor_cores.hh"

using namespace emulator;

namespace {

struct shuffling {
    uint32_t value;
    unsigned from;
    uint32_t result;
};

struct loading {
    uint32_t address;
    fragment result;
};

struct multiplying {
    float *sums;
    const fragment *left;
    const fragment *right;
    bool is_bf16;
};

// Lanes 8 i to 8 i + 7 give the rows of square i. Lane 4 r + q gets values 2 q and 2 q + 1 of each square's row r.
template <bool TRANSPOSED> void load_squares(void **operands) {
    loading **lanes = (loading **)operands;
    uint16_t rows[LANES][8];
    for (unsigned lane = 0; lane < LANES; lane++) {
        memcpy(rows[lane], shared_at(me->block, lanes[lane]->address, 16), 16);
    }
    for (unsigned lane = 0; lane < LANES; lane++) {
        for (unsigned i = 0; i < 4; i++) {
            const auto value = [&](unsigned column) -> uint32_t {
                return TRANSPOSED ? rows[8 * i + column][lane / 4] : rows[8 * i + lane / 4][column];
            };
            lanes[lane]->result.at[i] = value(lane % 4 * 2) | value(lane % 4 * 2 + 1) << 16;
        }
    }
}

void multiply(void **operands) {
    multiplying **lanes = (multiplying **)operands;
    uint16_t left[16][16];
    uint16_t right[2][8][16];
    float *sums[LANES];
    const uint32_t *fragments[LANES];
    for (unsigned lane = 0; lane < LANES; lane++) {
        sums[lane] = lanes[lane]->sums;
        fragments[lane] = lanes[lane]->left->at;
        for (unsigned i = 0; i < 4; i++) {
            memcpy(&right[i / 2][lane / 4][i % 2 * 8 + lane % 4 * 2], &lanes[lane]->right->at[i], 4);
        }
    }
    read_fragments(left, fragments);
    float wide_left[16][16];
    widen_rows(wide_left, left, lanes[0]->is_bf16);
    for (unsigned half = 0; half < 2; half++) {
        __m256 wide_right[16];
        widen_transposed(wide_right, right[half], lanes[0]->is_bf16);
        add_mma(sums, 4 * half, wide_left, wide_right);
    }
}

} // namespace

uint32_t emulator::shuffle(uint32_t value, unsigned from) {
    shuffling mine = {value, from % LANES, 0};
    with_warp(
        [](void **operands) {
            shuffling **lanes = (shuffling **)operands;
            for (unsigned lane = 0; lane < LANES; lane++) {
                lanes[lane]->result = lanes[lanes[lane]->from]->value;
            }
        },
        &mine);
    return mine.result;
}

void copy_piece(uint32_t to, const void *from, bool wanted) {
    char *target = (char *)memset(shared_at(me->block, to, 16), 0xFF, 16);
    me->copies.push_back({target, wanted ? aligned((const uint4 *)from) : nullptr, 16, me->copy_groups});
}

void copies_commit() {
    me->copy_groups++;
}

void finish_copies(unsigned pending_groups) {
    auto copy = me->copies.begin();
    for (; copy != me->copies.end() && copy->group + pending_groups < me->copy_groups; ++copy) {
        *(uint4 *)copy->to = copy->from ? *(const uint4 *)copy->from : uint4{};
    }
    me->copies.erase(me->copies.begin(), copy);
}

fragment load_fragment(uint32_t address) {
    loading mine = {address, {}};
    with_warp(load_squares<false>, &mine);
    return mine.result;
}

fragment load_fragment_transposed(uint32_t address) {
    loading mine = {address, {}};
    with_warp(load_squares<true>, &mine);
    return mine.result;
}

uint32_t transpose_square(uint32_t pair) {
    const unsigned lane = threadIdx.x % LANES;
    const auto value = [&](unsigned row) { return shuffle(pair, 4 * row + lane / 8) >> lane / 4 % 2 * 16 & 0xFFFF; };
    const uint32_t low = value(lane % 4 * 2);
    return low | value(lane % 4 * 2 + 1) << 16;
}

void multiply_fragments(bool is_bf16, float *sums, const fragment &left, const fragment &right) {
    multiplying mine = {sums, &left, &right, is_bf16};
    with_warp(multiply, &mine);
}
