// What the kernels of a decoder's attention share: the KV blocks' layout, and a chunk's queries and results. A gated
// head rotates its first GATED_ROTARY_SIZE values, and an ungated one all of them.
#pragma once

#include "backends/cuda/kernels/softmax.cuh"

// A KV block is [key heads][keys, values][TILE_BYTES].
template <int HEAD> constexpr int TILE_BYTES = HEAD / BLOCK_COLUMNS *BLOCK_BYTES;

// A thread's registers hold the sums of at most 256 columns of V, so two thread blocks share a wider head.
template <int HEAD> constexpr int SPLITS = HEAD > 256 ? 2 : 1;
template <int HEAD> constexpr int SPLIT_COLUMNS = HEAD / SPLITS<HEAD>;

template <int HEAD> __device__ char *keys_at(const device_mixer &mixer, uint32_t kv_block, uint32_t key_head) {
    return (char *)mixer.pool + ((size_t)kv_block * mixer.key_heads + key_head) * 2 * TILE_BYTES<HEAD>;
}

// Returns a token's position, and its grid_place as one word, which is 0 for text.
__device__ inline uint2 load_position(const device_batch &batch, uint32_t token) {
    return {(uint32_t)batch.positions[token], ((const uint32_t *)batch.places)[token]};
}

// One token's query or key in one head, spread over LANES neighbouring lanes. In a gated head a lane has one octet, and
// lanes 0 to 3 rotate with lanes 4 to 7. In an ungated head a lane has the two octets that rotate with each other.
template <int HEAD, bool GATED> struct head_row {
    static constexpr int PARTS = GATED ? 1 : 2;
    static constexpr int LANES = HEAD / 8 / PARTS;
    static constexpr int ROWS = 32 / LANES; // in a warp
    static constexpr int ROTARY = GATED ? GATED_ROTARY_SIZE : HEAD;
    static constexpr int QUERY_STEP = GATED ? 2 * HEAD : HEAD; // columns from one query head to the next

    uint4 raw[PARTS];
    octet angles[2];

    __device__ static uint32_t my_octet(int part) {
        return part * LANES + threadIdx.x % LANES;
    }

    // Returns where a tile keeps one of this lane's octets of a row.
    __device__ static uint32_t my_offset(uint32_t row, int part) {
        return my_octet(part) / 8 * BLOCK_BYTES + row * LINE_BYTES + piece_offset(row, my_octet(part));
    }

    // Returns the factor of an RMS norm without weights.
    __device__ static float inverse_rms(const octet (&x)[PARTS], float epsilon) {
        float squares = sum_over_lanes<LANES>(sum_and_squares(x[0]).y);
        if (PARTS > 1) {
            squares += sum_over_lanes<LANES>(sum_and_squares(x[PARTS - 1]).y);
        }
        return rsqrtf(fmaf(squares, 1.0F / HEAD, epsilon));
    }

    // This lane's share of a norm, which does nothing if it has no weights.
    struct norm {
        octet gains[PARTS];
        bool is_set;

        __device__ norm(const device_mixer &mixer, const float *weights) : is_set(weights != nullptr) {
#pragma unroll
            for (int part = 0; part < PARTS; part++) {
                gains[part] = is_set ? load_constants(weights + my_octet(part) * 8) : octet{};
#pragma unroll
                for (float &gain : gains[part].at) {
                    gain += !is_set || mixer.head_norm == NORM_RMS_PLUS_ONE ? 1 : 0;
                }
            }
        }
    };

    head_row() = default;

    __device__ head_row(const activations &in, const device_mixer &mixer, uint32_t row, uint32_t column,
                        uint2 position) {
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            raw[part] = __ldcg(piece_at(in, row, column + my_octet(part) * 8));
        }
        const uint32_t first_pair = threadIdx.x % (ROTARY / 16) * 8;
        const float *table = mixer.rotary + (size_t)position.x * ROTARY + 2 * first_pair;
        angles[0] = load_constants(table);
        angles[1] = load_constants(table + 8);
        if (position.y != 0) {
#pragma unroll
            for (uint32_t i = 0; i < 8; i++) {
                const uint32_t pair = first_pair + i;
                const uint32_t further = pair % 3 == 1 && pair < 3 * mixer.row_pairs      ? position.y & 0xFFFF
                                         : pair % 3 == 2 && pair < 3 * mixer.column_pairs ? position.y >> 16
                                                                                          : 0;
                const float2 angle = __ldg((const float2 *)(table + further * ROTARY) + i);
                angles[i / 4].at[i % 4 * 2] = angle.x;
                angles[i / 4].at[i % 4 * 2 + 1] = angle.y;
            }
        }
    }

    // Gives this lane's octets in FP16. The whole warp calls this.
    __device__ void normalize_and_rotate(uint4 (&out)[PARTS], const norm &by, float epsilon) const {
        const uint32_t lane = threadIdx.x % 32;
        octet x[PARTS];
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            x[part] = widen(raw[part], DTYPE_BF16);
        }
        const float scale = by.is_set ? inverse_rms(x, epsilon) : 1;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const float *angle = &angles[i / 4].at[i % 4 * 2];
            const float mine = x[0].at[i] * scale * by.gains[0].at[i];
            if constexpr (GATED) {
                const float other = __shfl_xor_sync(ALL_LANES, mine, 4);
                x[0].at[i] = lane < 8 ? fmaf(mine, angle[0], (lane < 4 ? -other : other) * angle[1]) : mine;
            } else {
                const float other = x[1].at[i] * scale * by.gains[1].at[i];
                x[0].at[i] = fmaf(mine, angle[0], -other * angle[1]);
                x[1].at[i] = fmaf(other, angle[0], mine * angle[1]);
            }
        }
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            out[part] = pack_octet(x[part], OPERANDS_FP16);
        }
    }
};

