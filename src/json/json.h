// A JSON tree that keeps member order and each number's own text, and its strict parser.
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

enum json_type { JSON_NULL, JSON_FALSE, JSON_TRUE, JSON_NUMBER, JSON_STRING, JSON_ARRAY, JSON_OBJECT };

struct json {
    enum json_type type;
    uint32_t count; // bytes of a string or a number, items of an array, members of an object
    union {
        const char *text; // a string's decoded UTF-8, or a number as it was written; not NUL-terminated
        const struct json *items;
        const struct json_member *members;
    };
};

struct json_member {
    struct str name;
    struct json value;
};

enum { JSON_MAX_DEPTH = 64 };

struct json_rules {
    size_t max_values;  // 0 for no limit
    bool python_output; // what Python's json module writes and reads: NaN, Infinity, and a repeated key's last value
};

// The tree borrows from `text` and `arena`. A UTF-8 BOM is skipped. Invalid UTF-8, lone surrogates, repeated keys
// and deep nesting are ERROR_INVALID, with the line and column.
const struct json *json_parse(struct str text, struct json_rules rules, struct arena *arena, struct error *error);

// Why a text is not JSON, and where.
struct json_fault {
    char cause[256];
    size_t line; // from 1; 0 if memory ran out instead
    size_t column;
};

// Parses as json_parse does, for a caller that words the fault itself.
const struct json *json_try_parse(struct str text, struct json_rules rules, struct arena *arena,
                                  struct json_fault *fault);

// Reads and parses a model's file as Python would, up to 256 MiB. Every fault is ERROR_FILE and names the path.
const struct json *json_parse_file(const char *path, struct arena *arena, struct error *error);

// The functions below accept NULL for an absent value.
static inline bool json_is(const struct json *value, enum json_type type) {
    return value && value->type == type;
}

// These return NULL if `object` is no object or lacks the member. json_get_set also returns NULL for a JSON null.
const struct json *json_get(const struct json *object, const char *name);
const struct json *json_find(const struct json *object, struct str name);
const struct json *json_get_set(const struct json *object, const char *name);

// Returns a string's text, or empty text for any other value.
struct str json_string(const struct json *value);

// These return false unless the value is a number. json_integer needs a whole one in range, such as 12 or 12.0.
bool json_number(double *out, const struct json *value);
bool json_integer(int64_t *out, const struct json *value);

// Returns "null", "a boolean", "a number", "a string", "an array" or "an object", for messages.
const char *json_type_name(const struct json *value);
