// The launchers of the GPU kernels, for the C side of the module, and how the kernels lay out memory.
//
// Row counts are read from device memory, and every kernel loops over whatever it finds there. A launch's grid and tile
// are only a guess at what will be fastest, so one CUDA graph serves a whole range of batches.
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "backends/backend.h"

enum {
    BLOCK_COLUMNS = 64, // of FP16: one 128-byte line of shared memory
    GROUP_COLUMNS = 32, // what four neighbouring threads hold of a row
    HEAD_SIZE = 64,
    MAX_PATCH_HEAD_SIZE = 80,
    GATED_HEAD_SIZE = 256, // of a decoder's attention
    GATED_ROTARY_SIZE = 64,
    DELTA_HEAD_SIZE = 128,
    QUERY_TILE_ROWS = 64,
    ROW_PADDING = 256, // of activations and of weights, so that a whole tile can always be read
};

// A residual is not normalised, and real values reach tens of thousands, so its halves are divided by this.
#define RESIDUAL_SHRINK 32.0F

// A matrix of FP16 or BF16 is stored as the tensor cores read it: [width / 64][padded rows][64]. A "line" is 64 columns
// of one row, and its eight 16-byte "pieces" are swizzled by XOR with (row % 8). A tile is then one run of bytes.
//
// FP8 is stored the same way, as if each two values were one, so its width counts pairs. Each row has a scale.
//
// A residual buffer holds each FP32 value as a 16-bit half and a 16-bit remainder. That is exact beside BF16. Beside
// FP16 it may lose the last bit, or 2^-25 from a value under 1/4. The buffer also holds sums for each row's variance. A
// GEMM that follows a norm reads the halves as they are: the norm's weight and centring are folded into the matrix at
// load, and the epilogue divides by the deviation. So no kernel runs between two GEMMs just to normalise.
struct activations {
    void *halves;
    void *remainders; // of a residual: see remainder_at()
    float *sums;      // of a residual: see sums_at()
    uint32_t width;   // a multiple of 64
    uint32_t padded_rows;
    enum operand_type operands;
    const uint32_t *row_count; // on the device
};

struct device_table {
    const void *data; // [rows][width]
    enum dtype dtype;
};

struct device_norm {
    const float *weight;
    const float *bias; // or NULL
    float epsilon;
    enum norm_kind kind;
};

// A struct embedding, whose absent tables have no data.
struct device_embedding {
    struct device_table tokens;
    struct device_table types;
    struct device_table positions;
    uint32_t first_position;
    struct device_norm norm;
    float scale;
};

// Up to 64 queries of one segment.
struct query_tile {
    uint32_t segment_start;
    uint32_t segment_length;
    uint32_t first_query; // within the segment
};

// The batch's image, in device memory.
struct device_image {
    const uint8_t *pixels;
    uint32_t width;
    uint32_t token_columns;
    uint32_t token_rows;
    struct resize_axis across;
    struct resize_axis down;
};

struct batch_header {
    uint32_t rows[ROWS_KINDS];
    uint32_t picks;
    uint32_t query_tiles;
    uint32_t chunks;
    uint32_t trees;
    uint32_t pick_size;
    float *logits; // [picks, pick_size], in host memory
    struct device_image image;
};

// The current batch, on the device.
struct device_batch {
    struct batch_header *header;
    int32_t *ids;
    int32_t *positions;
    int32_t *tags;
    int32_t *spans;
    uint32_t *reads;
    struct pick *picks;
    struct query_tile *query_tiles;
    struct chunk *chunks;
    uint32_t *tree_starts;
    uint32_t *block_table;
    struct grid_place *places;
    int32_t *features;
    struct read_range *ranges;
};

struct launch {
    cudaStream_t stream;
    bool overlaps; // the kernel may start, and fetch weights, while the previous one runs
    unsigned multiprocessors;
    unsigned lone_shared_bytes; // a block that asks for this much is alone on its multiprocessor; 0 if none may
    size_t rows;                // a guess at the row count
    bool uses_hopper;           // prefer Hopper's own kernels
};

enum { UPLOAD_PARTS = 14 };

// Ranges of host memory to copy to the same offsets of device memory, in units of 16 bytes.
struct upload {
    void *device;
    const void *host;
    uint32_t starts[UPLOAD_PARTS];
    uint32_t sizes[UPLOAD_PARTS];
};

cudaError_t launch_upload(struct upload upload, cudaStream_t stream);

// rows.cu
cudaError_t rows_init(void);
// Whether the portable kernels, as the driver has loaded them for this GPU, wait for the previous kernel. Code that was
// compiled for a target before compute_90 does not, even on a later GPU. Fails if the module has no code for this GPU.
cudaError_t query_overlap(bool *can_overlap);
cudaError_t launch_embed(struct activations out, struct device_embedding embedding, struct device_batch batch,
                         struct launch launch);
cudaError_t launch_normalize(struct activations out, struct activations in, struct device_norm norm,
                             struct device_table by_tag, const int32_t *tags, struct launch launch);
