// Tests what the CPU's GEMM and attention promise beyond the backend self-test, on every instruction set of this CPU.
#include "unit.h"

#include <math.h>
#include <stdlib.h>

#include "backends/cpu/cpu.h"
#include "backends/cpu/jobs.h"
#include "base/numbers.h"

struct gemm {
    struct buffer *in;
    struct buffer *out;
    struct linear *linear;
};

static void forward(const void *net, struct backend *backend, const struct pass *pass) {
    (void)pass;
    const struct gemm *gemm = net;
    backend->ops->linear(backend, gemm->out, gemm->in, gemm->linear);
}

static struct tensor matrix(enum dtype dtype, const void *data, size_t rows, size_t columns) {
    return (struct tensor){
        .dtype = dtype, .rank = 2, .shape = {rows, columns}, .data = data, .size = rows * columns * dtype_size(dtype)};
}

// Opens a backend and computes out[rows, outputs] = activation(in * weight^T) on it. `spec` has no weight yet.
static void run_linear(float *out, const float *in, uint32_t rows, struct tensor weight, struct linear_spec spec,
                       struct backend_options options) {
    struct error error;
    spec.weight = matrix_of(&weight);
    options.capacity = (struct batch_size){.tokens = rows};
    struct backend *backend = cpu_backend_open(&options, &error);
    assert_non_null(backend);
    const struct backend_ops *ops = backend->ops;
    const struct gemm gemm = {
        ops->create_buffer(backend, (struct buffer_spec){.width = weight.shape[1]}, &error),
        ops->create_buffer(backend, (struct buffer_spec){.width = weight.shape[0]}, &error),
        ops->create_linear(backend, &spec, &error),
    };
    const struct batch batch = {.size = options.capacity};
    assert_true(ops->write_buffer(backend, gemm.in, in, rows, &error));
    assert_true(ops->start(backend, &(struct pass){.forward = forward, .net = &gemm, .batch = &batch}, &error));
    assert_true(ops->finish(backend, NULL, &error));
    assert_true(ops->read_buffer(backend, out, gemm.out, rows, &error));
    ops->close(backend);
}

static void multiply(float *out, const float *in, uint32_t rows, struct tensor weight, enum activation activation,
                     struct backend_options options) {
    run_linear(out, in, rows, weight, (struct linear_spec){.activation = activation}, options);
}

static float *floats(size_t count) {
    float *values = calloc(count, sizeof *values);
    assert_non_null(values);
    return values;
}

// Equal values all round the same way, so such a row times itself comes as near to the overflow bound as any can.
static void int16_sums_never_overflow(void **state) {
    for (size_t width = 1; width < 70000; width += 1 + width / 6) {
        float *rows = floats(2 * width);
        for (size_t i = 0; i < 2 * width; i++) {
            rows[i] = i < width ? 0.7F : -0.7F;
        }
        float out[4];
        multiply(out, rows, 2, matrix(DTYPE_F32, rows, 2, width), ACTIVATION_NONE,
                 (struct backend_options){.isa = *state, .threads = 1});
        for (size_t i = 0; i < 4; i++) {
            const double expected = (i == 0 || i == 3 ? 0.49 : -0.49) * (double)width;
            assert_true(fabs(out[i] / expected - 1) < 1.01 * sqrt((double)width) / 46000 + 1e-6);
        }
        free(rows);
    }
}

static void int16_takes_rows_of_any_size(void **state) {
    const float weights[] = {0.5F, 0.25F, -0.125F, 0, 0, 0};
    const float sizes[] = {0, 1e-44F, 1e-30F, 1, 1e25F, 3e38F, INFINITY, -INFINITY, NAN};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const float in[] = {sizes[i], isfinite(sizes[i]) ? sizes[i] : 1, 0};
        float out[2];
        multiply(out, in, 1, matrix(DTYPE_F32, weights, 2, 3), ACTIVATION_NONE,
                 (struct backend_options){.isa = *state, .threads = 1});
        if (isfinite(sizes[i])) {
            assert_true(fabs(out[0] - 0.75 * sizes[i]) <= 1e-4 * sizes[i] + 1e-35);
            assert_true(out[1] == 0);
        } else {
            assert_true(isnan(out[0]) && isnan(out[1]));
        }
    }
}

