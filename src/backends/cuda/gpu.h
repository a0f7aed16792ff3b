// The CUDA backend's state, and the functions that its C files share. Only the module includes this file.
#pragma once

#include "backends/cuda/kernels/kernels.h"
#include "base/arena.h"

enum { GPU_PIPELINE_DEPTH = 2, HALF_BYTES = 2 };

// A bucket is a count of tokens, or of an image's patches, that has a CUDA graph. A batch runs in the first bucket that
// holds it, or else in the last. A bucket only picks grids and tilings: padding is never computed.
enum { BUCKET_COUNT = 44 };

static inline size_t bucket_tokens(size_t bucket) {
    static const unsigned short tokens[BUCKET_COUNT] = {
        16,   32,   48,   64,   96,   128,  144,  192,  256,  320,  384,  448,  512,   640,   768,
        896,  960,  1024, 1152, 1280, 1408, 1536, 1664, 1792, 1920, 2048, 2176, 2304,  2560,  2816,
        3072, 3328, 3584, 3840, 4096, 4224, 4608, 5120, 5632, 6144, 7168, 8192, 12288, 16384,
    };
    return tokens[bucket];
}

static inline size_t bucket_of(size_t tokens) {
    size_t bucket = 0;
    while (bucket + 1 < BUCKET_COUNT && bucket_tokens(bucket) < tokens) {
        bucket++;
    }
    return bucket;
}

// A QKV buffer over patches has the GEMM's BF16 result in `view`, and what attention reads in `heads`.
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
    const float *patch_rotary; // of a LINEAR_QKV over patches, which is rotated after its GEMM
    struct activations fp8_in; // the quantized input of an FP8 GEMM
    float *row_scales;
    struct device_lora lora; // none if its rank is 0
};

struct feature_pool {
    float *values;
    size_t width;
};

// Shared scratch memory. A larger request replaces it, and older objects keep the memory that they were made with.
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
    bool is_on_host;
};

// A forward function's graphs. A bucket that could not be captured is NULL, and runs as plain launches.
struct graph_set {
    struct graph_set *older;
    forward_function *forward;
    const void *net;
    cudaGraphExec_t graphs[BUCKET_COUNT];
};

// Pinned host memory for one open pass.
struct pass_slot {
    char *batch; // laid out as the device's copy is
    float *logits;
    float *pieces;        // NULL before allow_pieces
    const float *results; // logits or pieces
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
    bool shares_host_memory;                     // an integrated GPU, as in a Jetson or a DGX Spark
    struct tiling_set tilings[OPERANDS_FP8 + 1]; // by enum operand_type; the last is empty unless it is asked for
    struct tiling_set quantized_tilings[WEIGHT_FORMATS]; // each is empty until a matrix has that format
    tiling_chooser *choose_tiling;                       // the benchmark of tilings puts its own here
    cudaStream_t stream;
    struct allocation *allocations;
    struct graph_set *graph_sets;
    struct tuned_gemm *tuned_gemms;

    struct scratch mixer_scratch;
    struct scratch lora_scratch;
    struct scratch fp8_scratch;
    struct split_scratch split_scratch; // empty until a matrix has splits
    char *image_memory;                 // for pixels and resize tables; NULL until there is a feature pool

    char *batch_memory;
    size_t batch_offsets[UPLOAD_PARTS + 1];
    struct device_batch batch;
    struct pass_slot slots[GPU_PIPELINE_DEPTH];
    size_t oldest_slot;
    size_t open_slots;

    // These fields are valid while a forward function runs.
    const struct batch *host_batch; // NULL during a capture
    size_t bucket_tokens;           // or patches
    struct autotuner *autotuner;    // NULL but in the autotuner's dry run
    size_t launches;
    cudaError_t fault; // the first error of the pass
    const char *faulty_operation;
};

static inline struct gpu *gpu_of(struct backend *backend) {
    return (struct gpu *)backend;
}

static inline struct tiling_set gpu_tilings_of(const struct gpu *gpu, const struct packed_linear *linear) {
    return linear->weight_format == WEIGHTS_DEFAULT ? gpu->tilings[linear->operands]
                                                    : gpu->quantized_tilings[linear->weight_format];
}

