// Characters as Python's str and re see them, for prompts that their authors build in Python.
#pragma once

#include <stdint.h>

#include "base/bytes.h"

bool python_is_space(uint32_t code_point);

// These take UTF-8, and give what is left of it.
struct str python_skip_spaces(struct str text); // \s*
struct str python_skip_digits(struct str text); // \d*
struct str python_strip(struct str text);

// In place, on the text from byte `start` on.
void python_lstrip_from(struct bytes *text, size_t start);
void python_rstrip_from(struct bytes *text, size_t start);
void python_flatten(struct bytes *text, size_t start); // " ".join(text.split())

// text[:count], by code points.
struct str python_first(struct str text, size_t count);