static void activations_follow_their_formulas(void **state) {
    enum { COUNT = 20001 };
    float *in = floats(COUNT);
    float *out = floats(COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        in[i] = ((float)i - 10000) / 1000;
    }
    in[0] = -1e30F;
    in[COUNT - 1] = 1e30F;
    multiply(out, in, COUNT, matrix(DTYPE_F32, &(float){1}, 1, 1), ACTIVATION_GELU,
             (struct backend_options){.isa = *state, .precision = PRECISION_F32});
    for (size_t i = 0; i < COUNT; i++) {
        const double x = in[i];
        assert_true(fabs(out[i] - x / 2 * erfc(-x / sqrt(2))) <= 1e-7 * fmax(1, x));
    }
    multiply(out, in, COUNT, matrix(DTYPE_F32, &(float){1}, 1, 1), ACTIVATION_SILU,
             (struct backend_options){.isa = *state, .precision = PRECISION_F32});
    for (size_t i = 0; i < COUNT; i++) {
        const double x = in[i];
        assert_true(fabs(out[i] - x / (1 + exp(-x))) <= 2e-7 * fmax(1, x));
    }
    free(in);
    free(out);
}

static void f32_keeps_every_16_bit_weight_exactly(void **state) {
    enum { COUNT = 1 << 16 };
    static uint16_t patterns[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        patterns[i] = (uint16_t)i;
    }
    float *out = floats(COUNT);
    for (enum dtype dtype = DTYPE_F16; dtype <= DTYPE_BF16; dtype++) {
        const struct tensor weight = matrix(dtype, patterns, COUNT, 1);
        multiply(out, &(float){1}, 1, weight, ACTIVATION_NONE,
                 (struct backend_options){.isa = *state, .precision = PRECISION_F32});
        for (size_t i = 0; i < COUNT; i++) {
            float expected;
            tensor_read(&expected, &weight, i, 1);
            assert_true(out[i] == expected || (isnan(out[i]) && isnan(expected)));
        }
    }
    free(out);
}

static float *scattered(size_t count) {
    float *values = floats(count);
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)(int32_t)(uint32_t)(i * i * 2654435761U) * 0x1p-31F;
    }
    return values;
}

// The GEMM is large enough to be cut into several slabs, blocks of rows and K blocks. Three threads pack their own
// blocks, and nine share them.
static void threads_and_blocking_change_no_bit(void **state) {
    enum { ROWS = 1100, INPUTS = 4200, OUTPUTS = 40, LAST = 5 };
    float *in = scattered((size_t)ROWS * INPUTS);
    const struct tensor weight = matrix(DTYPE_F32, in, OUTPUTS, INPUTS);
    static float first[ROWS][OUTPUTS];
    static float again[ROWS][OUTPUTS];
    for (enum precision precision = PRECISION_DEFAULT; precision <= PRECISION_INT8; precision++) {
        struct backend_options options = {.isa = *state, .precision = precision, .threads = 1};
        multiply(first[0], in, ROWS, weight, ACTIVATION_NONE, options);
        for (options.threads = 3; options.threads <= 9; options.threads += 6) {
            multiply(again[0], in, ROWS, weight, ACTIVATION_NONE, options);
            assert_memory_equal(first, again, sizeof first);
        }
        multiply(again[0], in + (size_t)(ROWS - LAST) * INPUTS, LAST, weight, ACTIVATION_NONE, options);
        assert_memory_equal(first[ROWS - LAST], again, LAST * sizeof again[0]);
    }
    free(in);
}

// Returns an instruction set that has the same lanes, and so the same bits, and neither AMX nor Winograd's method.
static const char *plain_isa(const char *isa) {
    return strcmp(isa, "amx") == 0 || strcmp(isa, "zen4") == 0 || strcmp(isa, "avx512") == 0 ? "avx512bw" : isa;
}

// Strassen's and Winograd's methods add operands, so many rows of both operands have up to twelve values as large as
// any can be, in the places that the methods add. Inputs lose some of those as outliers. Eight rows are too few for
// Strassen's.
static void int16_gives_the_same_bits_by_every_method(void **state) {
    enum { ROWS = 200, INPUTS = 256, OUTPUTS = 200, FEW = 8 };
    float *in = scattered((size_t)(ROWS + OUTPUTS) * INPUTS);
    for (size_t row = 0; row < ROWS + OUTPUTS; row++) {
        for (size_t i = 0; i < row % 7; i++) {
            in[row * INPUTS + i] = row % 3 ? 900 : -900;
            in[row * INPUTS + i + INPUTS / 2] = row % 5 ? 900 : -900;
        }
        for (size_t i = 0; row % 11 == 0 && i < INPUTS; i++) {
            in[row * INPUTS + i] = i < 20 ? ldexpf(1, (int)i) : 0; // too many outliers to take
        }
    }
    const struct tensor weight = matrix(DTYPE_F32, in + (size_t)ROWS * INPUTS, OUTPUTS, INPUTS);
    static float together[ROWS][OUTPUTS];
    static float few[FEW][OUTPUTS];
    multiply(together[0], in, ROWS, weight, ACTIVATION_NONE, (struct backend_options){.isa = *state, .threads = 1});
    for (size_t row = 0; row < ROWS; row += FEW) {
        multiply(few[0], in + row * INPUTS, FEW, weight, ACTIVATION_NONE,
                 (struct backend_options){.isa = plain_isa(*state), .threads = 1});
        assert_memory_equal(together[row], few, sizeof few);
    }
    free(in);
}

