// The small kernels of a pass, in which a warp takes a row, and the upload of a batch. backend.h has the formulas.
#include "backends/cuda/kernels/warp_rows.cuh"
#include "types/dot_run.h"

namespace {

// out [tokens, width] = norm(scale * tokens[ids] + types[tags] + positions[positions]).
__global__ void embed(activations out, const __grid_constant__ device_embedding e,
                      const __grid_constant__ device_batch batch) {
    const device_norm &norm = e.norm;
    for_my_rows(out.row_count, [&](uint32_t row) {
        const size_t token = (size_t)batch.ids[row] * out.width;
        const size_t type = e.types.data ? (size_t)batch.tags[row] * out.width : 0;
        const size_t position = e.positions.data ? (size_t)(e.first_position + batch.positions[row]) * out.width : 0;
        const auto load = [&](uint32_t column) {
            octet x = table_octet(e.tokens, token + column);
            x = e.scale > 0 ? add_weighted({}, x, e.scale) : x;
            x = e.types.data ? add_weighted(x, table_octet(e.types, type + column)) : x;
            return e.positions.data ? add_weighted(x, table_octet(e.positions, position + column)) : x;
        };
        if (norm.weight) {
            const row_norm fitted(norm, out.width, load);
            fill_residual_row(out, row, [&](uint32_t column) { return fitted.apply(norm, load(column), column); });
        } else {
            fill_residual_row(out, row, load);
        }
    });
}

// out [rows, width] = norm(in) + by_tag[tags].
__global__ void normalize(activations out, activations in, device_norm norm, device_table by_tag, const int32_t *tags) {
    for_my_rows(out.row_count, [&](uint32_t row) {
        const size_t start = by_tag.data ? (size_t)tags[row] * out.width : 0;
        const auto load = [&](uint32_t column) { return load_residual(in, row, column); };
        const row_norm fitted(norm, out.width, load);
        fill_residual_row(out, row, [&](uint32_t column) {
            const octet x = fitted.apply(norm, load(column), column);
            return by_tag.data ? add_weighted(x, table_octet(by_tag, start + column)) : x;
        });
    });
}

// out [rows, width] = (out + norm(in)) * scale. A thread block takes a row, so that many loads are under way at once.
__global__ void add_normalized(activations out, activations in, device_norm norm, float scale) {
    let_next_kernel_start();
    const uint32_t rows = __ldg(out.row_count);
    float *partial_sums = (float *)block_memory();
    await_previous_kernel();
    for (uint32_t row = blockIdx.x; row < rows; row += gridDim.x) {
        float squares = 0;
#pragma unroll 4
        for (uint32_t column = threadIdx.x * 8; column < out.width; column += ROW_WARPS * WARP_SPAN) {
            squares += sum_and_squares(load_octet(in, row, column)).y;
        }
        squares = sum_over_warp(squares);
        __syncthreads();
        if (threadIdx.x % 32 == 0) {
            partial_sums[threadIdx.x / 32] = squares;
        }
        __syncthreads();
        const row_norm fitted(norm, sum_over_lanes<ROW_WARPS>(partial_sums[threadIdx.x % ROW_WARPS]), out.width);
        for (uint32_t first = threadIdx.x / 32 * WARP_SPAN; first < out.width; first += ROW_WARPS * WARP_SPAN) {
            const uint32_t column = min(first + my_first_column(), out.width - 8);
            const octet added = fitted.apply(norm, load_octet(in, row, column), column);
            const octet x = add_weighted({}, add_weighted(load_residual(out, row, column), added), scale);
            store_residual(out, row, column, x, first + my_first_column() < out.width);
        }
    }
}

// gates [rows, width] *= (norm(context) + sqrt(width) * table[ids]) / sqrt(2), in the layer's columns.
__global__ void apply_layer_input(activations gates, const __grid_constant__ device_layer_input input,
                                  const int32_t *ids, const uint32_t *reads) {
    const uint32_t first = input.layer * gates.width;
    for_my_rows(gates.row_count, [&](uint32_t row) {
        const uint32_t token = reads ? reads[row] : row;
        const size_t start = (size_t)ids[token] * input.context.width + first;
        const auto load = [&](uint32_t column) { return load_octet(input.context, token, first + column); };
        const row_norm fitted(input.norm, gates.width, load);
        for (uint32_t column = my_first_column(); column < gates.width; column += WARP_SPAN) {
            const octet sum = add_weighted(fitted.apply(input.norm, load(column), column),
                                           table_octet(input.table, start + column), sqrtf((float)gates.width));
            octet x = load_octet(gates, row, column);
#pragma unroll
            for (int i = 0; i < 8; i++) {
                x.at[i] *= sum.at[i] * (float)M_SQRT1_2;
            }
            store_operand(gates, row, column, x);
        }
    });
}

// out [reads, width] = in[reads].
__global__ void gather(activations out, activations in, const uint32_t *reads) {
    for_my_rows(out.row_count, [&](uint32_t row) {
        const uint32_t source = reads[row];
        if (out.remainders) {
            fill_residual_row(out, row, [&](uint32_t column) { return load_residual(in, source, column); });
        } else {
            for (uint32_t column = my_first_column(); column < out.width; column += WARP_SPAN) {
                *piece_at(out, row, column) = __ldcg(piece_at(in, source, column));
            }
        }
    });
}

// out [ranges, width] = the means of in [tokens, width]. Most ranges are one token and a few are thousands, so a warp
// takes one group of columns of one range, with its eight quads on every eighth token.
__global__ void average(activations out, activations in, const read_range *ranges) {
    const uint32_t column = blockIdx.y * GROUP_COLUMNS + threadIdx.x % 4 * 8;
    for_my_rows(out.row_count, [&](uint32_t row) {
        const read_range range = ranges[row];
        octet sum = {};
#pragma unroll 8
        for (uint32_t token = threadIdx.x % 32 / 4; token < range.count; token += 8) {
            sum = add_weighted(sum, load_residual(in, range.first + token, column));
        }
#pragma unroll
        for (float &value : sum.at) {
            for (int distance = 4; distance < 32; distance *= 2) {
                value += __shfl_xor_sync(ALL_LANES, value, distance);
            }
            value /= (float)range.count;
        }
        store_residual(out, row, column, sum, threadIdx.x % 32 < 4);
    });
}

static_assert(PIECE_VALUES == WARP_SPAN, "a warp copies a piece at once");

// logits [picks] = each pick's row of in [reads, width] . its row of the table, written straight to host memory.
__global__ void read_out(activations in, const __grid_constant__ device_readout readout,
                         const __grid_constant__ device_batch batch) {
    float *logits = batch.header->logits;
    const uint32_t pick_size = batch.header->pick_size;
    for_my_rows(&batch.header->picks, [&](uint32_t index) {
        const pick chosen = batch.picks[index];
        if (chosen.table_row < readout.first_row) {
            return;
        }
        const size_t row = chosen.table_row - readout.first_row;
        float total = 0;
#pragma unroll 4
        for (uint32_t column = my_first_column(); column < in.width; column += WARP_SPAN) {
            total = add_products(total, load_residual(in, chosen.read, column),
                                 table_octet(readout.table, row * in.width + column));
        }
        total = sum_over_warp(total) + (readout.bias.data ? table_value(readout.bias, row) : 0);
        if (threadIdx.x % 32 == 0) {
            total = readout.less.halves ? total - load_residual(readout.less, chosen.read, 0).at[0] : total;
            logits[(size_t)index * pick_size] = readout.cap > 0 ? readout.cap * tanhf(total / readout.cap) : total;
        }
    });
}

// out[r][0] = logsumexp of the first `count` columns of in [reads, width].
__global__ void log_sum(activations out, activations in, uint32_t count, bool adds) {
    for_my_rows(out.row_count, [&](uint32_t row) {
        const auto for_my_values = [&](auto use) {
#pragma unroll 4
            for (uint32_t column = my_first_column(); column < count; column += WARP_SPAN) {
                const octet x = load_residual(in, row, column);
#pragma unroll
                for (uint32_t i = 0; i < 8; i++) {
                    use(column + i < count ? x.at[i] : -INFINITY);
                }
            }
        };
        const float before = adds ? load_residual(out, row, 0).at[0] : -INFINITY;
        float peak = before;
        for_my_values([&](float value) { peak = fmaxf(peak, value); });
        peak = largest_over_warp(peak);
        float sum = 0;
        for_my_values([&](float value) { sum += expf(value - peak); });
        const float total = peak + logf(sum_over_warp(sum) + expf(before - peak));
        fill_residual_row(out, row, [&](uint32_t) { return octet{{total}}; });
    });
}

// Where one piece of every row lies in the copied buffers.
struct piece_source {
    const activations *buffer;
    uint32_t column;
    uint32_t width; // of the buffer; 0 past the last one

