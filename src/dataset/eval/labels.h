// Reads labels as people write them.
#pragma once

#include "dataset/table/record.h"
#include "types/request.h"

// Splits ID=COLUMN, and returns true. A bare COLUMN is its own id.
bool label_split(struct str *id, struct str *column, const char *argument);

// Returns an empty text for no label.
struct str label_text(const struct json *value);

// Spreadsheets and pandas turn 1 into 1.0, or 1,0.
struct str label_without_zero_decimals(struct str text);

// Returns the option that a label names, or else NAME_ABSENT or NAME_AMBIGUOUS.
size_t label_option(const struct question *question, struct str label);
