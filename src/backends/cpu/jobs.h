// The contract between the CPU backend and its kernels: the memory layout of every operand, one struct for each kind of
// job, and the tables of kernels that each instruction set fills in. A job is one operation's arguments. It is split
// into numbered tasks, and a kernel runs one task, using the scratch memory of the thread that calls it.
#pragma once

#include "backends/backend.h"
#include "base/numbers.h"
#include "types/weight_groups.h"

enum {
    CACHE_LINE = 64,
    MAX_LANES = 16,           // floats in the widest vector of any instruction set
    ROW_STEP = 4 * MAX_LANES, // rows of buffers, scratch and norm weights are padded to a multiple of this
    ROWS_PER_TASK = 4,        // for the jobs that go row by row
};

// A residual or operand buffer is FP32 [rows, stride]. A QKV buffer is [3, heads, the batch's rows, head_stride()],
// padded with zeros, in which the two values of each RoPE pair of Q and K are stored next to each other.
struct buffer {
    struct buffer_spec spec;
    size_t stride;
    float *values;
    struct buffer *older; // the next in the list of all buffers
};

static inline size_t head_stride(size_t head_size) {
    return round_up(head_size, MAX_LANES);
}

static inline float *buffer_row(const struct buffer *buffer, size_t row) {
    return buffer->values + row * buffer->stride;
}

struct table {
    enum dtype dtype;
    size_t width;
    char *bytes; // [rows, width]
};

static inline const char *table_row(const struct table *table, size_t row) {
    return table->bytes + row * table->width * dtype_size(table->dtype);
}

struct norm {
    size_t width;
    enum norm_kind kind;
    float epsilon;
    float *weight; // for NORM_RMS_PLUS_ONE, the 1 has already been added
    float *bias;
};

// The GEMM's packed layouts. A GEMM advances along K (the inputs) in steps. One step consumes a 32-bit word from each
// row of both operands: one float, two int16 or four int8. A K slice is `lanes` steps, or one vector of an input row.
//   Weights are packed at load time into panels of 2 * lanes outputs:  [panels, steps, 2 * lanes]
//   Input rows are packed in each pass into tiles of tile_rows rows:   [tiles, K slices, tile_rows, lanes]
// A panel's two vectors of outputs are called its sides. F16 and BF16 weights are widened to FP32 just before use, and
// int8 weights to int16 on an instruction set that cannot multiply bytes. An int16 or F32 panel may instead be held
// rounded, in the layout of kernels/rounded.h, and is then unpacked just before use.
enum panel_format { PANEL_INT16, PANEL_F32, PANEL_F16, PANEL_BF16, PANEL_INT8 };

// No int16 operand is larger than this, so that the sum of any two is an int16 too.
enum { INT16_OPERAND_MAX = INT16_MAX / 2 };

// What the epilogue needs to know of an input row that was quantized to int16. The row's few largest values, its
// outliers, are left out of the packed row and multiplied in FP32, so that the others keep more bits.
enum { MAX_OUTLIERS = 8 };

struct int16_row {
    float scale;
    uint32_t winograd_term;
    uint32_t outlier_count;
    struct {
        uint32_t input;
        float value;
    } outliers[MAX_OUTLIERS];
};

// int8 is quantized in blocks of this many values along K, each with its own scale.
enum { QUANT_BLOCK = 256 };

// Each quantization block of int8 weights has two parameters. Its share of an output is (sum - offset) * scale.
enum { QUANT_SCALE, QUANT_OFFSET, QUANT_PARAMS };

struct linear {
    enum linear_kind kind;
    enum activation activation;
    const struct norm *norm; // or NULL
    size_t head_size;
    const struct table *rotary;
    bool over_patches;
    size_t inputs;
    size_t outputs; // including the padding of QKV heads

    enum panel_format format;
    size_t k_slices;       // even for int16, because Strassen's method halves it
    size_t k_block_slices; // K slices in each K block; also even for int16
    size_t panel_count;
    size_t panel_size; // bytes
    char *panels;
    uint32_t *sources;        // [panels, 2 * lanes] the weight matrix's row that each column holds, or NO_SOURCE
    float *scales;            // [panels, 2 * lanes] int16 dequantization scales
    float *biases;            // [panels, 2 * lanes]
    uint32_t *winograd_terms; // [panels, 2 * lanes] if kernels/winograd.h multiplies the panels; otherwise NULL
    size_t quant_blocks;      // per row for int8; otherwise 0
    float *quant_params;      // [panels, quant_blocks, 2, QUANT_PARAMS, lanes]
    size_t level_bits;        // 4 or 8 if the panels are rounded; otherwise 0
    float *column_scales;     // [row_stride(inputs)] if the panels are rounded; otherwise NULL

    // An unmerged LoRA adds (x * lora_a^T) * lora_b to the output. The rank is 0 if there is none.
    size_t rank;
    float *lora_a; // [rank, row_stride(inputs)]
    float *lora_b; // [panels, rank, 2 * lanes]
};

