// A chunk's inputs to DeltaNet, from the batch or from a saved tail: the convolution of Q, K and V, and the gates. Both
// also save the chunk's own tail.
#pragma once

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

// In shared memory.
struct chunk_window {
    row_source rows[CHUNK_WINDOW];
    chunk piece;

    __device__ static uint16_t *tail_row(const device_mixer &mixer, int slot, uint32_t place) {
        const slot_shape shape(mixer.heads, mixer.key_heads);
        return (uint16_t *)((char *)mixer.pool + slot * shape.bytes + shape.states_bytes) + place * shape.tail_width;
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

// One head's 128 channels. Sixteen lanes hold a row, and each thread has a run of tokens.
struct convolution {
    static constexpr int RUN = CHUNK_TOKENS / (CHUNK_THREADS / DELTA_PIECES);

    uint32_t column;
    float4 half_taps[8]; // SiLU(2 h) is h + h tanh(h)
    uint4 inputs[RUN + CHUNK_HISTORY];

    __device__ static uint32_t first_token() {
        return threadIdx.x / DELTA_PIECES * RUN;
    }

    // It waits for the kernel before.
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
            const float4 bits = load_if(row.line, (const float4 *)row.piece(column));
            inputs[i] = (const uint4 &)bits;
        }
#pragma unroll
        for (float4 &taps : half_taps) {
            taps = {taps.x / 2, taps.y / 2, taps.z / 2, taps.w / 2};
        }
    }

    // A whole chunk leaves only the convolution's history.
    __device__ void save(const device_mixer &mixer, const chunk_window &window) const {
        const int first = window.filled() == CHUNK_TOKENS ? CHUNK_TOKENS : 0;
        const uint32_t count = CHUNK_HISTORY + window.filled() - first;
        const int width = (int)slot_shape(mixer.heads, mixer.key_heads).tail_width;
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
        return slot_shape(mixer.heads, mixer.key_heads).channels + gate * mixer.heads + head;
    }

    // It waits for the kernel before.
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

    // A snapshot keeps them only for a chunk that will be replayed.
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
            mixes.first_row = piece.first_token;
            mixes.state_in = piece.state_in;
            mixes.save = piece.save;
        }
    }
};
