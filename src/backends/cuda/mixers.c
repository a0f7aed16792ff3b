// Creates a decoder's mixers, each with its layer's pool of KV blocks or of recurrent states.
#include "backends/cuda/gpu.h"

static bool mixer_size(struct mixer_size *size, const struct backend *backend, const struct mixer_spec *spec,
                       struct error *error) {
    if (spec->kind == MIXER_DELTA) {
        *size = delta_size(spec->heads, spec->key_heads, backend->capacity);
        return spec->head_size == DELTA_HEAD_SIZE ||
               FAIL(error, ERROR_FILE, "%s cannot run DeltaNet heads of %zu (supported: %d); use the CPU",
                    backend->description, spec->head_size, DELTA_HEAD_SIZE);
    }
    if (spec->kind == MIXER_CONVOLUTION) {
        *size = (struct mixer_size){.each_in_pool = convolution_state_size(spec->head_size)};
        return true;
    }
    const size_t supported = spec->is_ungated ? HEAD_SIZE : PAGED_HEAD_SIZE;
    *size = (struct mixer_size){.each_in_pool = kv_block_size(spec->key_heads, spec->head_size)};
    return (spec->head_size == supported && spec->rotary_size == PAGED_ROTARY_SIZE) ||
           FAIL(error, ERROR_FILE,
                "%s cannot run attention heads of %zu with %zu values rotated (supported: %zu with %d); use the CPU",
                backend->description, spec->head_size, spec->rotary_size, supported, PAGED_ROTARY_SIZE);
}

static struct mixer *create_mixer(struct backend *backend, const struct mixer_spec *spec, struct error *error) {
    struct gpu *gpu = gpu_of(backend);
    struct mixer_size size;
    struct mixer *mixer = gpu_new_object(gpu, sizeof *mixer, error);
    if (!mixer || !mixer_size(&size, backend, spec, error) ||
        !gpu_reserve(gpu, &gpu->mixer_scratch, size.scratch, error)) {
        return NULL;
    }
    mixer->kind = spec->kind;
    struct device_mixer *view = &mixer->view;
    *view = (struct device_mixer){
        .heads = (uint32_t)spec->heads,
        .key_heads = (uint32_t)spec->key_heads,
        .head_size = (uint32_t)spec->head_size,
        .row_pairs = (uint32_t)spec->row_pairs,
        .column_pairs = (uint32_t)spec->column_pairs,
        .head_norm = spec->head_norm,
        .epsilon = spec->epsilon,
        .pool = gpu_allocate(gpu, spec->pool_size * size.each_in_pool, false, error),
        .rotary = spec->rotary ? spec->rotary->view.data : NULL,
        .scratch = gpu->mixer_scratch.memory,
        .chunk_capacity = backend->capacity.chunks,
    };
    const bool ok = view->pool && gpu_upload_vector(&view->query_norm, gpu, spec->query_norm, error) &&
                    gpu_upload_vector(&view->key_norm, gpu, spec->key_norm, error) &&
                    gpu_upload_vector(&view->convolution, gpu, spec->convolution, error) &&
                    gpu_upload_vector(&view->log_decay, gpu, spec->log_decay, error) &&
                    gpu_upload_vector(&view->step_bias, gpu, spec->step_bias, error) &&
                    gpu_upload_vector(&view->out_norm, gpu, spec->out_norm, error);
    return ok ? mixer : NULL;
}

void gpu_add_mixer_ops(struct backend_ops *ops) {
    ops->mixer_size = mixer_size;
    ops->create_mixer = create_mixer;
}