#define NO_SOURCE UINT32_MAX

// Returns the bytes that a panel holds for each K slice.
static inline size_t panel_slice_size(const struct linear *linear) {
    return linear->panel_size / linear->k_slices;
}

static inline const char *panel_slice(const struct linear *linear, size_t panel, size_t slice) {
    return linear->panels + panel * linear->panel_size + slice * panel_slice_size(linear);
}

// Returns the vectors that a rounded panel holds for each WEIGHT_GROUP inputs.
static inline size_t group_vectors(size_t level_bits) {
    return 1 + 2 * level_bits;
}

// Packs the weights. A task is one panel. Its scratch holds one row and MATRIX_MAX_RANK floats for each lane.
struct pack_job {
    const struct linear *linear;
    const struct matrix *weight;
    const float *lora_a[MATRIX_MAX_PARTS]; // each part's LoRA to merge: [rank, row_stride(inputs)], zero-padded
};

// Returns the floats from one row to the next. The extra cache line spreads a column over the sets of the cache.
static inline size_t row_stride(size_t width) {
    return round_up(width, ROW_STEP) + MAX_LANES;
}

// Strassen's method does 7 half-size multiplications, for which it forms 5 sums of each operand's quarters.
enum { STRASSEN_PRODUCTS = 7, STRASSEN_SUMS = 5 };

// One slab of a GEMM's rows. A task of pack_rows is ROWS_PER_TASK rows, half from each tile of a pair, and its scratch
// holds one row. A task of multiply is one block of rows times one panel (two with Strassen's method).
struct gemm_job {
    const struct linear *linear;
    const struct buffer *in;
    struct buffer *out;
    const struct batch *batch;
    size_t slab_start; // the slab's first row in `in` and `out`
    size_t row_count;
    size_t block_rows; // a multiple of tile_rows, up to MAX_BLOCK_ROWS
    uint32_t *tiles;
    struct int16_row *int16_rows; // [row_count]
    float *int8_scales;           // [row_count, quant_blocks]
    float *lora_hidden;           // [row_count, rank]: x * lora_a^T
    const float *cos_sin;         // the RoPE table [positions, head_stride()], or NULL
    const int32_t *positions;     // NULL if the table is indexed by row

    bool uses_strassen;       // when set, block_rows is a whole number of tile pairs
    uint32_t *strassen_tiles; // [K blocks, STRASSEN_SUMS, tile pairs, k_block_slices / 2, tile_rows, lanes]
};

static inline size_t tasks_per_block(const struct gemm_job *job) {
    return divide_up(job->linear->panel_count, job->uses_strassen ? 2 : 1);
}

// A panel is multiplied one K block at a time. A K block takes at most K_BLOCK_BYTES once it has been widened.
enum { MAX_BLOCK_ROWS = 384, K_BLOCK_BYTES = 64 << 10 };
enum { GEMM_SCRATCH_SIZE = sizeof(float) * MAX_BLOCK_ROWS * STRASSEN_PRODUCTS * MAX_LANES + 2 * K_BLOCK_BYTES };

// Up to QUERY_TILE consecutive queries of one segment. first_query is a multiple of QUERY_TILE.
struct query_tile {
    uint32_t segment_start;
    uint32_t segment_length;
    uint32_t first_query;
};

enum { QUERY_TILE = 128, KEY_TILE = 64, MAX_KEY_GROUP = 8 };

// Encoder attention. A task is a run of tiles_per_task query tiles of one head. It may load up to MAX_KEY_GROUP keys
// past the end of its segment, but ignores them.
struct attention_job {
    struct buffer *out;
    const struct buffer *qkv;
    struct attention_spec spec;
    const struct batch *batch;
    size_t tokens;
    const struct query_tile *query_tiles;
    size_t query_tile_count;
    size_t tiles_per_task;
    bool in_int16; // as integer_attention.h says
};

// A query tile's queries and sums, one block's scores, and one tile's keys and values in int16.
static inline size_t attention_scratch_size(size_t head_size) {
    const size_t stride = head_stride(head_size);
    return sizeof(float) * (2 * stride * QUERY_TILE + (KEY_TILE + MAX_KEY_GROUP) * (2 * (size_t)MAX_LANES + stride));
}

enum { TAPS = CHUNK_HISTORY + 1 };

// A decoder layer's token mixer, with its KV cache or its recurrent states in `pool`. With S the head size and
// G = MAX_LANES, one entry of the pool holds:
//   attention    a KV block: for each key head, keys [CHUNK_TOKENS, S] after norm and RoPE, then
//                values [S / G, CHUNK_TOKENS, G];
//   DeltaNet     a state slot: states [heads, state_floats()], then the tail [CHUNK_WINDOW, channels + 2 * heads],
//                which is the latest input rows without their z;
//   convolution  a state slot: b * x of the latest tokens, [TAPS, S], with window place i in row i % TAPS.
struct mixer {
    enum mixer_kind kind;
    size_t heads;
    size_t key_heads;
    size_t head_size;
    float epsilon;
    float *pool;
    size_t pool_stride; // floats from one KV block or state slot to the next

