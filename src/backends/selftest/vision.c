// The self-test's suite for image operations. A case runs a random image through a vision encoder of one block, and
// compares each stage with the reference. It then checks that precomputed features pass through unchanged.
#include <math.h>

#include "backends/selftest/internal.h"
#include "backends/selftest/random.h"
#include "backends/selftest/selftest.h"
#include "base/numbers.h"
#include "image/resize.h"

// Tolerances for the worst row of any stage. 16-bit operands are rounded to BF16 up to four times on the way.
#define F32_TOLERANCE 1e-5
#define BF16_TOLERANCE 2.4e-2
#define INT8_TOLERANCE 9e-2

enum { TABLE_SIDE = 7, POOL_BLOCKS = 3, ROTARY_ROWS = 2 * 96, TEXT_EVERY = 5 };

static const struct vision_case {
    const char *name;
    size_t heads;
    size_t head_size;
    uint32_t width; // `width` and `height` are in pixels, before the resize
    uint32_t height;
    uint32_t across; // `across` and `down` are in tokens, after the resize
    uint32_t down;
} cases[] = {
    {"vision, heads of 64, image shrunk", 2, 64, 611, 300, 10, 7},
    {"vision, heads of 72, image enlarged", 8, 72, 50, 96, 5, 3},
    {"vision, one token, not resized", 1, 64, 32, 32, 1, 1},
};

enum stage { PATCHES, PLACES, ATTENDED, JOINED, PLACED, STAGE_COUNT };

struct vision_sample {
    const struct vision_case *test;
    size_t width;
    struct image image;
    const struct tensor *places;
    const struct tensor *rotary;
    struct norm_spec norm;
    struct linear_spec qkv;
    struct linear_spec out;
};

struct vision_fixture {
    const struct vision_sample *sample;
    struct backend *backend;
    struct buffer_spec specs[STAGE_COUNT];
    struct buffer *stages[STAGE_COUNT];
    struct buffer *qkv;
    struct buffer *features;
    struct table *places;
    struct norm *norm;
    struct linear *to_qkv;
    struct linear *to_features;
    struct feature_pool *pool;
    float *rows[STAGE_COUNT]; // each stage's output, read back to the host
};

size_t vision_case_count(void) {
    return COUNT_OF(cases);
}

static bool make_sample(struct vision_sample *sample, size_t index, struct arena *arena) {
    const struct vision_case *test = &cases[index];
    const size_t width = test->heads * test->head_size;
    struct rng rng = {.arena = arena, .state = index + 1};
    uint8_t *pixels = rng_alloc(&rng, (size_t)test->width * test->height, IMAGE_CHANNELS);
    for (size_t i = 0; pixels && i < (size_t)test->width * test->height * IMAGE_CHANNELS; i++) {
        pixels[i] = (uint8_t)random_bits(&rng);
    }
    *sample = (struct vision_sample){
        .test = test,
        .width = width,
        .image = {.target_width = test->across * TOKEN_SIDE,
                  .target_height = test->down * TOKEN_SIDE,
                  .pixels = pixels,
                  .width = test->width,
                  .height = test->height},
    };
    sample->places = random_tensor(&rng, DTYPE_BF16, (size_t)TABLE_SIDE * TABLE_SIDE, width, 0, 1);
    sample->rotary = rotary_tensor(&rng, ROTARY_ROWS, test->head_size / 2);
    sample->norm = (struct norm_spec){.weight = random_tensor(&rng, DTYPE_BF16, width, 0, 1, 0.25F), .epsilon = 1e-6F};
    sample->norm.bias = random_tensor(&rng, DTYPE_BF16, width, 0, 0, 0.25F);
    const float deviation = 1 / sqrtf((float)width);
    sample->qkv = (struct linear_spec){.kind = LINEAR_QKV,
                                       .norm = sample->norm,
                                       .operands = OPERANDS_BF16,
                                       .head_size = test->head_size,
                                       .over_patches = true};
    sample->qkv.weight = matrix_of(random_tensor(&rng, DTYPE_BF16, 3 * width, width, 0, deviation));
    sample->qkv.bias = random_tensor(&rng, DTYPE_BF16, 3 * width, 0, 0, 0.25F);
    sample->out = (struct linear_spec){.operands = OPERANDS_BF16, .over_patches = true};
    sample->out.weight = matrix_of(random_tensor(&rng, DTYPE_BF16, width, TOKEN_PATCHES * width, 0, deviation / 2));
    return !rng.out_of_memory && image_plan_resize(&sample->image, arena);
}

