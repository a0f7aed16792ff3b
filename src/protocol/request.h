// Validates a parsed body of the standard dialect. The result is a request, or an error that names the wrong field.
#pragma once

#include "types/request.h"
#include "json/json.h"

// Reads request->fields. The caller checks the other top-level keys, with keys_check_body.
bool protocol_read_standard(struct request *request, struct arena *arena, struct error *error);

// Reads `questions` alone, as a file holds them. An error's message starts with the fault's place.
bool protocol_read_questions(struct request *request, const struct json *questions, struct arena *arena,
                             struct error *error);

// Reads a calibration file's questions. These may hold keys that no model read during the fit, which are left out.
bool protocol_read_fitted_questions(struct request *request, const struct json *questions, struct arena *arena,
                                    struct error *error);