    const struct norm *query_norm; // or NULL
    const struct norm *key_norm;   // or NULL
    bool normalizes_values;
    double score_scale;
    size_t window;
    bool shares_kv; // the pool is another mixer's
    size_t query_step;
    size_t row_pairs;
    size_t column_pairs;
    size_t rotary_size;
    const struct table *rotary;

    size_t channels;    // of q, k and v together
    float *convolution; // [TAPS, channels]
    float *decay_rates; // [heads], exp(log_decay)
    float *step_biases; // [heads]
    float *out_norm;    // [head_size]
    float *zeros;       // one tail row of zeros, which stands for tokens before the prompt's start
};

// Returns the size of one DeltaNet head's recurrent state: a [head_size, head_size] matrix with padded rows.
static inline size_t state_floats(size_t head_size) {
    return head_size * round_up(head_size, ROW_STEP);
}

// One mixer over a batch. A task of write_kv_block is one key head of one chunk. A task of paged_attention is one query
// tile of such a key head, whose queries are numbered token by token over the heads that share it. A task of deltanet
// is one head of one tree of chunks, and a task of convolve is one chunk. If the mixer shares another's KV blocks, each
// read counts as a chunk of one token.
struct mix_job {
    struct buffer *out;
    const struct buffer *in;
    const struct mixer *mixer;
    const struct batch *batch;
};

static inline size_t count_query_chunks(const struct mix_job *job) {
    return job->mixer->shares_kv ? job->batch->size.reads : job->batch->size.chunks;
}

static inline size_t query_tiles_per_chunk(const struct mixer *mixer) {
    return divide_up((mixer->shares_kv ? 1 : CHUNK_TOKENS) * (mixer->heads / mixer->key_heads), QUERY_TILE);
}

static inline size_t mixer_scratch_size(enum mixer_kind kind, size_t head_size) {
    if (kind == MIXER_CONVOLUTION) {
        return 0;
    }
    const size_t padded = round_up(head_size, ROW_STEP);
    return kind == MIXER_ATTENTION ? attention_scratch_size(head_size) + sizeof(float) * (2 * MAX_LANES + 1) * padded
                                   : sizeof(float) * (state_floats(head_size) + 3 * (CHUNK_TOKENS + 1) * padded);
}

// A row-wise operation and its arguments. A task is ROWS_PER_TASK rows (or picks), and its scratch holds two rows.
struct rows_job {
    const struct batch *batch;
    size_t count;
    struct buffer *out;
    const struct buffer *in;
    const struct norm *norm;
    const struct table *table;
    struct embedding embedding;
    struct readout readout;
    float *results; // [picks, pick_size]
    size_t pick_size;
    size_t size; // log_sum's count, the side of embed_places's grid, or apply_layer_input's layer
    float scale; // add_normalized's
    bool adds;
};

typedef void kernel_function(const void *job, size_t task, void *scratch);

// One instruction set's GEMM kernels and their tile sizes. Each kernel's comment names its job.
struct gemm_kernels {
    size_t lanes;
    size_t tile_rows;
    size_t step_bytes;            // int8 values in one step: 4, or 2 if they are widened to int16
    size_t strassen_pairs;        // the fewest tile pairs on which Strassen's method is faster; 0 for never
    bool uses_winograd;           // for int16
    kernel_function *pack_panels; // pack_job
    kernel_function *pack_rows;   // gemm_job
    kernel_function *multiply;    // gemm_job
};

// One instruction set's kernels for everything but GEMMs.
struct kernels {
    kernel_function *embed;             // rows_job
    kernel_function *normalize;         // rows_job
    kernel_function *read_out;          // rows_job
    kernel_function *average;           // rows_job
    kernel_function *log_sum;           // rows_job
    kernel_function *embed_places;      // rows_job
    kernel_function *join_patches;      // rows_job
    kernel_function *add_normalized;    // rows_job
    kernel_function *apply_layer_input; // rows_job
    kernel_function *attend;            // attention_job
    kernel_function *write_kv_block;    // mix_job
    kernel_function *paged_attention;   // mix_job
    kernel_function *deltanet;          // mix_job
    kernel_function *convolve;          // mix_job
};

// The files in isa/ define these tables, and isa.c chooses among them.
extern const struct kernels avx512_kernels, avx2_kernels, neon_kernels, generic_kernels;
extern const struct gemm_kernels zen4_gemm, vnni_gemm, avx512_gemm, avx2_gemm, neon_gemm, generic_gemm;
extern const struct gemm_kernels amx_gemm; // for int16 only
kernel_function vnni_attend;

// Asks Linux to let this process use AMX, and returns whether it can. Call this only on a CPU with AVX-512.
bool amx_is_usable(void);
