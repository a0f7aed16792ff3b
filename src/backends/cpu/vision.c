// The CPU backend's image operations: cutting an image into patches for the vision encoder, storing the encoder's
// output in the feature pool, and copying those features into a decoder's residual in place of token embeddings.
#include <math.h>

#include "backends/cpu/internal.h"
#include "image/resize.h"

struct feature_pool *cpu_create_feature_pool(struct backend *backend, size_t blocks, size_t width,
                                             struct error *error) {
    struct cpu *cpu = cpu_of(backend);
    struct feature_pool *pool = host_alloc(&cpu->host, 1, sizeof *pool, error);
    float *values = huge_arena_alloc(&cpu->arena, blocks * FEATURE_BLOCK_TOKENS * width * sizeof *values, error);
    if (!pool || !values ||
        !cpu_reserve(cpu, &cpu->pixels, count_rows(backend->capacity, ROWS_PATCHES) * PATCH_VALUES, error)) {
        return NULL;
    }
    *pool = (struct feature_pool){width, values};
    return pool;
}

void cpu_place_features(struct backend *backend, struct buffer *out, const struct feature_pool *pool) {
    const struct batch *batch = cpu_of(backend)->host.batch;
    for (size_t token = 0; token < batch->size.tokens; token++) {
        if (batch->features[token] != FEATURE_NONE) {
            memcpy(buffer_row(out, token), pool->values + (size_t)batch->features[token] * pool->width,
                   pool->width * sizeof(float));
        }
    }
}

struct patch_job {
    const struct image *image;
    uint8_t *pixels; // the resized image
    struct buffer *out;
    float scaled[IMAGE_CHANNELS][UINT8_MAX + 1]; // the normalized value of each possible byte
};

// Resizes one horizontal band of the image, one token high, and writes its patches to out: [patches, PATCH_VALUES].
static void cut_band(const void *argument, size_t band, void *scratch) {
    (void)scratch;
    const struct patch_job *job = argument;
    const size_t line = (size_t)job->image->target_width * IMAGE_CHANNELS;
    const size_t patches = (size_t)job->image->target_width / TOKEN_SIDE * TOKEN_PATCHES;
    image_resize_rows(job->pixels + band * TOKEN_SIDE * line, job->image, (uint32_t)band * TOKEN_SIDE, TOKEN_SIDE);
    for (size_t patch = band * patches; patch < (band + 1) * patches; patch++) {
        const struct grid_place place = image_patch_place(job->image, (uint32_t)patch);
        const uint8_t *corner = job->pixels + PATCH_SIDE * (place.row * line + (size_t)place.column * IMAGE_CHANNELS);
        float *out = buffer_row(job->out, patch);
        for (size_t channel = 0; channel < IMAGE_CHANNELS; channel++) {
            for (size_t i = 0; i < (size_t)PATCH_SIDE * PATCH_SIDE; i++) {
                *out++ =
                    job->scaled[channel][corner[i / PATCH_SIDE * line + i % PATCH_SIDE * IMAGE_CHANNELS + channel]];
            }
        }
    }
}

void cpu_cut_patches(struct backend *backend, struct buffer *out, struct pixel_scale scale) {
    struct cpu *cpu = cpu_of(backend);
    struct patch_job job = {.image = cpu->host.batch->image, .pixels = cpu->pixels.bytes, .out = out};
    for (size_t channel = 0; channel < IMAGE_CHANNELS; channel++) {
        for (size_t value = 0; value <= UINT8_MAX; value++) {
            job.scaled[channel][value] = ((float)value - scale.mean[channel]) / scale.deviation[channel];
        }
    }
    cpu_run(cpu, cut_band, &job, job.image->target_height / TOKEN_SIDE);
}

static size_t count_patches(const struct cpu *cpu) {
    return count_rows(cpu->host.batch->size, ROWS_PATCHES);
}

void cpu_embed_places(struct backend *backend, struct buffer *out, const struct table *table, size_t side) {
    struct cpu *cpu = cpu_of(backend);
    cpu_run_rows(cpu, cpu->kernels->embed_places,
                 (struct rows_job){.count = count_patches(cpu), .out = out, .table = table, .size = side});
}

void cpu_join_patches(struct backend *backend, struct buffer *out, const struct buffer *in, const struct norm *norm) {
    struct cpu *cpu = cpu_of(backend);
    cpu_run_rows(cpu, cpu->kernels->join_patches,
                 (struct rows_job){.count = count_patches(cpu), .out = out, .in = in, .norm = norm});
}

void cpu_keep_features(struct backend *backend, struct feature_pool *pool, const struct buffer *in) {
    const struct host_backend *host = &cpu_of(backend)->host;
    const struct batch *batch = host->batch;
    struct tensor row = {.dtype = DTYPE_F32, .size = pool->width * sizeof(float)};
    bool is_finite = true;
    for (size_t token = 0; token < batch->size.image_tokens; token++) {
        row.data = in ? buffer_row(in, token) : batch->image->features + token * pool->width;
        memcpy(host_feature_row(pool, batch, token), row.data, row.size);
        is_finite &= tensor_is_finite(&row);
    }
    *host_result(host, 0) = is_finite ? 0 : NAN;
}

// Builds the 2D RoPE table [patches, head_stride()] for the batch's image, so that the GEMM epilogue can index it by
// patch just as it indexes a text model's table by position. Only `count` rows from `first` on are filled.
const float *cpu_patch_cos_sin(struct cpu *cpu, const struct linear *linear, size_t first, size_t count) {
    const size_t half = linear->head_size / 2;
    const size_t stride = head_stride(linear->head_size);
    float *cos_sin = (float *)cpu->cos_sin.bytes + first * stride;
    for (size_t patch = first; patch < min_size(first + count, count_patches(cpu)); patch++, cos_sin += stride) {
        const struct grid_place place = image_patch_place(cpu->host.batch->image, (uint32_t)patch);
        memcpy(cos_sin, table_row(linear->rotary, place.row), half * sizeof *cos_sin);
        memcpy(cos_sin + half, table_row(linear->rotary, place.column), half * sizeof *cos_sin);
        memset(cos_sin + 2 * half, 0, (stride - 2 * half) * sizeof *cos_sin);
    }
    return cpu->cos_sin.bytes;
}
