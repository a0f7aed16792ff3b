// Checks names from users, files and the hub before they become part of a path or a URL.
#pragma once

#include "base/str.h"

enum {
    COMMIT_LENGTH = 40,
    SHA1_HEX_LENGTH = 40,
    SHA256_HEX_LENGTH = 64,
    MAX_PATH_NAME_LENGTH = 1024,
};

// Accepts UTF-8 with no control character, which is safe to show.
bool is_printable(struct str text);

// Returns the name, or a placeholder if it is not printable.
const char *shown_name(const char *name);

// Accepts printable parts between single slashes, none of them "." or "..", so the path stays inside its folder.
// Revisions obey this rule too, since each is a file under refs/.
bool is_inner_path(struct str path);

// Accepts "name" or "owner/name", by the hub's rules.
bool is_repository_id(struct str id);

// `prefixes` ends with NULL, or is NULL.
bool starts_with_any(struct str name, const char *const *prefixes);

// Accepts exactly `length` lower-case hexadecimal digits.
bool is_hex(struct str text, size_t length);
