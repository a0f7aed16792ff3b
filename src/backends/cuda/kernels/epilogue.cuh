// A GEMM's epilogue, for every tiling: the norm, the bias, the activation, the rotation, the residual and the stores. A
// slab is one warp's 16 rows by COLUMNS of the result; each thread holds two of its rows, 8 apart.
#pragma once

#include "backends/cuda/kernels/device.cuh"

// Where a tile or a slab lies in the result. Rows from `end_row` on are computed from whatever is there, and never
// stored.
struct slab_place {
    uint32_t row;
    uint32_t end_row;
    uint32_t column;

    __device__ slab_place below(uint32_t rows) const {
        return {row + rows, end_row, column};
    }
    __device__ bool has_rows() const {
        return row < end_row;
    }
};

// Returns 1 / deviation of a thread's two rows, adding the groups' sums in one order whatever the tiling.
template <int AT_ONCE> __device__ float2 measure_rows(const gemm &p, uint32_t row) {
    const uint32_t groups = p.in.width / GROUP_COLUMNS;
    const float4 *source = (const float4 *)sums_at(p.in, row, threadIdx.x % 4);
    float4 total = {};
#pragma unroll 1
    for (uint32_t first = 0; first < groups; first += 4 * AT_ONCE) {
        float4 loaded[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++, source += 2 * p.in.padded_rows) { // four groups on
            loaded[i] = load_if(first + 4 * i + threadIdx.x % 4 < groups, source);
        }
#pragma unroll
        for (const float4 part : loaded) {
            total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
        }
    }
    const float share = __fdividef(1, (float)p.in.width);
    const auto scale_of = [&](float sum, float squares) {
        const float mean = sum_over_quad(sum) * (p.linear.centers ? share : 0);
        const float variance = fmaf(-mean, mean, sum_over_quad(squares) * share);
        return rsqrtf((variance < 0 ? 0 : variance) + p.linear.epsilon);
    };
    return {scale_of(total.x, total.y), scale_of(total.z, total.w)};
}

// WARPS warps work out the norm's scale of each row of a tile once. scales[8 s + r] is then that of rows r and r + 8 of
// slab s.
template <int AT_ONCE, int WARPS>
__device__ void share_norm_scales(const gemm &p, float2 *scales, uint32_t warp, uint32_t row, uint32_t end_row) {
#pragma unroll 1
    for (uint32_t first = 16 * warp; row + first < end_row; first += 16 * WARPS) {
        const float2 measured = measure_rows<AT_ONCE>(p, row + first + threadIdx.x % 32 / 4);
        if (threadIdx.x % 4 == 0) {
            scales[first / 2 + threadIdx.x % 32 / 4] = measured;
        }
    }
}

