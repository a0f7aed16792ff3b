// Reads the records of a CSV, TSV or JSON file, or of a folder of images, one at a time. This module detects the format
// and calls its reader. Opening a table reads it through once, so that a bad file fails before any slow work.
#pragma once

#include "dataset/table/csv_table.h"
#include "dataset/table/image_table.h"

struct table_options {
    const char *encoding; // NULL for UTF-8
    struct csv_options csv;
};

enum table_kind { TABLE_CSV, TABLE_JSON_LINES, TABLE_JSON_VALUES, TABLE_IMAGES };

struct table {
    const char *path;
    enum table_kind kind;
    struct columns columns;
    size_t record_count;
    char digest[SHA256_TEXT_SIZE];

    size_t records_read;
    struct text_file file;
    struct csv_table csv;
    struct image_table images;
    bool is_in_array; // the JSON reader's state
};

// Reports what it assumed about the file. Takes a zeroed table, which must be closed even if this fails.
bool table_open(struct table *table, const char *path, const struct table_options *options,
                const struct reporter *reporter, struct error *error);

// The record lives in `arena` and in the table. Fails only where the file cannot be read any further.
bool table_next(struct record *record, struct table *table, struct arena *arena, struct error *error);

bool table_rewind(struct table *table, struct error *error);

// Replaces the name by the table's own spelling of it.
bool table_find_column(struct str *name, struct table *table, struct error *error);

void table_close(struct table *table);
