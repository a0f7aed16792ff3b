// The rows of a CSV, TSV or JSON Lines file, or of a folder of images, one at a time.
#pragma once

#include "dataset/table/names.h"
#include "dataset/table/text_file.h"
#include "json/json.h"

// Whether quotes in delimited text enclose cells. Unstated, they do, and a file in which that is in doubt is refused.
enum quoting { QUOTING_UNSTATED, QUOTING_CSV, QUOTING_NONE };

struct table_options {
    const char *encoding; // NULL for UTF-8
    char delimiter;       // found out if it is 0
    enum quoting quoting;
    bool has_no_header; // the columns are then named 1, 2, ...

    // The header is the first row that has all of `needed`, and one of `any_of` unless that is empty.
    const struct str *needed;
    size_t needed_count;
    const struct str *any_of;
    size_t any_of_count;
};

struct row {
    size_t number;      // from 1
    size_t line;        // where it starts; an image's number in its folder. 0 past the last row
    struct json fields; // an object: what could be read of it
    const char *fault;  // why it cannot be used, or NULL
};

enum table_kind { TABLE_CSV, TABLE_JSON_LINES, TABLE_JSON_VALUES, TABLE_IMAGES };

// What a delimited file shows of its quoted cells that span lines. Two stray quotes look like one such cell.
struct quote_evidence {
    size_t like_rows;  // records whose lines would mostly be rows, if the quotes were text; or too wide
    size_t first_line; // of the first of those
    size_t like_text;  // the other records that span lines
    bool has_raw_cell;
};

struct table {
    const char *path;
    enum table_kind kind;
    struct str *columns;  // distinct
    struct str *headings; // the same as they were written, which may repeat
    size_t column_count;
    size_t row_count;
    char digest[SHA256_TEXT_SIZE]; // of the file, or of the images' names, sizes and times

    struct arena arena;
    size_t rows_read;
    struct text_file file;
    char delimiter;
    enum quoting quoting;
    struct quote_evidence quotes;
    size_t header_line; // 0 if there is none
    size_t short_rows;  // that have fewer cells than the header
    size_t first_short_line;
    bool is_in_array;    // between the brackets of a JSON array of rows
    struct bytes images; // an array of relative paths
};

// Reads it through, for its columns and its number of rows. Takes a zeroed table, which must be closed even if this
// fails. Says what it assumed of the file.
bool table_open(struct table *table, const char *path, const struct table_options *options, struct error *error);

// The row lives in `arena` and in the table. Fails only where the file cannot be read any further.
bool table_next(struct row *row, struct table *table, struct arena *arena, struct error *error);

// Goes back to the first row.
bool table_rewind(struct table *table, struct error *error);

// Replaces the name by the table's own spelling of it.
bool table_find_column(struct str *name, struct table *table, struct error *error);

// NULL if the row lacks it.
const struct json *row_get(const struct row *row, struct str column, struct arena *arena);

void table_close(struct table *table);

// For the kinds of table.
bool csv_table_open(struct table *table, const struct table_options *options, struct error *error);
bool csv_table_next(struct row *row, struct table *table, struct arena *arena, struct error *error);
bool csv_table_check_quotes(const struct table *table, struct error *error); // after every row has been read
bool json_table_next(struct row *row, struct table *table, struct arena *arena, struct error *error);
bool image_table_open(struct table *table, struct error *error);
bool image_table_next(struct row *row, struct table *table, struct arena *arena, struct error *error);
bool table_add_column(struct table *table, struct str heading, struct error *error);

// Makes the row's fields from one text for each of the first columns.
bool row_of_cells(struct row *row, const struct table *table, const struct str *cells, size_t count,
                  struct arena *arena, struct error *error);
