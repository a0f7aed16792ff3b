// The token rows that requests become.
#pragma once

#include "runtime/registry.h"

// Reads requests for the lineup's first model, one a line, and prints the rows of each one's first round, or its
// refusal. Returns the exit code.
int inspect_rows(const struct registry *registry);
