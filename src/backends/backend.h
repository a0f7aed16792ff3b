// What a network asks of a device: a few coarse operations, each of which a backend may fuse as it likes.
//
// The rule that every operation keeps: a row's result depends on that row alone (or on its segment, or on its path),
// to the bit. It never depends on the row count, the row's place, the thread count, or what other rows and scratch
// memory hold, NaN included.
//
// One thread at a time uses a backend. It owns all that it creates until it is closed, and keeps no pointer into a
// tensor. Nothing is allocated during a pass.
#pragma once

#include "base/error.h"
#include "types/batch.h"
#include "types/matrix.h"

// Raise this with any change to this file or to the structs that it includes: the CUDA module is checked against it.
enum { BACKEND_ABI = 15 };

enum precision {
    PRECISION_DEFAULT, // the backend's fast operands: int16 on a CPU, FP16 on a GPU
    PRECISION_F32,
    PRECISION_INT8, // on a CPU
    PRECISION_FP8,  // on a GPU, in place of BF16 over tokens
};

struct backend_options {
    unsigned device_index;
    unsigned threads; // 0: as many as the affinity mask and the cgroup's quota allow
    enum precision precision;
    const char *isa;            // NULL: the best that the device has
    struct batch_size capacity; // the largest batch
};

// Each backend defines these for itself.
struct buffer; // activations [rows, width]
struct table;  // a matrix whose rows are looked up
struct norm;
struct linear;
struct feature_pool; // a vision encoder's output, in FP32, which outlives a pass
struct mixer;        // a decoder layer's token mixer, with its KV blocks or states

enum buffer_kind {
    BUFFER_RESIDUAL, // FP32, or nearly: the residual stream, and whatever a norm or a readout reads
    BUFFER_OPERAND,  // only read by a GEMM, so it may be held at the operands' precision
    BUFFER_QKV,      // written by LINEAR_QKV and read by attention, in a layout of the backend's own
};

// Which of the batch's counts is the row count. An image has TOKEN_PATCHES patches for each of its tokens.
enum buffer_rows { ROWS_TOKENS, ROWS_READS, ROWS_PATCHES, ROWS_IMAGE_TOKENS, ROWS_RANGES, ROWS_KINDS };

static inline size_t count_rows(struct batch_size size, enum buffer_rows rows) {
    const uint32_t counts[ROWS_KINDS] = {size.tokens, size.reads, TOKEN_PATCHES * size.image_tokens, size.image_tokens,
                                         size.ranges};
    return counts[rows];
}

// The type of 16-bit floating-point operands. A GEMM and its buffers agree on it, residuals included, since a backend
// may keep a 16-bit copy of a residual.
enum operand_type { OPERANDS_FP16, OPERANDS_BF16, OPERANDS_FP8 /* only ever a backend's own choice */ };

struct buffer_spec {
    enum buffer_kind kind;
    enum buffer_rows rows;
    size_t width;
    enum operand_type operands;
    size_t head_size; // of a BUFFER_QKV
};

enum norm_kind {
    NORM_LAYER,        // (x - mean) / sqrt(variance + epsilon) * weight + bias
    NORM_RMS_PLUS_ONE, // x / sqrt(mean of squares + epsilon) * (1 + weight), with no bias
    NORM_RMS,          // the same, times the weight as it is
};

struct norm_spec {
    const struct tensor *weight; // [width]
    const struct tensor *bias;   // [width] or NULL
    float epsilon;
    enum norm_kind kind;
};

// Token t's row is norm(scale * tokens[ids[t]] + types[tags[t]] + positions[first_position + positions[t]]). All but
// `tokens` may be NULL.
struct embedding {
    const struct table *tokens;
    const struct table *types;
    const struct table *positions;
    uint32_t first_position;
    const struct norm *norm;
    float scale; // 0 for 1
};

// ACTIVATION_GELU is the erf form.
enum activation { ACTIVATION_NONE, ACTIVATION_GELU, ACTIVATION_RELU, ACTIVATION_SILU, ACTIVATION_GELU_TANH };

// With y = norm(in) * weight^T + bias:
enum linear_kind {
    LINEAR_STORE, // out = activation(y), to a residual or an operand
    LINEAR_ADD,   // out += y, to a residual
    LINEAR_GATED, // out = activation(first half of y) * second half, to an operand
    LINEAR_QKV,   // y is all of Q, then K, then V, head by head; Q and K are rotated; to a QKV buffer
};

