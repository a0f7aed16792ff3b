// The self-test's suite for a decoder's mixers: attention, DeltaNet and the short convolution. A case first runs whole
// prompts and compares them with the reference. It then runs the same prompts under every prefill schedule of
// schedules.c, and requires the same bits.
#include <math.h>

#include "backends/selftest/internal.h"
#include "backends/selftest/random.h"
#include "backends/selftest/schedules.h"
#include "backends/selftest/selftest.h"
#include "base/numbers.h"

// The shape, the seeded weights and the input rows of one case.
struct mixer_sample {
    const char *name;
    struct mixer_spec spec; // without its RoPE table, which each backend creates from `rotary`
    const struct tensor *rotary;
    bool sees_whole_path;
    bool has_sharer;
    const float *inputs[PATH_COUNT]; // [the path's length, mixer_inputs], exact in BF16
};

// Tokens 20 to 99 are given rows and columns on a grid of this width, as if they were an image.
enum { SAMPLE_MAX_PLACE = 10 };

static struct grid_place mixer_sample_place(int32_t position) {
    const int32_t token = position >= 20 && position < 100 ? position - 20 : 0;
    return (struct grid_place){(uint16_t)(token / SAMPLE_MAX_PLACE), (uint16_t)(token % SAMPLE_MAX_PLACE)};
}

// Every form from UNGATED on is ungated.
enum attention_form {
    GATED,
    WHOLE_PATH,
    FEEDS_READS, // with reads at either end of a chunk, and chunks with none
    UNGATED,
    NO_NORMS,
    SLIDING,   // with a window that ends inside a chunk, a scale of its own and normalized values
    NARROW,    // likewise, with a window that is shorter than a chunk
    SHARED_KV, // as SLIDING, and then some tokens attend again through a second mixer that shares the KV blocks
};

static const struct mixer_case {
    const char *name;
    enum mixer_kind kind;
    enum dtype dtype;
    size_t heads;
    size_t key_heads;
    size_t head_size;
    size_t rotary_size;
    // For attention, the mean of the norms' weights, which sharpens the softmax. For DeltaNet, the mean of log_decay.
    float strength;
    enum attention_form form;
} cases[] = {
    {"causal attention, 2 on 2", MIXER_ATTENTION, DTYPE_BF16, 2, 2, 256, 64, 0, GATED},
    {"causal attention, 4 on 2", MIXER_ATTENTION, DTYPE_F32, 4, 2, 256, 64, 0.5F, GATED},
    {"causal attention, 3 on 1, sharp", MIXER_ATTENTION, DTYPE_BF16, 3, 1, 256, 64, 1, GATED},
    {"causal attention, heads of 16", MIXER_ATTENTION, DTYPE_F16, 14, 2, 16, 4, 0.5F, GATED},
    {"causal attention, heads of 80", MIXER_ATTENTION, DTYPE_BF16, 1, 1, 80, 80, 0, GATED},
    {"causal attention, ungated heads of 64", MIXER_ATTENTION, DTYPE_BF16, 4, 2, 64, 64, 1.5F, UNGATED},
    {"whole-path attention", MIXER_ATTENTION, DTYPE_BF16, 2, 1, 256, 64, 0.5F, WHOLE_PATH},
    {"DeltaNet, 2 on 2, weak decay", MIXER_DELTA, DTYPE_BF16, 2, 2, 128, 0, -7, GATED},
    {"DeltaNet, 4 on 2", MIXER_DELTA, DTYPE_F32, 4, 2, 128, 0, -2, GATED},
    {"DeltaNet, 3 on 1, strong decay", MIXER_DELTA, DTYPE_BF16, 3, 1, 128, 0, 2, GATED},
    {"DeltaNet, heads of 16", MIXER_DELTA, DTYPE_F16, 6, 3, 16, 0, -3, GATED},
    {"DeltaNet, heads of 80", MIXER_DELTA, DTYPE_BF16, 1, 1, 80, 0, -4, GATED},
    {"short convolution", MIXER_CONVOLUTION, DTYPE_BF16, 1, 0, 320, 0, 0, GATED},
    {"causal attention, no norms, 3 on 1 of 64", MIXER_ATTENTION, DTYPE_BF16, 3, 1, 64, 64, 0, NO_NORMS},
    {"causal attention, no norms, 3 on 1 of 128", MIXER_ATTENTION, DTYPE_BF16, 3, 1, 128, 128, 0, NO_NORMS},
    {"causal attention, 4 on 2 of 128", MIXER_ATTENTION, DTYPE_BF16, 4, 2, 128, 128, 1.5F, UNGATED},
    {"causal attention, sliding window, 256", MIXER_ATTENTION, DTYPE_BF16, 2, 1, 256, 256, 1, SLIDING},
    {"causal attention, narrow window, 128", MIXER_ATTENTION, DTYPE_F32, 2, 1, 128, 128, 1, NARROW},
    {"causal attention, shared KV, 128", MIXER_ATTENTION, DTYPE_BF16, 2, 1, 128, 128, 1, SHARED_KV},
    {"causal attention, shared KV, 512", MIXER_ATTENTION, DTYPE_BF16, 1, 1, 512, 512, 1, SHARED_KV},
    {"causal attention, read rows only", MIXER_ATTENTION, DTYPE_BF16, 2, 1, 256, 64, 0.5F, FEEDS_READS},
};

