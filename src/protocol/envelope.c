#include "protocol/envelope.h"

#include "base/numbers.h"
#include "protocol/faults.h"
#include "protocol/images.h"
#include "protocol/keys.h"
#include "protocol/openai.h"
#include "json/build.h"
#include "json/print.h"

// ---- The batch route: one set of questions about several states

enum {
    MAX_FIELDS = 256,         // every state's request has a copy of the fields
    MAX_ECHO_SIZE = 32 << 20, // every state's response repeats the ids, which no model's window bounds
    MAX_OPTIONS = REQUEST_MAX_QUESTIONS * QUESTION_MAX_OPTIONS,
};

static bool check_echo(const struct json *questions, size_t state_count, struct error *error) {
    struct bytes text = {0};
    json_print(&text, questions);
    const size_t size = text.size;
    bytes_free(&text);
    if (size * state_count > MAX_ECHO_SIZE) {
        error_set(error, ERROR_INVALID, "%zu states times %zu bytes of questions are over %d MiB: send fewer states",
                  state_count, size, MAX_ECHO_SIZE >> 20);
        return fault_at_field(error, "too_long", "states");
    }
    return true;
}

static bool check_fields(const struct json *fields, struct error *error) {
    static const char *const shared_media[] = {"assets", "image", "images"};
    if (fields->type != JSON_OBJECT || fields->count > MAX_FIELDS) {
        error->code = fields->type == JSON_OBJECT
                          ? fault_miscounted(error, "field", fields->count, MAX_FIELDS)
                          : fault_expected(error, "an object with \"states\" and \"questions\"", fields);
        return false;
    }
    for (size_t i = 0; i < COUNT_OF(shared_media); i++) {
        if (images_member(fields, shared_media[i])) {
            error_set(error, ERROR_INVALID, "A batch takes no \"%s\": put each image inside its state",
                      shared_media[i]);
            return fault_at_field(error, "value_error", shared_media[i]);
        }
    }
    const struct json *states = json_get(fields, "states");
    const char *code = json_is(states, JSON_ARRAY) ? fault_miscounted(error, "state", states->count, BATCH_MAX_STATES)
                                                   : fault_expected(error, "an array of states", states);
    const struct json *questions = json_get(fields, "questions");
    return code ? fault_at_field(error, code, "states") : !questions || check_echo(questions, states->count, error);
}

// Every state has its own copy of the options, and an answer for each.
static bool check_counts(const struct request *request, size_t state_count, struct error *error) {
    size_t options = 0;
    for (size_t i = 0; i < request->question_count; i++) {
        options += request->questions[i].option_count;
    }
    if (state_count * request->question_count > BATCH_MAX_ANSWERS) {
        error_set(error, ERROR_INVALID,
                  "A batch gives at most %d answers, and this one has %zu states of %zu questions", BATCH_MAX_ANSWERS,
                  state_count, request->question_count);
    } else if (state_count * options > MAX_OPTIONS) {
        error_set(error, ERROR_INVALID, "A batch rates at most %d options, and this one has %zu states of %zu options",
                  MAX_OPTIONS, state_count, options);
    } else {
        return true;
    }
    return fault_at_field(error, "too_long", "states");
}

static void batch_blame(size_t state, struct error *error) {
    if (error->kind == ERROR_TOO_MANY_TOKENS) {
        error_prefix(error, "states[%zu]", state);
    } else if (error->kind == ERROR_INVALID && error->path_depth > 0 && str_is(error->path[0].name, "state")) {
        error->path_depth = min_size(error->path_depth + 1, ERROR_PATH_DEPTH);
        memmove(&error->path[2], &error->path[1], (error->path_depth - 2) * sizeof *error->path);
        error->path[0].name = STR("states");
        error->path[1] = (struct error_step){.index = state};
    }
}

static bool batch_read(struct envelope *envelope, struct arena *arena, struct error *error) {
    if (!check_fields(envelope->fields, error)) {
        return false;
    }
    const struct json *states = json_get(envelope->fields, "states");
    struct request *requests = ARENA_NEW(arena, struct request, states->count);
    if (!requests) {
        return FAIL_MEMORY(error);
    }
    for (size_t i = 0; i < states->count; i++) {
        const struct json_member state = {STR("state"), states->items[i]};
        requests[i].fields = json_with_members(envelope->fields, &state, 1, arena);
        if (!(requests[i].fields || FAIL_MEMORY(error)) || !protocol_read_standard(&requests[i], arena, error)) {
            batch_blame(i, error);
            return false;
        }
        if (i == 0 && !check_counts(requests, states->count, error)) {
            return false;
        }
    }
    if (!keys_check_body(envelope->fields, (const char *const[]){"states", "questions", NULL}, error)) {
        return false;
    }
    envelope->requests = requests;
    envelope->count = states->count;
    return true;
}

static int batch_print(struct bytes *out, const struct envelope *envelope, const struct outcome *outcomes) {
    if (outcomes->error) {
        return protocol_print_error(out, outcomes->error);
    }
    size_t input_tokens = 0;
    for (size_t i = 0; i < envelope->count; i++) {
        bytes_append(out, i == 0 ? STR("{\"results\":[") : STR(","));
        protocol_print_outcome(out, &outcomes[i]);
        input_tokens += outcomes[i].answers->input_tokens;
    }
    bytes_printf(out, "],\"total_usage\":{\"input_tokens\":%zu,\"output_tokens\":0}}", input_tokens);
    return 200;
}

// ---- All routes

bool envelope_read(struct envelope *envelope, const char *path, struct str body, unsigned dialects, struct arena *arena,
                   struct error *error) {
    envelope->requests = &envelope->first;
    envelope->count = 1;
    if (!path || strcmp(path, "/v1/systemone") == 0) {
        return protocol_read_request(&envelope->first, body, dialects, arena, error);
    }
    if (strcmp(path, "/v1/systemone/batch") == 0) {
        envelope->kind = ENVELOPE_BATCH;
    } else if (strcmp(path, "/v1/decisions") == 0) {
        envelope->kind = ENVELOPE_OPENAI;
    } else {
        return FAIL(error, ERROR_USAGE,
                    "The route must be /v1/systemone, /v1/systemone/batch or /v1/decisions, not %.*s",
                    STR_SHOWN(str_of(path)));
    }
    envelope->fields = protocol_parse(body, arena, error);
    return envelope->fields &&
           (envelope->kind == ENVELOPE_BATCH ? batch_read(envelope, arena, error)
                                             : openai_read(&envelope->first, envelope->fields, arena, error));
}

bool envelope_wants_default_model(const struct envelope *envelope) {
    return envelope->kind == ENVELOPE_OPENAI && str_starts_with(envelope->requests->model, "gpt-");
}

void envelope_blame(const struct envelope *envelope, size_t request, struct error *error) {
    if (envelope->kind == ENVELOPE_BATCH) {
        batch_blame(request, error);
    } else if (envelope->kind == ENVELOPE_OPENAI) {
        openai_blame(&envelope->first, error);
    }
}

int envelope_print(struct bytes *out, const struct envelope *envelope, const struct outcome *outcomes) {
    switch (envelope->kind) {
    case ENVELOPE_BATCH:
        return batch_print(out, envelope, outcomes);
    case ENVELOPE_OPENAI:
        return openai_print(out, envelope->fields, outcomes);
    default:
        return protocol_print_outcome(out, outcomes);
    }
}