// How a matrix is held. The integer formats round its weights in groups, as types/weight_groups.h defines, and the
// GEMM unpacks them. They are only for a LINEAR_STORE, LINEAR_ADD or LINEAR_GATED with OPERANDS_BF16, not over patches,
// whose norm is of an RMS kind if it has one, and never with PRECISION_INT8 or PRECISION_FP8. A merged LoRA is rounded
// with its matrix, and an unmerged one is not rounded.
enum weight_format { WEIGHTS_DEFAULT, WEIGHTS_INT8, WEIGHTS_INT4, WEIGHT_FORMATS };

// Returns the name by which users ask for a format.
static inline const char *weight_format_name(enum weight_format format) {
    return format == WEIGHTS_INT8 ? "int8" : format == WEIGHTS_INT4 ? "int4" : "default";
}

struct linear_spec {
    enum linear_kind kind;
    enum activation activation;
    struct norm_spec norm; // none if its weight is NULL. With one, the input is a residual
    struct matrix weight;  // [outputs, inputs], merged in FP32 and rounded once
    enum operand_type operands;
    const struct tensor *bias; // [outputs] or NULL

    // LINEAR_QKV only. The F32 table, or NULL for no rotation, has a row for each position: (cos, sin) for each
    // j < head_size / 2, which turns (a, b) = (x[j], x[j + head_size / 2]) into (a cos - b sin, b cos + a sin).
    // Over patches, a row of the table has head_size / 4 such pairs: the patch's row gives the first half of its turns,
    // and its column the second.
    size_t head_size;
    const struct table *rotary;

    bool over_patches; // its rows are an image's patches or tokens
    enum weight_format weight_format;
};

// softmax(q . k / sqrt(head_size)) v, within each segment or image, in both directions.
struct attention_spec {
    size_t head_size;
    size_t window; // a token sees keys at most this far away; ATTENTION_GLOBAL for all
    // A token of one of the batch's spans sees no token of another span, and the window is measured in positions.
    bool isolates_spans;
};
#define ATTENTION_GLOBAL ((size_t)1 << 30)

enum mixer_kind {
    // The input row is [for each query head, its query and then its gate | all keys | all values].
    // Queries and keys go through their norms, head by head, and their first rotary_size values are rotated as in
    // LINEAR_QKV. Query head n reads key head n / (heads / key_heads), over the tokens of its path up to its own:
    // out = softmax(q . k * score_scale) v * sigmoid(gate).
    // An ungated one has no gates in its input row either.
    MIXER_ATTENTION,
    // Gated DeltaNet. The input row is [q: key_heads | k: key_heads | v: heads | z: heads | a | b], where the first
    // four are heads of head_size, and a and b have one value for each head. q, k and v go through the convolution and
    // SiLU; q and k are divided by sqrt(sum of squares + 1e-6), and q by sqrt(head_size) too. With beta = sigmoid(b)
    // and g = -exp(log_decay) * softplus(a + step_bias), for head n and key head n / (heads / key_heads):
    //   S = exp(g) S;  S += k (beta (v - S^T k))^T;  o = S^T q
    //   out = o / sqrt(mean of o^2 + epsilon) * out_norm * silu(z)
    MIXER_DELTA,
    // One head, as wide as the residual. The input row is [b | c | x], and out = c * convolution(b * x).
    MIXER_CONVOLUTION,
    MIXER_KINDS
};

enum { SHORT_TAPS = 3 }; // of a MIXER_CONVOLUTION

struct mixer_spec {
    enum mixer_kind kind;
    size_t heads;
    size_t key_heads;
    size_t head_size;
    float epsilon;
    size_t pool_size; // KV blocks for attention, states for the others
    bool feeds_reads; // only the rows of the batch's reads are used, so a backend may leave the others unwritten

    bool is_ungated;
    enum norm_kind head_norm;        // one of the RMS kinds
    const struct tensor *query_norm; // [head_size], or NULL for no norm
    const struct tensor *key_norm;   // likewise
    bool normalizes_values;          // each head's values go through an RMS norm that has no weight
    float score_scale;               // 0 for 1 / sqrt(head_size)
    size_t window;                   // a token sees this many tokens, itself included; 0 for its whole path
    // An ungated mixer may share the KV blocks of `kv_source`, which has the same shape and runs earlier in each pass.
    // It then has no blocks of its own, its input row is only the queries, and its rows are the batch's reads.
    bool shares_kv;
    const struct mixer *kv_source;
    size_t rotary_size;
    const struct table *rotary; // F32 [positions, rotary_size]
    // Pair j turns by the token's position plus its row if j % 3 is 1 and j < 3 * row_pairs, plus its column if j % 3
    // is 2 and j < 3 * column_pairs.
    size_t row_pairs;
    size_t column_pairs;

