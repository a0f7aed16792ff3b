// Tests the backend self-test itself: on a backend with one injected fault of each kind, it must name every fault.
#include "unit.h"

#include <math.h>

#include "backends/cpu/cpu.h"
#include "backends/host.h"
#include "backends/selftest/selftest.h"

static const struct backend_ops *sound_ops;
static struct backend_ops faulty_ops;

// Changes the first value of a buffer, whatever its width.
static void change_first(struct backend *backend, struct buffer *buffer, float (*change)(float)) {
    float row[8192];
    struct error error;
    assert_true(sound_ops->read_buffer(backend, row, buffer, 1, &error));
    row[0] = change(row[0]);
    assert_true(sound_ops->write_buffer(backend, buffer, row, 1, &error));
}

static float next_up(float value) {
    return nextafterf(value, INFINITY);
}

static float far_off(float value) {
    return value + 0.5F;
}

static void embed_by_place(struct backend *backend, struct buffer *out, struct embedding embedding) {
    sound_ops->embed(backend, out, embedding);
    change_first(backend, out, next_up);
}

static void normalize_by_count(struct backend *backend, struct buffer *out, const struct buffer *in,
                               const struct norm *norm, const struct table *by_tag) {
    sound_ops->normalize(backend, out, in, norm, by_tag);
    if (((struct host_backend *)backend)->batch->size.segments == 1) {
        change_first(backend, out, next_up);
    }
}

static void gather_one_more(struct backend *backend, struct buffer *out, const struct buffer *in) {
    struct batch *batch = (struct batch *)((struct host_backend *)backend)->batch;
    batch->size.reads++;
    sound_ops->gather(backend, out, in);
    batch->size.reads--;
}

static void read_out_hiding_nan(struct backend *backend, const struct buffer *in, struct readout readout) {
    sound_ops->read_out(backend, in, readout);
    struct host_backend *host = (struct host_backend *)backend;
    for (size_t i = 0; i < host->logit_count; i++) {
        host->logits[i] = fmaxf(host->logits[i], -100);
    }
}

static void attend_wrongly(struct backend *backend, struct buffer *out, const struct buffer *qkv,
                           struct attention_spec spec) {
    sound_ops->attention(backend, out, qkv, spec);
    change_first(backend, out, far_off);
}

// Resumes from zeros instead of the saved recurrent state, and copies from the wrong KV block.
static void mix_forgetfully(struct backend *backend, struct buffer *out, const struct buffer *in,
                            const struct mixer *mixer) {
    const struct batch *batch = ((struct host_backend *)backend)->batch;
    for (struct chunk *chunk = batch->chunks; chunk < batch->chunks + batch->size.chunks; chunk++) {
        chunk->state_in = chunk->state_in >= 0 ? CHUNK_NONE : chunk->state_in;
        chunk->block_in = chunk->block_in > 0 ? chunk->block_in - 1 : chunk->block_in;
    }
    sound_ops->mix(backend, out, in, mixer);
}

static struct backend *open_faulty(const struct backend_options *options, struct error *error) {
    struct backend *backend = cpu_backend_open(options, error);
    sound_ops = backend->ops;
    faulty_ops = *sound_ops;
    faulty_ops.embed = embed_by_place;
    faulty_ops.normalize = normalize_by_count;
    faulty_ops.gather = gather_one_more;
    faulty_ops.read_out = read_out_hiding_nan;
    faulty_ops.attention = attend_wrongly;
    faulty_ops.mix = mix_forgetfully;
    backend->ops = &faulty_ops;
    return backend;
}

static void expect_its_fault(void *context, const struct selftest_result *result) {
    static const char *const faults[][2] = {
        {"embed", "other bits"},       {"normalize", "alone"},
        {"gather", "past the batch"},  {"read out", "came out as numbers"},
        {"attention", "differs from"}, {"causal", "other bits"},
        {"DeltaNet", "other bits"},    {"vision", "differs from"},
        {"copy out", "alone"},
    };
    for (size_t i = 0; i < sizeof faults / sizeof faults[0]; i++) {
        if (strncmp(result->name, faults[i][0], strlen(faults[i][0])) == 0) {
            assert_contains(result->fault ? result->fault : "passed", faults[i][1]);
            *(unsigned *)context |= 1U << i;
            return;
        }
    }
    assert_null(result->fault);
}

static void each_fault_is_named(void **state) {
    (void)state;
    unsigned seen = 0;
    struct error error;
    assert_false(backend_selftest(open_faulty, (struct backend_options){.threads = 1}, SELFTEST_ALL,
                                  (struct selftest_reporter){expect_its_fault, &seen}, &error));
    assert_int_equal(seen, 0x1FF);
    assert_contains(error.message, "kernel checks failed, first \"embed");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_fault_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