// Up to 64 queries that attend together: a chunk's new tokens or, in a mixer that shares KV blocks, one read token.
struct query_chunk {
    uint32_t first_row;   // in the mixer's buffers
    uint32_t first_token; // in the batch
    uint32_t count;
    uint32_t start;       // the first one's index in its path
    uint32_t path_length; // as in struct chunk
    uint32_t first_block; // likewise

    __device__ query_chunk(const mixing &m, uint32_t number) {
        const chunk *piece = m.batch.chunks + number;
        first_token = m.mixer.shares_kv ? m.batch.reads[number] : piece->first_token;
        if (m.mixer.shares_kv) {
            piece = m.batch.chunks;
            for (uint32_t left = m.batch.header->chunks; left > 1; left -= left / 2) {
                piece += piece[left / 2].first_token <= first_token ? left / 2 : 0;
            }
        }
        first_row = m.mixer.shares_kv ? number : first_token;
        count = m.mixer.shares_kv ? 1 : piece->count;
        start = piece->index * CHUNK_TOKENS + piece->lead + (first_token - piece->first_token);
        path_length = piece->path_length;
        first_block = piece->first_block;
    }

    // These return the indexes, within the path, of the first and the last KV block that the queries see.
    __device__ uint32_t first_seen(uint32_t window) const {
        return window && start >= window ? (start + 1 - window) / CHUNK_TOKENS : 0;
    }
    __device__ uint32_t last_seen() const {
        return (path_length ? path_length - 1 : start) / CHUNK_TOKENS;
    }
};

__device__ inline uint32_t count_query_chunks(const mixing &m) {
    return __ldg(m.mixer.shares_kv ? &m.batch.header->rows[ROWS_READS] : &m.batch.header->chunks);
}

// Says whether anything reads the results of these queries. The whole warp calls this.
__device__ inline bool is_used(const mixing &m, const query_chunk &piece) {
    if (!m.mixer.feeds_reads) {
        return true;
    }
    bool has_read = false;
    for (uint32_t i = threadIdx.x % 32, count = __ldg(&m.batch.header->rows[ROWS_READS]); i < count; i += 32) {
        has_read |= __ldg(m.batch.reads + i) - piece.first_token < piece.count;
    }
    return __any_sync(ALL_LANES, has_read);
}