cudaError_t launch_gather(struct activations out, struct activations in, const uint32_t *reads, struct launch launch);
cudaError_t launch_average(struct activations out, struct activations in, const struct read_range *ranges,
                           struct launch launch);

struct device_readout {
    struct device_table table;
    struct device_table bias;
    struct activations less; // none if its halves are NULL
    uint32_t first_row;
    float cap;
};

struct device_layer_input {
    struct activations context;
    struct device_table table;
    struct device_norm norm;
    uint32_t layer;
};

struct copied_buffers {
    struct activations buffers[COPY_MAX_BUFFERS];
    uint32_t count;
};

cudaError_t launch_add_normalized(struct activations out, struct activations in, struct device_norm norm, float scale,
                                  struct launch launch);
// `reads` is NULL if the gates are over tokens.
cudaError_t launch_apply_layer_input(struct activations gates, struct device_layer_input input, const int32_t *ids,
                                     const uint32_t *reads, struct launch launch);
cudaError_t launch_read_out(struct activations in, struct device_readout readout, struct device_batch batch,
                            struct launch launch);
cudaError_t launch_log_sum(struct activations out, struct activations in, uint32_t count, bool adds,
                           struct launch launch);
cudaError_t launch_copy_out(const struct copied_buffers *copied, struct device_batch batch, struct launch launch);

// Attention over patches reads FP16, with Q and K rotated, V's columns exchanged, and each head padded with zeros to a
// multiple of 64. A wide head's keys from column 64 on lie after its values, from LAST_KEYS_COLUMN on.
enum { LAST_KEYS_COLUMN = 96 };
struct patch_heads {
    struct activations rotated;
    uint32_t heads;
    uint32_t head_size;
};

// images.cu. A feature pool is plain FP32 rows.
cudaError_t images_init(void);
cudaError_t launch_cut_patches(struct activations out, struct pixel_scale scale, struct device_batch batch,
                               struct launch launch);
cudaError_t launch_embed_places(struct activations out, struct device_table table, uint32_t side,
                                struct device_batch batch, struct launch launch);
cudaError_t launch_rotate_patches(struct patch_heads out, struct activations qkv, const float *rotary,
                                  struct device_batch batch, struct launch launch);
cudaError_t launch_join_patches(struct activations out, struct activations in, struct device_norm norm,
                                struct launch launch);
// If `in` has no halves, the kernel only checks that the image's features in the pool are finite.
cudaError_t launch_keep_features(float *pool, struct activations in, struct device_batch batch, struct launch launch);
cudaError_t launch_place_features(struct activations out, const float *pool, const int32_t *features,
                                  struct launch launch);

// patch_attention.cu
cudaError_t patch_attention_init(void);
cudaError_t launch_patch_attention(struct activations out, struct patch_heads heads, struct launch launch);

// attention.cu. Each head of `qkv` is padded with zeros to HEAD_SIZE columns.
cudaError_t attention_init(unsigned lone_shared_bytes);
cudaError_t launch_attention(struct activations out, struct activations qkv, struct device_batch batch,
                             struct attention_spec spec, struct launch launch);

// attention_hopper.cu
cudaError_t hopper_attention_init(void);
cudaError_t launch_hopper_attention(struct activations out, struct activations qkv, struct device_batch batch,
                                    struct attention_spec spec, struct launch launch);
cudaError_t launch_hopper_patch_attention(struct activations out, struct patch_heads in, struct launch launch);

// A struct mixer_spec on the device, with its vectors in FP32.
struct device_mixer {
    uint32_t heads;
    uint32_t key_heads;
    uint32_t head_size;
    uint32_t row_pairs;
    uint32_t column_pairs;
    bool is_gated;
    bool normalizes_values;
    bool shares_kv;
    bool feeds_reads;
    uint32_t window;
    float score_scale; // never 0
    enum norm_kind head_norm;
    float epsilon;
    void *pool;
    const float *query_norm;
    const float *key_norm;
    const float *rotary;
    const float *convolution;
    const float *log_decay;
    const float *step_bias;
    const float *out_norm;
    void *scratch;
    uint32_t chunk_capacity;
};

// The arguments of a mixer's kernels. Both buffers are BF16.
struct mixing {
    struct activations out;
    struct activations in;
    struct device_mixer mixer;
    struct device_batch batch;
};

// paged_attention*.cu
cudaError_t paged_attention_init(void);
size_t kv_block_size(size_t key_heads, size_t head_size);
cudaError_t launch_paged_attention(const struct mixing *m, struct launch launch);
cudaError_t hopper_paged_attention_init(void);

// convolution.cu
cudaError_t convolution_init(void);
size_t convolution_state_size(size_t width);
cudaError_t launch_convolution(const struct mixing *m, struct launch launch);

// delta_*.cu
cudaError_t delta_init(unsigned lone_shared_bytes);
struct mixer_size delta_size(size_t heads, size_t key_heads, struct batch_size capacity);
cudaError_t launch_delta(const struct mixing *m, struct launch launch);
cudaError_t hopper_delta_init(void);

enum epilogue { EPILOGUE_RESIDUAL, EPILOGUE_OPERAND, EPILOGUE_GATED, EPILOGUE_QKV, EPILOGUE_COUNT };

