// How a row becomes a request's state: one column, an object of several, or a template.
#pragma once

#include "dataset/table/table.h"

enum { MAX_STATE_COLUMNS = 256 };

// A zeroed one names no column.
struct state_rule {
    struct str columns[MAX_STATE_COLUMNS];
    size_t column_count;
    bool is_template;
    struct bytes words;                  // a template's own
    size_t word_ends[MAX_STATE_COLUMNS]; // how many of them come before each column
};

// For struct flag, with a rule as the target.
bool take_column(void *target, const char *value, struct error *error);
bool take_template(void *target, const char *value, struct error *error);

// Appends the state as JSON. Fails if the row lacks a column, or if all are blank and that is not allowed.
bool state_print(struct bytes *out, const struct state_rule *rule, const struct row *row, bool trims, bool may_be_blank,
                 struct arena *arena, struct error *error);

// A string as it is, nothing for a null or for NULL, and anything else as JSON.
void append_as_text(struct bytes *out, const struct json *value);
