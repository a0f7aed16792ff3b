// Device memory, and the objects that need no packing: tables, norms and activation buffers.
#include <stdlib.h>

#include "backends/cuda/gpu.h"
#include "base/numbers.h"
#include "base/os.h"

// The driver allocates large blocks in whole pages.
enum { PAGE_BYTES = 2 << 20 };

// What the driver takes unasked. CUDA has no call that tells one process's share, so these bounds come from
// measurements, which bench/gpu_memory.py repeats. A context grows with the threads that the GPU can hold, since each
// has a stack.
enum {
    CONTEXT_BYTES = 64 << 20,
    CONTEXT_BYTES_PER_THREAD = 2 << 10,
    GRAPH_BYTES_PER_OPERATION = 8 << 10, // in each bucket's graph
};

// The workspaces are the batch, pages that small allocations leave part full, and the autotuner's graphs.
enum { WORKSPACE_BYTES = 32 << 20, RESERVED_FOR_FP8 = 256 << 20 };

// So much stays free for what other processes and the display take while a model loads.
enum { MARGIN_BYTES = 64 << 20 };

size_t gpu_footprint(size_t size) {
    return size > PAGE_BYTES / 2 ? round_up(size, PAGE_BYTES) : size;
}

void *gpu_new_object(struct gpu *gpu, size_t size, struct error *error) {
    void *object = arena_alloc(&gpu->arena, 1, size);
    if (!object) {
        (void)FAIL_MEMORY(error);
    }
    return object && gpu_enter(gpu, error) ? object : NULL;
}

void *gpu_allocate(struct gpu *gpu, size_t size, bool is_scratch, struct error *error) {
    struct allocation *allocation = gpu_new_object(gpu, sizeof *allocation, error);
    if (!allocation || !gpu_check(gpu, cudaMalloc(&allocation->memory, size), "allocating memory", error)) {
        return NULL;
    }
    *allocation = (struct allocation){gpu->allocations, allocation->memory, size, is_scratch, false};
    gpu->allocations = allocation;
    return gpu_check(gpu, cudaMemsetAsync(allocation->memory, 0, size, gpu->stream), "clearing memory", error)
               ? allocation->memory
               : NULL;
}

bool gpu_copy(struct gpu *gpu, void *to, const void *from, size_t size, struct error *error) {
    return gpu_check(gpu, cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, gpu->stream), "copying", error) &&
           gpu_check(gpu, cudaStreamSynchronize(gpu->stream), "copying", error);
}

bool gpu_reserve(struct gpu *gpu, struct scratch *scratch, size_t size, struct error *error) {
    if (size <= scratch->size) {
        return true;
    }
    scratch->memory = gpu_allocate(gpu, size, true, error);
    scratch->size = scratch->memory ? size : 0;
    return scratch->memory != NULL;
}

void *gpu_upload(struct gpu *gpu, const void *data, size_t size, struct error *error) {
    void *memory = gpu_allocate(gpu, size, false, error);
    return memory && gpu_copy(gpu, memory, data, size, error) ? memory : NULL;
}

bool gpu_upload_vector(const float **out, struct gpu *gpu, const struct tensor *vector, struct error *error) {
    if (!vector) {
        return true;
    }
    const size_t count = tensor_count(vector);
    float *values = malloc(count * sizeof *values);
    if (!values) {
        return FAIL_MEMORY(error);
    }
    tensor_read(values, vector, 0, count);
    *out = gpu_upload(gpu, values, count * sizeof *values, error);
    free(values);
    return *out != NULL;
}

bool gpu_upload_norm(struct device_norm *out, struct gpu *gpu, struct norm_spec spec, struct error *error) {
    *out = (struct device_norm){.epsilon = spec.epsilon, .kind = spec.kind};
    return gpu_upload_vector(&out->weight, gpu, spec.weight, error) &&
           gpu_upload_vector(&out->bias, gpu, spec.bias, error);
}

// On unified memory CUDA counts the page cache as used, though the system drops it on demand. Reading a checkpoint
// fills that cache.
static size_t free_memory(struct backend *backend) {
    const struct gpu *gpu = gpu_of(backend);
    size_t available = 0;
    size_t total;
    cudaSetDevice(gpu->index);
    cudaMemGetInfo(&available, &total);
    available = max_size(available, gpu->shares_host_memory ? os_free_memory("") : 0);
    return available - min_size(available, MARGIN_BYTES);
}

// The batch's own memory stays as it was opened, since it is small.
static void limit_capacity(struct backend *backend, struct batch_size capacity) {
    backend->capacity = capacity;
    backend->costs.images = gpu_footprint(gpu_image_memory_size(capacity));
}