static bool load_fixture(struct vision_fixture *fixture, struct backend *backend, const struct vision_sample *sample,
                         struct arena *arena, struct error *error) {
    const struct backend_ops *ops = backend->ops;
    const size_t width = sample->width;
    *fixture = (struct vision_fixture){
        sample, backend,
        .specs = {
            [PATCHES] = {BUFFER_OPERAND, ROWS_PATCHES, PATCH_VALUES, OPERANDS_BF16, 0},
            [PLACES] = {BUFFER_RESIDUAL, ROWS_PATCHES, width, OPERANDS_BF16, 0},
            [ATTENDED] = {BUFFER_OPERAND, ROWS_PATCHES, width, OPERANDS_BF16, 0},
            [JOINED] = {BUFFER_OPERAND, ROWS_IMAGE_TOKENS, TOKEN_PATCHES * width, OPERANDS_BF16, 0},
            [PLACED] = {BUFFER_RESIDUAL, ROWS_TOKENS, width, OPERANDS_BF16, 0},
        }};
    for (size_t stage = 0; stage < STAGE_COUNT; stage++) {
        fixture->rows[stage] =
            ARENA_NEW(arena, float, count_rows(backend->capacity, ROWS_PATCHES) * fixture->specs[stage].width);
        if (!(fixture->rows[stage] || FAIL_MEMORY(error)) ||
            !(fixture->stages[stage] = ops->create_buffer(backend, fixture->specs[stage], error))) {
            return false;
        }
    }
    const struct buffer_spec qkv = {BUFFER_QKV, ROWS_PATCHES, 3 * width, OPERANDS_BF16, sample->test->head_size};
    const struct buffer_spec features = {BUFFER_RESIDUAL, ROWS_IMAGE_TOKENS, width, OPERANDS_BF16, 0};
    struct linear_spec to_qkv = sample->qkv;
    return (fixture->qkv = ops->create_buffer(backend, qkv, error)) &&
           (fixture->features = ops->create_buffer(backend, features, error)) &&
           (fixture->places = ops->create_table(backend, sample->places, error)) &&
           (to_qkv.rotary = ops->create_table(backend, sample->rotary, error)) &&
           (fixture->norm = ops->create_norm(backend, sample->norm, error)) &&
           (fixture->to_qkv = ops->create_linear(backend, &to_qkv, error)) &&
           (fixture->to_features = ops->create_linear(backend, &sample->out, error)) &&
           (fixture->pool = ops->create_feature_pool(backend, POOL_BLOCKS, width, error));
}

static void forward_vision_encoder(const void *net, struct backend *backend, const struct pass *pass) {
    (void)pass;
    const struct vision_fixture *fixture = net;
    const struct backend_ops *ops = backend->ops;
    ops->cut_patches(backend, fixture->stages[PATCHES], (struct pixel_scale){{127.5F, 100, 140}, {127.5F, 60, 70}});
    ops->embed_places(backend, fixture->stages[PLACES], fixture->places, TABLE_SIDE);
    ops->linear(backend, fixture->qkv, fixture->stages[PLACES], fixture->to_qkv);
    ops->attention(backend, fixture->stages[ATTENDED], fixture->qkv,
                   (struct attention_spec){fixture->sample->test->head_size, ATTENTION_GLOBAL, false});
    ops->join_patches(backend, fixture->stages[JOINED], fixture->stages[PLACES], fixture->norm);
    ops->linear(backend, fixture->features, fixture->stages[JOINED], fixture->to_features);
    ops->keep_features(backend, fixture->pool, fixture->features);
}

static void forward_prepared(const void *net, struct backend *backend, const struct pass *pass) {
    (void)pass;
    backend->ops->keep_features(backend, ((const struct vision_fixture *)net)->pool, NULL);
}

static void forward_placing(const void *net, struct backend *backend, const struct pass *pass) {
    (void)pass;
    const struct vision_fixture *fixture = net;
    backend->ops->place_features(backend, fixture->stages[PLACED], fixture->pool);
}

static bool run_pass(float *logit, const struct vision_fixture *fixture, forward_function *forward,
                     const struct batch *batch, struct error *error) {
    const struct pass pass = {.forward = forward, .net = fixture, .batch = batch};
    return fixture->backend->ops->start(fixture->backend, &pass, error) &&
           fixture->backend->ops->finish(fixture->backend, logit, error);
}

