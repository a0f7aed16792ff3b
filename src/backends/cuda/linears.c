// Weight matrices, which are copied as the checkpoint has them, and merged and packed on the device.
#include "backends/cuda/gpu.h"
#include "base/numbers.h"

// The last tile may start just under the last output.
static size_t padded_weight_rows(size_t outputs) {
    return round_up(outputs, 2 * BLOCK_COLUMNS) + ROW_PADDING;
}

static bool is_narrow(const struct gpu *gpu, const struct linear_spec *spec) {
    const bool centers = spec->norm.weight && spec->norm.kind == NORM_LAYER;
    return gpu->families[OPERANDS_FP8].count > 0 && spec->operands == OPERANDS_BF16 && !spec->over_patches && !centers;
}

static size_t packed_inputs(const struct gpu *gpu, const struct linear_spec *spec) {
    return round_up(divide_up(spec->weight.columns, is_narrow(gpu, spec) ? 2 : 1), BLOCK_COLUMNS);
}

static struct activations narrowed_shape(const struct gpu *gpu, const struct linear_spec *spec) {
    return gpu_buffer_shape(&gpu->base, (struct buffer_spec){BUFFER_OPERAND, gpu_most_token_rows(&gpu->base),
                                                             packed_inputs(gpu, spec), OPERANDS_FP8, 0});
}

// The rounded input's scratch is not counted: it fits the memory that is kept in reserve.
static size_t linear_size(const struct backend *backend, const struct linear_spec *spec) {
    return gpu_footprint(padded_weight_rows(spec->weight.rows) * packed_inputs((const struct gpu *)backend, spec) *
                         HALF_BYTES);
}

size_t gpu_packed_outputs(const struct linear_spec *spec) {
    return round_up(spec->weight.rows, spec->kind == LINEAR_GATED ? 2 * BLOCK_COLUMNS : BLOCK_COLUMNS);
}

static struct packed_linear linear_shape(const struct gpu *gpu, const struct linear_spec *spec) {
    const size_t outputs = spec->weight.rows;
    return (struct packed_linear){
        .rotary = spec->rotary ? spec->rotary->view.data : NULL,
        .outputs = (uint32_t)gpu_packed_outputs(spec),
        .padded_rows = (uint32_t)padded_weight_rows(outputs),
        .inputs = (uint32_t)packed_inputs(gpu, spec),
        .epilogue = spec->kind == LINEAR_GATED                        ? EPILOGUE_GATED
                    : spec->kind == LINEAR_QKV && !spec->over_patches ? EPILOGUE_QKV
                                                                      : EPILOGUE_STREAM,
        .operands = is_narrow(gpu, spec) ? OPERANDS_FP8 : spec->operands,
        .activation = spec->activation,
        .adds = spec->kind == LINEAR_ADD,
        .normalizes = spec->norm.weight != NULL,
        .centers = spec->norm.weight && spec->norm.kind == NORM_LAYER,
        .epsilon = spec->norm.epsilon,
    };
}

enum { STAGING_STEP = 256 };

// Device memory for one matrix's tensors, after a word for the overflow flag.
struct staging {
    char *memory;
    size_t used;
};

static size_t staged_size(const struct tensor *tensor) {
    return tensor ? round_up(tensor->size, STAGING_STEP) : 0;
}

static bool stage(struct device_table *out, struct staging *staging, struct gpu *gpu, const struct tensor *tensor,
                  struct error *error) {
    if (!tensor) {
        return true;
    }
    char *place = staging->memory + staging->used;
    *out = (struct device_table){place, tensor->dtype};
    staging->used += staged_size(tensor);
    return gpu_copy(gpu, place, tensor->data, tensor->size, error);
}

static bool pack(struct gpu *gpu, struct packed_linear packed, struct pack_source source, const struct matrix *weight,
                 struct error *error) {
    size_t size = STAGING_STEP;
    for (const struct matrix_part *part = weight->parts; part < weight->parts + weight->part_count; part++) {
        size += staged_size(part->weight) + staged_size(part->lora_a) + staged_size(part->lora_b);
    }
    void *memory;
    if (!gpu_check(gpu, cudaMalloc(&memory, size), "allocating memory", error)) {
        return false;
    }
    struct staging staging = {memory, STAGING_STEP};
    int overflow = 0;
    bool ok = gpu_copy(gpu, memory, &overflow, sizeof overflow, error);
    for (size_t i = 0; ok && i < weight->part_count; i++) {
        const struct matrix_part *part = &weight->parts[i];
        struct device_matrix_part *staged = &source.parts[i];
        *staged = (struct device_matrix_part){.rows = (uint32_t)part->weight->shape[0],
                                              .rank = part->lora_a ? (uint32_t)part->lora_a->shape[0] : 0,
                                              .scale = part->scale};
        ok = stage(&staged->weight, &staging, gpu, part->weight, error) &&
             stage(&staged->lora_a, &staging, gpu, part->lora_a, error) &&
             stage(&staged->lora_b, &staging, gpu, part->lora_b, error);
    }
    ok = ok && gpu_check(gpu, launch_pack_weights(packed, source, memory, gpu->stream), "packing", error) &&
         gpu_copy(gpu, &overflow, memory, sizeof overflow, error);
    cudaFree(memory);
    return ok &&
           (!overflow || FAIL(error, ERROR_FILE, "it holds weights too large for the GPU's 16 bits; use --device cpu"));
}

static bool make_narrow(struct linear *linear, struct gpu *gpu, const struct linear_spec *spec, struct error *error) {
    linear->narrowed = narrowed_shape(gpu, spec);
    const size_t rows = linear->narrowed.padded_rows;
    const size_t size = rows * linear->narrowed.width * HALF_BYTES;
    if (!gpu_reserve(gpu, &gpu->narrow_scratch, size + rows * sizeof(float), error)) {
        return false;
    }
    linear->narrowed.halves = gpu->narrow_scratch.memory;
    linear->row_scales = (float *)((char *)linear->narrowed.halves + size);
    linear->view.scales = gpu_allocate(gpu, linear->view.padded_rows * sizeof(float), false, error);
    return linear->view.scales != NULL;
}

static struct linear *create_linear(struct backend *backend, const struct linear_spec *spec, struct error *error) {
    struct gpu *gpu = gpu_of(backend);
    struct linear *linear = gpu_new_object(gpu, sizeof *linear, error);
    if (!linear) {
        return NULL;
    }
    struct packed_linear *packed = &linear->view;
    *packed = linear_shape(gpu, spec);
    linear->patch_rotary = spec->over_patches ? packed->rotary : NULL;
    struct pack_source source = {.outputs = (uint32_t)spec->weight.rows, .inputs = (uint32_t)spec->weight.columns};
    const bool has_bias = spec->bias || spec->norm.bias;
    const bool ok =
        (packed->weights =
             gpu_allocate(gpu, (size_t)packed->padded_rows * packed->inputs * HALF_BYTES, false, error)) &&
        (!is_narrow(gpu, spec) || make_narrow(linear, gpu, spec, error)) &&
        (!has_bias || (packed->bias = gpu_allocate(gpu, packed->padded_rows * sizeof(float), false, error))) &&
        gpu_upload_vector(&source.bias, gpu, spec->bias, error) &&
        gpu_upload_norm(&source.norm, gpu, spec->norm, error) && pack(gpu, *packed, source, &spec->weight, error);
    return ok ? linear : NULL;
}

void gpu_add_linear_ops(struct backend_ops *ops) {
    ops->linear_size = linear_size;
    ops->create_linear = create_linear;
}
