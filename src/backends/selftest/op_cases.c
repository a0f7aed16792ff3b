// The self-test's cases for single operations, and the seeded weights and inputs of each. Shapes are odd on purpose, so
// that they end inside tiles and vectors. To test another shape, add a line to `cases`.
#include "backends/selftest/op_cases.h"

#include <math.h>

#include "backends/selftest/random.h"
#include "base/numbers.h"
#include "types/dot_run.h"

#define ROWWISE(title, what, segments, type, width, options)                                                           \
    {                                                                                                                  \
        .name = (title), .operation = CHECK_##what, .batch = BATCH_##segments, .dtype = DTYPE_##type,                  \
        .flags = (options), .in_width = (width), .out_width = (width)                                                  \
    }
#define GEMM(title, what, function, segments, type, inputs, outputs, options)                                          \
    {                                                                                                                  \
        .name = (title), .operation = CHECK_LINEAR, .batch = BATCH_##segments, .dtype = DTYPE_##type,                  \
        .flags = (options), .in_width = (inputs), .out_width = (outputs), .kind = LINEAR_##what,                       \
        .activation = ACTIVATION_##function                                                                            \
    }
#define ATTEND(title, segments, type, heads, size, window_size, options)                                               \
    {                                                                                                                  \
        .name = (title), .operation = CHECK_ATTENTION, .batch = BATCH_##segments, .dtype = DTYPE_##type,               \
        .flags = (options) | TO_OPERAND, .in_width = 45, .out_width = (heads) * (size), .kind = LINEAR_QKV,            \
        .attention.head_size = (size), .attention.window = (window_size),                                              \
        .attention.isolates_spans = ((options)&WITH_SPANS) != 0                                                        \
    }
// An operation that changes its output in place, from a decoder's operand and with an RMS norm.
#define UPDATE(title, what, segments, type, inputs, outputs, options)                                                  \
    {                                                                                                                  \
        .name = (title), .operation = CHECK_##what, .batch = BATCH_##segments, .dtype = DTYPE_##type,                  \
        .flags = (options) | RMS_NORM | FROM_OPERAND, .in_width = (inputs), .out_width = (outputs), .kind = LINEAR_ADD \
    }

enum { FULL_NORM = WITH_NORM | WITH_NORM_BIAS, RMS_NORM = WITH_NORM | OF_DECODER, LORA_PARTS = IN_PARTS | WITH_LORA };

