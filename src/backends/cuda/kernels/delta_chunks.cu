// The part of DeltaNet that needs no state, for all chunks at once: in [tokens, mixer_inputs] to delta_scratch. A key
// block convolves one key head's K and Q, and then computes T and P [64, 64] for the value heads that share them. A
// value block only convolves one head's V.
#include "backends/cuda/kernels/delta.cuh"

constexpr int CHUNK_THREADS = 128;

// A row of the chunk's window. A tail's row is one whose blocks follow one another, with no swizzle.
struct alignas(16) row_source {
    const char *line; // NULL for zeros
    uint32_t block_bytes;
    uint32_t swizzle;

    __device__ const char *piece(uint32_t column) const {
        return line + (size_t)(column / BLOCK_COLUMNS) * block_bytes + piece_offset(swizzle, column / 8);
    }
};

// A chunk and the addresses of its input rows, in shared memory.
struct chunk_window {
    row_source rows[CHUNK_WINDOW];
    chunk piece;

    __device__ static uint16_t *tail_row(const device_mixer &mixer, int state_id, uint32_t place) {
        const state_shape shape(mixer.heads, mixer.key_heads);
        return (uint16_t *)((char *)mixer.pool + state_id * shape.bytes + shape.states_bytes) +
               place * shape.tail_width;
    }

    // The whole block calls this, between barriers.
    __device__ void load(const mixing &m, const chunk &from) {
        if (threadIdx.x < sizeof(chunk) / sizeof(uint32_t)) {
            ((uint32_t *)&piece)[threadIdx.x] = __ldg((const uint32_t *)&from + threadIdx.x);
        }
        if (threadIdx.x < CHUNK_WINDOW) {
            const int source = from.sources[threadIdx.x];
            const char *saved = (const char *)tail_row(m.mixer, max(from.tail_in, 0), threadIdx.x);
            rows[threadIdx.x] = source >= 0 ? row_source{line_at(m.in.halves, 0, 0, source),
                                                         m.in.padded_rows * LINE_BYTES, (uint32_t)source}
                                            : row_source{source == CHUNK_NONE ? nullptr : saved, LINE_BYTES, 0};
        }
    }

    __device__ uint32_t filled() const {
        return piece.lead + piece.count;
    }
};

// Convolves one head's 128 channels. Sixteen lanes hold a row, and each thread has a run of tokens.
struct convolution {
    static constexpr int RUN = CHUNK_TOKENS / (CHUNK_THREADS / DELTA_PIECES);

    uint32_t column;
    float4 half_taps[8]; // SiLU(2 h) is h + h tanh(h)
    uint4 inputs[RUN + CHUNK_HISTORY];

    __device__ static uint32_t first_token() {
        return threadIdx.x / DELTA_PIECES * RUN;
    }

    // The constructor waits for the previous kernel.
    __device__ convolution(const device_mixer &mixer, const chunk_window &window, uint32_t head)
        : column(head * DELTA_HEAD + threadIdx.x % DELTA_PIECES * 8) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            half_taps[i] = __ldg((const float4 *)mixer.convolution + column + i);
        }
        await_previous_kernel();
#pragma unroll
        for (int i = 0; i < RUN + CHUNK_HISTORY; i++) {
            const row_source row = window.rows[first_token() + i];
            inputs[i] = load_if(row.line, (const uint4 *)row.piece(column));
        }
#pragma unroll
        for (float4 &taps : half_taps) {
            taps = {taps.x / 2, taps.y / 2, taps.z / 2, taps.w / 2};
        }
    }

    // Saves the tail. After a whole chunk, that is only the convolution's history.
    __device__ void save(const device_mixer &mixer, const chunk_window &window) const {
        const int first = window.filled() == CHUNK_TOKENS ? CHUNK_TOKENS : 0;
        const uint32_t count = CHUNK_HISTORY + window.filled() - first;
        const int width = (int)state_shape(mixer.heads, mixer.key_heads).tail_width;
        uint16_t *tail = chunk_window::tail_row(mixer, window.piece.save, 0) + column;
#pragma unroll
        for (int i = 0; i < RUN + CHUNK_HISTORY; i++) {
            const int place = (int)first_token() + i - first;
            store_if((uint32_t)place < count && (i >= CHUNK_HISTORY || first_token() == 0),
                     (uint4 *)(tail + place * width), inputs[i]);
        }
    }

    __device__ octet at(int token) const {
        octet u[CHUNK_HISTORY + 1];
#pragma unroll
        for (int i = 0; i <= CHUNK_HISTORY; i++) {
            u[i] = widen(inputs[token + i], DTYPE_BF16);
        }
        octet x;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const float4 taps = half_taps[i];
            const float half =
                fmaf(taps.w, u[3].at[i], fmaf(taps.z, u[2].at[i], fmaf(taps.y, u[1].at[i], taps.x * u[0].at[i])));
            x.at[i] = fmaf(half, fast_tanh(half), half);
        }
        return x;
    }
};

