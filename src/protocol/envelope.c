#include "protocol/envelope.h"

#include "protocol/batch.h"
#include "protocol/openai.h"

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
    return envelope->fields && (envelope->kind == ENVELOPE_BATCH ? batch_read : openai_read)(envelope, arena, error);
}

bool envelope_wants_default_model(const struct envelope *envelope) {
    return envelope->kind == ENVELOPE_OPENAI && str_starts_with(envelope->requests->model, "gpt-");
}

void envelope_blame(const struct envelope *envelope, size_t request, struct error *error) {
    if (envelope->kind == ENVELOPE_BATCH) {
        batch_blame(request, error);
    } else if (envelope->kind == ENVELOPE_OPENAI) {
        openai_blame(envelope, error);
    }
}

int envelope_print(struct bytes *out, const struct envelope *envelope, const struct outcome *outcomes) {
    switch (envelope->kind) {
    case ENVELOPE_BATCH:
        return batch_print(out, envelope, outcomes);
    case ENVELOPE_OPENAI:
        return openai_print(out, envelope, outcomes);
    default:
        return protocol_print_outcome(out, outcomes);
    }
}
