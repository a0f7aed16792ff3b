// Prints JSON. Nothing here depends on the process's locale.
#pragma once

#include "base/bytes.h"
#include "json/json.h"

static inline bool json_needs_escape(uint8_t byte) {
    return byte < 0x20 || byte == '"' || byte == '\\';
}

// Prints a quoted string. As in Python, only quotes, backslashes and control characters are escaped.
void json_print_string(struct bytes *out, struct str text);

// Prints `before`, such as "{" or ",", and then a member's name and a colon.
void json_print_key(struct bytes *out, const char *before, struct str name);

void json_print_count(struct bytes *out, size_t count);

// Prints a finite number to `digits` significant digits, as "%.*g" does in the C locale.
void json_print_number(struct bytes *out, double value, int digits);

// Prints without spaces, and with numbers as they were written. NULL is printed as null.
void json_print(struct bytes *out, const struct json *value);

// Prints like Python's json.dumps(json.loads(text), ensure_ascii=False), which is how models saw JSON in training.
void json_print_python(struct bytes *out, const struct json *value);

// Prints like json_print_python, without the spaces after commas and colons.
void json_print_compact(struct bytes *out, const struct json *value);

enum json_spacing { JSON_SPACED, JSON_COMPACT };

// Prints like json_print_python, with sort_keys=True.
void json_print_sorted(struct bytes *out, const struct json *value, enum json_spacing spacing);
