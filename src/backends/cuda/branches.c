// Adapters that are not merged: two FP32 matrices beside a base whose weights they share.
#include <stdlib.h>

#include "backends/cuda/gpu.h"
#include "base/numbers.h"

static size_t padded_inputs(const struct linear_spec *spec) {
    return round_up(spec->weight.columns, BLOCK_COLUMNS);
}

static struct activations unbranched_shape(const struct backend *backend, const struct linear_spec *spec) {
    const enum buffer_rows rows = spec->over_patches ? ROWS_PATCHES : gpu_most_token_rows(backend);
    return gpu_buffer_shape(backend,
                            (struct buffer_spec){BUFFER_OPERAND, rows, gpu_packed_outputs(spec), spec->operands, 0});
}

static size_t scratch_size(struct activations unbranched, size_t rank) {
    return unbranched.padded_rows * ((size_t)unbranched.width * HALF_BYTES + rank * sizeof(float));
}

// Scratch that is outgrown stays, since earlier branches use it.
static struct lora_size lora_size(const struct backend *backend, const struct linear_spec *spec) {
    const size_t rank = matrix_rank(&spec->weight);
    return (struct lora_size){rank * (padded_inputs(spec) + gpu_packed_outputs(spec)) * sizeof(float),
                              2 * scratch_size(unbranched_shape(backend, spec), rank)};
}

static size_t packed_place(const struct linear_spec *spec, size_t row) {
    const size_t half = spec->weight.rows / 2;
    return spec->kind == LINEAR_GATED ? (row % half / GATED_RUN * 2 + row / half) * GATED_RUN + row % half % GATED_RUN
                                      : row;
}

static bool upload_adapters(struct device_branch *branch, struct gpu *gpu, const struct linear_spec *spec,
                            struct error *error) {
    const size_t size = lora_size(&gpu->base, spec).own;
    float *downs = calloc(size, 1);
    if (!downs) {
        return FAIL_MEMORY(error);
    }
    const size_t down_count = branch->rank * padded_inputs(spec);
    matrix_read_lora_a(downs, padded_inputs(spec), &spec->weight);
    for (size_t row = 0; row < spec->weight.rows; row++) {
        matrix_read_lora_b(downs + down_count + packed_place(spec, row), gpu_packed_outputs(spec), &spec->weight, row);
    }
    branch->downs = gpu_upload(gpu, downs, size, error);
    branch->ups = branch->downs ? branch->downs + down_count : NULL;
    free(downs);
    return branch->downs != NULL;
}

static struct linear *create_lora_linear(struct backend *backend, const struct linear *base,
                                         const struct linear_spec *spec, struct error *error) {
    struct gpu *gpu = gpu_of(backend);
    struct linear *linear = gpu_new_object(gpu, sizeof *linear, error);
    struct device_branch branch = {.rank = (uint32_t)matrix_rank(&spec->weight),
                                   .inputs = (uint32_t)spec->weight.columns,
                                   .stride = (uint32_t)padded_inputs(spec),
                                   .unbranched = unbranched_shape(backend, spec)};
    if (!linear || !gpu_reserve(gpu, &gpu->branch_scratch, scratch_size(branch.unbranched, branch.rank), error) ||
        !gpu_upload_norm(&branch.norm, gpu, spec->norm, error) || !upload_adapters(&branch, gpu, spec, error)) {
        return NULL;
    }
    branch.unbranched.halves = gpu->branch_scratch.memory;
    branch.reduced = (float *)((char *)branch.unbranched.halves + scratch_size(branch.unbranched, 0));
    *linear = *base;
    linear->branch = branch;
    return linear;
}

void gpu_add_branch_ops(struct backend_ops *ops) {
    ops->lora_size = lora_size;
    ops->create_lora_linear = create_lora_linear;
}
