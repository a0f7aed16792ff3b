// Tests what the CPU's mixers promise beyond the backend self-test, on every instruction set that this CPU has.
#include "unit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backends/cpu/cpu.h"
#include "backends/selftest/random.h"
#include "base/numbers.h"
#include "types/path.h"

enum { TOKENS = 100, HEADS = 2, HEAD_SIZE = 32, OUTPUTS = HEADS * HEAD_SIZE, MAX_INPUTS = 200 };

struct layer {
    struct arena arena;
    struct mixer_spec spec;
    struct backend *backend;
    struct buffer *in;
    struct buffer *out;
    struct mixer *mixer;
    float inputs[TOKENS * MAX_INPUTS];
};

static struct layer *open_layer(const char *isa, unsigned threads, enum mixer_kind kind, size_t pool_size) {
    struct layer *layer = calloc(1, sizeof *layer);
    assert_non_null(layer);
    struct rng rng = {.arena = &layer->arena};
    const struct tensor *norm = random_tensor(&rng, DTYPE_F32, HEAD_SIZE, 0, 0, 1);
    const struct tensor *by_head = random_tensor(&rng, DTYPE_F32, HEADS, 0, -1, 1);
    layer->spec = (struct mixer_spec){.kind = kind,
                                      .head_norm = NORM_RMS_PLUS_ONE,
                                      .heads = HEADS,
                                      .key_heads = 1,
                                      .head_size = HEAD_SIZE,
                                      .epsilon = 1e-6F,
                                      .pool_size = pool_size,
                                      .query_norm = norm,
                                      .key_norm = norm,
                                      .out_norm = norm,
                                      .log_decay = by_head,
                                      .step_bias = by_head,
                                      .convolution = random_tensor(&rng, DTYPE_F32, (2 + HEADS) * HEAD_SIZE, 4, 0, 1)};
    for (size_t i = 0; i < COUNT_OF(layer->inputs); i++) {
        layer->inputs[i] = random_value(&rng);
    }
    struct error error;
    const struct backend_options options = {.isa = isa, .threads = threads, .capacity = BATCH_CAPACITY};
    layer->backend = cpu_backend_open(&options, &error);
    assert_non_null(layer->backend);
    const struct backend_ops *ops = layer->backend->ops;
    layer->in = ops->create_buffer(layer->backend, (struct buffer_spec){.width = mixer_inputs(&layer->spec)}, &error);
    layer->out = ops->create_buffer(layer->backend, (struct buffer_spec){.width = OUTPUTS}, &error);
    layer->mixer = ops->create_mixer(layer->backend, &layer->spec, &error);
    assert_non_null(layer->mixer);
    return layer;
}

static void close_layer(struct layer *layer) {
    layer->backend->ops->close(layer->backend);
    arena_free(&layer->arena);
    free(layer);
}

static void forward(const void *net, struct backend *backend, const struct pass *pass) {
    (void)pass;
    const struct layer *layer = net;
    backend->ops->mix(backend, layer->out, layer->in, layer->mixer);
}

static void mix(float out[TOKENS][OUTPUTS], const struct layer *layer) {
    static const int32_t ids[TOKENS];
    struct batch batch;
    assert_true(batch_init(&batch, BATCH_CAPACITY));
    struct path_place place = path_start();
    path_append(&batch, &place, ids, TOKENS, (uint32_t[]){1, 0}, 0);

    struct error error;
    struct backend *backend = layer->backend;
    const struct pass pass = {.forward = forward, .net = layer, .batch = &batch};
    assert_true(backend->ops->write_buffer(backend, layer->in, layer->inputs, TOKENS, &error));
    assert_true(backend->ops->start(backend, &pass, &error));
    assert_true(backend->ops->finish(backend, NULL, &error));
    assert_true(backend->ops->read_buffer(backend, out[0], layer->out, TOKENS, &error));
    batch_free(&batch);
}