// In a gated GEMM's packed outputs, each eight are four values and then their four gates.
enum { GATED_RUN = 4 };

// A weight matrix as pack_weights leaves it, and the epilogue of its GEMM.
struct packed_linear {
    void *weights;       // laid out as activations are or, if quantized, as quantized.cuh says
    float *bias;         // [padded_rows] in packed order, or NULL
    float *scales;       // likewise, for FP8
    const float *rotary; // [positions][head_size], or NULL
    uint32_t head_size;  // of EPILOGUE_QKV, before padding: a power of two
    uint32_t outputs;    // the packed rows that matter: a multiple of 64
    uint32_t padded_rows;
    uint32_t inputs; // a multiple of 64
    uint32_t splits; // of the inputs, as split_k.cuh says. Only the portable kernels' quantized matrices have several
    enum weight_format weight_format;
    enum operand_type operands;
    enum epilogue epilogue;
    enum activation activation;
    bool adds;
    bool normalizes;
    bool centers;
    float epsilon;
};

// A LoRA adapter that is not merged. The base GEMM writes to `base_out`, in packed order and with no activation.
struct device_lora {
    const float *a; // [rank][stride]
    const float *b; // [rank][packed outputs]
    uint32_t rank;
    uint32_t inputs; // without padding
    uint32_t stride; // of A
    struct device_norm norm;
    struct activations base_out;
    float *reduced; // [rows][rank]
};

// A struct matrix_part, as the checkpoint has it.
struct device_matrix_part {
    struct device_table weight;
    struct device_table lora_a;
    struct device_table lora_b;
    uint32_t rows;
    uint32_t rank;
    float scale;
};

// pack.cu. launch_pack_weights sets `*overflow` if a weight is beyond the operands' range.
struct pack_source {
    struct device_matrix_part parts[MATRIX_MAX_PARTS];
    const float *bias; // or NULL
    struct device_norm norm;
    struct device_table column_scales; // of quantized weights
    uint32_t outputs;
    uint32_t inputs;
};
size_t packed_weights_size(struct packed_linear packed);
cudaError_t launch_pack_weights(struct packed_linear packed, struct pack_source source, int *overflow,
                                cudaStream_t stream);

// These two convert between activations and plain FP32 [rows][width].
cudaError_t launch_import_rows(struct activations out, const float *plain, uint32_t rows, uint32_t width,
                               cudaStream_t stream);
cudaError_t launch_export_rows(float *plain, struct activations in, uint32_t rows, uint32_t width, cudaStream_t stream);

// The memory of split_k.cuh, of which each multiprocessor needs SPLIT_SUMS sums and SPLIT_ARRIVALS counters.
enum { SPLIT_SUMS = 128 * 256, MAX_SPLIT_WARPS = 16, SPLIT_ARRIVALS = 2 * MAX_SPLIT_WARPS };

struct split_scratch {
    float *sums;
    uint32_t *arrivals; // zeros between two GEMMs
};

struct gemm {
    struct activations out;
    struct activations in;
    struct packed_linear linear;
    const int32_t *positions;
    float *row_scales; // of an input in FP8
    struct split_scratch split_scratch;
};

// fp8.cu. Quantizes `in` to the FP8 GEMM's input, with the norm's division folded into the row scales.
cudaError_t fp8_init(void);
cudaError_t launch_quantize(const struct gemm *gemm, struct activations in, struct launch launch);

// lora.cu. Adds an adapter to its base GEMM's result, and runs the epilogue.
cudaError_t lora_init(void);
cudaError_t launch_lora(const struct gemm *gemm, const struct device_lora *lora, struct launch launch);

// One way to cut a GEMM into tiles. Every tiling of a set adds each output's terms in the same order, so the choice
// changes the time and never a bit.
struct tiling {
    const char *name;
    unsigned rows;
    unsigned columns;

    bool is_pingpong; // two warpgroups work on tiles of their own, one multiplying while the other writes out
    unsigned cluster;
    cudaError_t (*init)(unsigned lone_shared_bytes);
    cudaError_t (*launch)(const struct gemm *gemm, struct launch launch);
};

enum { MAX_TILINGS = 64 }; // in a tiling_set

struct tiling_set {
    const struct tiling *tilings;
    size_t count;
};

// FP16 is for encoders, and lacks the tanh GELU. BF16 is for decoders and their vision encoders: it has no EPILOGUE_QKV
// and no ReLU, and has the erf GELU only in EPILOGUE_OPERAND and the tanh GELU only there and in EPILOGUE_GATED.
struct tiling_set hopper_fp16_tilings(void);
struct tiling_set hopper_bf16_tilings(void);
struct tiling_set hopper_fp8_tilings(void); // as BF16, which it also writes
struct tiling_set portable_fp16_tilings(void);
struct tiling_set portable_bf16_tilings(void);
// These are as BF16, for WEIGHTS_INT8 or WEIGHTS_INT4.
struct tiling_set hopper_quantized_tilings(enum weight_format format);
struct tiling_set portable_quantized_tilings(enum weight_format format);

#ifdef __cplusplus
}
#endif
