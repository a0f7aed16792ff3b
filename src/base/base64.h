// Base64, as data URLs and JSON bodies carry it.
#pragma once

#include "base/bytes.h"

// Decodes either alphabet, padded or not, and skips white space. `out` must hold base64_room(text) bytes. On failure,
// `*size` is the index of the first invalid character.
bool base64_decode(char *out, size_t *size, struct str text);

static inline size_t base64_room(struct str text) {
    return text.size / 4 * 3 + 2;
}

// Encodes in the standard alphabet, with padding.
void base64_append(struct bytes *out, struct str data);
