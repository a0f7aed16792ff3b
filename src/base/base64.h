// Base64, as data URLs and JSON bodies carry it.
#pragma once

#include "base/bytes.h"

// Takes either alphabet, with or without padding, and skips white space. `out` has room for base64_room(text) bytes.
// On failure `*size` is the index of the first character that does not belong.
bool base64_decode(char *out, size_t *size, struct str text);

static inline size_t base64_room(struct str text) {
    return text.size / 4 * 3 + 2;
}

// In the standard alphabet, padded.
void base64_append(struct bytes *out, struct str data);
