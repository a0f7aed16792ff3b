// The caller's side of the System One API, which the commands, the dataset runner and the MCP server share. It attaches
// images, posts to a session in this process, and reads the response of any server.
#pragma once

#include <stdatomic.h>

#include "base/bytes.h"
#include "base/reporter.h"
#include "onepass.h"
#include "protocol/distribution.h"
#include "json/print.h"

#define ENDPOINT_ROUTE "/v1/systemone"
#define ENDPOINT_USER_AGENT "onepass/" ONEPASS_VERSION
enum { ENDPOINT_MAX_RESPONSE_SIZE = 256 << 20 };

// Returns a URL or a path without its trailing slashes and route.
struct str endpoint_base(struct str url);

// Appends `before`, and then `text` as a JSON string.
void print_string_after(struct bytes *out, const char *before, struct str text);

// Appends a JSON string with the file's data URL. Fails unless the file is a PNG, JPEG or WebP of at most 16 MiB.
bool append_image_file(struct bytes *out, const char *path, struct error *error);

// Replaces `response` and returns the status, or 0 with an error. Gives up soon after the optional flag is set.
int local_post(struct bytes *response, onepass *session, struct str body, const atomic_bool *is_stopping,
               struct error *error);

// Reads the probability of each option of a choice, a score or a noul. Returns false if the response lacks one.
bool answer_read(double *probabilities, const struct json *response, const struct question *question);

// Returns an option as a person would write it: a choice's name, a level's text, "no" or "yes".
struct str answer_name(const struct question *question, size_t option);

// Appends an error response's message, if any, such as "questions.risk.score.criteria: At most 10 levels are allowed".
void append_refusal(struct bytes *out, const struct json *response);

// Returns step `index` of the path to the refused field, or the last step for SIZE_MAX. A missing step is empty.
struct str refusal_step(const struct json *response, size_t index);

// Reports each question that the calibration has no fit for. Returns whether there was one.
bool report_uncalibrated(const struct reporter *reporter, const struct json *response);
