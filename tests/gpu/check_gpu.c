// Tests of the CUDA backend from inside. tests/e2e/test_gpu.py runs it:
// check_gpu KERNELS CHECKPOINT [TEST-PATTERN [--no-graphs]]. loaded_model.h says what KERNELS may be.
#include "../unit/unit.h"

#include <math.h>
#include <stdio.h>

#include "backends/selftest/selftest.h"
#include "base/numbers.h"
#include "loaded_model.h"

enum { PROBE_SEED = 7 };

static const char *kernels;
static const char *folder;
static bool uses_graphs = true;
static size_t forced_tiling;
static size_t turns[EPILOGUE_COUNT];
static size_t timed_gemms;
static struct error error;

#define assert_ok(call)                                                                                                \
    do {                                                                                                               \
        if (!(call)) {                                                                                                 \
            fail_msg("%s", error.message);                                                                             \
        }                                                                                                              \
    } while (0)

static struct backend *open_without_graphs(const struct backend_options *options, struct error *fault) {
    struct backend *backend = gpu_open(options, fault);
    if (backend) {
        gpu_of(backend)->ops.prepare = NULL;
        gpu_of(backend)->ops.prepare_vision = NULL;
    }
    return backend;
}

static int load(void **state) {
    static struct loaded_model loaded;
    *state = &loaded;
    assert_ok(loaded_model_open(&loaded, folder, kernels, uses_graphs ? gpu_open : open_without_graphs, &error));
    return 0;
}

static int unload(void **state) {
    loaded_model_close(*state);
    return 0;
}

static const struct tiling *choose_forced(const struct gpu *gpu, const struct packed_linear *linear, size_t rows) {
    const struct tiling_set set = gpu_tilings_of(gpu, linear);
    (void)rows;
    return &set.tilings[forced_tiling % set.count];
}

// On two multiprocessors even the harness's small batches give each block several tiles.
static struct backend *open_forced(const struct backend_options *options, struct error *fault) {
    struct backend *backend = gpu_open(options, fault);
    if (backend) {
        gpu_of(backend)->choose_tiling = choose_forced;
        gpu_of(backend)->multiprocessors = 2;
    }
    return backend;
}

static void show_fault(void *context, const struct selftest_result *result) {
    if (result->fault) {
        printf("%s, %s: %s (error %.2e, tolerance %.1e)\n", (const char *)context, result->name, result->fault,
               result->error, result->tolerance);
    }
}

// No tiling changes a mixer, so one run of the mixers on two multiprocessors is enough.
static void assert_tilings_match(struct tiling_set set, struct backend_options options) {
    bool passed = true;
    for (forced_tiling = 0; forced_tiling < set.count; forced_tiling++) {
        const struct selftest_reporter reporter = {show_fault, (void *)set.tilings[forced_tiling].name};
        const enum selftest_scope scope = forced_tiling == 0 ? SELFTEST_ALL : SELFTEST_WITHOUT_MIXERS;
        passed &= backend_selftest(open_forced, options, scope, reporter, &error);
    }
    assert_ok(passed);
}

static void every_tiling_matches_the_reference(void **state) {
    const struct loaded_model *loaded = *state;
    assert_tilings_match(loaded_model_tilings(loaded), loaded->options);
}

static void every_fp8_tiling_matches_the_reference(void **state) {
    (void)state;
    if (strcmp(kernels, "hopper") != 0) {
        print_message("only the hopper kernels have FP8, and not with quantized weights\n");
        skip();
    }
    assert_tilings_match(hopper_fp8_tilings(), (struct backend_options){.isa = kernels, .precision = PRECISION_FP8});
}

static void forward_plainly(const void *net, struct backend *backend, const struct pass *pass) {
    net_forward(net, backend, pass);
}

struct probe {
    size_t length;
    float logits[SEGMENT_MAX_READS]; // one for each token
};

