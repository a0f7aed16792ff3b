// Escapes text from a user, a file or a server, so that it cannot move a terminal's cursor or forge a line.
#pragma once

#include "base/bytes.h"

// Control characters, and bytes that are not UTF-8, become \xNN.
void append_printable(struct bytes *out, struct str text);
