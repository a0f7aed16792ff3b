// The System One contract: a body becomes a Request, and Answers or an error become a body.
#pragma once

#include "base/bytes.h"
#include "types/answers.h"
#include "types/request.h"
#include "json/json.h"

// JSON values in one body: four times what the most questions with the most options need.
enum { PROTOCOL_MAX_VALUES = 1 << 20 };

// The JSON alone, within the contract's limits.
const struct json *protocol_parse(struct str body, struct arena *arena, struct error *error);

#define DIALECT_BIT(dialect) (1U << (dialect))

// Validates the whole body, which is in the standard dialect or in one of the set `dialects`. request->dialect is set
// even if it is refused. The request, and an error's path, borrow from `body` and `arena`.
bool protocol_read_request(struct request *request, struct str body, unsigned dialects, struct arena *arena,
                           struct error *error);

// The standard dialect, from request->fields. The caller checks the other keys at the top, with keys_check_body.
bool protocol_read_standard(struct request *request, struct arena *arena, struct error *error);

// A request's `questions` alone, as a file holds them. An error's message starts with the fault's place.
bool protocol_read_questions(struct request *request, const struct json *questions, struct arena *arena,
                             struct error *error);

// The same for a calibration file, which may hold keys that no model read during the fit. They are left out.
bool protocol_read_fitted_questions(struct request *request, const struct json *questions, struct arena *arena,
                                    struct error *error);

// Fails with the dialect's message for a model that is not served. `loaded` lists the names that would do.
bool protocol_refuse_model(const struct request *request, struct str loaded, struct error *error);

// Whether a request's `model` is absent or one of the hosted API's names, either of which means the default model.
bool protocol_means_default_model(struct str model);

// Whether the request leaves the choice to the first model that answers its dialect.
bool protocol_wants_default_model(const struct request *request);

// How a call ended.
struct outcome {
    const struct request *request; // as far as it was read
    const struct answers *answers; // that have passed protocol_check_finite
    const struct error *error;     // NULL if it was answered
    const char *model;             // NULL if none was chosen
    size_t max_len;                // the model's, where it is a decoder
    double seconds;
};

// In the request's dialect. Returns the HTTP status that goes with the body.
int protocol_print_outcome(struct bytes *out, const struct outcome *outcome);

// Fails with ERROR_INTERNAL unless every probability is finite.
bool protocol_check_finite(const struct request *request, const struct answers *answers, struct error *error);

// Its `error_type`, or the `type` of a failed validation. A static string.
const char *protocol_error_type_of(const struct error *error);

// The HTTP status of an error in the standard dialect.
int protocol_status_of(const struct error *error);

// In the standard dialect, without the marks of a calibration or the response's extras.
void protocol_print_answers(struct bytes *out, const char *model, const struct request *request,
                            const struct answers *answers);

// Returns the HTTP status that goes with the body.
int protocol_print_error(struct bytes *out, const struct error *error);

// {"detail":{"error_type":...,"message":...}}, the shape of every error but a failed validation. `message` is UTF-8.
void protocol_print_typed_error(struct bytes *out, const char *error_type, const char *message);