void gpu_describe_memory(struct gpu *gpu, const struct cudaDeviceProp *properties) {
    const size_t threads = (size_t)properties->multiProcessorCount * (size_t)properties->maxThreadsPerMultiProcessor;
    gpu->base.costs = (struct memory_costs){
        .context = CONTEXT_BYTES + threads * CONTEXT_BYTES_PER_THREAD,
        .workspaces = WORKSPACE_BYTES + gpu_footprint(gpu_split_scratch_size(gpu)) +
                      (gpu->tilings[OPERANDS_FP8].count > 0 ? RESERVED_FOR_FP8 : 0),
        .each_operation = (size_t)BUCKET_COUNT * GRAPH_BYTES_PER_OPERATION,
        .page = PAGE_BYTES,
        .stages_weights = true,
    };
    limit_capacity(&gpu->base, gpu->base.capacity);
    gpu->shares_host_memory = properties->integrated;
    if (gpu->shares_host_memory) {
        gpu->ops.create_host_table = NULL;
    }
}

static struct table *create_table(struct backend *backend, const struct tensor *tensor, struct error *error) {
    struct gpu *gpu = gpu_of(backend);
    struct table *table = gpu_new_object(gpu, sizeof *table, error);
    if (!table) {
        return NULL;
    }
    table->view = (struct device_table){gpu_upload(gpu, tensor->data, tensor->size, error), tensor->dtype};
    return table->view.data ? table : NULL;
}

// Kernels read pinned host memory through the same pointers. A pass reads one row for each token, which is little.
static struct table *create_host_table(struct backend *backend, const struct tensor *tensor, struct error *error) {
    struct gpu *gpu = gpu_of(backend);
    struct table *table = gpu_new_object(gpu, sizeof *table, error);
    struct allocation *allocation = table ? gpu_new_object(gpu, sizeof *allocation, error) : NULL;
    void *pinned;
    if (!allocation ||
        !gpu_check(gpu, cudaHostAlloc(&pinned, tensor->size, cudaHostAllocMapped), "pinning host memory", error)) {
        return NULL;
    }
    *allocation = (struct allocation){gpu->allocations, pinned, tensor->size, .is_on_host = true};
    gpu->allocations = allocation;
    table->view = (struct device_table){memcpy(pinned, tensor->data, tensor->size), tensor->dtype};
    return table;
}

static struct norm *create_norm(struct backend *backend, struct norm_spec spec, struct error *error) {
    struct norm *norm = gpu_new_object(gpu_of(backend), sizeof *norm, error);
    return norm && gpu_upload_norm(&norm->view, gpu_of(backend), spec, error) ? norm : NULL;
}

// All ones is NaN in FP16 and in FP32.
static bool poison(struct backend *backend, struct error *error) {
    struct gpu *gpu = gpu_of(backend);
    bool ok = gpu_enter(gpu, error);
    for (const struct allocation *block = gpu->allocations; ok && block; block = block->older) {
        ok = !block->is_scratch ||
             gpu_check(gpu, cudaMemsetAsync(block->memory, 0xFF, block->size, gpu->stream), "poisoning", error);
    }
    return ok;
}

struct activations gpu_buffer_shape(const struct backend *backend, struct buffer_spec spec) {
    const size_t rows = count_rows(backend->capacity, spec.rows);
    const bool pads_heads = spec.kind == BUFFER_QKV && spec.rows == ROWS_TOKENS;
    const size_t width = pads_heads ? spec.width / spec.head_size * HEAD_SIZE : spec.width;
    return (struct activations){.width = (uint32_t)round_up(width, BLOCK_COLUMNS),
                                .padded_rows = (uint32_t)round_up(rows, ROW_PADDING),
                                .operands = spec.operands};
}

static size_t buffer_bytes(struct activations shape, enum buffer_kind kind) {
    const size_t count = (size_t)shape.width * shape.padded_rows;
    return count * HALF_BYTES +
           (kind == BUFFER_RESIDUAL ? count * HALF_BYTES + count / GROUP_COLUMNS * 2 * sizeof(float) : 0);
}

// The shape is empty unless the buffer is QKV over patches.
static struct patch_heads heads_shape(const struct backend *backend, struct buffer_spec spec) {
    const size_t heads = spec.head_size && spec.rows != ROWS_TOKENS ? spec.width / 3 / spec.head_size : 0;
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
        view.remainders = (char *)view.halves + count * HALF_BYTES;
        view.sums = (float *)((char *)view.remainders + count * HALF_BYTES);
    }
    view.row_count = &gpu->batch.header->rows[spec.rows];
    *buffer = (struct buffer){spec, view, heads_shape(backend, spec)};
    buffer->heads.rotated.halves = (char *)view.halves + buffer_bytes(view, spec.kind);
    return buffer;
}

// Copies `source` into the buffer or, if `source` is NULL, the buffer to `target`.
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

void gpu_add_memory_ops(struct backend_ops *ops) {
    ops->buffer_size = buffer_size;
    ops->create_buffer = create_buffer;
    ops->write_buffer = write_buffer;
    ops->read_buffer = read_buffer;
    ops->free_memory = free_memory;
    ops->limit_capacity = limit_capacity;
    ops->create_table = create_table;
    ops->create_host_table = create_host_table;
    ops->create_norm = create_norm;
    ops->poison = poison;
}
