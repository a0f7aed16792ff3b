// OpenAI's /v1/decisions. A body is translated into the standard dialect and validated there, and the answers are
// printed in OpenAI's shape. envelope.h describes the first three functions.
#pragma once

#include "protocol/response.h"
#include "json/json.h"

enum { OPENAI_MAX_QUESTIONS = 400 };

// The request's questions have their indexes as ids.
bool openai_read(struct request *request, const struct json *body, struct arena *arena, struct error *error);
void openai_blame(const struct request *request, struct error *error);
int openai_print(struct bytes *out, const struct json *body, const struct outcome *outcome);

// Prints what protocol_print_typed_error does, in OpenAI's shape.
void openai_print_error(struct bytes *out, int status, const char *code, const char *message);
