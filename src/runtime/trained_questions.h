// Tells a command what a trained model can be asked, before the model is loaded.
#pragma once

#include "onepass.h"
#include "json/json.h"

// Both are NULL for a model that `onepass train` did not make.
struct trained_questions {
    const struct json *questions;
    const struct json *state; // as in struct training_record
};

// `argument` names a model as in onepass_options, or is NULL. The result lives in `arena`.
bool trained_questions_find(struct trained_questions *out, const char *argument, const onepass_options *options,
                            struct arena *arena, struct error *error);
