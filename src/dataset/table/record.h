// The columns and records that every format of table is read into, and the matching of names, which people type in
// more than one way.
#pragma once

#include "json/json.h"

enum { MAX_COLUMNS = 16384 };

struct columns {
    struct str *names;    // distinct
    struct str *headings; // the names as they were written, which may repeat
    size_t count;
    struct arena arena;
};

struct record {
    size_t number;      // from 1
    size_t line;        // where the record starts, or an image's number in its folder; 0 past the last record
    struct json fields; // an object, with as much as could be read
    const char *fault;  // why the record cannot be used, or NULL
};

// With `names_blank`, a blank heading gets a name such as "column 3".
bool columns_add(struct columns *columns, struct str heading, bool names_blank, struct error *error);

// Makes the record's fields from one text for each of the first columns.
bool record_of_cells(struct record *record, const struct columns *columns, const struct str *cells, size_t count,
                     struct arena *arena, struct error *error);

// Returns NULL if the record lacks the column.
const struct json *record_get(const struct record *record, struct str column, struct arena *arena);

#define NAME_ABSENT ((size_t)-1)
#define NAME_AMBIGUOUS ((size_t)-2)

// Returns the index of the name itself, or else of the one that differs only in case, in Unicode form, or in spaces,
// underscores and hyphens.
size_t names_find(const struct str *names, size_t count, struct str wanted);

// Copies the first of "name", "name (2)", "name (3)"... that is not among the others. Has no data when out of memory.
struct str unique_name(struct str name, const struct str *others, size_t count, struct arena *arena);

// Returns the names as a list such as "a", "b", "c", shortened if it is long.
const char *columns_list(struct columns *columns);
