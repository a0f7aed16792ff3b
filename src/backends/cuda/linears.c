// Linear layers. Weights are uploaded as the checkpoint has them, and merged, quantized and packed on the device. A
// LoRA adapter that is not merged is two FP32 matrices beside a base layer, whose weights it shares.
#include <stdlib.h>

#include "backends/cuda/gpu.h"
#include "base/numbers.h"
#include "types/column_scales.h"

// A head over tokens is padded with zeros to HEAD_SIZE.
static size_t output_columns(const struct linear_spec *spec) {
    const size_t rows = spec->weight.rows;
    return spec->kind == LINEAR_QKV && !spec->over_patches ? rows / spec->head_size * HEAD_SIZE : rows;
}

// The padding lets a whole tile be read even if it starts at the last output.
static size_t padded_weight_rows(const struct linear_spec *spec) {
    return round_up(output_columns(spec), 2 * BLOCK_COLUMNS) + ROW_PADDING;
}

static enum buffer_rows most_token_rows(const struct backend *backend) {
    return backend->capacity.reads > backend->capacity.tokens ? ROWS_READS : ROWS_TOKENS;
}

static bool is_fp8(const struct gpu *gpu, const struct linear_spec *spec) {
    const bool centers = spec->norm.weight && spec->norm.kind == NORM_LAYER;
    return gpu->tilings[OPERANDS_FP8].count > 0 && spec->operands == OPERANDS_BF16 && !spec->over_patches && !centers;
}

static size_t packed_inputs(const struct gpu *gpu, const struct linear_spec *spec) {
    return round_up(divide_up(spec->weight.columns, is_fp8(gpu, spec) ? 2 : 1), BLOCK_COLUMNS);
}

static struct activations fp8_in_shape(const struct gpu *gpu, const struct linear_spec *spec) {
    return gpu_buffer_shape(&gpu->base, (struct buffer_spec){BUFFER_OPERAND, most_token_rows(&gpu->base),
                                                             packed_inputs(gpu, spec), OPERANDS_FP8, 0});
}

static size_t packed_outputs(const struct linear_spec *spec) {
    return round_up(output_columns(spec), spec->kind == LINEAR_GATED ? 2 * BLOCK_COLUMNS : BLOCK_COLUMNS);
}

// Each split costs a long prompt one trip of the sums through memory, which only a long split hides.
static uint32_t count_splits(const struct gpu *gpu, const struct linear_spec *spec) {
    enum { LEAST_SPLIT_INPUTS = 2048, MOST_SPLITS = 3 };
    const size_t inputs = packed_inputs(gpu, spec);
    const bool gains = !gpu->uses_hopper && spec->weight_format != WEIGHTS_DEFAULT && inputs >= packed_outputs(spec);
    return gains ? (uint32_t)min_size(max_size(inputs / LEAST_SPLIT_INPUTS, 1), MOST_SPLITS) : 1;
}

static struct packed_linear linear_shape(const struct gpu *gpu, const struct linear_spec *spec) {
    return (struct packed_linear){
        .rotary = spec->rotary ? spec->rotary->view.data : NULL,
        .head_size = (uint32_t)spec->head_size,
        .outputs = (uint32_t)packed_outputs(spec),
        .padded_rows = (uint32_t)padded_weight_rows(spec),
        .inputs = (uint32_t)packed_inputs(gpu, spec),
        .splits = count_splits(gpu, spec),
        .weight_format = spec->weight_format,
        .epilogue = spec->kind == LINEAR_GATED                        ? EPILOGUE_GATED
                    : spec->kind == LINEAR_QKV && !spec->over_patches ? EPILOGUE_QKV
                                                                      : EPILOGUE_RESIDUAL,
        .operands = is_fp8(gpu, spec) ? OPERANDS_FP8 : spec->operands,
        .activation = spec->activation,
        .adds = spec->kind == LINEAR_ADD,
        .normalizes = spec->norm.weight != NULL,
        .centers = spec->norm.weight && spec->norm.kind == NORM_LAYER,
        .epsilon = spec->norm.epsilon,
    };
}