// The weights are zero for the outliers' inputs, so only the rest of each row counts. One scale for a whole row would
// round all of that to zero.
static void outliers_leave_the_other_inputs_their_bits(void **state) {
    enum { ROWS = 8, INPUTS = 300, OUTPUTS = 40, SPACING = 37 };
    float *in = scattered((size_t)(ROWS + OUTPUTS) * INPUTS);
    float *weights = in + (size_t)ROWS * INPUTS;
    for (size_t i = 0; i < ROWS; i++) {
        for (size_t row = i; row < ROWS + OUTPUTS; row++) {
            in[row * INPUTS + i * SPACING] = row >= ROWS ? 0 : i % 2 ? 1e6F : -3e6F;
        }
    }
    const struct tensor weight = matrix(DTYPE_F32, weights, OUTPUTS, INPUTS);
    for (enum weight_format format = WEIGHTS_DEFAULT; format < WEIGHT_FORMATS; format++) {
        float out[2][ROWS * OUTPUTS];
        for (enum precision precision = PRECISION_DEFAULT; precision <= PRECISION_F32; precision++) {
            run_linear(out[precision], in, ROWS, weight, (struct linear_spec){.weight_format = format},
                       (struct backend_options){.isa = *state, .precision = precision, .threads = 1});
        }
        for (size_t i = 0; i < COUNT_OF(out[0]); i++) {
            assert_true(fabsf(out[PRECISION_DEFAULT][i] - out[PRECISION_F32][i]) < 0.01F);
        }
    }
    free(in);
}

// Equal weights round to equal levels, and unpack to equal integers, all of which may have been rounded up.
static void rounded_sums_never_overflow(void **state) {
    for (size_t width = 1; width < 40000; width += 1 + width / 2) {
        float *rows = floats(2 * width);
        for (size_t i = 0; i < 2 * width; i++) {
            rows[i] = i < width ? 0.75F : -0.75F;
        }
        for (enum weight_format format = WEIGHTS_INT8; format <= WEIGHTS_INT4; format++) {
            float out[2][4];
            for (enum precision precision = PRECISION_DEFAULT; precision <= PRECISION_F32; precision++) {
                run_linear(out[precision], rows, 2, matrix(DTYPE_F32, rows, 2, width),
                           (struct linear_spec){.weight_format = format},
                           (struct backend_options){.isa = *state, .precision = precision, .threads = 1});
            }
            for (size_t i = 0; i < 4; i++) {
                assert_true(fabs(out[PRECISION_DEFAULT][i] / out[PRECISION_F32][i] - 1.0) <
                            1.6 * sqrt((double)width) / 46000);
            }
        }
        free(rows);
    }
}

static void rounded_rows_may_have_any_size(void **state) {
    const float sizes[] = {0, 1e-44F, 1e-15F, 1, 1e15F, 1e30F};
    float weights[COUNT_OF(sizes)][2];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        weights[i][0] = weights[i][1] = sizes[i];
    }
    for (enum precision precision = PRECISION_DEFAULT; precision <= PRECISION_F32; precision++) {
        float out[COUNT_OF(sizes)];
        run_linear(out, (float[]){1, 2}, 1, matrix(DTYPE_F32, weights, COUNT_OF(sizes), 2),
                   (struct linear_spec){.weight_format = WEIGHTS_INT8},
                   (struct backend_options){.isa = *state, .precision = precision, .threads = 1});
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            assert_true(fabs(out[i] - 3.0 * sizes[i]) <= 0.03 * sizes[i] + 1e-35);
        }
    }
}