// Encodes the image, places its features among tokens of which every fifth is text, and reads each stage into
// fixture->rows. An image with precomputed features has only the last stage. *finite_flag is keep_features's logit.
static bool run_image(float *finite_flag, struct vision_fixture *fixture, const struct image *image,
                      struct batch *batch, struct error *error) {
    static const uint32_t block_table[] = {2, 0};
    struct backend *backend = fixture->backend;
    const struct backend_ops *ops = backend->ops;
    batch_set_image(batch, image, block_table);
    bool ok = ops->poison(backend, error) &&
              run_pass(finite_flag, fixture, image->features ? forward_prepared : forward_vision_encoder, batch, error);
    for (size_t stage = 0; ok && !image->features && stage < PLACED; stage++) {
        ok = ops->read_buffer(backend, fixture->rows[stage], fixture->stages[stage],
                              count_rows(batch->size, fixture->specs[stage].rows), error);
    }
    batch_clear(batch);
    const uint32_t tokens = batch->size.tokens = image_tokens(image);
    for (uint32_t token = 0; token < tokens; token++) {
        const uint32_t row =
            block_table[token / FEATURE_BLOCK_TOKENS] * FEATURE_BLOCK_TOKENS + token % FEATURE_BLOCK_TOKENS;
        batch->features[token] = token % TEXT_EVERY == 1 ? FEATURE_NONE : (int32_t)row;
    }
    fill_floats(fixture->rows[PLACED], GUARD_VALUE, tokens * fixture->sample->width);
    return ok && ops->write_buffer(backend, fixture->stages[PLACED], fixture->rows[PLACED], tokens, error) &&
           run_pass(NULL, fixture, forward_placing, batch, error) &&
           ops->read_buffer(backend, fixture->rows[PLACED], fixture->stages[PLACED], tokens, error);
}

// Feeds the reference's output back as precomputed features: first as it is, then with an infinity in its last row.
static bool check_prepared(struct selftest_result *result, struct vision_fixture *fixture, float *features,
                           struct batch *batch, struct error *error) {
    struct image image = fixture->sample->image;
    const size_t count = image_tokens(&image) * fixture->sample->width;
    image.features = features;
    float finite_flag;
    if (!run_image(&finite_flag, fixture, &image, batch, error)) {
        return false;
    }
    note_fault(result, finite_flag != 0 || memcmp(fixture->rows[PLACED], features, count * sizeof *features) != 0,
               "prepared features come out changed");
    features[count - 1] = INFINITY;
    const bool ok = run_image(&finite_flag, fixture, &image, batch, error);
    note_fault(result, ok && !isnan(finite_flag), "an infinite feature goes unnoticed");
    return ok;
}

static bool compare(struct selftest_result *result, struct vision_fixture fixtures[2], struct batch *batch,
                    struct error *error) {
    const struct image *image = &fixtures->sample->image;
    const struct batch_size size = {.tokens = image_tokens(image), .image_tokens = image_tokens(image)};
    float finite_flags[2];
    if (!run_image(&finite_flags[0], &fixtures[0], image, batch, error) ||
        !run_image(&finite_flags[1], &fixtures[1], image, batch, error)) {
        return false;
    }
    note_fault(result, finite_flags[0] != 0, "finite features are called not finite");
    for (size_t stage = 0; stage < STAGE_COUNT; stage++) {
        const struct buffer_spec spec = fixtures->specs[stage];
        note_errors(result, fixtures[0].rows[stage], fixtures[1].rows[stage], count_rows(size, spec.rows), spec.width);
    }
    return check_prepared(result, &fixtures[0], fixtures[1].rows[PLACED], batch, error);
}

bool run_vision_case(struct selftest_result *result, size_t index, struct backend *backend, struct backend *reference,
                     enum precision precision, struct error *error) {
    *result = (struct selftest_result){.name = cases[index].name,
                                       .tolerance = precision == PRECISION_F32    ? F32_TOLERANCE
                                                    : precision == PRECISION_INT8 ? INT8_TOLERANCE
                                                                                  : BF16_TOLERANCE};
    struct arena arena = {0};
    struct batch batch = {0};
    struct vision_sample sample;
    struct vision_fixture fixtures[2];
    const bool ok =
        ((make_sample(&sample, index, &arena) && batch_init(&batch, backend->capacity)) || FAIL_MEMORY(error)) &&
        load_fixture(&fixtures[0], backend, &sample, &arena, error) &&
        load_fixture(&fixtures[1], reference, &sample, &arena, error) && compare(result, fixtures, &batch, error);
    batch_free(&batch);
    arena_free(&arena);
    return ok;
}
