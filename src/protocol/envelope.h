// An envelope is the body of an HTTP route, which holds one request or several. This module unpacks the requests of
// each route, and prints their outcomes as that route's response.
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
    struct request first;      // incomplete if the body was refused
    struct request *requests;  // all name the same model
    size_t count;
};

// `path` is the route, or NULL for /v1/systemone. `dialects` is as in protocol_read_request. The envelope starts
// zeroed, must not move, and borrows from `body` and `arena`.
bool envelope_read(struct envelope *envelope, const char *path, struct str body, unsigned dialects, struct arena *arena,
                   struct error *error);

// Returns whether `model` names a model that the route's vendor hosts, which here means the default model.
bool envelope_wants_default_model(const struct envelope *envelope);

// Rewrites the path of an error about one request, so that it points into the body that was sent.
void envelope_blame(const struct envelope *envelope, size_t request, struct error *error);

// Takes one outcome for each request, or a single outcome with an error. Returns the HTTP status.
int envelope_print(struct bytes *out, const struct envelope *envelope, const struct outcome *outcomes);
