// Names of columns and labels, which people type in more than one way.
#pragma once

#include "base/arena.h"

enum { MAX_COLUMNS = 16384 };

#define NAME_ABSENT ((size_t)-1)
#define NAME_AMBIGUOUS ((size_t)-2)

// The index of the name itself, or else of the one that differs only in case, in Unicode form, or in spaces,
// underscores and hyphens.
size_t names_find(const struct str *names, size_t count, struct str wanted);

// The name, or else the first of "name (2)", "name (3)"... that is not among the others. No data if memory is out.
struct str name_unlike(struct str name, const struct str *others, size_t count, struct arena *arena);

// As "a", "b", "c", shortened if it is long.
const char *names_list(const struct str *names, size_t count, struct arena *arena);
