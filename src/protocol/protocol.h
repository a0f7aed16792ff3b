// The System One protocol turns a body into a request, and answers or an error into a body. This module tells which
// dialect a body is in: the standard one (request.c and response.c), or that of single_question.c.
#pragma once

#include "protocol/request.h"
#include "protocol/response.h"

// The limit on JSON values in one body: four times what the most questions with the most options need.
enum { PROTOCOL_MAX_VALUES = 1 << 20 };

// Parses a body as JSON, within the protocol's limits.
const struct json *protocol_parse(struct str body, struct arena *arena, struct error *error);

#define DIALECT_BIT(dialect) (1U << (dialect))

// Validates a body in the standard dialect or in one of `dialects`. request->dialect is set even if the body is
// refused. The request, and an error's path, borrow from `body` and `arena`.
bool protocol_read_request(struct request *request, struct str body, unsigned dialects, struct arena *arena,
                           struct error *error);

// Fails with the dialect's message for a model that is not served. `loaded` lists the names that would do.
bool protocol_refuse_model(const struct request *request, struct str loaded, struct error *error);

// Returns whether a `model` that a request holds looks like a name of the hosted System One API.
bool protocol_is_hosted_model(struct str model);

// Prints the response in the request's dialect. Returns its HTTP status.
int protocol_print_outcome(struct bytes *out, const struct outcome *outcome);