static const struct op_case cases[] = {
    ROWWISE("embed F32", EMBED, SHORT, F32, 77, WITH_NORM),
    ROWWISE("embed F16, norm bias", EMBED, TILE_BORDERS, F16, 768, FULL_NORM),
    ROWWISE("embed BF16", EMBED, MANY, BF16, 33, WITH_NORM),
    ROWWISE("normalize, outliers", NORMALIZE, SHORT, F32, 1024, WITH_NORM | WITH_OUTLIERS),
    ROWWISE("normalize in place, tags", NORMALIZE, MANY, F16, 131, FULL_NORM | WITH_TAGS | IN_PLACE),
    ROWWISE("normalize, BF16 tags", NORMALIZE, SHORT, BF16, 15, WITH_NORM | WITH_TAGS),
    ROWWISE("normalize reads", NORMALIZE, TILE_BORDERS, BF16, 200, FULL_NORM | ON_READS),
    ROWWISE("gather residuals", GATHER, MANY, F32, 93, WITH_OUTLIERS),
    ROWWISE("gather operands", GATHER, TILE_BORDERS, F32, 259, FROM_OPERAND | TO_OPERAND),
    ROWWISE("read out F32", READ_OUT, SHORT, F32, 1024, ON_READS),
    ROWWISE("read out F16, bias", READ_OUT, MANY, F16, 75, ON_READS | WITH_BIAS),
    ROWWISE("read out BF16, bias", READ_OUT, SHORT, BF16, 257, ON_READS | WITH_BIAS),

    GEMM("store", STORE, NONE, SHORT, F32, 67, 35, 0),
    GEMM("store, tiny", STORE, NONE, SHORT, F16, 3, 7, FROM_OPERAND | TO_OPERAND | WITH_BIAS),
    GEMM("store, norm, outliers", STORE, NONE, SHORT, F16, 1024, 97, WITH_NORM | WITH_OUTLIERS),
    GEMM("store GELU, reads", STORE, GELU, TILE_BORDERS, BF16, 130, 129, FULL_NORM | WITH_BIAS | ON_READS),
    GEMM("store GELU, operands", STORE, GELU, SHORT, F32, 255, 300, FROM_OPERAND | TO_OPERAND),
    GEMM("store ReLU, norm, bias", STORE, RELU, MANY, F16, 48, 81, FULL_NORM | WITH_BIAS | TO_OPERAND),
    GEMM("store ReLU, outliers", STORE, RELU, SHORT, BF16, 191, 160, FROM_OPERAND | WITH_OUTLIERS),
    GEMM("add", ADD, NONE, MANY, F16, 71, 50, FROM_OPERAND),
    GEMM("add, deep, outliers", ADD, NONE, SHORT, F16, 2624, 65, FROM_OPERAND | WITH_OUTLIERS),
    GEMM("add, bias, reads", ADD, NONE, MANY, BF16, 101, 63, FROM_OPERAND | WITH_BIAS | ON_READS),
    GEMM("add, residual", ADD, NONE, SHORT, F32, 513, 127, WITH_BIAS),
    GEMM("add, norm", ADD, NONE, TILE_BORDERS, F32, 96, 96, FULL_NORM),
    GEMM("gated GELU, norm, outliers", GATED, GELU, SHORT, F16, 768, 83, WITH_NORM | WITH_OUTLIERS | TO_OPERAND),
    GEMM("gated GELU, bias", GATED, GELU, TILE_BORDERS, BF16, 65, 128, FULL_NORM | WITH_BIAS | TO_OPERAND),
    GEMM("gated GELU, reads", GATED, GELU, MANY, F32, 64, 47, WITH_NORM | ON_READS | TO_OPERAND),
    GEMM("gated ReLU, operands", GATED, RELU, SHORT, F32, 99, 145, FROM_OPERAND | WITH_BIAS | TO_OPERAND),
    GEMM("gated, no activation", GATED, NONE, SHORT, F16, 40, 72, TO_OPERAND),

    ATTEND("attention, global", TILE_BORDERS, F16, 2, 64, ATTENTION_GLOBAL, WITH_NORM | WITH_ROTARY | WITH_OUTLIERS),
    ATTEND("attention, window 64", TILE_BORDERS, F32, 1, 64, 64, WITH_ROTARY),
    ATTEND("attention, long, global", LONG, BF16, 1, 32, ATTENTION_GLOBAL, FULL_NORM | WITH_BIAS),
    ATTEND("attention, long, window 64", LONG, F16, 1, 64, 64, WITH_NORM | WITH_ROTARY | WITH_BIAS),
    ATTEND("attention, long, window 150", LONG, F32, 1, 16, 150, WITH_ROTARY),
    ATTEND("attention, many segments", MANY, F16, 3, 16, ATTENTION_GLOBAL, WITH_NORM | WITH_ROTARY),
    ATTEND("attention, window 5", TILE_BORDERS, BF16, 1, 48, 5, FROM_OPERAND | WITH_ROTARY | WITH_BIAS),
    ATTEND("attention, window 0", SHORT, F32, 3, 80, 0, WITH_ROTARY),
    ATTEND("attention, heads of 128", SHORT, F16, 2, 128, 16, FULL_NORM | WITH_ROTARY),
    ATTEND("attention, heads of 256", SHORT, BF16, 2, 256, ATTENTION_GLOBAL, WITH_BIAS | WITH_ROTARY),

    ROWWISE("embed, no norm", EMBED, TILE_BORDERS, BF16, 1000, OF_DECODER),
    ROWWISE("normalize RMS, outliers", NORMALIZE, SHORT, BF16, 1024, RMS_NORM | WITH_OUTLIERS),
    ROWWISE("normalize RMS, wide reads", NORMALIZE, SHORT, BF16, 5120, RMS_NORM | ON_READS),
    ROWWISE("normalize RMS in place", NORMALIZE, TILE_BORDERS, F32, 70, RMS_NORM | IN_PLACE),
    ROWWISE("gather decoder's residuals", GATHER, TILE_BORDERS, F32, 130, OF_DECODER),
    ROWWISE("gather BF16 operands", GATHER, TILE_BORDERS, F32, 264, OF_DECODER | FROM_OPERAND | TO_OPERAND),
    ROWWISE("read out decoder's residual", READ_OUT, SHORT, BF16, 320, OF_DECODER | ON_READS),
    GEMM("store, RMS, outliers", STORE, NONE, SHORT, BF16, 1024, 97, RMS_NORM | WITH_OUTLIERS | TO_OPERAND),
    GEMM("store, RMS, parts", STORE, NONE, TILE_BORDERS, BF16, 64, 268, RMS_NORM | IN_PARTS | TO_OPERAND),
    GEMM("store, parts of two types", STORE, NONE, SHORT, F16, 77, 90, RMS_NORM | IN_PARTS | MIXED_TYPES | TO_OPERAND),
    GEMM("store, RMS, LoRA", STORE, NONE, SHORT, BF16, 200, 301, RMS_NORM | LORA_PARTS | TO_OPERAND),
    GEMM("add BF16, LoRA", ADD, NONE, TILE_BORDERS, BF16, 136, 70, OF_DECODER | FROM_OPERAND | WITH_LORA),
    GEMM("add BF16, reads, outliers", ADD, NONE, SHORT, F32, 256, 64,
         OF_DECODER | FROM_OPERAND | ON_READS | WITH_OUTLIERS),
    GEMM("gated SiLU, RMS, LoRA", GATED, SILU, TILE_BORDERS, BF16, 96, 139, RMS_NORM | LORA_PARTS | TO_OPERAND),
    GEMM("gated SiLU, reads, outliers", GATED, SILU, SHORT, BF16, 512, 72,
         RMS_NORM | IN_PARTS | ON_READS | WITH_OUTLIERS | TO_OPERAND),
    GEMM("add BF16, 17,408 inputs", ADD, NONE, SHORT, BF16, 17408, 33, OF_DECODER | FROM_OPERAND | ON_READS),

    GEMM("store, tanh GELU, BF16", STORE, GELU_TANH, SHORT, BF16, 128, 200, OF_DECODER | WITH_BIAS | TO_OPERAND),
    GEMM("store, GELU, BF16", STORE, GELU, SHORT, BF16, 128, 72, OF_DECODER | FROM_OPERAND | TO_OPERAND),
    GEMM("store, unmerged LoRA", STORE, NONE, TILE_BORDERS, BF16, 192, 200,
         RMS_NORM | IN_PARTS | WITH_LORA | UNMERGED | TO_OPERAND),
    GEMM("store, unmerged LoRA, residual", STORE, GELU_TANH, SHORT, BF16, 128, 320,
         OF_DECODER | WITH_BIAS | WITH_LORA | UNMERGED),
    GEMM("gated, unmerged LoRA", GATED, SILU, SHORT, BF16, 256, 72,
         RMS_NORM | IN_PARTS | WITH_LORA | UNMERGED | TO_OPERAND),
    GEMM("add, unmerged LoRA", ADD, NONE, SHORT, BF16, 200, 128,
         OF_DECODER | FROM_OPERAND | WITH_LORA | UNMERGED | ON_READS),
    ROWWISE("read out log-probabilities", READ_OUT, SHORT, F32, 700, LESS_LOG_SUM | ON_READS),

    ROWWISE("average, long ranges", AVERAGE, LONG, F32, 768, WITH_OUTLIERS),
    ROWWISE("average, many segments", AVERAGE, MANY, F32, 77, 0),
    GEMM("store, norm, ranges", STORE, NONE, TILE_BORDERS, F32, 130, 320, FULL_NORM | WITH_BIAS | ON_RANGES),
    ROWWISE("copy out ranges", COPY_OUT, TILE_BORDERS, F32, 300, FULL_NORM | ON_RANGES),
    ROWWISE("copy out dot products", COPY_OUT, TILE_BORDERS, F32, 300, FULL_NORM | ON_RANGES | WITH_DOT_RUNS),
    ROWWISE("copy out decoder's reads", COPY_OUT, SHORT, F32, 1024, RMS_NORM | ON_READS),

    ROWWISE("embed, positions, token types", EMBED, TILE_BORDERS, F32, 384, FULL_NORM | WITH_POSITIONS | WITH_TAGS),
    ROWWISE("embed F16, positions", EMBED, LONG, F16, 77, FULL_NORM | WITH_POSITIONS),
    ATTEND("attention, heads of 32", TILE_BORDERS, F32, 4, 32, ATTENTION_GLOBAL, WITH_BIAS | IN_PARTS),

    ROWWISE("embed, scaled", EMBED, SHORT, BF16, 200, OF_DECODER | WITH_SCALE),
    GEMM("gated tanh GELU, RMS", GATED, GELU_TANH, SHORT, BF16, 128, 136, RMS_NORM | IN_PARTS | TO_OPERAND),
    ROWWISE("read out, soft cap", READ_OUT, SHORT, BF16, 320, OF_DECODER | ON_READS | WITH_CAP),
    UPDATE("add normalized, outliers", ADD_NORMALIZED, TILE_BORDERS, BF16, 320, 320, WITH_OUTLIERS),
    UPDATE("add normalized, wide reads", ADD_NORMALIZED, SHORT, F32, 5376, 5376, ON_READS),
    UPDATE("per-layer input", LAYER_INPUT, TILE_BORDERS, BF16, 768, 256, TO_OPERAND),
    UPDATE("per-layer input, reads", LAYER_INPUT, MANY, F32, 192, 64, TO_OPERAND | TO_READS),

    ATTEND("attention, spans, global", TILE_BORDERS, F16, 2, 64, ATTENTION_GLOBAL, WITH_ROTARY | WITH_SPANS),
    ATTEND("attention, spans, window 64", LONG, F32, 1, 64, 64, WITH_ROTARY | WITH_SPANS),
    ATTEND("attention, spans, window 5", TILE_BORDERS, BF16, 2, 32, 5, WITH_ROTARY | WITH_SPANS),

    GEMM("int4 store, RMS, parts", STORE, NONE, TILE_BORDERS, BF16, 128, 268,
         ROUNDED_INT4 | RMS_NORM | IN_PARTS | WITH_BIAS | TO_OPERAND),
    GEMM("int8 store, RMS, outliers", STORE, NONE, SHORT, F16, 1024, 97,
         ROUNDED_INT8 | RMS_NORM | IN_PARTS | MIXED_TYPES | WITH_OUTLIERS | TO_OPERAND),
    GEMM("int4 store, tanh GELU", STORE, GELU_TANH, SHORT, F32, 77, 72, ROUNDED_INT4 | OF_DECODER | TO_OPERAND),
    GEMM("int4 add, deep, outliers", ADD, NONE, SHORT, BF16, 2632, 65,
         ROUNDED_INT4 | OF_DECODER | FROM_OPERAND | WITH_OUTLIERS),
    GEMM("int8 add, LoRA", ADD, NONE, TILE_BORDERS, BF16, 136, 70,
         ROUNDED_INT8 | OF_DECODER | FROM_OPERAND | WITH_LORA),
    GEMM("int8 add, 9,216 inputs", ADD, NONE, SHORT, BF16, 9216, 33,
         ROUNDED_INT8 | OF_DECODER | FROM_OPERAND | ON_READS),
    GEMM("int4 store, RMS, two splits", STORE, NONE, SHORT, BF16, 4160, 70, ROUNDED_INT4 | RMS_NORM | TO_OPERAND),
    GEMM("int4 gated SiLU, RMS, LoRA", GATED, SILU, SHORT, BF16, 200, 139,
         ROUNDED_INT4 | RMS_NORM | LORA_PARTS | TO_OPERAND),
    GEMM("int8 gated, unmerged LoRA", GATED, SILU, SHORT, BF16, 256, 72,
         ROUNDED_INT8 | RMS_NORM | LORA_PARTS | UNMERGED | TO_OPERAND),
    GEMM("int4 store, unmerged LoRA", STORE, NONE, SHORT, BF16, 192, 200,
         ROUNDED_INT4 | RMS_NORM | LORA_PARTS | UNMERGED | TO_OPERAND),
    GEMM("int4 add, unmerged LoRA", ADD, NONE, SHORT, BF16, 200, 128,
         ROUNDED_INT4 | OF_DECODER | FROM_OPERAND | WITH_LORA | UNMERGED | ON_READS),
};