// The whole batch has several K blocks, and takes Strassen's or Winograd's method or AMX where there is one. A few rows
// alone take the plain vector kernels, if they have the same lanes.
static void rounded_weights_give_the_same_bits_by_every_method(void **state) {
    enum { ROWS = 200, INPUTS = 4200, OUTPUTS = 100, FEW = 5 };
    float *in = scattered((size_t)ROWS * INPUTS);
    const struct tensor weight = matrix(DTYPE_F32, in, OUTPUTS, INPUTS);
    static float together[ROWS][OUTPUTS];
    static float few[FEW][OUTPUTS];
    for (enum weight_format format = WEIGHTS_INT8; format <= WEIGHTS_INT4; format++) {
        const struct linear_spec spec = {.weight_format = format};
        run_linear(together[0], in, ROWS, weight, spec, (struct backend_options){.isa = *state, .threads = 1});
        run_linear(few[0], in, FEW, weight, spec, (struct backend_options){.isa = plain_isa(*state), .threads = 3});
        assert_memory_equal(together, few, sizeof few);
    }
    free(in);
}

struct interruption {
    struct backend *backend;
    struct gemm gemm;
    struct batch batch;
    size_t count; // of the nested passes
};

static void multiply_copy_and_multiply(const void *net, struct backend *backend, const struct pass *pass) {
    const struct gemm *gemm = net;
    forward(net, backend, pass);
    backend->ops->copy_out(backend, (const struct buffer *[]){gemm->out}, 1);
    forward(net, backend, pass);
}

static bool always(void *context) {
    return context != NULL;
}

// The nested pass's rows are zeros, and so are its results.
static void run_nested_pass(void *context) {
    struct interruption *work = context;
    const struct pass pass = {multiply_copy_and_multiply, &work->gemm, &work->batch, .gives_pieces = true};
    float piece[PIECE_VALUES];
    struct error error;
    assert_true(work->backend->ops->start(work->backend, &pass, &error));
    assert_true(work->backend->ops->finish(work->backend, piece, &error));
    work->count++;
}

static void a_nested_pass_leaves_the_paused_ones_results(void **state) {
    struct error error;
    const struct backend_options options = {
        .isa = *state, .threads = 1, .precision = PRECISION_F32, .capacity = {.tokens = 16, .picks = 1}};
    struct backend *backend = cpu_backend_open(&options, &error);
    assert_non_null(backend);
    const struct backend_ops *ops = backend->ops;
    const struct tensor weight = matrix(DTYPE_F32, (const float[]){2}, 1, 1);
    struct interruption work = {
        backend,
        {ops->create_buffer(backend, (struct buffer_spec){.width = 1}, &error),
         ops->create_buffer(backend, (struct buffer_spec){.width = 1}, &error),
         ops->create_linear(backend, &(struct linear_spec){.weight = matrix_of(&weight)}, &error)},
        {.size = {.tokens = 1, .picks = 1}, .picks = &(struct pick){0}},
        .count = 0};
    const struct pass pass = {multiply_copy_and_multiply, &work.gemm,           &work.batch,
                              .context = &work,           .gives_pieces = true, .should_yield = always,
                              .yield = run_nested_pass};
    float piece[PIECE_VALUES];
    assert_true(ops->allow_pieces(backend, &error));
    assert_true(ops->write_buffer(backend, work.gemm.in, (const float[]){3}, 1, &error));
    assert_true(ops->start(backend, &pass, &error));
    assert_true(ops->finish(backend, piece, &error));
    assert_true(work.count > 0 && piece[0] == 6);
    ops->close(backend);
}

enum { ATTENDED_TOKENS = 131, ATTENDED_HEAD = 64 };

// The GEMM's fields hold the QKV buffer and the result.
static void attend(const void *net, struct backend *backend, const struct pass *pass) {
    (void)pass;
    const struct gemm *buffers = net;
    backend->ops->attention(backend, buffers->out, buffers->in,
                            (struct attention_spec){ATTENDED_HEAD, ATTENTION_GLOBAL, false});
}