size_t mixer_case_count(void) {
    return COUNT_OF(cases);
}

static void make_weights(struct mixer_sample *sample, const struct mixer_case *test, struct rng *rng) {
    struct mixer_spec *spec = &sample->spec;
    if (test->kind == MIXER_ATTENTION) {
        if (test->form != NO_NORMS) {
            spec->query_norm = random_tensor(rng, test->dtype, test->head_size, 0, test->strength, 0.25F);
            spec->key_norm = random_tensor(rng, test->dtype, test->head_size, 0, test->strength, 0.25F);
        }
        sample->rotary = rotary_tensor(rng, MAX_PATH_CHUNKS * CHUNK_TOKENS + SAMPLE_MAX_PLACE, test->rotary_size);
        return;
    }
    const size_t channels = (2 * test->key_heads + test->heads) * test->head_size;
    const size_t taps = test->kind == MIXER_DELTA ? CHUNK_HISTORY + 1 : SHORT_TAPS;
    struct tensor *convolution = random_tensor(rng, test->dtype, channels, taps, 0, 0.5F);
    if (convolution) {
        convolution->rank = 3;
        convolution->shape[1] = 1;
        convolution->shape[2] = taps;
    }
    spec->convolution = convolution;
    if (test->kind == MIXER_CONVOLUTION) {
        return;
    }
    spec->log_decay = random_tensor(rng, DTYPE_F32, test->heads, 0, test->strength, 0.75F);
    spec->step_bias = random_tensor(rng, test->dtype, test->heads, 0, 0, 1);
    spec->out_norm = random_tensor(rng, DTYPE_F32, test->head_size, 0, 1, 0.25F);
}

// Makes one token's input row. Some rows repeat the one before, as a run of one token does, and some are all zero.
// DeltaNet's a and b sometimes reach far into the flat ends of softplus and the sigmoid.
static void fill_row(float *row, const struct mixer_spec *spec, size_t token, struct rng *rng) {
    const size_t width = mixer_inputs(spec);
    if (token >= 140 && token < 160) {
        memcpy(row, row - width, width * sizeof *row);
        return;
    }
    for (size_t i = 0; token % 47 != 40 && i < width; i++) {
        const bool is_gate = spec->kind == MIXER_DELTA && i >= width - 2 * spec->heads;
        row[i] = truncate_to_bf16(random_value(rng) * (is_gate ? (token % 29 == 11 ? 40.0F : 2.0F) : 1.0F));
    }
}