static struct probe probe_alone(struct loaded_model *loaded, size_t length) {
    struct probe probe = {.length = length};
    batch_clear(&loaded->batch);
    loaded_model_append(loaded, length, 1, PROBE_SEED);
    assert_ok(loaded_model_run(loaded, net_forward, &error));
    for (size_t i = 0; i < length; i++) {
        probe.logits[i] = loaded->logits[i];
        assert_true(isfinite(probe.logits[i]) && (i == 0 || probe.logits[i] != probe.logits[i - 1]));
    }
    return probe;
}

static void assert_same_bits(struct loaded_model *loaded, const struct probe *probe, size_t before, size_t after,
                             forward_function *forward) {
    batch_clear(&loaded->batch);
    loaded_model_fill(loaded, before);
    const size_t first_logit = loaded->batch.size.picks;
    loaded_model_append(loaded, probe->length, 1, PROBE_SEED);
    loaded_model_fill(loaded, after);
    assert_ok(loaded->backend->ops->poison(loaded->backend, &error));
    assert_ok(loaded_model_run(loaded, forward, &error));
    if (memcmp(loaded->logits + first_logit, probe->logits, probe->length * sizeof(float)) != 0) {
        fail_msg("%zu tokens give other bits after %zu and before %zu", probe->length, before, after);
    }
}

static void bits_are_the_same_across_every_bucket_border(void **state) {
    struct loaded_model *loaded = *state;
    const struct probe probes[] = {probe_alone(loaded, 13), probe_alone(loaded, 150)};
    const size_t last_bucket = bucket_of(loaded->backend->capacity.tokens);
    const struct pass pass = net_pass(loaded->net, &loaded->batch);
    for (size_t bucket = 0; bucket <= last_bucket; bucket++) {
        assert_non_null(gpu_graphs_of(gpu_of(loaded->backend), &pass)->graphs[bucket]);
        for (size_t i = 0; i < COUNT_OF(probes) && probes[i].length <= bucket_tokens(bucket); i++) {
            const size_t others = bucket_tokens(bucket) - probes[i].length;
            assert_same_bits(loaded, &probes[i], others, 0, net_forward);
            assert_same_bits(loaded, &probes[i], others / 3, others - others / 3, forward_plainly);
            if (bucket < last_bucket) {
                assert_same_bits(loaded, &probes[i], others + 1, 0, net_forward);
                assert_same_bits(loaded, &probes[i], 0, others + 1, net_forward);
            }
        }
    }
}

static void bits_are_the_same_with_every_tiling(void **state) {
    struct loaded_model *loaded = *state;
    struct gpu *gpu = gpu_of(loaded->backend);
    const struct probe probe = probe_alone(loaded, 150);
    gpu->choose_tiling = choose_forced;
    for (forced_tiling = 0; forced_tiling < loaded_model_tilings(loaded).count; forced_tiling++) {
        assert_same_bits(loaded, &probe, 901, 1100, forward_plainly);
    }
    gpu->choose_tiling = gpu_fastest_tiling;
}

// On two multiprocessors, a persistent block of attention has more query tiles than it lists at a time.
static void bits_are_the_same_among_many_short_sequences(void **state) {
    enum { SEQUENCES = 75 };
    struct loaded_model *loaded = *state;
    struct gpu *gpu = gpu_of(loaded->backend);
    const unsigned multiprocessors = gpu->multiprocessors;
    const struct probe probes[] = {probe_alone(loaded, 7), probe_alone(loaded, 150)};
    batch_clear(&loaded->batch);
    for (size_t i = 0; i < SEQUENCES; i++) {
        loaded_model_append(loaded, probes[i % 35 == 34].length, 1, PROBE_SEED);
    }
    gpu->multiprocessors = 2;
    assert_ok(loaded->backend->ops->poison(loaded->backend, &error));
    assert_ok(loaded_model_run(loaded, forward_plainly, &error));
    gpu->multiprocessors = multiprocessors;
    const float *logits = loaded->logits;
    for (size_t i = 0; i < SEQUENCES; i++) {
        const struct probe *probe = &probes[i % 35 == 34];
        assert_memory_equal(logits, probe->logits, probe->length * sizeof(float));
        logits += probe->length;
    }
}