// A thread runs this code once a tile, and with few rows mostly from a cold instruction cache, where each jump is a
// miss. So every step is one straight loop over the whole slab, and a step that does not apply is one jump.
//
// The steps are look_ahead(), fetch(), compute() and store(). fetch() starts the loads from memory, so a kernel calls
// it as early as its registers allow. It takes AHEAD_GROUPS groups of the residual, and compute() takes the others.
template <operand_type TYPE, epilogue EPILOGUE, int COLUMNS, int AHEAD_GROUPS = COLUMNS / GROUP_COLUMNS> struct slab {
    static constexpr int GROUPS = COLUMNS / GROUP_COLUMNS;
    static constexpr int ANGLE_GROUPS = GROUPS < 2 ? 1 : 2;
    static constexpr int LINE_OCTETS = BLOCK_COLUMNS / 8;
    static constexpr bool IS_FP8 = TYPE == OPERANDS_FP8;
    static constexpr operand_type STORED = IS_FP8 ? OPERANDS_BF16 : TYPE;

    float sums[COLUMNS / 2] = {};
    float2 scales; // of the two rows
    int positions[2] = {};
    octet angles[2][ANGLE_GROUPS] = {}; // left unset on any path, they would hold their registers throughout
    split_octet residual[GROUPS][2];

    __device__ static uint32_t my_row(slab_place place) {
        return place.row + threadIdx.x % 32 / 4;
    }

    __device__ static uint32_t my_column(uint32_t first_column, int group) {
        return first_column + group * GROUP_COLUMNS + threadIdx.x % 4 * 8;
    }

    // The last tile may extend past the matrix.
    __device__ static bool has_group(const gemm &p, uint32_t first_column, int group) {
        return first_column + group * GROUP_COLUMNS < p.linear.outputs;
    }

    __device__ static bool rotates(const gemm &p, uint32_t column) {
        return EPILOGUE == EPILOGUE_QKV && p.linear.rotary && 3 * column < 2 * p.linear.outputs;
    }

    // This step reads only the batch, so it may run before the previous kernel has ended. Without a norm, a residual's
    // halves are scaled back. A norm's folded weights do that themselves, and the kernel then sets the norm's scales.
    __device__ void look_ahead(const gemm &p, slab_place place) {
        scales.x = scales.y = p.in.remainders ? RESIDUAL_SHRINK : 1;
        if (rotates(p, place.column)) {
            positions[0] = __ldg(p.positions + min(my_row(place), place.end_row - 1));
            positions[1] = __ldg(p.positions + min(my_row(place) + 8, place.end_row - 1));
        }
    }

    // Sets the scales of an input in FP8, or of a norm.
    template <int AT_ONCE> __device__ void find_scales(const gemm &p, slab_place place) {
        const uint32_t row = place.has_rows() ? my_row(place) : 0;
        if (IS_FP8) {
            scales = {__ldcg(p.row_scales + row), __ldcg(p.row_scales + row + 8)};
        } else if (p.linear.normalizes) {
            scales = measure_rows<AT_ONCE>(p, row);
        }
    }

    // Where the output has a thread's octets, for one group after another.
    struct output_cursor {
        uint4 *pieces[2]; // of this group and the next
        uint4 *remainders;

        __device__ output_cursor(const gemm &p, slab_place place, int group)
            : pieces{piece_at(p.out, my_row(place), my_column(place.column, group)),
                     piece_at(p.out, my_row(place), my_column(place.column, group + 1))},
              remainders(remainder_at(p.out, my_row(place), my_column(place.column, group))) {}

        __device__ uint4 *piece(int half) const {
            return pieces[0] + 8 * half * LINE_OCTETS;
        }
        __device__ uint4 *remainder(int half) const {
            return remainders + 8 * half * GROUP_OCTETS;
        }
        __device__ void next_group(const gemm &p) {
            uint4 *after_next = pieces[0] + p.out.padded_rows * LINE_OCTETS;
            pieces[0] = pieces[1];
            pieces[1] = after_next;
            remainders += p.out.padded_rows * GROUP_OCTETS;
        }
    };

    // A GEMM that does not add gets zeros. One that does has no activation.
    __device__ void fetch_residual(const gemm &p, slab_place place, int first_group, int count) {
        output_cursor at(p, place, first_group);
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            if (group >= first_group && group < first_group + count) {
                const bool wanted = p.linear.adds && place.has_rows() && has_group(p, place.column, group);
#pragma unroll
                for (int half = 0; half < 2; half++) {
                    residual[group][half] = {load_if(wanted, at.piece(half)), load_if(wanted, at.remainder(half))};
                }
                at.next_group(p);
            }
        }
    }

    __device__ void fetch(const gemm &p, slab_place place) {
        if (EPILOGUE == EPILOGUE_RESIDUAL) {
            fetch_residual(p, place, 0, AHEAD_GROUPS);
        } else if (rotates(p, place.column)) {
#pragma unroll
            for (int i = 0; i < 2 * ANGLE_GROUPS; i++) {
                const float *row = p.linear.rotary + positions[i % 2] * p.linear.head_size;
                const float4 *at = (const float4 *)(row + (my_column(place.column, i / 2) & (p.linear.head_size - 1)));
                // The compiler would move loads of constants behind a wait for the previous kernel.
                angles[i % 2][i / 2] = join(__ldca(at), __ldca(at + 1));
            }
        }
    }

    // Applies the rows' scales, and adds any residual. Only a warp's first slab is short of registers for that.
    __device__ void scale_rows(const gemm &p, slab_place place, bool is_first) {
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            const bool runs_out = is_first ? group > 0 && group % AHEAD_GROUPS == 0 : group == AHEAD_GROUPS;
            if (EPILOGUE == EPILOGUE_RESIDUAL && runs_out) {
                fetch_residual(p, place, group, is_first ? AHEAD_GROUPS : GROUPS);
            }
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const float scale = half ? scales.y : scales.x;
                const octet added = EPILOGUE != EPILOGUE_RESIDUAL ? octet{} : residual[group][half].values(STORED);
#pragma unroll
                for (int i = 0; i < 8; i++) {
                    float &sum = sums[result_index(group, half, i)];
                    sum = EPILOGUE == EPILOGUE_RESIDUAL ? fmaf(sum, scale, added.at[i]) : sum * scale;
                }
            }
        }
    }

    // Each sum becomes `combine(sum, its column's constant)`.
    template <typename Combine>
    __device__ void take_constants(const float *constants, uint32_t first_column, Combine combine) {
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            const octet x = load_constants(constants + my_column(first_column, group));
#pragma unroll
            for (int i = 0; i < 16; i++) {
                float &sum = sums[result_index(group, i / 8, i % 8)];
                sum = combine(sum, x.at[i % 8]);
            }
        }
    }

    template <typename Function> __device__ void change_values(Function function) {
#pragma unroll
        for (int i = 0; i < COLUMNS / 2; i++) {
            if (EPILOGUE != EPILOGUE_GATED || i % 16 < result_index(0, 0, GATED_RUN)) {
                sums[i] = function(sums[i]);
            }
        }
    }

    // Packing has made each rotated pair neighbours, in Q and K alike, which leaves their dot products as they were.
    __device__ void rotate(const gemm &p, uint32_t first_column) {
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            if (rotates(p, first_column + group * GROUP_COLUMNS)) {
#pragma unroll
                for (int i = 0; i < 16; i += 2) {
                    const float *angle = &angles[i / 8][group % ANGLE_GROUPS].at[i % 8];
                    float *pair = &sums[result_index(group, i / 8, i % 8)];
                    const float a = pair[0];
                    pair[0] = fmaf(a, angle[0], -(pair[1] * angle[1]));
                    pair[1] = fmaf(pair[1], angle[0], a * angle[1]);
                }
            }
        }
    }

    // A quad has four totals to make, of two rows, and each thread ends up with one. The order is sum_over_quad's.
    __device__ void store_sums(const gemm &p, uint32_t row, uint32_t end_row, uint32_t first_column) const {
        const bool squares = threadIdx.x & 1;
        const bool lower = threadIdx.x & 2;
        float totals[GROUPS];
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            float halves[2];
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const float2 mine = sum_and_squares(octet_of(sums, group, half));
                halves[half] = (squares ? mine.y : mine.x) + __shfl_xor_sync(ALL_LANES, squares ? mine.x : mine.y, 1);
            }
            totals[group] =
                (lower ? halves[1] : halves[0]) + __shfl_xor_sync(ALL_LANES, lower ? halves[0] : halves[1], 2);
        }
        float *target = sums_at(p.out, row + 8 * lower, first_column / GROUP_COLUMNS) + squares;
