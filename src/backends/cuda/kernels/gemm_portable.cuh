// The GEMM for any GPU from sm_80 on: out [tokens, outputs] = in [tokens, inputs] * weights [outputs, inputs]^T, on
// mma.sync, within the 99 KB of shared memory that consumer cards give a block.
//
// cp.async streams both operands through a ring of stages. If a block has several tiles, the ring runs on from one into
// the next, so that a tile's first operands arrive during the epilogue of the tile before. Each warp loads its
// fragments one step of 16 inputs ahead of the tensor cores, across the stages' barriers too. Quantized weights stay
// packed in the ring, and a warp unpacks them in its registers. Their inputs may be cut into splits, as split_k.cuh
// says.
#pragma once

#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/quantized.cuh"
#include "backends/cuda/kernels/split_k.cuh"
#include "backends/cuda/kernels/tiling.cuh"
#include "backends/cuda/kernels/warp_mma.cuh"

namespace {

// How far ahead of the copies the weights are asked into L2. A ring of two or three stages is too short to hide the
// latency of memory.
constexpr uint32_t PREFETCH_STAGES = 4;

template <typename Shape, enum epilogue EPILOGUE> __global__ void gemm_kernel(const __grid_constant__ gemm p);

// A block computes a tile of [ROWS, COLUMNS], and each of its warps [WARP_ROWS, WARP_COLUMNS] of that. COPY_WARPS
// further warps do all the copying; with none, the multiplying warps share it. At most RESIDENT blocks run on a
// multiprocessor. A weight has BITS bits.
template <enum operand_type TYPE_, int BITS_, int ROWS_, int COLUMNS_, int WARP_ROWS_, int WARP_COLUMNS_,
          int COPY_WARPS_, int RESIDENT_>
struct shape {
    static constexpr enum operand_type TYPE = TYPE_;
    static constexpr int BITS = BITS_;
    static constexpr bool IS_QUANTIZED = BITS < 16;
    static constexpr int ROWS = ROWS_;
    static constexpr int COLUMNS = COLUMNS_;
    static constexpr int WARP_ROWS = WARP_ROWS_;
    static constexpr int WARP_COLUMNS = WARP_COLUMNS_;
    static constexpr int COPY_WARPS = COPY_WARPS_;
    static constexpr int RESIDENT = RESIDENT_;
    static constexpr int CLUSTER = 1;
    static constexpr bool IS_PINGPONG = false;

    static constexpr int SLABS = WARP_ROWS / 16;    // of a warp
    static constexpr int PARTS = WARP_COLUMNS / 16; // likewise
    static constexpr int WARPS_ACROSS = COLUMNS / WARP_COLUMNS;
    static constexpr int WARPS = ROWS / WARP_ROWS * WARPS_ACROSS;
    static constexpr int THREADS = (WARPS + COPY_WARPS) * 32;

    // An epilogue needs whole groups of columns. Where a warp has half a group, odd warps pass their sums to even ones.
    static constexpr bool PAIRS_WARPS = WARP_COLUMNS < GROUP_COLUMNS;
    static_assert(!PAIRS_WARPS || (IS_QUANTIZED && COPY_WARPS > 0));

    // Shared memory: as many stages of [ROWS + COLUMNS, 64] as fit, a norm's scales for two tiles, [2, ROWS], and any
    // sums that are passed. A stage has the inputs, any column factors, and the weights.
    static constexpr int WEIGHT_LINES = weight_lines<BITS>(COLUMNS);
    static constexpr int STAGE_BYTES = (ROWS + FACTOR_LINES<BITS> + WEIGHT_LINES) * LINE_BYTES;
    static constexpr int SCALES_BYTES = 2 * ROWS * sizeof(float);
    static constexpr int PASSED_BYTES = PAIRS_WARPS ? ROWS * COLUMNS / 2 * sizeof(float) : 0;
    static constexpr int STAGES = (99 * 1024 - SCALES_BYTES - PASSED_BYTES) / STAGE_BYTES;
    static constexpr int RING_BYTES = STAGES * STAGE_BYTES;
    static constexpr int SHARED_BYTES = RING_BYTES + SCALES_BYTES + PASSED_BYTES;
    static_assert(STAGES >= 2 && ROWS % WARP_ROWS == 0 && COLUMNS % WARP_COLUMNS == 0);