// backend.c
backend_open_function gpu_open;
// Makes the GPU this thread's current one.
bool gpu_enter(struct gpu *gpu, struct error *error);
// Returns true if `status` is success. Otherwise it drains the stream, and the error says whether the GPU can go on.
bool gpu_check(struct gpu *gpu, cudaError_t status, const char *action, struct error *error);
// Loads the GEMMs of an integer format, unless they are loaded.
bool gpu_load_quantized_kernels(struct gpu *gpu, enum weight_format format, struct error *error);

// memory.c
// Returns zeroed host memory for an object, and calls gpu_enter.
void *gpu_new_object(struct gpu *gpu, size_t size, struct error *error);
void *gpu_allocate(struct gpu *gpu, size_t size, bool is_scratch, struct error *error);
bool gpu_reserve(struct gpu *gpu, struct scratch *scratch, size_t size, struct error *error);
void *gpu_upload(struct gpu *gpu, const void *data, size_t size, struct error *error);
size_t gpu_footprint(size_t size);
// Copies in either direction, and waits for the copy.
bool gpu_copy(struct gpu *gpu, void *to, const void *from, size_t size, struct error *error);
// Uploads a tensor as FP32. An absent tensor leaves `out` alone.
bool gpu_upload_vector(const float **out, struct gpu *gpu, const struct tensor *vector, struct error *error);
bool gpu_upload_norm(struct device_norm *out, struct gpu *gpu, struct norm_spec spec, struct error *error);
// Sets the backend's memory costs, and takes create_host_table away where it would save nothing.
void gpu_describe_memory(struct gpu *gpu, const struct cudaDeviceProp *properties);
void gpu_add_memory_ops(struct backend_ops *ops);
struct activations gpu_buffer_shape(const struct backend *backend, struct buffer_spec spec);

// images.c
size_t gpu_image_memory_size(struct batch_size capacity);
cudaError_t gpu_upload_image(struct device_image *out, struct gpu *gpu, const struct image *image);
void gpu_add_image_ops(struct backend_ops *ops);

// linears.c, mixers.c
size_t gpu_split_scratch_size(const struct gpu *gpu);
void gpu_add_linear_ops(struct backend_ops *ops);
void gpu_add_mixer_ops(struct backend_ops *ops);

// passes.c
bool gpu_open_passes(struct gpu *gpu, struct error *error);
void gpu_close_passes(struct gpu *gpu);
// Between these two, launches go into a graph. The second returns NULL if the graph is not wanted, or cannot be made.
bool gpu_begin_capture(struct gpu *gpu);
cudaGraphExec_t gpu_end_capture(struct gpu *gpu, bool is_wanted);
// Returns NULL if the capture fails, whatever the cause: plain launches give the same bits.
cudaGraphExec_t gpu_capture(struct gpu *gpu, forward_function *forward, const void *net, size_t bucket);
// Returns NULL if the pass's forward function has no graphs.
struct graph_set *gpu_graphs_of(const struct gpu *gpu, const struct pass *pass);
size_t gpu_bucket_of(const struct batch *batch);
void gpu_add_pass_ops(struct backend_ops *ops);

// operations.c
struct launch gpu_next_launch(struct gpu *gpu, enum buffer_rows rows);

// Runs a launcher, unless an earlier one of this pass has failed.
#define QUEUE(gpu, name, call)                                                                                         \
    do {                                                                                                               \
        if ((gpu)->fault == cudaSuccess) {                                                                             \
            (gpu)->fault = (call);                                                                                     \
            (gpu)->faulty_operation = "launching " name;                                                               \
        }                                                                                                              \
    } while (0)

void gpu_add_operations(struct backend_ops *ops);

// autotune.c
// Times the tiles of the forward function's GEMMs, for buckets up to `last_bucket`. It overwrites the batch and
// buffers.
bool gpu_autotune(struct gpu *gpu, forward_function *forward, const void *net, size_t last_bucket, struct error *error);
// Tells the autotuner of one GEMM of its dry run, whose buffers hold `capacity` tokens.
void gpu_note_gemm(struct gpu *gpu, const struct gemm *gemm, size_t tokens, size_t capacity);
// NULL if no tile was timed for that shape and count.
const struct tiling *gpu_tuned_tiling(const struct gpu *gpu, const struct packed_linear *linear, size_t tokens);

// tilings.c
double gpu_predict_cycles(const struct gpu *gpu, const struct tiling *tiling, const struct packed_linear *linear,
                          size_t rows);
tiling_chooser gpu_fastest_tiling;
