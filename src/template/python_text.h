// Python's string operations, for prompts that their authors build in Python. All text is UTF-8.
#pragma once

#include <stdint.h>

#include "base/bytes.h"
#include "json/json.h"

bool python_is_space(uint32_t code_point);

struct str python_skip_spaces(struct str text); // \s*
struct str python_skip_digits(struct str text); // \d*
struct str python_strip(struct str text);

// These three change the text in place, from byte `start` on.
void python_lstrip_from(struct bytes *text, size_t start);
void python_rstrip_from(struct bytes *text, size_t start);
void python_flatten(struct bytes *text, size_t start); // " ".join(text.split())

// Returns text[:count], counting code points.
struct str python_first(struct str text, size_t count);

// Appends str(value) of parsed JSON, such as {'a': [1, None]}. NULL is None.
void python_append_str(struct bytes *out, const struct json *value);
void python_append_repr(struct bytes *out, const struct json *value);

// Returns `not value`. NULL is None.
bool python_is_falsy(const struct json *value);
