// Reads one line of the client's messages. Beside the text, it keeps an outline: the message with a call's arguments
// left out. A call whose arguments are too large, or are not strict JSON, can thus be answered under its own id.
#pragma once

#include <stdio.h>

#include "base/bytes.h"

enum { LINE_MAX_SIZE = 32 << 20, OUTLINE_MAX_SIZE = 1 << 16 };

// A line starts zeroed. Each buffer stops at its limit, and is then marked as failed.
struct line {
    struct bytes text;
    struct bytes outline;
};

// Replaces the line with the file's next one. Returns false if that was the last.
bool line_read(struct line *line, FILE *file);

void line_free(struct line *line);