    __device__ piece_source(const copied_buffers &copied, uint32_t piece) {
        uint32_t index = 0;
        while (index < copied.count && piece >= count_steps(copied.buffers[index].width, PIECE_VALUES)) {
            piece -= count_steps(copied.buffers[index++].width, PIECE_VALUES);
        }
        buffer = &copied.buffers[index];
        column = piece * PIECE_VALUES;
        width = index < copied.count ? buffer->width : 0;
    }

    __device__ octet load(uint32_t row, uint32_t first) const {
        return column + first < width ? load_residual(*buffer, row, column + first) : octet{};
    }
};

// A quad takes one of the run's dot products at a time. Its 32 sums are the lanes of vector_dot, and are added alike.
__device__ void store_dot_run(float *out, const copied_buffers &copied, pick chosen, dot_run run) {
    const piece_source left(copied, run.piece);
    const piece_source right(copied, run.other_piece);
#pragma unroll 1
    for (uint32_t i = 8 * blockIdx.y + threadIdx.x % 32 / 4; i < PIECE_VALUES; i += 8 * gridDim.y) {
        octet sums = {};
        if (i < run.count) {
#pragma unroll
            for (uint32_t group = 0; group < PIECE_VALUES; group += GROUP_COLUMNS) {
                const octet a = left.load(chosen.read + i, group + threadIdx.x % 4 * 8);
                const octet b = right.load(dot_run_other(chosen, run, i), group + threadIdx.x % 4 * 8);
#pragma unroll
                for (int lane = 0; lane < 8; lane++) {
                    sums.at[lane] += a.at[lane] * b.at[lane];
                }
            }
        }
#pragma unroll
        for (float &sum : sums.at) {
            sum = sum_over_quad(sum);
        }
        const float *x = sums.at;
        store_if(threadIdx.x % 4 == 0, out + i, ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7])));
    }
}

