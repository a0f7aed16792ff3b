// The CUDA backend's state, and the parts of its table of operations. Only the module includes this.
#pragma once

#include "backends/cuda/buckets.h"
#include "backends/cuda/kernels/kernels.h"
#include "base/arena.h"

enum { GPU_PIPELINE_DEPTH = 2, HALF_BYTES = 2 };

// A QKV buffer over patches has the product's BF16 result in `view`, and what attention reads in `heads`.
struct buffer {
    struct buffer_spec spec;
    struct activations view;
    struct patch_heads heads;
};

struct table {
    struct device_table view;
};

struct norm {
    struct device_norm view;
};

struct linear {
    struct packed_linear view;
    const float *patch_rotary;   // of a LINEAR_QKV over patches, which is rotated after its product
    struct activations narrowed; // of an FP8 product: its input, rounded
    float *row_scales;
    struct device_branch branch; // none if its rank is 0
};

struct feature_pool {
    float *values;
    size_t width;
};

// The largest so far. An object keeps the one that it was made with.
struct scratch {
    void *memory;
    size_t size;
};

struct mixer {
    enum mixer_kind kind;
    struct device_mixer view;
};

struct allocation {
    struct allocation *older;
    void *memory;
    size_t size;
    bool is_scratch;
};

// A forward function's graphs. A bucket that could not be captured is NULL, and runs as plain launches.
struct recording {
    struct recording *older;
    forward_function *forward;
    const void *net;
    cudaGraphExec_t graphs[BUCKET_COUNT];
};

// Pinned host memory for one open pass.
struct slot {
    char *batch; // laid out as the device's copy is
    float *logits;
    float *pieces;        // NULL before allow_pieces
    const float *results; // one of the two
    size_t logit_count;
    cudaEvent_t done;
};

struct gpu;
typedef const struct tiling *tiling_chooser(const struct gpu *gpu, const struct packed_linear *linear, size_t rows);

struct gpu {
    struct backend base;
    struct backend_ops ops;
    struct arena arena;
    int index;
    unsigned multiprocessors;
    unsigned lone_shared_bytes; // as in struct launch
    bool can_overlap;
    bool uses_hopper;
    struct tiling_family families[OPERANDS_FP8 + 1]; // by enum operand_type; the last is empty unless it is asked for
    tiling_chooser *choose_tiling;                   // the benchmark of tilings puts its own here
    cudaStream_t stream;
    struct allocation *allocations;
    struct recording *recordings;

    struct scratch mixer_scratch;
    struct scratch branch_scratch;
    struct scratch narrow_scratch;
    char *image_memory; // for pixels and resize tables; NULL until there is a feature pool

    char *batch_memory;
    size_t batch_offsets[UPLOAD_PARTS + 1];
    struct device_batch batch;
    struct slot slots[GPU_PIPELINE_DEPTH];
    size_t oldest_slot;
    size_t open_slots;

    // While a forward function runs.
    const struct batch *host_batch; // NULL while it is recorded
    size_t bucket_tokens;           // or patches
    size_t launches;
    cudaError_t fault; // the first; later operations then do nothing
    const char *faulty_operation;
};

static inline struct gpu *gpu_of(struct backend *backend) {
    return (struct gpu *)backend;
}

// backend.c
backend_open_function gpu_open;

// faults.c
// Makes the GPU this thread's current one.
bool gpu_enter(struct gpu *gpu, struct error *error);
// True if `status` is success. If not, it drains the stream, and the error says whether the GPU can go on.
bool gpu_check(struct gpu *gpu, cudaError_t status, const char *action, struct error *error);

// memory.c
// Zeroed host memory for an object. It also enters the GPU.
void *gpu_new_object(struct gpu *gpu, size_t size, struct error *error);
void *gpu_allocate(struct gpu *gpu, size_t size, bool is_scratch, struct error *error);
bool gpu_reserve(struct gpu *gpu, struct scratch *scratch, size_t size, struct error *error);
void *gpu_upload(struct gpu *gpu, const void *data, size_t size, struct error *error);
size_t gpu_footprint(size_t size);
// In either direction; it waits for the end.
bool gpu_copy(struct gpu *gpu, void *to, const void *from, size_t size, struct error *error);
// As FP32. An absent tensor leaves `out` alone.
bool gpu_upload_vector(const float **out, struct gpu *gpu, const struct tensor *vector, struct error *error);
bool gpu_upload_norm(struct device_norm *out, struct gpu *gpu, struct norm_spec spec, struct error *error);
void gpu_add_memory_ops(struct backend_ops *ops);

// buffers.c
struct activations gpu_buffer_shape(const struct backend *backend, struct buffer_spec spec);

static inline enum buffer_rows gpu_most_token_rows(const struct backend *backend) {
    return backend->capacity.reads > backend->capacity.tokens ? ROWS_READS : ROWS_TOKENS;
}

// linears.c
size_t gpu_packed_outputs(const struct linear_spec *spec);

// images.c
cudaError_t gpu_upload_image(struct device_image *out, struct gpu *gpu, const struct image *image);
void gpu_add_image_ops(struct backend_ops *ops);

// buffers.c, linears.c, branches.c, mixers.c
void gpu_add_branch_ops(struct backend_ops *ops);
void gpu_add_buffer_ops(struct backend_ops *ops);
void gpu_add_linear_ops(struct backend_ops *ops);
void gpu_add_mixer_ops(struct backend_ops *ops);

// passes.c
bool gpu_open_passes(struct gpu *gpu, struct error *error);
void gpu_close_passes(struct gpu *gpu);
// NULL if the capture fails, whatever the cause: plain launches give the same bits.
cudaGraphExec_t gpu_capture(struct gpu *gpu, forward_function *forward, const void *net, size_t bucket);
// NULL if the pass's function was never recorded.
struct recording *gpu_recording_of(const struct gpu *gpu, const struct pass *pass);
size_t gpu_bucket_of(const struct batch *batch);
void gpu_add_pass_ops(struct backend_ops *ops);

// operations.c
struct launch gpu_next_launch(struct gpu *gpu, enum buffer_rows rows);

// After a fault nothing more is queued.
#define QUEUE(gpu, name, call)                                                                                         \
    do {                                                                                                               \
        if ((gpu)->fault == cudaSuccess) {                                                                             \
            (gpu)->fault = (call);                                                                                     \
            (gpu)->faulty_operation = "launching " name;                                                               \
        }                                                                                                              \
    } while (0)

void gpu_add_operations(struct backend_ops *ops);

// tilings.c
double gpu_predict_cycles(const struct gpu *gpu, const struct tiling *tiling, const struct packed_linear *linear,
                          size_t rows);
tiling_chooser gpu_fastest_tiling;
