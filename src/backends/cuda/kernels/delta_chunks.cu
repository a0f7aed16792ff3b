// The part of DeltaNet that needs no state, for all chunks at once. A key block convolves one key head's K and Q, and
// then works out T and P for the value heads that share them. A value block only convolves one head's V.
#include "backends/cuda/kernels/delta_inputs.cuh"

namespace {

constexpr int WARPS = CHUNK_THREADS / 32; // and bands of 16 tokens
constexpr int DIAGONAL_STRIDE = 20;

struct workspace {
    chunk_keys lines;
    char squares[BLOCK_BYTES];                  // -L under the diagonal, and on it the inverses
    float diagonal[WARPS][16][DIAGONAL_STRIDE]; // of -L
    head_gates gates[WARPS];
    chunk_window window;
};

// Along y, the key blocks come first, since they take longest.
struct roles {
    uint32_t heads_in_block; // at most WARPS
    uint32_t blocks_per_key_head;
};

// `head` counts through Q, K and V. A head of V goes to `values`, and the others to `lines` and, if wanted, `keys`.
__device__ void convolve(const mixing &m, const chunk_window &window, uint32_t head, char *lines, char *keys,
                         value_group *values, bool is_owner) {
    const convolution run(m.mixer, window, head);
    const uint32_t piece = threadIdx.x % DELTA_PIECES;
    if (is_owner && window.piece.save != CHUNK_NONE) {
        run.save(m.mixer, window);
    }
    if (values) {
#pragma unroll
        for (int i = 0; i < run.RUN; i++) {
            *(uint4 *)((char *)&values[piece / 4] + value_group::offset(run.first_token() + i, piece)) =
                pack_octet(run.at(i), OPERANDS_FP16);
        }
        return;
    }
#pragma unroll
    for (int i = 0; i < run.RUN; i++) {
        const octet x = run.at(i);
        const float scale = rsqrtf(sum_over_lanes<DELTA_PIECES>(sum_and_squares(x).y) + 1e-6F);
        const uint32_t offset = piece / 8 * BLOCK_BYTES + (run.first_token() + i) * LINE_BYTES + piece_offset(i, piece);
        const uint4 bits = pack_octet(x, OPERANDS_FP16, scale);
        *(uint4 *)(lines + offset) = bits;
        store_if(is_owner, (uint4 *)(keys + offset), bits);
    }
}

// Where value `i` of a thread's eight lies in its square.
__device__ uint32_t row_of(int i) {
    return threadIdx.x % 32 / 4 + i / 2 % 2 * 8;
}

__device__ uint32_t column_of(int i) {
    return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
}

// `lines` may be in shared memory or not.
__device__ void store_square(char *lines, uint32_t line, uint32_t step, const fragment &square) {
    char *mine = lines + (line + row_of(0)) * LINE_BYTES + threadIdx.x % 4 * 4;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        *(uint32_t *)(mine + i % 2 * 8 * LINE_BYTES + piece_offset(row_of(0), 2 * step + i / 2)) = square.at[i];
    }
}

__device__ void store_square(chunk_mixes &mixes, square_place place, const fragment &square) {
    store_square(mixes.triangles, place.line, place.step, square);
}

// Calls `take(part, square)` with each square of one band of rows * K^T * D, up to the diagonal.
template <typename Take>
__device__ void compare_tokens(const char *rows, const workspace &work, const head_gates &gates, uint32_t band,
                               Take take) {
    fragment left[DELTA_HEAD / 16];
#pragma unroll
    for (int step = 0; step < DELTA_HEAD / 16; step++) {
        left[step] = load_left(shared_address(rows) + step / 4 * BLOCK_BYTES, 16 * band, step % 4);
    }
    const float decays[2] = {gates.decay[16 * band + row_of(0)], gates.decay[16 * band + row_of(2)]};
#pragma unroll 1
    for (uint32_t part = 0; part <= band; part++) {
        float sums[8] = {};
#pragma unroll
        for (int step = 0; step < DELTA_HEAD / 16; step++) {
            warp_product(sums, 0, left[step],
                         load_right(shared_address(work.lines.keys) + step / 4 * BLOCK_BYTES, 16 * part, step % 4));
        }
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const float decayed = sums[i] * fast_exp2(decays[i / 2 % 2] - gates.decay[16 * part + column_of(i)]);
            sums[i] = part < band || column_of(i) <= row_of(i) ? decayed : 0;
        }
        take(part, sums);
    }
}

