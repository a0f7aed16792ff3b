// A decoder's token mixers on the CPU: paged attention, Gated DeltaNet and the short convolution. This file loads their
// weights, allocates each layer's KV cache or recurrent states (laid out as jobs.h says), and launches kernels.
#include <math.h>

#include "backends/cpu/internal.h"

static size_t count_channels(const struct mixer_spec *spec) {
    return (spec->kind == MIXER_DELTA ? 2 * spec->key_heads + spec->heads : 1) * spec->head_size;
}

static size_t pool_stride(const struct mixer_spec *spec) {
    if (spec->kind == MIXER_ATTENTION) {
        return spec->key_heads * 2 * CHUNK_TOKENS * spec->head_size;
    }
    if (spec->kind == MIXER_CONVOLUTION) {
        return TAPS * spec->head_size;
    }
    const size_t tail = CHUNK_WINDOW * (count_channels(spec) + 2 * spec->heads);
    return spec->heads * state_floats(spec->head_size) + round_up(tail, MAX_LANES);
}

bool cpu_mixer_size(struct mixer_size *size, const struct backend *backend, const struct mixer_spec *spec,
                    struct error *error) {
    const struct cpu *cpu = (const struct cpu *)backend;
    *size = (struct mixer_size){.each_in_pool = spec->shares_kv ? 0 : pool_stride(spec) * sizeof(float),
                                .scratch = cpu->threads * mixer_scratch_size(spec->kind, spec->head_size)};
    return host_check_mixer(backend, spec, error);
}

static bool load_attention(struct mixer *mixer, struct cpu *cpu, const struct mixer_spec *spec, struct error *error) {
    struct norm_spec norm = {.weight = spec->query_norm, .epsilon = spec->epsilon, .kind = spec->head_norm};
    mixer->query_norm = norm.weight ? cpu_create_norm(&cpu->host.base, norm, error) : NULL;
    norm.weight = spec->key_norm;
    mixer->key_norm = norm.weight ? cpu_create_norm(&cpu->host.base, norm, error) : NULL;
    mixer->normalizes_values = spec->normalizes_values;
    mixer->score_scale = host_score_scale(spec);
    mixer->window = spec->window;
    mixer->shares_kv = spec->shares_kv;
    mixer->pool = spec->shares_kv ? spec->kv_source->pool : NULL;
    mixer->rotary_size = spec->rotary_size;
    mixer->rotary = spec->rotary;
    mixer->query_step = mixer_query_step(spec);
    mixer->row_pairs = spec->row_pairs;
    mixer->column_pairs = spec->column_pairs;
    return (mixer->query_norm || !spec->query_norm) && (mixer->key_norm || !spec->key_norm);
}

static bool alloc_floats(float **values, struct cpu *cpu, size_t count, struct error *error) {
    *values = huge_arena_alloc(&cpu->arena, count * sizeof **values, error);
    return *values != NULL;
}

static bool load_convolution(struct mixer *mixer, struct cpu *cpu, const struct mixer_spec *spec, struct error *error) {
    const size_t taps = spec->kind == MIXER_DELTA ? TAPS : SHORT_TAPS;
    mixer->channels = count_channels(spec);
    if (!alloc_floats(&mixer->convolution, cpu, taps * mixer->channels, error)) {
        return false;
    }
    for (size_t i = 0; i < taps * mixer->channels; i++) {
        tensor_read(&mixer->convolution[i % taps * mixer->channels + i / taps], spec->convolution, i, 1);
    }
    return true;
}

static bool load_delta(struct mixer *mixer, struct cpu *cpu, const struct mixer_spec *spec, struct error *error) {
    if (!load_convolution(mixer, cpu, spec, error) || !alloc_floats(&mixer->decay_rates, cpu, spec->heads, error) ||
        !alloc_floats(&mixer->step_biases, cpu, spec->heads, error) ||
        !alloc_floats(&mixer->out_norm, cpu, spec->head_size, error) ||
        !alloc_floats(&mixer->zeros, cpu, mixer->channels + 2 * spec->heads, error)) {
        return false;
    }
    tensor_read(mixer->decay_rates, spec->log_decay, 0, spec->heads);
    for (size_t head = 0; head < spec->heads; head++) {
        mixer->decay_rates[head] = expf(mixer->decay_rates[head]);
    }
    tensor_read(mixer->step_biases, spec->step_bias, 0, spec->heads);
    tensor_read(mixer->out_norm, spec->out_norm, 0, spec->head_size);
    return true;
}

struct mixer *cpu_create_mixer(struct backend *backend, const struct mixer_spec *spec, struct error *error) {
    struct cpu *cpu = cpu_of(backend);
    struct mixer *mixer =
        host_check_mixer(backend, spec, error) ? host_alloc(&cpu->host, 1, sizeof *mixer, error) : NULL;
    if (!mixer) {
        return NULL;
    }
    *mixer = (struct mixer){.kind = spec->kind,
                            .heads = spec->heads,
                            .key_heads = spec->key_heads,
                            .head_size = spec->head_size,
                            .epsilon = spec->epsilon,
                            .pool_stride = pool_stride(spec)};
    const bool ok = (spec->kind == MIXER_ATTENTION ? load_attention
                     : spec->kind == MIXER_DELTA   ? load_delta
                                                   : load_convolution)(mixer, cpu, spec, error) &&
                    cpu_reserve_scratch(cpu, mixer_scratch_size(spec->kind, spec->head_size), error) &&
                    (spec->shares_kv || alloc_floats(&mixer->pool, cpu, spec->pool_size * mixer->pool_stride, error));
    return ok ? mixer : NULL;
}

void cpu_mix(struct backend *backend, struct buffer *out, const struct buffer *in, const struct mixer *mixer) {
    struct cpu *cpu = cpu_of(backend);
    const struct mix_job job = {out, in, mixer, cpu->host.batch};
    const struct batch_size size = job.batch->size;
    if (mixer->kind == MIXER_CONVOLUTION) {
        cpu_run(cpu, cpu->kernels->convolve, &job, size.chunks);
        return;
    }
    if (mixer->kind == MIXER_DELTA) {
        cpu_run(cpu, cpu->kernels->deltanet, &job, mixer->heads * size.trees);
        return;
    }
    if (!mixer->shares_kv) {
        cpu_run(cpu, cpu->kernels->write_kv_block, &job, mixer->key_heads * size.chunks);
    }
    const size_t task_count = mixer->key_heads * count_query_chunks(&job) * query_tiles_per_chunk(mixer);
    for (size_t task = 0; task < task_count && cpu_yield(cpu);) {
        task = cpu_run_part(cpu, cpu->kernels->paged_attention, &job, task, task_count);
    }
}