// Each GEMM takes the next tiling of its epilogue.
static const struct tiling *choose_in_turn(const struct gpu *gpu, const struct packed_linear *linear, size_t rows) {
    const struct tiling_set set = gpu_tilings_of(gpu, linear);
    return rows < gpu->bucket_tokens ? gpu_fastest_tiling(gpu, linear, rows)
                                     : &set.tilings[turns[linear->epilogue]++ % set.count];
}

// This is the work that compute-sanitizer watches, so it has few launches. A layer has one gated GEMM, and at least one
// of each other kind that the model uses throughout. On two multiprocessors, blocks take several tiles.
static void a_short_batch_has_the_same_bits_with_every_tiling(void **state) {
    struct loaded_model *loaded = *state;
    struct gpu *gpu = gpu_of(loaded->backend);
    const unsigned multiprocessors = gpu->multiprocessors;
    const struct probe probe = probe_alone(loaded, 150);
    gpu->choose_tiling = choose_in_turn;
    gpu->multiprocessors = 2;
    while (turns[EPILOGUE_GATED] < loaded_model_tilings(loaded).count) {
        const size_t before = turns[EPILOGUE_GATED];
        assert_same_bits(loaded, &probe, 0, 9, forward_plainly);
        assert_true(turns[EPILOGUE_GATED] > before);
    }
    gpu->choose_tiling = gpu_fastest_tiling;
    gpu->multiprocessors = multiprocessors;
}

static const struct tiling *choose_timed(const struct gpu *gpu, const struct packed_linear *linear, size_t rows) {
    const struct tiling *timed = gpu_tuned_tiling(gpu, linear, rows);
    assert_non_null(timed);
    assert_ptr_equal(timed, gpu_fastest_tiling(gpu, linear, rows));
    timed_gemms++;
    return timed;
}

static void tiles_were_timed_for_every_bucket(void **state) {
    const struct loaded_model *loaded = *state;
    struct gpu *gpu = gpu_of(loaded->backend);
    if (gpu->uses_hopper && loaded->model.layout.net.weight_format == WEIGHTS_DEFAULT) {
        print_message("Hopper's tiles are timed only for quantized weights\n");
        skip();
    }
    gpu->choose_tiling = choose_timed;
    for (size_t bucket = 0; bucket <= bucket_of(loaded->backend->capacity.tokens); bucket++) {
        timed_gemms = 0;
        cudaGraphExecDestroy(gpu_capture(gpu, net_forward, loaded->net, bucket));
        assert_true(timed_gemms > 0);
    }
    gpu->choose_tiling = gpu_fastest_tiling;
}

static void two_open_passes_keep_their_own_logits(void **state) {
    struct loaded_model *loaded = *state;
    struct backend *backend = loaded->backend;
    const struct probe probes[] = {probe_alone(loaded, 300), probe_alone(loaded, 20)};
    for (size_t i = 0; i < COUNT_OF(probes); i++) {
        batch_clear(&loaded->batch);
        loaded_model_append(loaded, probes[i].length, 1, PROBE_SEED);
        const struct pass pass = {.forward = net_forward, .net = loaded->net, .batch = &loaded->batch};
        assert_ok(backend->ops->start(backend, &pass, &error));
    }
    for (size_t i = 0; i < COUNT_OF(probes); i++) {
        assert_ok(backend->ops->finish(backend, loaded->logits, &error));
        assert_memory_equal(loaded->logits, probes[i].logits, probes[i].length * sizeof(float));
    }
}

// Waiting on a stream is forbidden during a capture, and ruins it. At other times it is harmless.
static void forward_spoiling_captures(const void *net, struct backend *backend, const struct pass *pass) {
    net_forward(net, backend, pass);
    cudaStreamSynchronize(gpu_of(backend)->stream);
}

