// A model's own fields, which --extras adds to an answer or to a response. `extras` is one of those in struct answers,
// and holds JSON members, each after its comma. Names get "x_" in front. False when out of memory.
#pragma once

#include "base/arena.h"

bool extras_add_json(struct str *extras, struct arena *arena, const char *name, struct str json);
bool extras_add_number(struct str *extras, struct arena *arena, const char *name, double value);

double top_probability(const double *probabilities, size_t count);

// 1 - entropy / log(count), which several models' own servers give as the confidence. 1 for a lone option.
double entropy_certainty(const double *probabilities, size_t count);
