// Typed members of tokenizer.json's objects. Errors name the member.
#pragma once

#include "json/json.h"

// An absent or null member leaves `out` as it is.
static inline bool field_flag(bool *out, const struct json *object, const char *name, struct error *error) {
    const struct json *value = json_get_set(object, name);
    if (value && value->type != JSON_TRUE && value->type != JSON_FALSE) {
        return FAIL(error, ERROR_FILE, "%s must be a boolean, not %s", name, json_type_name(value));
    }
    *out = value ? value->type == JSON_TRUE : *out;
    return true;
}

// Returns NULL if the member is absent or of another type.
static inline const struct json *field_of_type(const struct json *object, const char *name, enum json_type type,
                                               struct error *error) {
    const struct json *value = json_get(object, name);
    if (json_is(value, type)) {
        return value;
    }
    error_set(error, ERROR_FILE, "%s must be %s, but is %s", name, json_type_name(&(struct json){.type = type}),
              value ? json_type_name(value) : "missing");
    return NULL;
}

static inline bool field_string(struct str *out, const struct json *object, const char *name, struct error *error) {
    const struct json *value = field_of_type(object, name, JSON_STRING, error);
    *out = json_string(value);
    return value != NULL;
}