size_t op_case_count(void) {
    return COUNT_OF(cases);
}

struct op_case op_case_at(size_t index, struct backend_abilities abilities) {
    struct op_case test = cases[index];
    if (!(test.flags & FROM_OPERAND)) {
        test.in_width = round_up(test.in_width, abilities.width_step);
    }
    if (!(test.flags & TO_OPERAND)) {
        test.out_width = round_up(test.out_width, abilities.width_step);
    }
    if (test.operation == CHECK_ATTENTION) {
        const size_t heads = test.out_width / test.attention.head_size;
        const size_t stepped = round_up(test.attention.head_size, abilities.head_size_step);
        test.attention.head_size = min_size(max_size(stepped, abilities.min_head_size), abilities.max_head_size);
        test.out_width = heads * test.attention.head_size;
    }
    if (test.operation == CHECK_READ_OUT) {
        test.out_width = CHECK_PICKS_PER_READ;
    }
    if (test.operation == CHECK_COPY_OUT) {
        test.out_width = (size_t)CHECK_PICKS_PER_READ * PIECE_VALUES;
    }
    return test;
}

// Rounding both operands to FP16 or int16 changes a GEMM's result by about 4e-4 of its size. BF16 has three bits fewer,
// int8 changes it by 1e-2, and FP8 by 4e-2. A gate multiplies two results; attention rounds Q, K, V and P again.
static double gemm_tolerance(const struct op_case *test, enum precision precision) {
    if (precision == PRECISION_F32 || precision == PRECISION_INT8) {
        return precision == PRECISION_F32 ? 3e-6 : 3e-2;
    }
    return !(test->flags & OF_DECODER) ? 1e-3 : precision == PRECISION_FP8 ? 1.2e-1 : 8e-3;
}

