// LoRA adapters that are not merged, as PEFT runs them: the base GEMM is rounded to 16 bits, and the adapter is FP32. A
// warp takes several rows together, so that it reads the adapter once for all of them.
#include "backends/cuda/kernels/warp_rows.cuh"

namespace {

constexpr uint32_t ROWS = 4;
constexpr uint32_t RANKS = 8; // at a time

// Calls `work(first row, count)` for each of this warp's groups of rows.
template <typename Work> __device__ void for_my_groups(const gemm &p, Work work) {
    let_next_kernel_start();
    const uint32_t count = __ldg(p.out.row_count);
    await_previous_kernel();
    for (uint32_t first = my_first_row() * ROWS; first < count; first += row_stride() * ROWS) {
        work(first, min(count - first, ROWS));
    }
}

// reduced [rows, rank] = norm(in [rows, inputs]) * A^T. blockIdx.y picks the ranks.
__global__ void lora_down(const __grid_constant__ gemm p, const __grid_constant__ device_lora lora) {
    const uint32_t first_rank = blockIdx.y * RANKS;
    for_my_groups(p, [&](uint32_t first, uint32_t rows) {
        const auto load = [&](uint32_t i, uint32_t column) {
            return load_octet(p.in, first + min(i, rows - 1), column);
        };
        row_norm fitted[ROWS] = {};
#pragma unroll
        for (uint32_t i = 0; i < ROWS; i++) {
            if (lora.norm.weight) {
                fitted[i] = row_norm(lora.norm, lora.inputs, [&](uint32_t column) { return load(i, column); });
            }
        }
        float totals[RANKS][ROWS] = {};
        for (uint32_t column = my_first_column(); column < lora.inputs; column += WARP_SPAN) {
            octet x[ROWS];
#pragma unroll
            for (uint32_t i = 0; i < ROWS; i++) {
                x[i] = lora.norm.weight ? fitted[i].apply(lora.norm, load(i, column), column) : load(i, column);
            }
#pragma unroll
            for (uint32_t r = 0; r < RANKS; r++) {
                const octet down =
                    load_constants(lora.a + (size_t)min(first_rank + r, lora.rank - 1) * lora.stride + column);
#pragma unroll
                for (uint32_t i = 0; i < ROWS; i++) {
                    totals[r][i] = add_products(totals[r][i], x[i], down);
                }
            }
        }
#pragma unroll
        for (uint32_t i = 0; i < RANKS * ROWS; i++) {
            const float total = sum_over_warp(totals[i / ROWS][i % ROWS]);
            if (threadIdx.x % 32 == 0 && first_rank + i / ROWS < lora.rank && i % ROWS < rows) {
                lora.reduced[(size_t)(first + i % ROWS) * lora.rank + first_rank + i / ROWS] = total;
            }
        }
    });
}

// y = base_out + reduced * B, at one octet of the packed outputs.
__device__ void add_lora(octet (&y)[ROWS], const gemm &p, const device_lora &lora, uint32_t first, uint32_t rows,
                         uint32_t place) {
#pragma unroll
    for (octet &sum : y) {
        sum = {};
    }
#pragma unroll 4
    for (uint32_t r = 0; r < lora.rank; r++) {
        const octet up = load_constants(lora.b + (size_t)r * p.linear.outputs + place);
#pragma unroll
        for (uint32_t i = 0; i < ROWS; i++) {
            y[i] = add_weighted(y[i], up, __ldcg(lora.reduced + (size_t)(first + min(i, rows - 1)) * lora.rank + r));
        }
    }
#pragma unroll
    for (uint32_t i = 0; i < ROWS; i++) {
        y[i] = add_weighted(y[i], load_octet(lora.base_out, first + min(i, rows - 1), place));
    }
}

__device__ float activate(float x, enum activation activation) {
    switch (activation) {
    case ACTIVATION_GELU:
        return gelu(x);
    case ACTIVATION_GELU_TANH:
        return gelu_tanh(x);
    case ACTIVATION_SILU:
        return silu(x);
    default:
        return activation == ACTIVATION_RELU && x < 0 ? 0 : x;
    }
}

__host__ __device__ uint32_t count_columns(const packed_linear &linear) {
    return linear.epilogue == EPILOGUE_GATED ? linear.outputs / 2 : linear.outputs;
}

// out [rows, outputs] = epilogue(base_out + reduced [rows, rank] * B). blockIdx.y picks the columns.
__global__ void lora_up(const __grid_constant__ gemm p, const __grid_constant__ device_lora lora) {
    const bool is_gated = p.linear.epilogue == EPILOGUE_GATED;
    const bool inside = blockIdx.y * WARP_SPAN + my_first_column() < count_columns(p.linear);
    const uint32_t column = inside ? blockIdx.y * WARP_SPAN + my_first_column() : 0;
    const uint32_t place = is_gated ? 2 * column : column;
    for_my_groups(p, [&](uint32_t first, uint32_t rows) {
        octet y[ROWS];
        octet gates[ROWS] = {};
        add_lora(y, p, lora, first, rows, place);
        if (is_gated) {
            add_lora(gates, p, lora, first, rows, place + 8);
            // The first octet's gates change places with the second's values.
#pragma unroll
            for (uint32_t i = 0; i < ROWS * GATED_RUN; i++) {
                const float gate = y[i / GATED_RUN].at[GATED_RUN + i % GATED_RUN];
                y[i / GATED_RUN].at[GATED_RUN + i % GATED_RUN] = gates[i / GATED_RUN].at[i % GATED_RUN];
                gates[i / GATED_RUN].at[i % GATED_RUN] = gate;
            }
        }
#pragma unroll
        for (uint32_t i = 0; i < ROWS; i++) {
            const bool wanted = inside && i < rows;
#pragma unroll
            for (int j = 0; j < 8; j++) {
                y[i].at[j] = activate(y[i].at[j], p.linear.activation) * (is_gated ? gates[i].at[j] : 1);
            }
            if (p.out.remainders) {
                store_residual(p.out, first + i, column,
                               p.linear.adds && wanted ? add_weighted(y[i], load_residual(p.out, first + i, column))
                                                       : y[i],
                               wanted);
            } else if (wanted) {
                store_operand(p.out, first + i, column, y[i]);
            }
        }
    });
}

} // namespace

cudaError_t lora_init() {
    return load_row_kernels(lora_down, lora_up);
}

cudaError_t launch_lora(const gemm *p, const device_lora *lora, struct launch launch) {
    const unsigned blocks = count_steps(launch.rows, ROWS * ROW_WARPS);
    const cudaError_t status =
        launch_kernel(lora_down, dim3(blocks, count_steps(lora->rank, RANKS)), ROW_WARPS * 32, 0, 1, launch, *p, *lora);
    return status == cudaSuccess
               ? launch_kernel(lora_up, dim3(blocks, count_steps(count_columns(p->linear), WARP_SPAN)), ROW_WARPS * 32,
                               0, 1, launch, *p, *lora)
               : status;
}
