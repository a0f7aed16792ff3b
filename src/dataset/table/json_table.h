// Reads JSON as a table: an object on each line, or objects that span lines, as in an indented array. A broken line is
// one faulty record. Any other broken value ends the reading, since nothing then tells where the next record starts.
#pragma once

#include "dataset/table/record.h"
#include "dataset/table/text_file.h"

// `*is_in_array` starts as false, and tracks whether the reader is between an array's brackets.
bool json_table_next(struct record *record, struct text_file *file, bool by_lines, bool *is_in_array,
                     struct arena *arena, struct error *error);