double op_case_tolerance(const struct op_case *test, enum precision precision) {
    const bool exact = precision == PRECISION_F32;
    if (test->flags & WITH_DOT_RUNS) { // a dot product of two pieces gathers 256 errors, and may itself be near zero
        return 16e-6;
    }
    switch (test->operation) {
    case CHECK_GATHER:
        return 0;
    case CHECK_EMBED:
    case CHECK_NORMALIZE:
    case CHECK_COPY_OUT:
    case CHECK_ADD_NORMALIZED:
        return 1e-6;
    case CHECK_LAYER_INPUT:
        return exact ? 1e-6 : 8e-3; // a GPU rounds the gates to BF16 before and after
    case CHECK_READ_OUT:
    case CHECK_AVERAGE:
        return 2e-6;
    case CHECK_LINEAR:
        return gemm_tolerance(test, precision) * (test->kind == LINEAR_GATED ? 2 : 1);
    case CHECK_ATTENTION:
        break;
    }
    return exact ? 6e-6 : precision == PRECISION_INT8 ? 9e-2 : 3e-3;
}

// Fills in the lengths of the batch's segments, and returns how many there are.
static size_t segment_lengths(uint32_t lengths[CHECK_MAX_SEGMENTS], enum batch_shape batch) {
    static const uint32_t table[][CHECK_MAX_SEGMENTS] = {
        [BATCH_SHORT] = {1, 13, 37, 2, 8},
        [BATCH_TILE_BORDERS] = {1, 15, 129, 16, 17, 31, 32, 33, 63, 64, 65, 1, 127, 128, 3},
        [BATCH_LONG] = {1, 257, 530, 3},
        [BATCH_MANY] = {0},
    };
    size_t count = 0;
    for (; count < CHECK_MAX_SEGMENTS && (batch == BATCH_MANY || table[batch][count]); count++) {
        lengths[count] = batch == BATCH_MANY ? (uint32_t)(1 + count * 7 % 20) : table[batch][count];
    }
    return count;
}