static bool mixer_sample_create(struct mixer_sample *sample, size_t index, struct arena *arena) {
    const struct mixer_case *test = &cases[index];
    struct rng rng = {.arena = arena, .state = index + 1};
    *sample = (struct mixer_sample){
        .name = test->name,
        .sees_whole_path = test->form == WHOLE_PATH,
        .has_sharer = test->form == SHARED_KV,
        .spec = {.kind = test->kind,
                 .heads = test->heads,
                 .key_heads = test->key_heads,
                 .head_size = test->head_size,
                 .epsilon = 1e-6F,
                 .feeds_reads = test->form == FEEDS_READS,
                 .is_ungated = test->form >= UNGATED,
                 .normalizes_values = test->form >= SLIDING,
                 .score_scale = test->form >= SLIDING ? 0.07F : 0,
                 .window = test->form == NARROW    ? 9
                           : test->form >= SLIDING ? 75
                                                   : 0,
                 .head_norm = test->form >= UNGATED ? NORM_RMS : NORM_RMS_PLUS_ONE,
                 .row_pairs = test->rotary_size / 5,
                 .column_pairs = test->rotary_size / 7,
                 .rotary_size = test->rotary_size,
                 .pool_size = test->kind == MIXER_ATTENTION ? SCHEDULE_KV_BLOCKS : SCHEDULE_STATE_SLOTS}};
    make_weights(sample, test, &rng);
    const size_t width = mixer_inputs(&sample->spec);
    for (enum path_name name = 0; name < PATH_COUNT; name++) {
        const struct path path = path_of(name);
        float *rows = rng_alloc(&rng, path.length * width, sizeof *rows);
        if (!rows) {
            return false;
        }
        if (path.shared > 0) {
            memcpy(rows, sample->inputs[path.base], path.shared * width * sizeof *rows);
        }
        for (size_t token = path.shared; token < path.length; token++) {
            fill_row(rows + token * width, &sample->spec, token, &rng);
        }
        for (size_t i = 0; name == PATH_NAN && i < path.length * width; i++) {
            rows[i] = NAN;
        }
        sample->inputs[name] = rows;
    }
    return !rng.out_of_memory;
}

// Tolerances for the worst row. With 16-bit operands, the output and attention's Q, K and P are rounded to BF16.
#define F32_TOLERANCE 1e-5
#define BF16_TOLERANCE 2.4e-2

struct mixer_fixture {
    struct backend *backend;
    struct buffer *in;
    struct buffer *out;
    struct mixer *mixer;
    struct mixer *sharer; // or NULL. Its queries are the read rows of `out`
    struct buffer *sharer_in;
    struct buffer *sharer_out;
};

struct mixer_trial {
    struct mixer_sample sample;
    size_t in_width;
    size_t out_width;
    struct batch batch;
    float *in;                      // [capacity, in_width], the latest pass's input
    float *out;                     // [capacity, out_width], the latest pass's output
    const float *whole[PATH_COUNT]; // the backend's output for each path when it is run whole
    struct selftest_result result;
    struct arena arena;
};

static bool load_fixture(struct mixer_fixture *fixture, struct backend *backend, const struct mixer_trial *trial,
                         struct error *error) {
    const struct backend_ops *ops = backend->ops;
    struct mixer_spec spec = trial->sample.spec;
    if (trial->sample.rotary) {
        spec.rotary = ops->create_table(backend, trial->sample.rotary, error);
        if (!spec.rotary) {
            return false;
        }
    }
    struct buffer_spec buffer = {BUFFER_OPERAND, ROWS_TOKENS, trial->in_width, OPERANDS_BF16, 0};
    *fixture = (struct mixer_fixture){.backend = backend, .in = ops->create_buffer(backend, buffer, error)};
    buffer.width = trial->out_width;
    fixture->out = fixture->in ? ops->create_buffer(backend, buffer, error) : NULL;
    fixture->mixer = fixture->out ? ops->create_mixer(backend, &spec, error) : NULL;
    if (!fixture->mixer || !trial->sample.has_sharer) {
        return fixture->mixer != NULL;
    }
    spec.shares_kv = true;
    spec.kv_source = fixture->mixer;
    spec.key_norm = NULL;
    buffer.rows = ROWS_READS;
    fixture->sharer_in = ops->create_buffer(backend, buffer, error);
    fixture->sharer_out = fixture->sharer_in ? ops->create_buffer(backend, buffer, error) : NULL;
    fixture->sharer = fixture->sharer_out ? ops->create_mixer(backend, &spec, error) : NULL;
    return fixture->sharer != NULL;
}

