// The single-question dialect, which a model family can opt into: the whole body is one question, with a "kind".
#pragma once

#include "protocol/response.h"
#include "json/json.h"

bool single_question_claims(const struct json *fields);

// Reads request->fields. The model's name is read even if the rest is refused.
bool single_question_read(struct request *request, struct arena *arena, struct error *error);

void single_question_print_answer(struct bytes *out, const struct outcome *outcome);

// Returns the HTTP status.
int single_question_print_error(struct bytes *out, const struct outcome *outcome);