enum { TABLE_ROWS = 61, TAG_COUNT = 3 };

static size_t weight_rows(const struct op_case *test) {
    switch (test->operation) {
    case CHECK_EMBED:
    case CHECK_READ_OUT:
    case CHECK_LAYER_INPUT:
        return TABLE_ROWS;
    case CHECK_NORMALIZE:
        return test->flags & WITH_TAGS ? TAG_COUNT : 0;
    case CHECK_LINEAR:
        return test->out_width * (test->kind == LINEAR_GATED ? 2 : 1);
    case CHECK_ATTENTION:
        return test->out_width * 3;
    case CHECK_GATHER:
    case CHECK_AVERAGE:
    case CHECK_COPY_OUT:
    case CHECK_ADD_NORMALIZED:
        break;
    }
    return 0;
}

// Gives the columns different sizes, so that their scales matter, and makes some groups all zero.
static void make_uneven(struct tensor *tensor) {
    for (size_t i = 0; tensor && i < tensor_count(tensor); i++) {
        const size_t column = i % tensor->shape[1];
        const bool is_zero = i / tensor->shape[1] % 7 == 3 && column < 70;
        float value;
        tensor_read(&value, tensor, i, 1);
        set_tensor_value(tensor, i, is_zero ? 0 : value * (column % 11 == 4 ? 0.01F : 0.5F * (float)(1 + column % 3)));
    }
}