#pragma unroll
        for (int group = 0; group < GROUPS; group++, target += 2 * p.out.padded_rows) {
            store_if(row + 8 * lower < end_row && has_group(p, first_column, group), target, totals[group]);
        }
    }

    // Each of a thread's octets becomes half a piece.
    __device__ void store_gated(const gemm &p, uint32_t row, uint32_t end_row, uint32_t first_column) const {
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            uint2 *target = (uint2 *)piece_at(p.out, row, my_column(first_column, group) / 16 * 8) + threadIdx.x % 2;
#pragma unroll
            for (int half = 0; half < 2; half++) {
                octet x = octet_of(sums, group, half);
#pragma unroll
                for (int i = 0; i < GATED_RUN; i++) {
                    x.at[i] *= x.at[GATED_RUN + i];
                }
                const uint4 bits = pack_octet(x, STORED);
                store_if(row + 8 * half < end_row && has_group(p, first_column, group),
                         target + 8 * half * LINE_BYTES / sizeof(uint2), make_uint2(bits.x, bits.y));
            }
        }
    }

    __device__ void store_values(const gemm &p, slab_place place) const {
        output_cursor at(p, place, 0);
#pragma unroll
        for (int group = 0; group < GROUPS; group++, at.next_group(p)) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const bool wanted = my_row(place) + 8 * half < place.end_row && has_group(p, place.column, group);
                if (EPILOGUE == EPILOGUE_RESIDUAL) {
                    const split_octet parts = split_octet::of(octet_of(sums, group, half), STORED);
                    store_if(wanted, at.piece(half), parts.halves);
                    store_if(wanted, at.remainder(half), parts.remainders);
                } else {
                    store_halves_if(wanted, at.piece(half), octet_of(sums, group, half), STORED);
                }
            }
        }
    }

    __device__ void compute(const gemm &p, slab_place place, bool is_first = true) {
        if (IS_FP8) {
            take_constants(p.linear.scales, place.column, [](float sum, float scale) { return sum * scale; });
        }
        scale_rows(p, place, is_first);
        if (p.linear.bias) {
            take_constants(p.linear.bias, place.column, [](float sum, float bias) { return sum + bias; });
        }
        if (EPILOGUE == EPILOGUE_QKV) {
            rotate(p, place.column);
        } else if (p.linear.activation == ACTIVATION_SILU) {
            change_values([](float x) { return silu(x); });
        } else if (TYPE != OPERANDS_FP16 && EPILOGUE != EPILOGUE_RESIDUAL &&
                   p.linear.activation == ACTIVATION_GELU_TANH) {
            change_values([](float x) { return gelu_tanh(x); });
        } else if ((TYPE == OPERANDS_FP16 || EPILOGUE == EPILOGUE_OPERAND) && p.linear.activation == ACTIVATION_GELU) {
            change_values([](float x) { return gelu(x); });
        } else if (TYPE == OPERANDS_FP16 && p.linear.activation == ACTIVATION_RELU) {
            change_values([](float x) { return x < 0 ? 0 : x; });
        }
    }

    __device__ void store(const gemm &p, slab_place place) const {
        if (EPILOGUE == EPILOGUE_GATED) {
            store_gated(p, my_row(place), place.end_row, place.column);
        } else {
            store_values(p, place);
        }
        if (EPILOGUE == EPILOGUE_RESIDUAL) {
            store_sums(p, my_row(place), place.end_row, place.column);
        }
    }
};

// A warp's slabs lie STEP rows apart. This has the first FETCHED of them fetch.
template <int STEP, int FETCHED, typename Slab, int COUNT>
__device__ void fetch_slabs(const gemm &p, Slab (&slabs)[COUNT], slab_place first) {
#pragma unroll
    for (int i = 0; i < FETCHED; i++) {
        slabs[i].fetch(p, first.below(STEP * i));
    }
}

// Finishes the slabs, after fetch_slabs. Each further one fetches as soon as an earlier slab has left it the registers.
template <int STEP, int FETCHED, typename Slab, int COUNT>
__device__ void finish_slabs(const gemm &p, Slab (&slabs)[COUNT], slab_place first) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        if (!first.below(STEP * i).has_rows()) {
            return;
        }
        slabs[i].compute(p, first.below(STEP * i), i == 0);
        if (i + FETCHED < COUNT) {
            slabs[i + FETCHED].fetch(p, first.below(STEP * (i + FETCHED)));
        }
        slabs[i].store(p, first.below(STEP * i));
    }
}
