// A question's probabilities, read back from a response.
#pragma once

#include "protocol/distribution.h"
#include "json/json.h"

// For a choice, a score or a noul: one for each option. False if the response, which may be any server's, lacks one.
bool answer_read(double *probabilities, const struct json *response, const struct question *question);

// As a person would write it: a choice's name, a level's text, "no" or "yes".
struct str answer_name(const struct question *question, size_t option);