// Rounds a tensor's values to multiples of `step`, a power of two.
static void coarsen(struct tensor *tensor, float step) {
    for (size_t i = 0; tensor && i < tensor_count(tensor); i++) {
        float value;
        tensor_read(&value, tensor, i, 1);
        set_tensor_value(tensor, i, roundf(value / step) * step);
    }
}

// Makes a matrix of unevenly sized parts, whose borders fall inside tiles. With LoRA, all but the second part have one.
static struct matrix make_matrix(const struct op_case *test, size_t rows, struct rng *rng) {
    static const size_t ranks[MATRIX_MAX_PARTS] = {16, 0, 3, 37};
    const size_t columns = test->in_width;
    const float deviation = 1 / sqrtf((float)columns);
    const size_t parts = test->flags & IN_PARTS ? (test->kind == LINEAR_GATED ? 2 : MATRIX_MAX_PARTS) : 1;
    const bool is_rounded = op_case_weight_format(test) != WEIGHTS_DEFAULT;
    struct matrix matrix = {0};
    for (size_t i = 0; i < parts; i++) {
        const size_t left = rows - matrix.rows;
        const size_t count = i + 1 == parts ? left : test->kind == LINEAR_GATED ? left / 2 : left * 2 / 3;
        const enum dtype dtype = i == 2 && test->flags & MIXED_TYPES ? DTYPE_F32 : test->dtype;
        struct tensor *weight = random_tensor(rng, dtype, count, columns, 0, deviation);
        if (is_rounded) {
            make_uneven(weight);
        }
        struct matrix_part part = {.weight = weight};
        if (test->flags & WITH_LORA && ranks[i] > 0) {
            const enum dtype lora_type = i == 0 ? DTYPE_F32 : test->dtype;
            struct tensor *lora_a = random_tensor(rng, lora_type, ranks[i], columns, 0, deviation);
            struct tensor *lora_b = random_tensor(rng, lora_type, count, ranks[i], 0, 0.25F / sqrtf((float)ranks[i]));
            if (is_rounded) { // makes the merge exact in any order, since its last bit could change a level
                coarsen(weight, 0x1p-20F);
                coarsen(lora_a, 0x1p-8F);
                coarsen(lora_b, 0x1p-8F);
            }
            part = (struct matrix_part){weight, lora_a, lora_b, 2 - 0.25F * (float)i};
        }
        matrix_append(&matrix, part);
    }
    return matrix;
}

