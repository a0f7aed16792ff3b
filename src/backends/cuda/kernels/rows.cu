// The operations between rows of tokens; and the upload of a batch.
#include "backends/cuda/kernels/warp_rows.cuh"

namespace {

__global__ void embed(activations out, device_table table, device_norm norm, const int32_t *ids) {
    for_my_rows(out.row_count, [&](uint32_t row) {
        const size_t start = (size_t)ids[row] * out.width;
        const auto load = [&](uint32_t column) { return table_octet(table, start + column); };
        if (norm.weight) {
            const row_norm fitted(norm, out.width, load);
            fill_stream_row(out, row, [&](uint32_t column) { return fitted.apply(norm, load(column), column); });
        } else {
            fill_stream_row(out, row, load);
        }
    });
}

__global__ void normalize(activations out, activations in, device_norm norm, device_table by_tag, const int32_t *tags) {
    for_my_rows(out.row_count, [&](uint32_t row) {
        const size_t start = by_tag.data ? (size_t)tags[row] * out.width : 0;
        const auto load = [&](uint32_t column) { return load_stream(in, row, column); };
        const row_norm fitted(norm, out.width, load);
        fill_stream_row(out, row, [&](uint32_t column) {
            const octet x = fitted.apply(norm, load(column), column);
            return by_tag.data ? add_weighted(x, table_octet(by_tag, start + column)) : x;
        });
    });
}

__global__ void gather(activations out, activations in, const uint32_t *reads) {
    for_my_rows(out.row_count, [&](uint32_t row) {
        const uint32_t source = reads[row];
        if (out.values) {
            fill_stream_row(out, row, [&](uint32_t column) { return load_stream(in, source, column); });
        } else {
            for (uint32_t column = my_first_column(); column < out.width; column += SWEEP) {
                *piece_at(out, row, column) = __ldcg(piece_at(in, source, column));
            }
        }
    });
}

// Most ranges are one token and a few are thousands, so a warp takes one group of columns of one range, with its eight
// quads on every eighth token.
__global__ void average(activations out, activations in, const read_range *ranges) {
    const uint32_t column = blockIdx.y * GROUP_COLUMNS + threadIdx.x % 4 * 8;
    for_my_rows(out.row_count, [&](uint32_t row) {
        const read_range range = ranges[row];
        octet sum = {};
#pragma unroll 8
        for (uint32_t token = threadIdx.x % 32 / 4; token < range.count; token += 8) {
            sum = add_weighted(sum, load_stream(in, range.first + token, column));
        }
#pragma unroll
        for (float &value : sum.at) {
            for (int distance = 4; distance < 32; distance *= 2) {
                value += __shfl_xor_sync(ALL_LANES, value, distance);
            }
            value /= (float)range.count;
        }
        store_stream(out, row, column, sum, threadIdx.x % 32 < 4);
    });
}

// A kernel, because the copy engine takes longer to hand over to the first product than this takes to run.
__global__ void copy_parts(const __grid_constant__ upload job) {
    const uint32_t start = job.starts[blockIdx.y];
    for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < job.sizes[blockIdx.y]; i += gridDim.x * blockDim.x) {
        ((uint4 *)job.device)[start + i] = __ldcv((const uint4 *)job.host + start + i);
    }
}

} // namespace

cudaError_t rows_init() {
    return load_row_kernels({(const void *)embed, (const void *)normalize, (const void *)gather, (const void *)average,
                             (const void *)copy_parts});
}

cudaError_t launch_upload(upload job, cudaStream_t stream) {
    const struct launch plainly = {stream, false, 0, 0, 0, false};
    return launch_kernel(copy_parts, dim3(8, UPLOAD_PARTS), 256, 0, 1, plainly, job);
}

cudaError_t launch_embed(activations out, device_table table, device_norm norm, const int32_t *ids,
                         struct launch launch) {
    return launch_rows(embed, launch, out, table, norm, ids);
}

cudaError_t launch_normalize(activations out, activations in, device_norm norm, device_table by_tag,
                             const int32_t *tags, struct launch launch) {
    return launch_rows(normalize, launch, out, in, norm, by_tag, tags);
}

cudaError_t launch_gather(activations out, activations in, const uint32_t *reads, struct launch launch) {
    return launch_rows(gather, launch, out, in, reads);
}

cudaError_t launch_average(activations out, activations in, const read_range *ranges, struct launch launch) {
    const dim3 grid(min(count_steps(launch.rows, ROW_WARPS), launch.multiprocessors / 2), out.width / GROUP_COLUMNS);
    return launch_kernel(average, grid, ROW_WARPS * 32, 0, 1, launch, out, in, ranges);
}