// The warp's square on the diagonal, by forward substitution in FP32, a column to a lane.
__device__ void invert_square(workspace &work, uint32_t band) {
    const uint32_t lane = threadIdx.x % 32;
    float column[16];
    __syncwarp();
#pragma unroll
    for (int row = 0; row < 16; row++) {
        column[row] = row == lane % 16;
#pragma unroll
        for (int i = 0; i < row; i++) {
            column[row] = fmaf(work.diagonal[band][row][i], column[i], column[row]);
        }
    }
#pragma unroll
    for (int row = 0; row < 8; row++) {
        char *line = work.squares + (16 * band + lane / 16 * 8 + row) * LINE_BYTES;
        ((__half *)(line + piece_offset(row, 2 * band + lane / 8 % 2)))[lane % 8] =
            __float2half_rn(lane < 16 ? column[row] : column[8 + row]);
    }
}

// The inverse X has X[i][j] = (the sum over j < k <= i of X[i][k] * -L[k][j]) * X[j][j], in squares. So a warp needs no
// other band of it, and goes leftwards from the diagonal.
__device__ void solve_band(chunk_mixes &mixes, const workspace &work, const head_gates &gates, uint32_t band) {
    const uint32_t squares = shared_address(work.squares);
    fragment row[WARPS];
#pragma unroll
    for (int part = WARPS - 1; part >= 0; part--) {
        row[part] = {};
        if (part == band) {
            row[part] = load_left(squares, 16 * part, part);
        } else if (part < band) {
            float gathered[8] = {};
            float solved[8] = {};
#pragma unroll
            for (int k = part + 1; k < WARPS && k <= band; k++) {
                warp_product(gathered, 0, row[k], load_right_transposed(squares, 16 * k, part));
            }
            warp_product(solved, 0, as_left(gathered, 0), load_right_transposed(squares, 16 * part, part));
            row[part] = as_left(solved, 0);
        }
        if (part <= (band | 1)) { // the layout has zeros there
            fragment weighted;
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float2 pair = __half22float2(*(const __half2 *)&row[part].at[i]);
                const float2 betas = *(const float2 *)&gates.beta[16 * part + column_of(2 * i)];
                weighted.at[i] = pack_halves(pair.x * betas.x, pair.y * betas.y);
            }
            store_square(mixes, square_place(TRIANGLE_SOLVE, band, part), weighted);
        }
    }
}

// A warp has one band of T, and the band of P that evens out its work.
__device__ void mix_head(chunk_mixes &mixes, workspace &work, const head_gates &gates) {
    const uint32_t band = uniform(threadIdx.x / 32);
    const float betas[2] = {gates.beta[16 * band + row_of(0)], gates.beta[16 * band + row_of(2)]};
#pragma unroll 1
    for (int which = TRIANGLE_SOLVE; which <= TRIANGLE_ATTEND; which++) { // one copy of the code, which is cold
        const bool solves = which == TRIANGLE_SOLVE;
        const uint32_t my_band = solves ? band : WARPS - 1 - band;
        compare_tokens(solves ? work.lines.keys : work.lines.queries, work, gates, my_band,
                       [&](uint32_t part, float(&square)[8]) {
                           if (!solves) {
                               store_square(mixes, square_place(TRIANGLE_ATTEND, my_band, part), as_left(square, 0));
                               return;
                           }
#pragma unroll
                           for (int i = 0; i < 8; i++) {
                               square[i] *= -betas[i / 2 % 2];
                           }
                           if (part < band) {
                               store_square(work.squares, 16 * band, part, as_left(square, 0));
                               return;
                           }
#pragma unroll
                           for (int i = 0; i < 8; i++) {
                               work.diagonal[band][row_of(i)][column_of(i)] = square[i];
                           }
                       });
    }
    invert_square(work, band);
    __syncthreads();
    solve_band(mixes, work, gates, band);
}