    const struct tensor *convolution; // [channels, 1, taps], the token's own weight last
    const struct tensor *log_decay;   // [heads]
    const struct tensor *step_bias;   // [heads]
    const struct tensor *out_norm;    // [head_size], used as it is
};

// From one query head to the next in an input row, in heads.
static inline size_t mixer_query_step(const struct mixer_spec *spec) {
    return spec->is_ungated ? 1 : 2;
}

static inline size_t mixer_inputs(const struct mixer_spec *spec) {
    if (spec->kind == MIXER_CONVOLUTION) {
        return 3 * spec->head_size;
    }
    if (spec->shares_kv) {
        return spec->heads * spec->head_size;
    }
    return (mixer_query_step(spec) * spec->heads + 2 * spec->key_heads) * spec->head_size +
           (spec->kind == MIXER_DELTA ? 2 * spec->heads : 0);
}

// Bytes of the device's memory.
struct mixer_size {
    size_t each_in_pool; // one KV block or one state
    size_t scratch;      // shared: a backend allocates it again only for a mixer that asks for more
};

struct lora_size {
    size_t own;
    size_t scratch; // shared in the same way among LoRA layers
};

// With row = picks[p].table_row - first_row: in[picks[p].read] . table[row] + bias[row] - less[picks[p].read][0].
// A cap turns that logit x into cap * tanh(x / cap).
// Picks below first_row are left alone. In a pass that gives pieces, the result is the piece's first value.
struct readout {
    const struct table *table;
    const struct table *bias;  // made from a vector; may be NULL
    const struct buffer *less; // a residual; may be NULL
    uint32_t first_row;
    float cap; // 0 for none
};

// One layer's part of Gemma's per-layer embeddings. With W the norm's width and c the columns from layer * W to
// (layer + 1) * W, token t's input is (norm(context[t][c]) + sqrt(W) * table[ids[t]][c]) / sqrt(2).
struct layer_input {
    const struct buffer *context; // an operand over tokens, as wide as the table
    const struct table *table;
    const struct norm *norm; // of an RMS kind
    size_t layer;
};

// A patch's values are (pixel - mean) / deviation, in FP32.
struct pixel_scale {
    float mean[IMAGE_CHANNELS];
    float deviation[IMAGE_CHANNELS];
};

struct backend;
struct pass;

// Calls the operations of one pass. It must make the same calls for every batch, since a backend may record them
// once and replay them; it may stop early only when pass_abandoned() says so.
typedef void forward_function(const void *net, struct backend *backend, const struct pass *pass);

struct pass {
    forward_function *forward;
    const void *net;
    const struct batch *batch;        // has at least one token, or an image
    bool (*abandoned)(void *context); // may be NULL
    void *context;
    bool gives_pieces; // the forward function calls copy_out

    // A backend with a `nested_capacity` pauses the pass soon after should_yield, which may be NULL, returns true. It
    // then calls yield on the thread that called start, and yield may start and finish other passes. Those change no
    // bit of this pass's results. Any of the backend's threads may call should_yield and abandoned.
    bool (*should_yield)(void *context);
    void (*yield)(void *context);
};

enum { COPY_MAX_BUFFERS = 8 };

static inline bool pass_abandoned(const struct pass *pass) {
    return pass->abandoned && pass->abandoned(pass->context);
}

struct backend_ops {
    void (*close)(struct backend *backend);

    // Planning. The sizes are what the matching create call will take of the device's memory.
    size_t (*free_memory)(struct backend *backend);
    // Sets the capacity to one within that of the backend's options, before anything has been created.
    void (*limit_capacity)(struct backend *backend, struct batch_size capacity);
    size_t (*buffer_size)(const struct backend *backend, struct buffer_spec spec);
    size_t (*linear_size)(const struct backend *backend, const struct linear_spec *spec);
    struct lora_size (*lora_size)(const struct backend *backend, const struct linear_spec *spec);
    // Reads only the spec's numbers. Fails, saying what is supported, if the backend cannot run that shape.
    bool (*mixer_size)(struct mixer_size *size, const struct backend *backend, const struct mixer_spec *spec,
                       struct error *error);