static void make_weights(struct sample *sample, struct rng *rng) {
    const struct op_case *test = &sample->test;
    const size_t rows = weight_rows(test);
    if (test->flags & WITH_NORM) {
        const bool is_rms = test->flags & OF_DECODER;
        sample->norm.kind = is_rms ? NORM_RMS_PLUS_ONE : NORM_LAYER;
        const size_t width = test->operation == CHECK_LAYER_INPUT ? test->out_width : test->in_width;
        sample->norm.weight = random_tensor(rng, test->dtype, width, 0, is_rms ? 0 : 1, 0.25F);
        sample->norm.epsilon = 1e-5F;
    }
    if (test->flags & WITH_NORM_BIAS) {
        sample->norm.bias = random_tensor(rng, test->dtype, test->in_width, 0, 0, 0.25F);
    }
    if (test->operation == CHECK_LINEAR || test->operation == CHECK_ATTENTION) {
        sample->matrix = make_matrix(test, rows, rng);
    } else if (rows) {
        sample->weight = random_tensor(rng, test->dtype, rows, test->in_width, 0, 1 / sqrtf((float)test->in_width));
    }
    if (test->flags & WITH_BIAS) {
        sample->bias = random_tensor(rng, test->dtype, rows, 0, 0, 0.5F);
    }
    if (test->operation == CHECK_EMBED && test->flags & WITH_TAGS) {
        sample->types = random_tensor(rng, test->dtype, TAG_COUNT + 1, test->in_width, 0, 0.05F);
    }
    if (test->flags & WITH_POSITIONS) {
        sample->positions =
            random_tensor(rng, test->dtype, SAMPLE_FIRST_POSITION + SAMPLE_MAX_LENGTH, test->in_width, 0, 0.05F);
    }
    if (test->flags & WITH_ROTARY) {
        sample->rotary = rotary_tensor(rng, SAMPLE_MAX_LENGTH, test->attention.head_size);
    }
}

static void fill_input_row(float *out, const struct sample *sample, size_t row, struct rng *rng) {
    const struct op_case *test = &sample->test;
    const size_t width = test->in_width;
    if (row % 16 == 5) {
        return; // the row stays all zero
    }
    if (row % 16 == 7 && test->operation == CHECK_LINEAR) {
        // An input parallel to a row of the weights gives the largest sum that integer accumulators must hold.
        matrix_read_row(out, &sample->matrix, row % sample->matrix.rows);
        return;
    }
    const float mean = test->flags & WITH_NORM ? (float)(row % 3) : 0;
    // An operand is exact in FP16. An encoder's residual that must be copied unchanged is exact in two of them.
    const bool is_copied = test->operation == CHECK_GATHER && !(test->flags & OF_DECODER);
    const float grid = test->flags & FROM_OPERAND ? 0x1p8F : is_copied ? 0x1p20F : 0;
    for (size_t i = 0; i < width; i++) {
        const float value = mean + random_value(rng);
        out[i] = grid > 0 ? roundf(value * grid) / grid : value;
        if (test->flags & WITH_OUTLIERS && row % 3 == 0 && i % (width / 3) == 2) {
            out[i] *= 4096;
        }
    }
}

// Replaces the segment's reads by ranges: first the whole segment, then single tokens and longer ranges in turn.
static void use_ranges(struct segment *segment, struct rng *rng) {
    struct read_range *ranges = rng_alloc(rng, segment->read_count, sizeof *ranges);
    for (size_t i = 0; ranges && i < segment->read_count; i++) {
        const uint32_t first = i == 0 ? 0 : segment->reads[i];
        const uint32_t most = segment->length - first;
        ranges[i] = (struct read_range){first, i == 0 ? most : i % 2 ? 1 : 1 + random_bits(rng) % most};
    }
    segment->ranges = ranges;
    segment->range_count = segment->read_count;
    segment->read_count = 0;
}

// Picks a random row of the readout's table, or for copy_out a random piece of its two buffers.
static uint32_t choose_table_row(const struct op_case *test, struct rng *rng) {
    const size_t pieces = 2 * divide_up(test->in_width, PIECE_VALUES);
    return random_bits(rng) % (test->operation == CHECK_COPY_OUT ? (uint32_t)pieces : TABLE_ROWS);
}

static struct pick choose_dot_run(const struct op_case *test, uint32_t read, uint32_t read_count, struct rng *rng) {
    struct dot_run run;
    run.count = 1 + random_bits(rng) % (uint32_t)min_size(read_count - read, PIECE_VALUES);
    run.piece = choose_table_row(test, rng);
    run.other_piece = choose_table_row(test, rng);
    run.distance = random_bits(rng) % (read + 1);
    return dot_run_pick(read, run);
}