__global__ __launch_bounds__(CHUNK_THREADS, 4) void prepare_chunks(const __grid_constant__ mixing m, roles split) {
    workspace &work = *(workspace *)block_memory();
    let_next_kernel_start();
    const uint32_t count = __ldg(&m.batch.header->chunks);
    const delta_scratch scratch(m.mixer);
    const uint32_t key_heads = m.mixer.key_heads;
    const uint32_t sharers = m.mixer.heads / key_heads;
    const uint32_t key_blocks = key_heads * split.blocks_per_key_head;
    const bool has_keys = blockIdx.y < key_blocks;
    const uint32_t key_head = blockIdx.y / split.blocks_per_key_head;
    const uint32_t skipped = blockIdx.y % split.blocks_per_key_head * split.heads_in_block;
    const uint32_t first_head = has_keys ? key_head * sharers + skipped : blockIdx.y - key_blocks;
    const uint32_t heads = has_keys ? min(split.heads_in_block, sharers - skipped) : 1;
    const uint32_t warp = uniform(threadIdx.x / 32);
#pragma unroll 1
    for (uint32_t index = blockIdx.x; index < count; index += gridDim.x) {
        chunk_values *values = &scratch.values[index * m.mixer.heads + first_head];
        work.window.load(m, m.batch.chunks[index]);
        __syncthreads();
        const gate_inputs gates(m.mixer, work.window, first_head + min(warp, heads - 1));
#pragma unroll 1
        for (uint32_t part = has_keys ? 0 : 2, end = has_keys ? 2 : 3; part < end; part++) {
            const uint32_t offset = part * sizeof work.lines.queries;
            convolve(m, work.window, part * key_heads + (has_keys ? key_head : first_head),
                     (char *)&work.lines + offset, (char *)&scratch.keys[index * key_heads + key_head] + offset,
                     has_keys ? nullptr : values->values, !has_keys || skipped == 0);
        }
        if (has_keys && warp < heads) {
            gates.save(m.mixer, work.window, first_head + warp);
            gates.work_out(work.gates[warp], values[warp].mixes, work.window.piece);
        }
#pragma unroll 1
        for (uint32_t i = 0; has_keys && i < heads; i++) {
            __syncthreads();
            mix_head(values[i].mixes, work, work.gates[i]);
        }
        __syncthreads();
    }
    if (blockIdx.x == 0) { // blocks with nothing to do make room at once
        await_previous_kernel();
    }
}

} // namespace

cudaError_t delta_chunks_init(unsigned lone_shared_bytes) {
    return allow_shared_memory(prepare_chunks, max((unsigned)sizeof(workspace), lone_shared_bytes));
}

// While there are multiprocessors to spare, each value head has a key block of its own. That changes no bit.
cudaError_t launch_delta_chunks(const mixing &m, const struct launch &launch) {
    const unsigned sharers = m.mixer.heads / m.mixer.key_heads;
    const bool has_room = m.mixer.heads * count_steps(launch.rows, CHUNK_TOKENS) <= launch.multiprocessors;
    const unsigned heads_in_block = has_room ? 1 : min(sharers, (unsigned)WARPS);
    const roles split = {heads_in_block, count_steps(sharers, heads_in_block)};
    const dim3 grid(likely_tiles(launch.rows), m.mixer.key_heads * split.blocks_per_key_head + m.mixer.heads);
    const size_t bytes = spreading_bytes(sizeof(workspace), count_steps(launch.rows, CHUNK_TOKENS) * grid.y, launch);
    return launch_kernel(prepare_chunks, grid, CHUNK_THREADS, bytes, 1, launch, m, split);
}
