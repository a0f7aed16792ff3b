// An input is a body, and is sent to each route. A valid one goes on through a model's layout and, on made-up
// readouts, to its response. Every response is JSON, and none is a 5xx.
// ONEPASS_FUZZ_MODELS lists checkpoints, with colons between; tests/fuzz/run writes them.

#include "base/numbers.h"
#include "json_mutator.h"
#include "protocol/envelope.h"
#include "runtime/registry.h"

static struct registry registry;

static void open_models(void) {
    char *folders = getenv("ONEPASS_FUZZ_MODELS");
    REQUIRE(folders);
    for (const char *folder; (folder = strsep(&folders, ":"));) {
        struct error error;
        const struct layout_options options = {.truncate = registry.served_count % 2};
        REQUIRE(registry_add(&registry, folder, options, (struct reporter){0}, &error));
    }
    REQUIRE(registry_open_weights(&registry, &(struct error){0}));
}

static bool play_rounds(struct decision *decision, const struct model *model, struct error *error) {
    const struct family *family = model->family;
    const size_t pick_size = model->layout.net.head.projection_count > 0 ? PIECE_VALUES : 1;
    while (decision->plan.segment_count > 0) {
        size_t count = 0;
        for (size_t i = 0; i < decision->plan.segment_count; i++) {
            const struct segment *segment = &decision->plan.segments[i];
            for (size_t read = 0; read < segment->read_count; read++) {
                REQUIRE(segment->reads[read] < segment->length);
            }
            count += segment->pick_count * pick_size;
        }
        float *readouts = ARENA_NEW(decision->arena, float, count);
        for (size_t i = 0; i < count; i++) {
            readouts[i] = (float)((i * 7 + count) % 11) - 5;
        }
        if (!family->finish(decision, &model->layout, readouts, error)) {
            return false;
        }
        decision->plan = decision->has_rounds ? decision->plan : (struct plan){0};
    }
    return protocol_check_finite(decision->request, &decision->answers, error);
}

static bool decide(struct decision *decision, const struct served_model *served, const struct request *request,
                   struct arena *arena, struct error *error) {
    struct route route;
    if (!registry_route(&route, served, request, error)) {
        return false;
    }
    const struct model *model = registry.networks[served->networks[route.variant]];
    struct call_images *images = ARENA_NEW(arena, struct call_images, 1);
    return model_prepare(decision, images, model, request, (struct attachments){0}, arena, error) &&
           play_rounds(decision, model, error);
}

static void send_to(const char *path, struct str body) {
    struct arena arena = {0};
    struct error error;
    struct envelope envelope = {0};
    bool ok = envelope_read(&envelope, path, body, DIALECT_BIT(DIALECT_SINGLE_QUESTION), &arena, &error);
    const struct served_model *served = ok ? registry_find(&registry, envelope.requests) : NULL;
    ok = ok && (served || FAIL(&error, ERROR_USAGE, "Unknown model"));
    struct outcome *outcomes = ARENA_NEW(&arena, struct outcome, envelope.count);
    for (size_t i = 0; ok && i < envelope.count; i++) {
        struct decision *decision = ARENA_NEW(&arena, struct decision, 1);
        ok = decide(decision, served, &envelope.requests[i], &arena, &error);
        if (!ok) {
            envelope_blame(&envelope, i, &error);
        }
        outcomes[i] = (struct outcome){&envelope.requests[i], &decision->answers, .model = served->name};
    }
    if (!ok) {
        outcomes[0] = (struct outcome){envelope.requests, .error = &error};
    }
    struct bytes response = {0};
    REQUIRE(envelope_print(&response, &envelope, outcomes) < 500);
    require_json(bytes_str(&response));
    bytes_free(&response);
    arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const paths[] = {"/v1/systemone", "/v1/systemone/batch", "/v1/decisions"};
    if (registry.served_count == 0) {
        open_models();
    }
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        send_to(paths[i], (struct str){(const char *)data, size});
    }
    return 0;
}