    // Loading. A table keeps its tensor's type, and takes its size.
    struct buffer *(*create_buffer)(struct backend *backend, struct buffer_spec spec, struct error *error);
    struct table *(*create_table)(struct backend *backend, const struct tensor *tensor, struct error *error);
    // Makes a table that stays in host memory, from where the device reads each row that it needs. It is NULL where
    // the device has no memory of its own.
    struct table *(*create_host_table)(struct backend *backend, const struct tensor *tensor, struct error *error);
    struct norm *(*create_norm)(struct backend *backend, struct norm_spec spec, struct error *error);
    struct linear *(*create_linear)(struct backend *backend, const struct linear_spec *spec, struct error *error);
    // Makes a linear layer that adds the spec's LoRA in FP32 to `base`, which was made from the same spec without LoRA,
    // and whose weights it shares. A LINEAR_QKV over tokens is not supported.
    struct linear *(*create_lora_linear)(struct backend *backend, const struct linear *base,
                                         const struct linear_spec *spec, struct error *error);
    struct mixer *(*create_mixer)(struct backend *backend, const struct mixer_spec *spec, struct error *error);
    // The pool takes blocks * FEATURE_BLOCK_TOKENS * width floats.
    struct feature_pool *(*create_feature_pool)(struct backend *backend, size_t blocks, size_t width,
                                                struct error *error);
    // Makes room on the host for a pass to give min(capacity.picks, SEGMENT_MAX_PIECES) pieces. It may be called again.
    bool (*allow_pieces)(struct backend *backend, struct error *error);

    // Readies a forward function for batches of every size, so that no later pass waits for it. Optional to call.
    bool (*prepare)(struct backend *backend, forward_function *forward, const void *net, struct error *error);
    // Like `prepare`, for a vision encoder's forward function.
    bool (*prepare_vision)(struct backend *backend, forward_function *forward, const void *net, struct error *error);

    // Passes end in the order they start, and at most `pipeline_depth` are open at once. A start that fails opens
    // none. The batch may be reused once start returns. is_done and finish speak of the oldest open pass; finish waits
    // for it and copies out one logit, or one piece, for each pick.
    // ERROR_UNAVAILABLE means that the device is lost for good.
    bool (*start)(struct backend *backend, const struct pass *pass, struct error *error);
    bool (*is_done)(struct backend *backend);
    bool (*finish)(struct backend *backend, float *logits, struct error *error);

    // Operations, for a forward function. A fault in one is reported by start or finish.
    // Writes each token's row to a residual
    void (*embed)(struct backend *backend, struct buffer *out, struct embedding embedding);
    // out[t] = norm(in[t]) + by_tag[tags[t]], between residuals that may be the same. by_tag may be NULL
    void (*normalize)(struct backend *backend, struct buffer *out, const struct buffer *in, const struct norm *norm,
                      const struct table *by_tag);
    // `in` is a residual or an operand, and is not `out`. A LINEAR_STORE's `out` may have further columns, which it may
    // change
    void (*linear)(struct backend *backend, struct buffer *out, const struct buffer *in, const struct linear *linear);
    // Self-attention, to an operand
    void (*attention)(struct backend *backend, struct buffer *out, const struct buffer *qkv,
                      struct attention_spec spec);
    // [rows, mixer_inputs] to [rows, heads * head_size], between operands, over the batch's chunks
    void (*mix)(struct backend *backend, struct buffer *out, const struct buffer *in, const struct mixer *mixer);
    // out = (out + norm(in)) * scale, from an operand to a residual. The norm is of an RMS kind
    void (*add_normalized)(struct backend *backend, struct buffer *out, const struct buffer *in,
                           const struct norm *norm, float scale);
    // Multiplies each row of an operand, over tokens or over reads, by its token's input, value by value
    void (*apply_layer_input)(struct backend *backend, struct buffer *gates, struct layer_input input);
    // out[r] = in[reads[r]], between two residuals or two operands
    void (*gather)(struct backend *backend, struct buffer *out, const struct buffer *in);
    // Computes the picks' logits in FP32, from a residual
    void (*read_out)(struct backend *backend, const struct buffer *in, struct readout readout);
    // out[r][0] = log(the sum of exp(in[r][i]) over i < count, plus exp(out[r][0]) if `adds`), between residuals
    void (*log_sum)(struct backend *backend, struct buffer *out, const struct buffer *in, size_t count, bool adds);
    // out[r] = the mean of in's rows in ranges[r], in FP32, between residuals. The order of the sum depends only on the
    // range's count
    void (*average)(struct backend *backend, struct buffer *out, const struct buffer *in);
    // The residuals' rows, each padded with zeros to a multiple of PIECE_VALUES, lie side by side. The piece of pick p
    // is the picks[p].table_row-th PIECE_VALUES values of row picks[p].read, or zeros past their end. A pick may
    // instead be a run of dot products of such pieces, in FP32: see types/dot_run.h
    void (*copy_out)(struct backend *backend, const struct buffer *const *residuals, size_t count);
    // out[t] = the pool's row features[t], for the tokens that have one; to a residual
    void (*place_features)(struct backend *backend, struct buffer *out, const struct feature_pool *pool);

