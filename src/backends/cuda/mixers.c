// Creates a decoder's mixers, each with its layer's pool of KV blocks or of recurrent states.
#include <math.h>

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
    const size_t head = spec->head_size;
    *size = (struct mixer_size){.each_in_pool = spec->shares_kv ? 0 : kv_block_size(spec->key_heads, head)};
    const bool is_supported =
        spec->is_ungated ? spec->rotary_size == head && (head == 64 || head == 128 || head == 256 || head == 512)
                         : head == GATED_HEAD_SIZE && spec->rotary_size == GATED_ROTARY_SIZE;
    return is_supported ||
           FAIL(error, ERROR_FILE,
                "%s cannot run attention heads of %zu with %zu values rotated (supported: %s); use the CPU",
                backend->description, head, spec->rotary_size,
                spec->is_ungated ? "64, 128, 256 or 512 with all" : "256 with 64");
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
        .is_gated = !spec->is_ungated,
        .normalizes_values = spec->normalizes_values,
        .shares_kv = spec->shares_kv,
        .feeds_reads = spec->feeds_reads,
        .window = (uint32_t)spec->window,
        .score_scale = spec->score_scale > 0 ? spec->score_scale : 1 / sqrtf((float)spec->head_size),
        .head_norm = spec->head_norm,
        .epsilon = spec->epsilon,
        .pool = spec->shares_kv ? spec->kv_source->view.pool
                                : gpu_allocate(gpu, spec->pool_size * size.each_in_pool, false, error),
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