// Writes [picks, PIECE_VALUES] from the residual buffers to host memory. The grid's rows of blocks share each dot
// run, whose loads would keep one warp waiting for long.
__global__ void copy_out(const __grid_constant__ copied_buffers copied, const __grid_constant__ device_batch batch) {
    float *pieces = batch.header->logits;
    for_my_rows(&batch.header->picks, [&](uint32_t index) {
        const pick chosen = batch.picks[index];
        const dot_run run = dot_run_of(chosen);
        float *piece = pieces + (size_t)index * PIECE_VALUES;
        if (run.count > 0) {
            store_dot_run(piece, copied, chosen, run);
        } else if (blockIdx.y == 0) {
            store_floats(piece + my_first_column(),
                         piece_source(copied, chosen.table_row).load(chosen.read, my_first_column()));
        }
    });
}

// Uploads the batch. The copy engine would take longer to hand over to the next kernel than this one takes to run.
__global__ void copy_parts(const __grid_constant__ upload job) {
    const uint32_t start = job.starts[blockIdx.y];
    for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < job.sizes[blockIdx.y]; i += gridDim.x * blockDim.x) {
        ((uint4 *)job.device)[start + i] = __ldcv((const uint4 *)job.host + start + i);
    }
}

} // namespace

cudaError_t rows_init() {
    const cudaError_t status = allow_shared_memory(add_normalized, ROW_WARPS * sizeof(float));
    return status != cudaSuccess ? status
                                 : load_row_kernels(embed, normalize, apply_layer_input, gather, average, read_out,
                                                    log_sum, copy_out, copy_parts);
}

// All portable kernels are compiled for the same targets, so any one of them tells.
cudaError_t query_overlap(bool *can_overlap) {
    cudaFuncAttributes attributes = {};
    const cudaError_t status = cudaFuncGetAttributes(&attributes, (const void *)copy_parts);
    *can_overlap = attributes.ptxVersion >= 90;
    return status;
}

cudaError_t launch_upload(upload job, cudaStream_t stream) {
    const struct launch plainly = {stream, false, 0, 0, 0, false};
    return launch_kernel(copy_parts, dim3(8, UPLOAD_PARTS), 256, 0, 1, plainly, job);
}

cudaError_t launch_embed(activations out, device_embedding embedding, device_batch batch, struct launch launch) {
    return launch_rows(embed, launch, out, embedding, batch);
}

cudaError_t launch_normalize(activations out, activations in, device_norm norm, device_table by_tag,
                             const int32_t *tags, struct launch launch) {
    return launch_rows(normalize, launch, out, in, norm, by_tag, tags);
}

cudaError_t launch_add_normalized(activations out, activations in, device_norm norm, float scale,
                                  struct launch launch) {
    const dim3 grid(min((unsigned)launch.rows, 16 * launch.multiprocessors));
    return launch_kernel(add_normalized, grid, ROW_WARPS * 32, ROW_WARPS * sizeof(float), 1, launch, out, in, norm,
                         scale);
}

cudaError_t launch_apply_layer_input(activations gates, device_layer_input input, const int32_t *ids,
                                     const uint32_t *reads, struct launch launch) {
    return launch_rows(apply_layer_input, launch, gates, input, ids, reads);
}

cudaError_t launch_gather(activations out, activations in, const uint32_t *reads, struct launch launch) {
    return launch_rows(gather, launch, out, in, reads);
}

cudaError_t launch_average(activations out, activations in, const read_range *ranges, struct launch launch) {
    const dim3 grid(min(count_steps(launch.rows, ROW_WARPS), launch.multiprocessors / 2), out.width / GROUP_COLUMNS);
    return launch_kernel(average, grid, ROW_WARPS * 32, 0, 1, launch, out, in, ranges);
}

cudaError_t launch_read_out(activations in, device_readout readout, device_batch batch, struct launch launch) {
    return launch_rows(read_out, launch, in, readout, batch);
}

cudaError_t launch_log_sum(activations out, activations in, uint32_t count, bool adds, struct launch launch) {
    return launch_rows(log_sum, launch, out, in, count, adds);
}

cudaError_t launch_copy_out(const copied_buffers *copied, device_batch batch, struct launch launch) {
    const dim3 grid(count_row_blocks(launch), min(count_steps(launch.rows, 256), 8U));
    return launch_kernel(copy_out, grid, ROW_WARPS * 32, 0, 1, launch, *copied, batch);
}