// Cuts the middle of a segment into spans of random lengths.
static void use_spans(struct segment *segment, struct rng *rng) {
    uint32_t *bounds = rng_alloc(rng, segment->length + 1, sizeof *bounds);
    if (!bounds) {
        return;
    }
    const uint32_t end = segment->length - segment->length / 3;
    for (bounds[0] = segment->length / 7; bounds[segment->span_count] < end; segment->span_count++) {
        const uint32_t length = 1 + random_bits(rng) % (1 + segment->length / 8);
        bounds[segment->span_count + 1] = (uint32_t)min_size(bounds[segment->span_count] + length, end);
    }
    segment->span_bounds = bounds;
}

static void make_segment(struct sample_segment *made, const struct sample *sample, uint32_t length, struct rng *rng) {
    const struct op_case *test = &sample->test;
    const uint32_t read_count = (length + 2) / 3;
    const uint32_t pick_count = op_case_has_picks(test) ? read_count * CHECK_PICKS_PER_READ : 0;
    made->in_rows = op_case_in_rows(test) == ROWS_TOKENS ? length : read_count;
    made->out_rows = op_case_out_rows(test) == ROWS_TOKENS ? length : read_count;
    int32_t *ids = rng_alloc(rng, length, sizeof *ids);
    uint32_t *reads = rng_alloc(rng, read_count, sizeof *reads);
    struct pick *picks = rng_alloc(rng, pick_count, sizeof *picks);
    float *in = rng_alloc(rng, made->in_rows * test->in_width, sizeof *in);
    float *before = rng_alloc(rng, made->out_rows * test->out_width, sizeof *before);
    if (!ids || !reads || !picks || !in || !before) {
        return;
    }
    for (size_t i = 0; i < length; i++) {
        ids[i] = (int32_t)(random_bits(rng) % TABLE_ROWS);
    }
    for (size_t i = 0; i < read_count; i++) {
        reads[i] = random_bits(rng) % length;
    }
    for (uint32_t i = 0; i < pick_count; i++) {
        picks[i] = test->flags & WITH_DOT_RUNS && i % 8 == 0
                       ? choose_dot_run(test, i % read_count, read_count, rng)
                       : (struct pick){i % read_count, choose_table_row(test, rng)};
    }
    for (size_t row = 0; row < made->in_rows; row++) {
        fill_input_row(in + row * test->in_width, sample, row, rng);
    }
    for (size_t i = 0; test->flags & OF_DECODER && test->flags & FROM_OPERAND && i < made->in_rows * test->in_width;
         i++) {
        in[i] = truncate_to_bf16(in[i]);
    }
    for (size_t i = 0; i < made->out_rows * test->out_width; i++) {
        before[i] = random_value(rng);
    }
    made->segment = (struct segment){.ids = ids,
                                     .length = length,
                                     .tag = random_bits(rng) % TAG_COUNT,
                                     .second_start = sample->types ? length / 2 : 0,
                                     .reads = reads,
                                     .read_count = read_count,
                                     .picks = picks,
                                     .pick_count = pick_count};
    if (op_case_out_rows(test) == ROWS_RANGES) {
        use_ranges(&made->segment, rng);
    }
    if (test->flags & WITH_SPANS) {
        use_spans(&made->segment, rng);
    }
    made->in = in;
    made->before = before;
}

const struct sample *sample_create(struct op_case test, uint64_t seed, struct arena *arena) {
    struct rng rng = {.arena = arena, .state = seed};
    struct sample *sample = rng_alloc(&rng, 1, sizeof *sample);
    if (!sample) {
        return NULL;
    }
    sample->test = test;
    make_weights(sample, &rng);
    uint32_t lengths[CHECK_MAX_SEGMENTS];
    sample->segment_count = segment_lengths(lengths, test.batch);
    for (size_t i = 0; i < sample->segment_count && !rng.out_of_memory; i++) {
        make_segment(&sample->segments[i], sample, lengths[i], &rng);
    }
    return rng.out_of_memory ? NULL : sample;
}
