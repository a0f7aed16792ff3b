// What a response says was not done, in words.
#pragma once

#include "base/bytes.h"
#include "json/json.h"

// As "questions.risk.score.criteria: At most 10 levels are allowed". Appends nothing if `response`, which may be NULL
// or any server's, has no message.
void append_refusal(struct bytes *out, const struct json *response);

// Step `index` of the fault's place in the body, from 0, or the last for SIZE_MAX. Empty if there is none.
struct str refusal_step(const struct json *response, size_t index);

// Says which questions the model's calibration file has no fit for. False if there is none.
bool say_uncalibrated(const struct json *response);
