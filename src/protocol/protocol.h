// The System One contract: a body becomes a Request, and Answers or an error become a body.
#pragma once

#include "protocol/request.h"
#include "protocol/response.h"

// JSON values in one body: four times what the most questions with the most options need.
enum { PROTOCOL_MAX_VALUES = 1 << 20 };

// The JSON alone, within the contract's limits.
const struct json *protocol_parse(struct str body, struct arena *arena, struct error *error);

#define DIALECT_BIT(dialect) (1U << (dialect))

// Validates the whole body, which is in the standard dialect or in one of the set `dialects`. request->dialect is set
// even if it is refused. The request, and an error's path, borrow from `body` and `arena`.
bool protocol_read_request(struct request *request, struct str body, unsigned dialects, struct arena *arena,
                           struct error *error);

// Fails with the dialect's message for a model that is not served. `loaded` lists the names that would do.
bool protocol_refuse_model(const struct request *request, struct str loaded, struct error *error);

// Whether a request's `model` is absent or one of the hosted API's names, either of which means the default model.
bool protocol_is_hosted_model(struct str model);

// In the request's dialect. Returns the HTTP status that goes with the body.
int protocol_print_outcome(struct bytes *out, const struct outcome *outcome);