// Four warps take a chunk's queries of one head, 16 each.
__device__ inline uint32_t my_first_query() {
    return threadIdx.x / 32 % 4 * 16;
}

// Writes the warp's 16 normalised and rotated queries to shared memory. Those past the chunk's end repeat the last.
template <int HEAD, bool GATED>
__device__ void stage_queries(char *queries, const mixing &m, const query_chunk &piece, uint32_t head) {
    using row = head_row<HEAD, GATED>;
    constexpr int AT_ONCE = GATED ? 8 : HEAD > 128 ? 4 : 2;
    const typename row::norm norm(m.mixer, m.mixer.query_norm);
    const uint2 mine =
        load_position(m.batch, piece.first_token + min(my_first_query() + threadIdx.x % 16, piece.count - 1));
#pragma unroll 1
    for (uint32_t done = 0; done < 16; done += AT_ONCE * row::ROWS) {
        const uint32_t first = done + threadIdx.x % 32 / row::LANES;
        row rows[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const uint32_t query = first + i * row::ROWS;
            const uint2 position = {__shfl_sync(ALL_LANES, mine.x, query), __shfl_sync(ALL_LANES, mine.y, query)};
            rows[i] = row(m.in, m.mixer, piece.first_row + min(my_first_query() + query, piece.count - 1),
                          head * row::QUERY_STEP, position);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            uint4 bits[row::PARTS];
            rows[i].normalize_and_rotate(bits, norm, m.mixer.epsilon);
#pragma unroll
            for (int part = 0; part < row::PARTS; part++) {
                *(uint4 *)(queries + row::my_offset(my_first_query() + first + i * row::ROWS, part)) = bits[part];
            }
        }
    }
}

// Masks the path's KV block `index`: the keys before each query's window, and those after the query or, if attention
// goes both ways, after the path's end.
__device__ inline void hide_unseen_keys(tile_scores &scores, const query_chunk &piece, uint32_t index,
                                        uint32_t window) {
    const uint32_t first_key = index * CHUNK_TOKENS;
    if (index == piece.last_seen() || (window && first_key + window < piece.start + CHUNK_TOKENS)) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int query = piece.start + my_first_query() + threadIdx.x % 32 / 4 + 8 * half - first_key;
            hide_keys(scores, half, window ? query + 1 - (int)window : 0,
                      piece.path_length ? (int)(piece.path_length - 1 - first_key) : query);
        }
    }
}

// Stores the warp's results, as the `split`-th run of COLUMNS in each output row.
template <bool GATED, int COLUMNS>
__device__ void store_results(const mixing &m, const softmax_state<COLUMNS> &state, const query_chunk &piece,
                              uint32_t split) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const float share = state.share(half);
        const uint32_t own = my_first_query() + threadIdx.x % 32 / 4 + 8 * half;
        const uint32_t row = piece.first_row + min(own, piece.count - 1);
        const uint32_t column = threadIdx.x % 4 * 8;
        uint4 gates[COLUMNS / GROUP_COLUMNS];
#pragma unroll
        for (int group = 0; group < COLUMNS / GROUP_COLUMNS; group++) {
            gates[group] = GATED
                               ? __ldcg(piece_at(m.in, row, (2 * split + 1) * COLUMNS + group * GROUP_COLUMNS + column))
                               : uint4{};
        }
#pragma unroll
        for (int group = 0; group < COLUMNS / GROUP_COLUMNS; group++) {
            octet x = state.result(group, half, share);
            const octet gate = widen(gates[group], DTYPE_BF16);
#pragma unroll
            for (int i = 0; i < 8; i++) {
                x.at[i] *= GATED ? sigmoid(gate.at[i]) : 1;
            }
            store_halves_if(own < piece.count, piece_at(m.out, row, split * COLUMNS + group * GROUP_COLUMNS + column),
                            x, OPERANDS_BF16);
        }
    }
}

// Hopper's kernels run at head sizes from 128 on, after the KV blocks have been written. `chunks` sizes the grid.
cudaError_t launch_hopper_paged_attention(const mixing &m, unsigned chunks, const struct launch &launch);
