// Text that is meant for a person to read.
#pragma once

#include "base/bytes.h"

// A formatted figure, returned by value.
struct short_text {
    char text[64];
};

struct short_text short_text_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Escapes control characters and bytes that are not UTF-8, so that a user's text cannot move a cursor or forge a line.
void append_printable(struct bytes *out, struct str text);