    // A stage is known by its offset in the ring.
    __device__ static uint32_t stage_after(uint32_t stage) {
        return stage + STAGE_BYTES == RING_BYTES ? 0 : stage + STAGE_BYTES;
    }

    // The GPU starts a block wherever there is room, and the previous kernel leaves room unevenly. So blocks that share
    // a multiprocessor take one tile each, as far as their splits have scratch memory, and the GPU evens out their
    // work. Other blocks ask for so much shared memory that no two run side by side while a multiprocessor idles.
    static grid_size plan(unsigned tiles, unsigned splits, const struct launch &launch) {
        static_assert(RESIDENT * ROWS * COLUMNS <= SPLIT_SUMS && RESIDENT * MAX_SPLIT_WARPS <= SPLIT_ARRIVALS);
        const unsigned room = RESIDENT * launch.multiprocessors;
        const unsigned blocks = tiles * splits <= room ? tiles * splits : tiles;
        if (RESIDENT > 1 && blocks > launch.multiprocessors) {
            return {splits > 1 ? min(blocks, room) : blocks, SHARED_BYTES};
        }
        return {min(blocks, launch.multiprocessors), max((unsigned)SHARED_BYTES, launch.lone_shared_bytes)};
    }

    // One quantized kernel has all the epilogues.
    template <enum epilogue EPILOGUE> static auto kernel() {
        return gemm_kernel < shape, IS_QUANTIZED ? EPILOGUE_OPERAND : EPILOGUE > ;
    }
};

// A block's tasks. Task number tile * splits + split is one split of one tile of the tile_order. After a norm, and
// where that order goes along the rows, a block's tiles are neighbours, so that it seldom has new rows to measure.
template <typename Shape> struct block_tasks {
    uint32_t row_count;
    uint32_t first = blockIdx.x;
    uint32_t step = gridDim.x; // in tiles
    uint32_t end;

    __device__ explicit block_tasks(const gemm &p) : row_count(uniform(__ldg(p.out.row_count))), end(order(p).count()) {
        if (p.linear.normalizes && order(p).band == 1 && end > gridDim.x) {
            first = blockIdx.x * end / gridDim.x;
            end = (blockIdx.x + 1) * end / gridDim.x;
            step = 1;
        }
        if (Shape::IS_QUANTIZED && are_side_by_side(p)) {
            end = min(end * splits(p), first + 1);
        } else {
            first *= splits(p);
            end *= splits(p);
        }
    }

    __device__ static uint32_t splits(const gemm &p) {
        return Shape::IS_QUANTIZED ? p.linear.splits : 1;
    }

    // Whether each task has a block of its own.
    __device__ bool are_side_by_side(const gemm &p) const {
        return order(p).count() * splits(p) <= gridDim.x;
    }

    __device__ tile_order order(const gemm &p) const {
        return {p, row_count, Shape::ROWS, Shape::COLUMNS};
    }

    __device__ uint32_t after(const gemm &p, uint32_t task) const {
        return task + 1 + ((task + 1) % splits(p) == 0 ? (step - 1) * splits(p) : 0);
    }

    __device__ slab_place place(const gemm &p, uint32_t task) const {
        const uint2 at = order(p).place(task / splits(p));
        return {at.y * Shape::ROWS, min((at.y + 1) * Shape::ROWS, row_count), at.x * Shape::COLUMNS};
    }

    // The first of the task's blocks of 64 inputs (x), and their count (y).
    __device__ static uint2 input_blocks(const gemm &p, uint32_t task) {
        const auto start = [&](uint32_t split) { return split * (p.linear.inputs / BLOCK_COLUMNS) / splits(p); };
        const uint32_t split = task % splits(p);
        return {start(split), start(split + 1) - start(split)};
    }
};

// One thread's share of the copies into the ring, stage after stage through all of the block's tasks. Each warp has a
// run of neighbouring rows of either operand, and copies four of them in a round.
//
// A copy reads its address registers long after it was issued, and whatever writes them meanwhile stalls the warp. So
// the addresses are kept in registers of their own, from which all rounds are constant offsets, and move on only just
// before the next stage's copies. Warps that only copy for a large tile are better off with those stalls, which pace
// them: a burst of copies would hold up the other warps' loads from shared memory.
template <typename Shape> struct stage_copier {
    static constexpr int WARPS = Shape::COPY_WARPS ? Shape::COPY_WARPS : Shape::WARPS;
    static constexpr int INPUT_ROUNDS = count_steps(Shape::ROWS, 4 * WARPS);
    static constexpr int WEIGHT_ROUNDS = count_steps(Shape::WEIGHT_LINES, 4 * WARPS);
    static constexpr int ROUNDS = INPUT_ROUNDS + WEIGHT_ROUNDS;
    static constexpr int ROUND_BYTES = 4 * LINE_BYTES;
    static constexpr bool IS_PACED = Shape::COPY_WARPS > 0 && Shape::ROWS > 64;
    static constexpr int REACH = IS_PACED ? ROUNDS : 8; // rounds that share an address
    static constexpr int BELOW = IS_PACED ? 0 : 4;      // of those, the ones with a negative offset

    template <int COUNT> struct operand {
        const char *sources[count_steps(COUNT, REACH)];
        uint32_t target;
        int rows; // from the thread's first row to the tile's end. Rows past the batch are not copied

        __device__ static uint32_t my_row() {
            return (threadIdx.x / 32 - (Shape::THREADS / 32 - WARPS)) * 4 * COUNT + threadIdx.x % 32 / 8;
        }
        __device__ static uint32_t my_offset() {
            return my_row() * LINE_BYTES + threadIdx.x % 8 * 16;
        }

        // The sources start one stage of `stage_lines` before the task.
        __device__ void open(void *matrix, uint32_t stage_lines, uint32_t block, uint32_t first_row,
                             uint32_t row_count) {
            const char *mine =
                line_at(matrix, stage_lines, block, first_row) + my_offset() - (size_t)stage_lines * LINE_BYTES;
#pragma unroll
            for (int i = 0; i < (int)count_steps(COUNT, REACH); i++) {
                sources[i] = mine + (i * REACH + BELOW) * ROUND_BYTES;
            }
            rows = (int)row_count - (int)my_row();
        }

        __device__ void advance(uint32_t stage_lines, uint32_t ring_step) {
#pragma unroll
            for (const char *&source : sources) {
                source += stage_lines * LINE_BYTES;
            }
            target += ring_step;
        }

        __device__ const char *source(int round) const {
            return sources[round / REACH] + (round % REACH - BELOW) * ROUND_BYTES;
        }

        __device__ void copy_if(bool wanted, int round) const {
            copy_piece_if(wanted, target + round * ROUND_BYTES, source(round));
        }
    };

    const gemm &p;
    block_tasks<Shape> tasks;
    uint32_t task = tasks.first;
    uint32_t stage = Shape::RING_BYTES - Shape::STAGE_BYTES;
    uint32_t stages_left; // of the task, after the current one
    bool prefetches;      // no other block is likely to have asked for the tile's weights
    operand<INPUT_ROUNDS> inputs;
    operand<WEIGHT_ROUNDS> weights;
    uint32_t factors_distance; // from the column factors to the tile's quantized weights, in bytes

    __device__ stage_copier(const gemm &of, block_tasks<Shape> own) : p(of), tasks(own) {
        const uint32_t last_stage = shared_address(block_memory()) + stage;
        inputs.target = last_stage + inputs.my_offset();
        weights.target = last_stage + (Shape::ROWS + FACTOR_LINES<Shape::BITS>)*LINE_BYTES + weights.my_offset();
        open_task();
    }

    __device__ uint32_t weight_stage_lines() const {
        return block_lines<Shape::BITS>(p.linear);
    }

    // After the block's last task there are no rows to copy.
    __device__ void open_task() {
        const bool exists = task < tasks.end;
        const slab_place place = tasks.place(p, exists ? task : 0);
        const uint2 blocks = tasks.input_blocks(p, task);
        inputs.open(p.in.halves, p.in.padded_rows, blocks.x, place.row, exists ? place.end_row - place.row : 0);
        const uint32_t first_line = FACTOR_LINES<Shape::BITS> + weight_lines<Shape::BITS>(place.column);
        weights.open(p.linear.weights, weight_stage_lines(), blocks.x, first_line, exists ? Shape::WEIGHT_LINES : 0);
        factors_distance = first_line * LINE_BYTES;
        stages_left = blocks.y;
        prefetches = exists && (place.row == 0 || (tasks.step == 1 && task == tasks.first));
    }

    // Asks L2 for the weights that lie some stages ahead in the tile. Each of a line's eight threads takes one round.
    __device__ void prefetch(uint32_t stages) const {
        const int piece = threadIdx.x % 8;
        const char *line = weights.source(0) + (stages * weight_stage_lines() + 4 * piece) * LINE_BYTES - piece * 16;
#pragma unroll
        for (int first = 0; first < WEIGHT_ROUNDS; first += 8) {
            const int round = first + piece;
            prefetch_if(prefetches && stages <= stages_left && round < WEIGHT_ROUNDS && 4 * round < weights.rows,
                        line + first * ROUND_BYTES);
        }
    }

    // Rounds [first, end) of the stage: the inputs' come first, and then the weights'.
    __device__ void copy(int first, int end) const {
        constexpr bool ALL_ALIKE = Shape::WEIGHT_LINES % (4 * WARPS) == 0; // so one test serves all
#pragma unroll
        for (int round = 0; round < INPUT_ROUNDS; round++) {
            if (round >= first && round < end) {
                inputs.copy_if(4 * round < inputs.rows, round);
            }
        }
#pragma unroll
        for (int round = 0; round < WEIGHT_ROUNDS; round++) {
            if (INPUT_ROUNDS + round >= first && INPUT_ROUNDS + round < end) {
                weights.copy_if((ALL_ALIKE ? 0 : 4 * round) < weights.rows, round);
            }
        }
        if (Shape::IS_QUANTIZED && first < end && end == ROUNDS) { // by the threads that copy the weights' first line
            copy_piece_if(weights.rows == Shape::WEIGHT_LINES, weights.target - LINE_BYTES,
                          weights.source(0) - factors_distance);
        }
    }

    // These are two functions so that the tensor cores' loop, which calls the first, has no branch.
    __device__ void next_stage() {
        const uint32_t next = Shape::stage_after(stage);
        inputs.advance(p.in.padded_rows, next - stage);
        weights.advance(weight_stage_lines(), next - stage);
        stage = next;
        stages_left--;
    }

    __device__ void next_task_if_done() {
        if (stages_left == 0) {
            task = tasks.after(p, task);
            open_task();
        }
    }

    __device__ void copy_next_stage(int first, int end) {
        next_stage();
        copy(first, end);
        next_task_if_done();
    }

    // Starts the copies into all stages but one. Where kernels overlap, the weights do not wait for the previous
    // kernel.
    __device__ void fill_ring() {
        if (KERNELS_OVERLAP) {
            stage_copier early = *this;
#pragma unroll 1
            for (int i = 0; i < Shape::STAGES - 1; i++) {
                early.copy_next_stage(INPUT_ROUNDS, ROUNDS);
            }
        }
#pragma unroll 1
        for (uint32_t i = 0; i < PREFETCH_STAGES; i++) {
            prefetch(Shape::STAGES + i);
        }
        await_previous_kernel();
#pragma unroll 1
        for (int i = 0; i < Shape::STAGES - 1; i++) {
            copy_next_stage(0, KERNELS_OVERLAP ? INPUT_ROUNDS : ROUNDS);
            copies_commit();
        }
    }
};

// After this barrier the next stage has arrived, and no warp reads the stage before it any more.
template <typename Shape> __device__ void await_stage() {
    copies_wait<Shape::STAGES - 2>();
    if (Shape::COPY_WARPS > 0) {
        block_barrier<Shape::THREADS>();
    } else {
        __syncthreads();
    }
}

// The whole work of a warp that only copies. Its addresses are ready before each barrier, since a short ring has no
// time to spare.
template <typename Shape> __device__ void copy_stages(const gemm &p, block_tasks<Shape> tasks) {
    stage_copier<Shape> copier(p, tasks);
    copier.fill_ring();
    copier.next_stage();
    await_stage<Shape>();
#pragma unroll 1
    for (uint32_t task = tasks.first; task < tasks.end; task = tasks.after(p, task)) {
#pragma unroll 1
        for (uint32_t left = tasks.input_blocks(p, task).y; left > 0; left--) {
            copier.copy(0, copier.ROUNDS);
            copies_commit();
            copier.prefetch(PREFETCH_STAGES);
            copier.next_task_if_done();
            copier.next_stage();
            await_stage<Shape>();
        }
        if (Shape::PAIRS_WARPS) {
            block_barrier<Shape::THREADS>();
        }
    }
}

constexpr int STEPS = BLOCK_COLUMNS / 16; // of a stage

// Loads the fragment of rows [16 index, 16 index + 16) after `row`. A step's pieces lie 32 bytes after those of the
// step before, but for the swizzle.
__device__ inline fragment load_from_stage(uint32_t stage, uint32_t row, uint32_t piece, int step, int index) {
    return load_fragment(((piece_address(shared_address(block_memory()), row, piece) + stage) ^ step * 32) +
                         index * 16 * LINE_BYTES);
}

// Where a warp finds its operands in a stage.
template <typename Shape> struct stage_reader {
    uint32_t my_row;
    uint32_t my_column;

    __device__ fragment inputs(uint32_t stage, int step, int slab) const {
        return load_from_stage(stage, my_row + threadIdx.x % 16, threadIdx.x / 16 % 2, step, slab);
    }
    __device__ fragment weights(uint32_t stage, int step, int part) const {
        return load_from_stage(stage, Shape::ROWS + my_column + threadIdx.x % 8 + threadIdx.x / 16 % 2 * 8,
                               threadIdx.x / 8 % 2, step, part);
    }
};

// The fragments that a warp holds, which are zeros at first. multiply() multiplies them. With LOADS, it replaces them
// meanwhile by those of one step of a stage.
//
// The tensor cores use less power while their left operand stays the same, so the outer loop is over the inputs. A very
// wide warp has no registers for two steps' weights, and loops the other way round.
template <typename Shape, bool IS_QUANTIZED = Shape::IS_QUANTIZED> struct warp_operands {
    static constexpr bool IS_WIDE = Shape::PARTS > (Shape::THREADS > 256 ? 2 : 6);
    static constexpr int OUTER = IS_WIDE ? Shape::PARTS : Shape::SLABS;
    static constexpr int INNER = IS_WIDE ? Shape::SLABS : Shape::PARTS;

    stage_reader<Shape> reader;
    fragment outer[OUTER] = {};    // each is replaced as it is used
    fragment inner[2][INNER] = {}; // for even and odd steps

    __device__ fragment load(bool is_outer, uint32_t stage, int step, int index) const {
        return is_outer == IS_WIDE ? reader.weights(stage, step, index) : reader.inputs(stage, step, index);
    }

    __device__ void load_first_step(uint32_t stage) {
#pragma unroll
        for (int i = 0; i < OUTER; i++) {
            outer[i] = load(true, stage, 0, i);
        }
#pragma unroll
        for (int j = 0; j < INNER; j++) {
            inner[0][j] = load(false, stage, 0, j);
        }
    }

    template <bool LOADS, typename Slab>
    __device__ void multiply(Slab (&slabs)[Shape::SLABS], uint32_t stage, int step) {
#pragma unroll
        for (int i = 0; i < OUTER; i++) {
            const fragment held = outer[i];
            if (LOADS) {
                outer[i] = load(true, stage, step, i);
            }
#pragma unroll
            for (int j = 0; j < INNER; j++) {
                if (LOADS && j * (OUTER - 1) / INNER == i) {
                    inner[step % 2][j] = load(false, stage, step, j);
                }
                const fragment &other = inner[(step + 1) % 2][j];
                warp_mma<Shape::TYPE>(slabs[IS_WIDE ? j : i].sums, IS_WIDE ? i : j, IS_WIDE ? other : held,
                                      IS_WIDE ? held : other);
            }
        }
    }
};

// With quantized weights, warps are tall and narrow, so that few of them unpack the same weights.
template <typename Shape> struct warp_operands<Shape, true> {
    using packed_part = quantized_part<Shape::BITS>;

    stage_reader<Shape> reader;
    fragment left[Shape::SLABS] = {};      // of the inputs. Each is replaced as it is used
    packed_part packed[Shape::PARTS] = {}; // for two steps
    group_factors factors = {};

    __device__ void load_weights(uint32_t stage, int group) {
        const char *weights = block_memory() + stage + Shape::ROWS * LINE_BYTES;
        factors = group_factors::load(weights, group);
#pragma unroll
        for (int part = 0; part < Shape::PARTS; part++) {
            packed[part] = packed_part::load(weights, reader.my_column / 16 + part, group);
        }
    }

    __device__ void load_first_step(uint32_t stage) {
        load_weights(stage, 0);
#pragma unroll
        for (int i = 0; i < Shape::SLABS; i++) {
            left[i] = reader.inputs(stage, 0, i);
        }
    }

    template <bool LOADS, typename Slab>
    __device__ void multiply(Slab (&slabs)[Shape::SLABS], uint32_t stage, int step) {
        fragment right[Shape::PARTS];
#pragma unroll
        for (int part = 0; part < Shape::PARTS; part++) {
            right[part] = packed[part].as_right((step + 1) % 2, factors.of_step[(step + 1) % 2]);
        }
        if (LOADS && step % 2 == 0) {
            load_weights(stage, step / 2);
        }
#pragma unroll
        for (int i = 0; i < Shape::SLABS; i++) {
            const fragment held = left[i];
            if (LOADS) {
                left[i] = reader.inputs(stage, step, i);
            }
#pragma unroll
            for (int part = 0; part < Shape::PARTS; part++) {
                warp_mma<Shape::TYPE>(slabs[i].sums, part, held, right[part]);
            }
        }
    }
};

// A slab's sums without an epilogue.
template <int COLUMNS> struct bare_slab {
    float sums[COLUMNS / 2] = {};
};

// A warp that multiplies, with its place in the ring.
template <typename Shape, epilogue EPILOGUE> struct gemm_warp {
    static constexpr int SLABS = Shape::SLABS;
    static constexpr int COLUMNS = Shape::WARP_COLUMNS;
    static constexpr bool COPIES = Shape::COPY_WARPS == 0;
    // A stage's copies are spread over this many steps. With two stages they must start early to arrive in time.
    static constexpr int COPY_STEPS = Shape::STAGES == 2 ? 2 : STEPS - 1;
    // The step whose loads open the loop over the stages. The compiler orders instructions only within one turn of that
    // loop, and does best with the barrier at its end, or, if the warps copy, with a step's multiplications behind it.
    static constexpr int FIRST_STEP = SLABS >= 4 || Shape::IS_QUANTIZED ? 1 : 0;

    const gemm &p;
    block_tasks<Shape> tasks;
    stage_copier<Shape> copier;
    uint32_t warp = uniform(threadIdx.x / 32);
    uint32_t my_row = warp / Shape::WARPS_ACROSS * Shape::WARP_ROWS;
    uint32_t my_column = warp % Shape::WARPS_ACROSS * COLUMNS;
    uint32_t stage = 0;
    uint32_t measured_row = UINT32_MAX; // the first of the tile whose norm's scales are in shared memory
    uint32_t parity = 0;                // of those scales, which other warps may still read while the next are written

    __device__ void enter_stage() const {
        if (COPIES) {
            await_stage<Shape>();
        } else {
            block_barrier<Shape::THREADS>();
        }
    }

    // One turn of the loop: four steps of slabs [WARP_ROWS, WARP_COLUMNS] += inputs * weights^T.
    template <typename Slab> __device__ void multiply_stage(Slab (&slabs)[SLABS], warp_operands<Shape> &operands) {
        if (COPIES) {
            copier.next_stage();
        }
#pragma unroll
        for (int i = 0; i < STEPS; i++) {
            const int step = (FIRST_STEP + i) % STEPS;
            if (COPIES && i < COPY_STEPS) {
                copier.copy(i * copier.ROUNDS / COPY_STEPS, (i + 1) * copier.ROUNDS / COPY_STEPS);
            }
            operands.template multiply<true>(slabs, stage, step);
            if (step == STEPS - 1) {
                if (COPIES) {
                    copies_commit();
                    copier.prefetch(PREFETCH_STAGES);
                }
                enter_stage();
                stage = Shape::stage_after(stage);
            }
        }
    }

    // The same over all of a task's stages. No fragments are kept for the next task, since the epilogue needs their
    // registers.
    template <typename Slab> __device__ void multiply_task(Slab (&slabs)[SLABS], uint32_t task) {
        if (task == tasks.first) {
            enter_stage();
        }
        warp_operands<Shape> operands = {{my_row, my_column}};
        if (FIRST_STEP > 0) {
            operands.load_first_step(stage);
        }
        uint32_t stages_left = tasks.input_blocks(p, task).y;
#pragma unroll 1
        do {
            uint32_t run = COPIES ? min(stages_left, copier.stages_left) : stages_left;
            stages_left -= run;
#pragma unroll 1
            do {
                multiply_stage(slabs, operands);
            } while (--run > 0);
            if (COPIES) {
                copier.next_task_if_done();
            }
        } while (stages_left > 0);
        if (FIRST_STEP == 0) {
            operands.template multiply<false>(slabs, stage, 0);
        }
    }

    __device__ float2 *norm_scales() const {
        return (float2 *)(block_memory() + Shape::RING_BYTES) + parity * Shape::ROWS / 2;
    }

    // Waits for the previous kernel, and works out any norm's scales unless the tile before had the same rows.
    __device__ void await_inputs(slab_place tile) {
        constexpr int LOADS_AT_ONCE = Shape::TYPE == OPERANDS_BF16 ? 20 : 8;
        await_previous_kernel();
        if (p.linear.normalizes && tile.row != measured_row) {
            measured_row = tile.row;
            parity ^= 1;
            share_norm_scales<LOADS_AT_ONCE, Shape::WARPS>(p, norm_scales(), warp, tile.row, tile.end_row);
        }
    }

    // A quantized kernel's epilogue. The slabs move up in the registers, so that all of them run the same code.
    template <int WIDTH>
    __device__ void finish_in_turn(bare_slab<WIDTH> (&slabs)[SLABS], uint32_t task, slab_place place) const {
        constexpr int SUMS = SLABS * WIDTH / 2;
        constexpr int WARPS_JOINED = WIDTH / COLUMNS;
        static_assert(Shape::WARPS / WARPS_JOINED <= MAX_SPLIT_WARPS);
        const partial_sums<Shape::ROWS * Shape::COLUMNS, SUMS> partials = {p.split_scratch, warp / WARPS_JOINED};
        const uint32_t splits = p.linear.splits;
        if (splits > 1 && !partials.join((float(&)[SUMS])slabs, task % splits, splits, tasks.are_side_by_side(p))) {
            return;
        }
        const float2 *scales = norm_scales() + my_row / 2;
        place.end_row = min(place.end_row, place.row + Shape::WARP_ROWS);
#pragma unroll 1
        for (; place.has_rows(); place.row += 16, scales += 8) {
            finish_quantized<WIDTH>(p, place, scales, [&](int i) { return slabs[0].sums[i]; });
#pragma unroll
            for (int i = 1; i < SLABS; i++) {
                slabs[i - 1] = slabs[i];
            }
        }
    }

    // The same where two warps share a group of columns.
    __device__ void finish_in_pairs(bare_slab<COLUMNS> (&slabs)[SLABS], uint32_t task, slab_place place) const {
        constexpr int SUMS = COLUMNS / 2; // of a slab
        float *passed = (float *)(block_memory() + Shape::RING_BYTES + Shape::SCALES_BYTES) +
                        warp / 2 * SLABS * SUMS * 32 + threadIdx.x % 32;
        if (warp % 2 == 1) {
#pragma unroll
            for (int i = 0; i < SLABS * SUMS; i++) {
                passed[32 * i] = slabs[i / SUMS].sums[i % SUMS];
            }
        }
        block_barrier<Shape::THREADS>();
        if (warp % 2 == 0) {
            bare_slab<GROUP_COLUMNS> joined[SLABS];
#pragma unroll
            for (int i = 0; i < SLABS * SUMS; i++) {
                joined[i / SUMS].sums[i % SUMS] = slabs[i / SUMS].sums[i % SUMS];
                joined[i / SUMS].sums[SUMS + i % SUMS] = passed[32 * i];
            }
            finish_in_turn(joined, task, place);
        }
    }

    // Multiplies and finishes the warp's share of a task.
    __device__ void run_task(uint32_t task) {
        const slab_place tile = tasks.place(p, task);
        const slab_place place = {tile.row + my_row, tile.end_row, tile.column + my_column};
        if constexpr (Shape::IS_QUANTIZED) {
            bare_slab<COLUMNS> slabs[SLABS];
            await_inputs(tile);
            multiply_task(slabs, task);
            if constexpr (Shape::PAIRS_WARPS) {
                finish_in_pairs(slabs, task, place);
            } else {
                finish_in_turn(slabs, task, place);
            }
        } else {
            // A small tile has registers for all that its epilogue fetches. A large one has some once it has
            // multiplied.
            constexpr int GROUPS = COLUMNS / GROUP_COLUMNS;
            constexpr bool IS_SMALL = SLABS * GROUPS <= 2;
            constexpr int FETCHED = IS_SMALL                                                     ? SLABS
                                    : EPILOGUE == EPILOGUE_RESIDUAL && GROUPS <= 2 && SLABS <= 4 ? 2
                                                                                                 : 1;
            slab<Shape::TYPE, EPILOGUE, COLUMNS, (GROUPS < 3 ? GROUPS : 3)> slabs[SLABS];
#pragma unroll
            for (int i = 0; i < SLABS; i++) {
                slabs[i].look_ahead(p, place.below(16 * i));
            }
            if (IS_SMALL && EPILOGUE != EPILOGUE_RESIDUAL) {
                fetch_slabs<16, FETCHED>(p, slabs, place);
            }
            await_inputs(tile);
            if (IS_SMALL && EPILOGUE == EPILOGUE_RESIDUAL) {
                fetch_slabs<16, FETCHED>(p, slabs, place);
            }
            multiply_task(slabs, task);
            if (!IS_SMALL) {
                fetch_slabs<16, FETCHED>(p, slabs, place);
            }
#pragma unroll
            for (int i = 0; i < SLABS && p.linear.normalizes; i++) {
                slabs[i].scales = norm_scales()[my_row / 2 + 8 * i + threadIdx.x % 32 / 4];
            }
            finish_slabs<16, FETCHED>(p, slabs, place);
        }
    }

    __device__ void run() {
        if (COPIES) {
            copier.fill_ring();
        }
#pragma unroll 1
        for (uint32_t task = tasks.first; task < tasks.end; task = tasks.after(p, task)) {
            run_task(task);
        }
    }
};

template <typename Shape, enum epilogue EPILOGUE>
__global__ __launch_bounds__(Shape::THREADS, Shape::RESIDENT) void gemm_kernel(const __grid_constant__ gemm p) {
    let_next_kernel_start();
    const block_tasks<Shape> tasks(p);
    if (tasks.first >= tasks.end) {
        await_previous_kernel();
    } else if (Shape::COPY_WARPS > 0 && uniform(threadIdx.x / 32) >= Shape::WARPS) {
        copy_stages(p, tasks);
    } else {
        gemm_warp<Shape, EPILOGUE>{p, tasks, {p, tasks}}.run();
    }
}

template <enum operand_type TYPE, int BITS = 16> struct portable_tiling {
    template <int ROWS, int COLUMNS, int WARP_ROWS, int WARP_COLUMNS, int COPY_WARPS, int RESIDENT>
    static constexpr tiling make(const char *name) {
        return tiling_of<shape<TYPE, BITS, ROWS, COLUMNS, WARP_ROWS, WARP_COLUMNS, COPY_WARPS, RESIDENT>>::named(name);
    }
};

} // namespace