struct head_gates {
    float decay[CHUNK_TOKENS]; // G, in powers of two
    float beta[CHUNK_TOKENS];
};

// A warp works out one value head's gates, two tokens to a lane.
struct gate_inputs {
    uint16_t bits[2][2]; // for each token, a and b
    float log_decay;
    float step_bias;

    __device__ static uint32_t in_tail(const device_mixer &mixer, uint32_t head, int gate) {
        return state_shape(mixer.heads, mixer.key_heads).channels + gate * mixer.heads + head;
    }

    // The constructor waits for the previous kernel.
    __device__ gate_inputs(const device_mixer &mixer, const chunk_window &window, uint32_t head)
        : log_decay(__ldg(mixer.log_decay + head)), step_bias(__ldg(mixer.step_bias + head)) {
        await_previous_kernel();
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint32_t place = CHUNK_HISTORY + threadIdx.x % 32 * 2 + i / 2;
            const row_source row = window.rows[place];
            const uint32_t column =
                in_tail(mixer, head, i % 2) + (window.piece.sources[place] >= 0 ? mixer.heads * DELTA_HEAD : 0);
            bits[i / 2][i % 2] = row.line ? __ldcg((const uint16_t *)row.piece(column) + column % 8) : 0;
        }
    }

    // A recurrent state keeps the gates only for a partial chunk, which will be replayed.
    __device__ void save(const device_mixer &mixer, const chunk_window &window, uint32_t head) const {
        if (window.piece.save != CHUNK_NONE && window.filled() < CHUNK_TOKENS) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const uint32_t place = CHUNK_HISTORY + threadIdx.x % 32 * 2 + i / 2;
                chunk_window::tail_row(mixer, window.piece.save, place)[in_tail(mixer, head, i % 2)] =
                    bits[i / 2][i % 2];
            }
        }
    }

    __device__ void work_out(head_gates &gates, chunk_mixes &mixes, const chunk &piece) const {
        const uint32_t lane = threadIdx.x % 32;
        const float rate = -LOG2_E * expf(log_decay);
        float decays[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const float step = __uint_as_float(bits[i][0] << 16) + step_bias;
            decays[i] = rate * (step > 20 ? step : log1pf(expf(step)));
            gates.beta[2 * lane + i] = sigmoid(__uint_as_float(bits[i][1] << 16));
        }
        float through = decays[0] + decays[1];
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
            const float earlier = __shfl_up_sync(ALL_LANES, through, distance);
            through += lane >= distance ? earlier : 0;
        }
        const float before = __shfl_up_sync(ALL_LANES, through, 1);
        const float whole = __shfl_sync(ALL_LANES, through, 31);
        const float sums[2] = {(lane > 0 ? before : 0) + decays[0], through};
#pragma unroll
        for (int i = 0; i < 2; i++) {
            gates.decay[2 * lane + i] = sums[i];
            mixes.from_start[2 * lane + i] = fast_exp2(sums[i]);
            mixes.to_end[2 * lane + i] = fast_exp2(whole - sums[i]);
        }
        if (lane == 0) {
            mixes.lead = piece.lead;
            mixes.count = piece.count;
            mixes.first_token = piece.first_token;
            mixes.state_in = piece.state_in;
            mixes.save = piece.save;
        }
    }
};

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

// How the grid's y is split. The key blocks come first, since they take longest.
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
            warp_mma(sums, 0, left[step],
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

// Inverts the warp's square on the diagonal, by forward substitution in FP32, a column to a lane.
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
                warp_mma(gathered, 0, row[k], load_right_transposed(squares, 16 * k, part));
            }
            warp_mma(solved, 0, as_left(gathered, 0), load_right_transposed(squares, 16 * part, part));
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
