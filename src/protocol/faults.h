// The messages and codes that the routes' validations share.
#pragma once

#include "json/json.h"

// Sets the message for a value that is absent or of the wrong type, and returns the error's code.
const char *fault_expected(struct error *error, const char *types, const struct json *value);

// Returns NULL if the count is within 1 to `most`. Otherwise sets the message and returns the code.
const char *fault_miscounted(struct error *error, const char *noun, size_t count, size_t most);

// Sorts the names. Returns one that occurs twice, or NULL.
const struct str *find_repeated_name(struct str *names, size_t count);

// Gives a failed validation its code and the next step of its path. Returns false.
static inline bool fault_at_field(struct error *error, const char *code, const char *field) {
    error->code = code;
    error_at_name(error, str_of(field));
    return false;
}

// Gives a failed validation its code and the path of the question with this id. Returns false.
static inline bool fault_at_question(struct error *error, const char *code, struct str id) {
    fault_at_field(error, code, "questions");
    error_at_name(error, id);
    return false;
}
