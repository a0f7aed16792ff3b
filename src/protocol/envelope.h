// A route's body, as the requests that it holds; and their outcomes, as the route's response.
#pragma once

#include "protocol/protocol.h"

enum envelope_kind {
    ENVELOPE_NONE, // the body is the request
    ENVELOPE_BATCH,
    ENVELOPE_OPENAI,
};

enum { BATCH_MAX_STATES = 64, BATCH_MAX_ANSWERS = 4096 };

struct envelope {
    enum envelope_kind kind;
    const struct json *fields; // the body as it was sent
    struct request first;      // as far as it was read
    struct request *requests;  // they name the same model
    size_t count;
};

// `path` is the route, or NULL for /v1/systemone. `dialects` is as in protocol_read_request. The envelope starts
// zeroed, must not move, and borrows from `body` and `arena`.
bool envelope_read(struct envelope *envelope, const char *path, struct str body, unsigned dialects, struct arena *arena,
                   struct error *error);

// Whether its `model` is a name that the route's own vendor hosts, which means the default model.
bool envelope_wants_default_model(const struct envelope *envelope);

// Rewrites an error about one of its requests so that it points into the body that was sent.
void envelope_blame(const struct envelope *envelope, size_t request, struct error *error);

// One outcome for each request, or a single one with an error. Returns the HTTP status that goes with the body.
int envelope_print(struct bytes *out, const struct envelope *envelope, const struct outcome *outcomes);
