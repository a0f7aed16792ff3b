// Activations on the device.
#include "backends/cuda/gpu.h"
#include "base/numbers.h"

struct activations gpu_buffer_shape(const struct backend *backend, struct buffer_spec spec) {
    const size_t rows = count_rows(backend->capacity, spec.rows);
    return (struct activations){.width = (uint32_t)round_up(spec.width, BLOCK_COLUMNS),
                                .padded_rows = (uint32_t)round_up(rows, ROW_PADDING),
                                .operands = spec.operands};
}

static size_t buffer_bytes(struct activations shape, enum buffer_kind kind) {
    const size_t count = (size_t)shape.width * shape.padded_rows;
    return count * HALF_BYTES + (kind == BUFFER_RESIDUAL ? (count + count / GROUP_COLUMNS * 2) * sizeof(float) : 0);
}

// Empty, but for a QKV buffer over patches.
static struct patch_heads heads_shape(const struct backend *backend, struct buffer_spec spec) {
    const size_t heads = spec.head_size ? spec.width / 3 / spec.head_size : 0;
    const struct buffer_spec rotated = {.rows = spec.rows,
                                        .width = 3 * heads * round_up(spec.head_size, BLOCK_COLUMNS)};
    return (struct patch_heads){gpu_buffer_shape(backend, rotated), (uint32_t)heads, (uint32_t)spec.head_size};
}

static size_t total_bytes(const struct backend *backend, struct buffer_spec spec) {
    return buffer_bytes(gpu_buffer_shape(backend, spec), spec.kind) +
           buffer_bytes(heads_shape(backend, spec).rotated, BUFFER_QKV);
}

static size_t buffer_size(const struct backend *backend, struct buffer_spec spec) {
    return gpu_footprint(total_bytes(backend, spec));
}

static struct buffer *create_buffer(struct backend *backend, struct buffer_spec spec, struct error *error) {
    struct gpu *gpu = gpu_of(backend);
    struct buffer *buffer = gpu_new_object(gpu, sizeof *buffer, error);
    struct activations view = gpu_buffer_shape(backend, spec);
    if (!buffer || !(view.halves = gpu_allocate(gpu, total_bytes(backend, spec), true, error))) {
        return NULL;
    }
    if (spec.kind == BUFFER_RESIDUAL) {
        const size_t count = (size_t)view.width * view.padded_rows;
        view.values = (float *)((char *)view.halves + count * HALF_BYTES);
        view.sums = view.values + count;
    }
    view.row_count = &gpu->batch.header->rows[spec.rows];
    *buffer = (struct buffer){spec, view, heads_shape(backend, spec)};
    buffer->heads.rotated.halves = (char *)view.halves + buffer_bytes(view, spec.kind);
    return buffer;
}

// Into the buffer from `source`, or else out of it to `target`.
static bool move_rows(struct gpu *gpu, const struct buffer *buffer, float *target, const float *source, size_t rows,
                      struct error *error) {
    const uint32_t width = (uint32_t)buffer->spec.width;
    const size_t size = rows * width * sizeof(float);
    void *plain;
    if (!gpu_enter(gpu, error) || !gpu_check(gpu, cudaMalloc(&plain, size + 1), "allocating memory", error)) {
        return false;
    }
    bool ok;
    if (source) {
        ok = gpu_copy(gpu, plain, source, size, error) &&
             gpu_check(gpu, launch_import_rows(buffer->view, plain, (uint32_t)rows, width, gpu->stream), "writing rows",
                       error) &&
             gpu_check(gpu, cudaStreamSynchronize(gpu->stream), "writing rows", error);
    } else {
        ok = gpu_check(gpu, launch_export_rows(plain, buffer->view, (uint32_t)rows, width, gpu->stream), "reading rows",
                       error) &&
             gpu_copy(gpu, target, plain, size, error);
    }
    cudaFree(plain);
    return ok;
}

static bool write_buffer(struct backend *backend, struct buffer *out, const float *values, size_t rows,
                         struct error *error) {
    return move_rows(gpu_of(backend), out, NULL, values, rows, error);
}

static bool read_buffer(struct backend *backend, float *values, const struct buffer *in, size_t rows,
                        struct error *error) {
    return move_rows(gpu_of(backend), in, values, NULL, rows, error);
}

void gpu_add_buffer_ops(struct backend_ops *ops) {
    ops->buffer_size = buffer_size;
    ops->create_buffer = create_buffer;
    ops->write_buffer = write_buffer;
    ops->read_buffer = read_buffer;
}
