// JSON as text. Nothing here depends on the process's locale.
#pragma once

#include "base/bytes.h"
#include "json/json.h"

// A quoted string. Only quotes, backslashes and control characters are escaped, as Python escapes them.
void json_print_string(struct bytes *out, struct str text);

// What comes before a member, such as "{" or ",", then its name and a colon.
void json_print_key(struct bytes *out, const char *before, struct str name);

void json_print_count(struct bytes *out, size_t count);

// A finite number to `digits` significant digits, as "%.*g" gives in the C locale.
void json_print_number(struct bytes *out, double value, int digits);

// Compact, with numbers as they were written. NULL is printed as null.
void json_print(struct bytes *out, const struct json *value);

// As Python's json.dumps(json.loads(text), ensure_ascii=False), which is how models saw JSON in training.
void json_print_python(struct bytes *out, const struct json *value);

// The same without the spaces after commas and colons.
void json_print_compact(struct bytes *out, const struct json *value);

enum json_spacing { JSON_SPACED, JSON_COMPACT };

// The same with sort_keys=True, and with or without the spaces after commas and colons.
void json_print_sorted(struct bytes *out, const struct json *value, enum json_spacing spacing);