// Earlier tokens must stay clean, because they may be a prefix that other requests share.
static void a_value_that_is_not_finite_spoils_only_later_tokens(void **state) {
    enum { SPOILED = 70 };
    static float sound[TOKENS][OUTPUTS];
    static float spoiled[TOKENS][OUTPUTS];
    for (enum mixer_kind kind = MIXER_ATTENTION; kind <= MIXER_DELTA; kind++) {
        struct layer *layer = open_layer(*state, 2, kind, 2);
        mix(sound, layer);
        const size_t first_value = (kind == MIXER_ATTENTION ? 2 * HEADS + 1 : 2) * HEAD_SIZE;
        const float faults[] = {NAN, INFINITY, -INFINITY};
        for (size_t i = 0; i < COUNT_OF(faults); i++) {
            layer->inputs[SPOILED * mixer_inputs(&layer->spec) + first_value + 5] = faults[i];
            mix(spoiled, layer);
            assert_memory_equal(sound, spoiled, SPOILED * sizeof sound[0]);
            for (size_t token = SPOILED; token < TOKENS; token++) {
                assert_true(isnan(spoiled[token][0]));
            }
        }
        close_layer(layer);
    }
}

static void threads_change_no_bit(void **state) {
    static float outputs[2][TOKENS][OUTPUTS];
    for (enum mixer_kind kind = MIXER_ATTENTION; kind <= MIXER_DELTA; kind++) {
        for (unsigned i = 0; i < 2; i++) {
            struct layer *layer = open_layer(*state, 1 + 6 * i, kind, 2);
            mix(outputs[i], layer);
            close_layer(layer);
        }
        assert_memory_equal(outputs[0], outputs[1], sizeof outputs[0]);
    }
}

static size_t resident_bytes(void) {
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    assert_non_null(file);
    assert_non_null(fgets(line, sizeof line, file));
    fclose(file);
    return strtoul(line + strcspn(line, " "), NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

static void a_pool_takes_memory_only_where_it_is_used(void **state) {
    enum { POOL_SIZE = 1 << 14 };
    static float out[TOKENS][OUTPUTS];
    for (enum mixer_kind kind = MIXER_ATTENTION; kind <= MIXER_DELTA; kind++) {
        const size_t before = resident_bytes();
        struct layer *layer = open_layer(*state, 1, kind, POOL_SIZE);
        mix(out, layer);
        struct mixer_size size;
        struct error error;
        assert_true(layer->backend->ops->mixer_size(&size, layer->backend, &layer->spec, &error));
        assert_true(resident_bytes() < before + size.each_in_pool * POOL_SIZE / 8);
        close_layer(layer);
    }
}

static void other_shapes_are_refused_with_the_rule(void **state) {
    static const struct {
        struct mixer_spec spec;
        const char *message;
    } refusals[] = {
        {{.heads = 1, .key_heads = 1, .head_size = 72}, "72 values, and the CPU runs multiples of 16 from 16 to 512"},
        {{.kind = MIXER_DELTA, .heads = 1, .key_heads = 1, .head_size = 272}, "DeltaNet heads have 272"},
        {{.heads = 3, .key_heads = 2, .head_size = 16}, "3 attention heads cannot share 2"},
        {{.heads = 3, .head_size = 16}, "cannot share 0"},
        {{.heads = 1, .key_heads = 1, .head_size = 16, .rotary_size = 5}, "an even number up to 16"},
        {{.heads = 1, .key_heads = 1, .head_size = 16, .rotary_size = 18}, "an even number up to 16"},
    };
    struct layer *layer = open_layer(*state, 1, MIXER_ATTENTION, 1);
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        struct mixer_size size;
        struct error error;
        assert_false(layer->backend->ops->mixer_size(&size, layer->backend, &refusals[i].spec, &error));
        assert_contains(error.message, refusals[i].message);
        assert_null(layer->backend->ops->create_mixer(layer->backend, &refusals[i].spec, &error));
    }
    close_layer(layer);
}

int main(void) {
    const struct cpu_report cpu = cpu_describe();
    int failures = 0;
    for (size_t i = 0; i < cpu.isa_count; i++) {
        void *isa = (void *)cpu.isas[i];
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(a_value_that_is_not_finite_spoils_only_later_tokens, isa),
            cmocka_unit_test_prestate(threads_change_no_bit, isa),
            cmocka_unit_test_prestate(a_pool_takes_memory_only_where_it_is_used, isa),
            cmocka_unit_test_prestate(other_shapes_are_refused_with_the_rule, isa),
        };
        failures += cmocka_run_group_tests_name(cpu.isas[i], tests, NULL, NULL);
    }
    return failures;
}