// One head over one segment. qkv is [3, ATTENDED_TOKENS, ATTENDED_HEAD], which is how the backend holds it.
static void run_attention(float *out, const float *qkv, const char *isa) {
    struct error error;
    const struct batch_size size = {.tokens = ATTENDED_TOKENS, .segments = 1};
    struct backend *backend =
        cpu_backend_open(&(struct backend_options){.isa = isa, .threads = 1, .capacity = size}, &error);
    assert_non_null(backend);
    const struct backend_ops *ops = backend->ops;
    const struct buffer_spec joined = {
        .kind = BUFFER_QKV, .width = (size_t)3 * ATTENDED_HEAD, .head_size = ATTENDED_HEAD};
    const struct gemm buffers = {.in = ops->create_buffer(backend, joined, &error),
                                 .out =
                                     ops->create_buffer(backend, (struct buffer_spec){.width = ATTENDED_HEAD}, &error)};
    const struct batch batch = {.size = size, .segment_starts = (uint32_t[]){0, ATTENDED_TOKENS}};
    assert_true(ops->write_buffer(backend, buffers.in, qkv, 0, &error)); // keeps the pass from releasing the buffer
    memcpy(buffers.in->values, qkv, sizeof(float) * ATTENDED_TOKENS * joined.width);
    assert_true(ops->start(backend, &(struct pass){.forward = attend, .net = &buffers, .batch = &batch}, &error));
    assert_true(ops->finish(backend, NULL, &error));
    assert_true(ops->read_buffer(backend, out, buffers.out, ATTENDED_TOKENS, &error));
    ops->close(backend);
}

// Equal queries, keys and values take both of attention's GEMMs as near to the overflow bound as they can come.
static void attention_takes_values_of_any_size(void **state) {
    enum { PART = ATTENDED_TOKENS * ATTENDED_HEAD };
    static float qkv[3 * PART];
    static float out[PART];
    const float sizes[] = {0, 1e-44F, 1e-20F, 0.7F, -300, 1e15F};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (size_t at = 0; at < COUNT_OF(qkv); at++) {
            qkv[at] = sizes[i];
        }
        run_attention(out, qkv, *state);
        for (size_t at = 0; at < PART; at++) {
            assert_true(fabsf(out[at] - sizes[i]) <= 2e-4F * fabsf(sizes[i]) + 1e-18F);
        }
    }
}

static void attention_passes_on_a_single_nan(void **state) {
    enum { PART = ATTENDED_TOKENS * ATTENDED_HEAD, PLACE = 77 * ATTENDED_HEAD + 5 };
    static float out[PART];
    for (size_t part = 0; part < 3; part++) {
        float *qkv = scattered((size_t)3 * PART);
        qkv[part * PART + PLACE] = NAN;
        run_attention(out, qkv, *state);
        assert_true(isnan(out[PLACE]));
        free(qkv);
    }
}

static void an_unavailable_isa_is_refused_with_the_choices(void **state) {
    struct error error;
    assert_null(cpu_backend_open(&(struct backend_options){.isa = "mmx"}, &error));
    assert_int_equal(error.kind, ERROR_USAGE);
    assert_contains(error.message, "\"mmx\"");
    assert_contains(error.message, *state);
}

// An optional argument names the only instruction set to test.
int main(int argc, char **argv) {
    const struct cpu_report cpu = cpu_describe();
    int failures = 0;
    bool found = false;
    for (size_t i = 0; i < cpu.isa_count; i++) {
        if (argc > 1 && strcmp(argv[1], cpu.isas[i]) != 0) {
            continue;
        }
        found = true;
        void *isa = (void *)cpu.isas[i];
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(int16_sums_never_overflow, isa),
            cmocka_unit_test_prestate(int16_takes_rows_of_any_size, isa),
            cmocka_unit_test_prestate(activations_follow_their_formulas, isa),
            cmocka_unit_test_prestate(f32_keeps_every_16_bit_weight_exactly, isa),
            cmocka_unit_test_prestate(threads_and_blocking_change_no_bit, isa),
            cmocka_unit_test_prestate(int16_gives_the_same_bits_by_every_method, isa),
            cmocka_unit_test_prestate(outliers_leave_the_other_inputs_their_bits, isa),
            cmocka_unit_test_prestate(rounded_sums_never_overflow, isa),
            cmocka_unit_test_prestate(rounded_rows_may_have_any_size, isa),
            cmocka_unit_test_prestate(rounded_weights_give_the_same_bits_by_every_method, isa),
            cmocka_unit_test_prestate(a_nested_pass_leaves_the_paused_ones_results, isa),
            cmocka_unit_test_prestate(attention_takes_values_of_any_size, isa),
            cmocka_unit_test_prestate(attention_passes_on_a_single_nan, isa),
            cmocka_unit_test_prestate(an_unavailable_isa_is_refused_with_the_choices, isa),
        };
        failures += cmocka_run_group_tests_name(cpu.isas[i], tests, NULL, NULL);
    }
    if (!found) {
        print_message("%s is not available on this CPU\n", argv[1]);
    }
    return failures + !found;
}