static void a_failed_capture_falls_back_to_plain_launches(void **state) {
    struct loaded_model *loaded = *state;
    const struct probe probe = probe_alone(loaded, 70);
    assert_ok(loaded->backend->ops->prepare(loaded->backend, forward_spoiling_captures, loaded->net, &error));
    assert_null(gpu_of(loaded->backend)->graph_sets->graphs[0]);
    assert_same_bits(loaded, &probe, 5, 9, forward_spoiling_captures);
}

static void forward_then_fail(const void *net, struct backend *backend, const struct pass *pass) {
    net_forward(net, backend, pass);
    backend->ops->attention(backend, NULL, NULL, (struct attention_spec){.head_size = 1});
}

static void a_passing_fault_drains_and_the_next_pass_is_right(void **state) {
    struct loaded_model *loaded = *state;
    const struct probe probe = probe_alone(loaded, 70);
    loaded_model_fill(loaded, 8000);
    assert_false(loaded_model_run(loaded, forward_then_fail, &error));
    assert_int_equal(error.kind, ERROR_INTERNAL);
    assert_contains(error.message, "launching attention: invalid argument");
    assert_int_equal(cudaStreamQuery(gpu_of(loaded->backend)->stream), cudaSuccess);
    assert_same_bits(loaded, &probe, 0, 0, net_forward);
}

// The embedding is launched last, so the fault that it causes is first seen while draining.
static void forward_then_fail_twice(const void *net, struct backend *backend, const struct pass *pass) {
    struct gpu *gpu = gpu_of(backend);
    net_forward(net, backend, pass);
    const struct launch launch = {.stream = gpu->stream, .multiprocessors = 1, .rows = 1};
    const struct activations nowhere = {.width = BLOCK_COLUMNS, .row_count = gpu->batch.header->rows};
    assert_int_equal(launch_embed(nowhere, (struct device_embedding){0}, gpu->batch, launch), cudaSuccess);
    backend->ops->attention(backend, NULL, NULL, (struct attention_spec){.head_size = 1});
}

// This test ruins the process's context, so it comes last.
static void a_failed_drain_keeps_the_first_error(void **state) {
    struct loaded_model *loaded = *state;
    batch_clear(&loaded->batch);
    loaded_model_fill(loaded, 8000);
    assert_false(loaded_model_run(loaded, forward_then_fail_twice, &error));
    assert_int_equal(error.kind, ERROR_UNAVAILABLE);
    assert_contains(error.message, "launching attention: invalid argument; then, draining its work: an illegal memory");
    assert_false(loaded_model_run(loaded, net_forward, &error));
    assert_int_equal(error.kind, ERROR_UNAVAILABLE);
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fputs("usage: check_gpu KERNELS CHECKPOINT [TEST-PATTERN [--no-graphs]]\n", stderr);
        return 2;
    }
    kernels = argv[1];
    folder = argv[2];
    uses_graphs = argc < 5 || strcmp(argv[4], "--no-graphs") != 0;
    cmocka_set_test_filter(argc > 3 ? argv[3] : "*");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tiling_matches_the_reference),
        cmocka_unit_test(every_fp8_tiling_matches_the_reference),
        cmocka_unit_test(bits_are_the_same_across_every_bucket_border),
        cmocka_unit_test(bits_are_the_same_with_every_tiling),
        cmocka_unit_test(bits_are_the_same_among_many_short_sequences),
        cmocka_unit_test(a_short_batch_has_the_same_bits_with_every_tiling),
        cmocka_unit_test(tiles_were_timed_for_every_bucket),
        cmocka_unit_test(two_open_passes_keep_their_own_logits),
        cmocka_unit_test(a_failed_capture_falls_back_to_plain_launches),
        cmocka_unit_test(a_passing_fault_drains_and_the_next_pass_is_right),
        cmocka_unit_test(a_failed_drain_keeps_the_first_error),
    };
    return cmocka_run_group_tests(tests, load, unload);
}