static void forward(const void *net, struct backend *backend, const struct pass *pass) {
    (void)pass;
    const struct mixer_fixture *fixture = net;
    backend->ops->mix(backend, fixture->out, fixture->in, fixture->mixer);
    if (fixture->sharer) {
        backend->ops->gather(backend, fixture->sharer_in, fixture->out);
        backend->ops->mix(backend, fixture->sharer_out, fixture->sharer_in, fixture->sharer);
    }
}

// Replaces the read tokens' rows of trial->out by the sharer's results. They pass through trial->in, which is wider.
static bool take_sharer_rows(struct mixer_trial *trial, const struct mixer_fixture *fixture, struct error *error) {
    const struct batch *batch = &trial->batch;
    if (!fixture->sharer || batch->size.reads == 0) {
        return true;
    }
    if (!fixture->backend->ops->read_buffer(fixture->backend, trial->in, fixture->sharer_out, batch->size.reads,
                                            error)) {
        return false;
    }
    for (size_t read = 0; read < batch->size.reads; read++) {
        memcpy(trial->out + batch->reads[read] * trial->out_width, trial->in + read * trial->out_width,
               trial->out_width * sizeof(float));
    }
    return true;
}

static bool is_read(const struct mixer_sample *sample, int32_t position) {
    return sample->spec.feeds_reads ? position % (2 * CHUNK_TOKENS - 1) == 0 : sample->has_sharer && position % 21 == 0;
}

// Gives the rows that a backend need not write the same value on all backends: 1, or NaN where the input is.
static void overwrite_unread_rows(struct mixer_trial *trial) {
    for (size_t row = 0; trial->sample.spec.feeds_reads && row < trial->batch.size.tokens; row++) {
        if (!is_read(&trial->sample, trial->batch.positions[row])) {
            fill_floats(trial->out + row * trial->out_width, isnan(trial->in[row * trial->in_width]) ? NAN : 1,
                        trial->out_width);
        }
    }
}

// Runs the cursor's latest pass, and leaves the output rows in trial->out.
static bool run_pass(struct mixer_trial *trial, const struct mixer_fixture *fixture,
                     const struct schedule_cursor *cursor, struct error *error) {
    for (size_t i = cursor->first_node; i < cursor->end_node; i++) {
        const struct tree_node node = cursor->schedule.nodes[i];
        const struct placement *placed = &cursor->placements[i];
        memcpy(trial->in + placed->first_token * trial->in_width,
               trial->sample.inputs[node.path] + placed->start * trial->in_width,
               (node.end - placed->start) * trial->in_width * sizeof(float));
        for (size_t j = 0; trial->sample.sees_whole_path && j < trial->batch.size.chunks; j++) {
            struct chunk *chunk = &trial->batch.chunks[j];
            chunk->path_length = chunk->first_token >= placed->first_token ? node.end : chunk->path_length;
        }
    }
    const size_t rows = trial->batch.size.tokens;
    for (size_t row = 0; row < rows; row++) {
        trial->batch.places[row] = mixer_sample_place(trial->batch.positions[row]);
        if (is_read(&trial->sample, trial->batch.positions[row])) {
            trial->batch.reads[trial->batch.size.reads++] = (uint32_t)row;
        }
    }
    float *guards = trial->out + rows * trial->out_width;
    fill_floats(trial->out, NAN, rows * trial->out_width);
    fill_floats(guards, GUARD_VALUE, GUARD_ROWS * trial->out_width);

    struct backend *backend = fixture->backend;
    const struct backend_ops *ops = backend->ops;
    const struct pass pass = {.forward = forward, .net = fixture, .batch = &trial->batch};
    const bool ok = ops->poison(backend, error) &&
                    ops->write_buffer(backend, fixture->out, trial->out, rows + GUARD_ROWS, error) &&
                    ops->write_buffer(backend, fixture->in, trial->in, rows, error) &&
                    ops->start(backend, &pass, error) && ops->finish(backend, trial->out, error) &&
                    ops->read_buffer(backend, trial->out, fixture->out, rows + GUARD_ROWS, error) &&
                    take_sharer_rows(trial, fixture, error);
    overwrite_unread_rows(trial);
    note_fault(&trial->result, !are_guards(guards, GUARD_ROWS * trial->out_width), "it wrote to rows past the batch");
    return ok;
}