    // Operations on the batch's image.
    // Resizes the image, and writes each patch as [channel][y][x] to an operand of PATCH_VALUES
    void (*cut_patches)(struct backend *backend, struct buffer *out, struct pixel_scale scale);
    // The table is a square grid of rows, in raster order, whose corners are stretched to the corner patches.
    // out[p] = the bilinear blend at patch p; to a residual
    void (*embed_places)(struct backend *backend, struct buffer *out, const struct table *table, size_t side);
    // out[t] = norm(in[4 t]), ..., norm(in[4 t + 3]) side by side; from a residual to an operand four times as wide
    void (*join_patches)(struct backend *backend, struct buffer *out, const struct buffer *in, const struct norm *norm);
    // Copies a residual to the batch's blocks of the pool; with no residual, the image's own features.
    // The pass's one logit is 0 if every value is finite, and NaN if not
    void (*keep_features)(struct backend *backend, struct feature_pool *pool, const struct buffer *in);

    // For checks, between passes: the first `rows` rows of a residual or an operand, as FP32 [rows, width].
    bool (*write_buffer)(struct backend *backend, struct buffer *out, const float *values, size_t rows,
                         struct error *error);
    bool (*read_buffer)(struct backend *backend, float *values, const struct buffer *in, size_t rows,
                        struct error *error);
    // For checks: fills every buffer and all scratch memory with NaN. KV blocks and states are left alone, and start
    // out holding anything.
    bool (*poison)(struct backend *backend, struct error *error);
};

// The shapes that a backend can run.
struct backend_abilities {
    size_t min_head_size;
    size_t max_head_size;
    size_t head_size_step;
    size_t max_patch_head_size; // over patches, any multiple of 8 up to this
    size_t width_step;          // of residuals. Operands may have any width
};

// Upper bounds, in bytes, on what a backend takes of the device's memory beyond the sizes that its operations give.
struct memory_costs {
    size_t context;        // once in a process: a GPU's context and kernels. free_memory already leaves it out
    size_t workspaces;     // once in a backend
    size_t images;         // once in a backend that takes images
    size_t each_operation; // of a network: a linear layer, a LoRA, a mixer or a norm, in the graphs that launch it
    size_t page;           // an allocation of over half a page takes whole pages; 0 if none is rounded
    bool stages_weights;   // a matrix's source tensors are on the device while it is created
};

// A backend's own struct starts with this one.
struct backend {
    const struct backend_ops *ops;
    struct backend_abilities abilities;
    struct batch_size capacity;
    uint32_t full_pass_tokens; // packing more than this gains nothing; 0 if unknown
    unsigned pipeline_depth;   // 1 if start does the work itself, else 2
    char description[160];     // such as "cpu (avx2, int16, 2 threads)"

    // Host memory for the caller to use, from which pixels reach a GPU with no copy on the way. NULL until there is a
    // feature pool, and on a CPU. Pixels there must stay until their pass has finished.
    uint8_t *staging; // [IMAGE_STAGING_BLOCKS, IMAGE_STAGING_BYTES]

    // The tokens, reads, ranges and image tokens that a pass and all those that it interrupts may have together. All
    // zero if the backend never pauses a pass.
    struct batch_size nested_capacity;

    struct memory_costs costs;
};

typedef struct backend *backend_open_function(const struct backend_options *options, struct error *error);
