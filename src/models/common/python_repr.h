// JSON values as Python's str() shows them once json.loads has read them.
#pragma once

#include "base/bytes.h"
#include "json/json.h"

// A string as it is, and anything else as its repr, such as {'a': [1, None]}. NULL is None.
void python_append_str(struct bytes *out, const struct json *value);

// Python's `not value`. NULL is None.
bool python_is_falsy(const struct json *value);