static bool compare_with_reference(struct mixer_trial *trial, const struct mixer_fixture *fixture,
                                   struct backend *reference, struct error *error) {
    struct schedule_cursor cursor = schedule_start(SCHEDULE_WHOLE);
    schedule_next_pass(&trial->batch, &cursor);
    const size_t rows = trial->batch.size.tokens;
    float *actual = ARENA_NEW(&trial->arena, float, rows * trial->out_width);
    if (!actual) {
        return FAIL_MEMORY(error);
    }
    if (!run_pass(trial, fixture, &cursor, error)) {
        return false;
    }
    memcpy(actual, trial->out, rows * trial->out_width * sizeof *actual);
    for (size_t i = 0; i < cursor.end_node; i++) {
        trial->whole[cursor.schedule.nodes[i].path] = actual + cursor.placements[i].first_token * trial->out_width;
    }
    struct mixer_fixture reference_fixture;
    if (!load_fixture(&reference_fixture, reference, trial, error) ||
        !run_pass(trial, &reference_fixture, &cursor, error)) {
        return false;
    }
    note_errors(&trial->result, actual, trial->out, rows, trial->out_width);
    return true;
}

static bool compare_schedule(struct mixer_trial *trial, const struct mixer_fixture *fixture, size_t index,
                             struct error *error) {
    struct schedule_cursor cursor = schedule_start(index);
    while (schedule_next_pass(&trial->batch, &cursor)) {
        if (!run_pass(trial, fixture, &cursor, error)) {
            return false;
        }
        for (size_t i = cursor.first_node; i < cursor.end_node; i++) {
            const struct tree_node node = cursor.schedule.nodes[i];
            const struct placement *placed = &cursor.placements[i];
            const float *out = trial->out + placed->first_token * trial->out_width;
            const size_t count = (node.end - placed->start) * trial->out_width;
            if (node.path == PATH_NAN) {
                note_fault(&trial->result, !is_all_nan(out, count), "a row of NaN came out as numbers");
            } else {
                const float *whole = trial->whole[node.path] + placed->start * trial->out_width;
                note_fault(&trial->result, memcmp(out, whole, count * sizeof *out) != 0, cursor.schedule.fault);
            }
        }
    }
    return true;
}

static bool run_trial(struct mixer_trial *trial, struct backend *backend, struct backend *reference,
                      struct error *error) {
    const size_t rows = backend->capacity.tokens;
    trial->in_width = mixer_inputs(&trial->sample.spec);
    trial->out_width = trial->sample.spec.heads * trial->sample.spec.head_size;
    trial->in = ARENA_NEW(&trial->arena, float, rows * trial->in_width);
    trial->out = ARENA_NEW(&trial->arena, float, rows * trial->out_width);
    if (!trial->in || !trial->out || !batch_init(&trial->batch, backend->capacity)) {
        return FAIL_MEMORY(error);
    }
    struct mixer_fixture fixture;
    bool ok =
        load_fixture(&fixture, backend, trial, error) && compare_with_reference(trial, &fixture, reference, error);
    const size_t first = trial->sample.sees_whole_path ? schedule_count() - 1 : SCHEDULE_WHOLE + 1;
    for (size_t i = first; ok && i < schedule_count(); i++) {
        ok = compare_schedule(trial, &fixture, i, error);
    }
    batch_free(&trial->batch);
    return ok;
}

bool run_mixer_case(struct selftest_result *result, size_t index, struct backend *backend, struct backend *reference,
                    enum precision precision, struct error *error) {
    struct mixer_trial trial = {.result.tolerance = precision == PRECISION_F32 ? F32_TOLERANCE : BF16_TOLERANCE};
    bool ok = mixer_sample_create(&trial.sample, index, &trial.arena) || FAIL_MEMORY(error);
    trial.result.name = trial.sample.name;
    if (ok) {
        struct mixer_size size;
        struct error refusal;
        trial.result.is_skipped = !backend->ops->mixer_size(&size, backend, &trial.sample.spec, &refusal);
        ok = trial.result.is_skipped || run_trial(&trial, backend, reference, error);
    }
    *result = trial.result;
    arena_free(&trial.arena);
    return ok;
}