// The FP8 input's scratch memory is not counted: it fits in RESERVED_FOR_FP8.
static size_t linear_size(const struct backend *backend, const struct linear_spec *spec) {
    return gpu_footprint(packed_weights_size(linear_shape((const struct gpu *)backend, spec)));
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

static bool stage_column_scales(struct device_table *out, struct staging *staging, struct gpu *gpu,
                                const struct matrix *weight, struct error *error) {
    const size_t size = weight->columns * sizeof(float);
    float *scales = malloc(size);
    const bool ok = (scales || FAIL_MEMORY(error)) && choose_column_scales(scales, weight, error) &&
                    stage(out, staging, gpu, &(struct tensor){.dtype = DTYPE_F32, .data = scales, .size = size}, error);
    free(scales);
    return ok;
}

static bool pack(struct gpu *gpu, struct packed_linear packed, struct pack_source source, const struct matrix *weight,
                 struct error *error) {
    const bool is_quantized = packed.weight_format != WEIGHTS_DEFAULT;
    size_t size = STAGING_STEP + (is_quantized ? weight->columns * sizeof(float) : 0);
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
    ok = ok && (!is_quantized || stage_column_scales(&source.column_scales, &staging, gpu, weight, error)) &&
         gpu_check(gpu, launch_pack_weights(packed, source, memory, gpu->stream), "packing", error) &&
         gpu_copy(gpu, &overflow, memory, sizeof overflow, error);
    cudaFree(memory);
    return ok &&
           (!overflow || FAIL(error, ERROR_FILE, "it holds weights too large for the GPU's 16 bits; use the CPU"));
}

static bool make_fp8(struct linear *linear, struct gpu *gpu, const struct linear_spec *spec, struct error *error) {
    linear->fp8_in = fp8_in_shape(gpu, spec);
    const size_t rows = linear->fp8_in.padded_rows;
    const size_t size = rows * linear->fp8_in.width * HALF_BYTES;
    if (!gpu_reserve(gpu, &gpu->fp8_scratch, size + rows * sizeof(float), error)) {
        return false;
    }
    linear->fp8_in.halves = gpu->fp8_scratch.memory;
    linear->row_scales = (float *)((char *)linear->fp8_in.halves + size);
    linear->view.scales = gpu_allocate(gpu, linear->view.padded_rows * sizeof(float), false, error);
    return linear->view.scales != NULL;
}

size_t gpu_split_scratch_size(const struct gpu *gpu) {
    return gpu->uses_hopper ? 0 : (size_t)gpu->multiprocessors * SPLIT_SUMS * sizeof(float);
}

static bool reserve_split_scratch(struct gpu *gpu, struct error *error) {
    struct split_scratch *scratch = &gpu->split_scratch;
    const size_t arrivals_size = (size_t)gpu->multiprocessors * SPLIT_ARRIVALS * sizeof(uint32_t);
    return scratch->sums || ((scratch->arrivals = gpu_allocate(gpu, arrivals_size, false, error)) &&
                             (scratch->sums = gpu_allocate(gpu, gpu_split_scratch_size(gpu), true, error)));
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
        gpu_load_quantized_kernels(gpu, spec->weight_format, error) &&
        (packed->weights = gpu_allocate(gpu, packed_weights_size(*packed), false, error)) &&
        (packed->splits == 1 || reserve_split_scratch(gpu, error)) &&
        (!is_fp8(gpu, spec) || make_fp8(linear, gpu, spec, error)) &&
        (!has_bias || (packed->bias = gpu_allocate(gpu, packed->padded_rows * sizeof(float), false, error))) &&
        gpu_upload_vector(&source.bias, gpu, spec->bias, error) &&
        gpu_upload_norm(&source.norm, gpu, spec->norm, error) && pack(gpu, *packed, source, &spec->weight, error);
    return ok ? linear : NULL;
}

static size_t padded_inputs(const struct linear_spec *spec) {
    return round_up(spec->weight.columns, BLOCK_COLUMNS);
}

static struct activations base_out_shape(const struct backend *backend, const struct linear_spec *spec) {
    const enum buffer_rows rows = spec->over_patches ? ROWS_PATCHES : most_token_rows(backend);
    return gpu_buffer_shape(backend,
                            (struct buffer_spec){BUFFER_OPERAND, rows, packed_outputs(spec), spec->operands, 0});
}

static size_t scratch_size(struct activations base_out, size_t rank) {
    return base_out.padded_rows * ((size_t)base_out.width * HALF_BYTES + rank * sizeof(float));
}

static struct lora_size lora_size(const struct backend *backend, const struct linear_spec *spec) {
    const size_t rank = matrix_rank(&spec->weight);
    return (struct lora_size){rank * (padded_inputs(spec) + packed_outputs(spec)) * sizeof(float),
                              scratch_size(base_out_shape(backend, spec), rank)};
}

static size_t packed_place(const struct linear_spec *spec, size_t row) {
    const size_t half = spec->weight.rows / 2;
    return spec->kind == LINEAR_GATED ? (row % half / GATED_RUN * 2 + row / half) * GATED_RUN + row % half % GATED_RUN
                                      : row;
}

static bool upload_adapters(struct device_lora *lora, struct gpu *gpu, const struct linear_spec *spec,
                            struct error *error) {
    const size_t size = lora_size(&gpu->base, spec).own;
    float *a = calloc(size, 1);
    if (!a) {
        return FAIL_MEMORY(error);
    }
    const size_t a_count = lora->rank * padded_inputs(spec);
    matrix_read_lora_a(a, padded_inputs(spec), &spec->weight);
    for (size_t row = 0; row < spec->weight.rows; row++) {
        matrix_read_lora_b(a + a_count + packed_place(spec, row), packed_outputs(spec), &spec->weight, row);
    }
    lora->a = gpu_upload(gpu, a, size, error);
    lora->b = lora->a ? lora->a + a_count : NULL;
    free(a);
    return lora->a != NULL;
}

static struct linear *create_lora_linear(struct backend *backend, const struct linear *base,
                                         const struct linear_spec *spec, struct error *error) {
    struct gpu *gpu = gpu_of(backend);
    struct linear *linear = gpu_new_object(gpu, sizeof *linear, error);
    struct device_lora lora = {.rank = (uint32_t)matrix_rank(&spec->weight),
                               .inputs = (uint32_t)spec->weight.columns,
                               .stride = (uint32_t)padded_inputs(spec),
                               .base_out = base_out_shape(backend, spec)};
    if (!linear || !gpu_reserve(gpu, &gpu->lora_scratch, scratch_size(lora.base_out, lora.rank), error) ||
        !gpu_upload_norm(&lora.norm, gpu, spec->norm, error) || !upload_adapters(&lora, gpu, spec, error)) {
        return NULL;
    }
    lora.base_out.halves = gpu->lora_scratch.memory;
    lora.reduced = (float *)((char *)lora.base_out.halves + scratch_size(lora.base_out, 0));
    *linear = *base;
    linear->lora = lora;
    return linear;
}

void gpu_add_linear_ops(struct backend_ops *ops) {
    ops->lora_size = lora_size;
    ops->create_lora_linear = create_lora_linear;
    ops->linear_size = linear_size;
    ops->create_linear = create_linear;
}
