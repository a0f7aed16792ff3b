// Adds model-specific fields to an answer or a response, for the `extras` option. `extras` is a field of struct answers
// or struct answer, and holds JSON members, each after a comma. Names get the prefix "x_". The functions return false
// when out of memory.
#pragma once

#include "base/arena.h"

bool extras_add_json(struct str *extras, struct arena *arena, const char *name, struct str json);
bool extras_add_number(struct str *extras, struct arena *arena, const char *name, double value);

double top_probability(const double *probabilities, size_t count);

// Returns 1 - entropy / log(count), which several authors' servers call confidence, or 1 for a single option.
double entropy_certainty(const double *probabilities, size_t count);
