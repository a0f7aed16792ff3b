#include "dataset/table/table.h"

#include "base/file.h"
#include "cli/cli.h"
#include "json/build.h"

bool table_add_column(struct table *table, struct str heading, struct error *error) {
    const size_t index = table->column_count;
    if (index == MAX_COLUMNS) {
        return FAIL(error, ERROR_USAGE, "it has more than %d columns", MAX_COLUMNS);
    }
    const char *stand_in = heading.size ? "" : arena_printf(&table->arena, "column %zu", index + 1);
    table->headings[index] = (struct str){arena_copy(&table->arena, heading), heading.size};
    if (!stand_in || !table->headings[index].data) {
        return FAIL_MEMORY(error);
    }
    const bool keeps_name = heading.size || table->kind != TABLE_CSV;
    table->columns[index] = name_unlike(keeps_name ? heading : str_of(stand_in), table->columns, index, &table->arena);
    table->column_count++;
    return table->columns[index].data || FAIL_MEMORY(error);
}

bool row_of_cells(struct row *row, const struct table *table, const struct str *cells, size_t count,
                  struct arena *arena, struct error *error) {
    struct json_member *members = ARENA_NEW(arena, struct json_member, table->column_count);
    for (size_t i = 0; members && i < table->column_count; i++) {
        const struct str cell = i < count ? cells[i] : STR("");
        members[i] = (struct json_member){table->columns[i], json_of_string(cell)};
    }
    row->fields = json_of_members(members, table->column_count);
    return members || FAIL_MEMORY(error);
}

// By the content, since names mislead: Excel saves tabs as .txt, and JSON Lines come as .json.
static bool find_kind(struct table *table, struct error *error) {
    struct text_file *file = &table->file;
    if (!text_file_skip_blanks(file, "\t", error)) {
        return false;
    }
    const struct str start = text_file_window(file);
    if (start.size == 0) {
        return FAIL(error, ERROR_USAGE, "it is empty");
    }
    const struct str rest = str_trim((struct str){start.data + 1, start.size - 1});
    const char *suffix = strrchr(table->path, '.');
    if (start.data[0] == '[' && (str_starts_with(rest, "{") || str_is(rest, "]"))) {
        table->kind = TABLE_JSON_VALUES;
    } else if (start.data[0] == '{' && (str_starts_with(rest, "\"") || str_starts_with(rest, "}"))) {
        table->kind = start.data[1] == '\n' ? TABLE_JSON_VALUES : TABLE_JSON_LINES;
    } else if (suffix && (str_is_any_case(str_of(suffix), ".jsonl") || str_is_any_case(str_of(suffix), ".ndjson"))) {
        table->kind = TABLE_JSON_LINES;
    }
    return text_file_rewind(file, error);
}

static bool add_new_members(struct table *table, const struct json *fields, struct error *error) {
    bool ok = true;
    for (size_t i = 0, column = 0; ok && i < fields->count; i++) {
        size_t tried = 0; // from the last match, since rows mostly keep their order
        for (; tried < table->column_count && !str_equal(table->columns[column], fields->members[i].name); tried++) {
            column = (column + 1) % table->column_count;
        }
        ok = tried < table->column_count || table_add_column(table, fields->members[i].name, error);
    }
    return ok;
}

static bool count_rows(struct table *table, struct error *error) {
    struct error first_fault = {0};
    for (bool more = true; more;) {
        struct arena arena = {0};
        struct row row;
        const bool ok = table_next(&row, table, &arena, error) &&
                        (table->kind == TABLE_CSV || add_new_members(table, &row.fields, error));
        if (ok && row.fault && !first_fault.kind) {
            error_set(&first_fault, ERROR_USAGE, "line %zu: %s", row.line, row.fault);
        }
        arena_free(&arena);
        if (!ok) {
            return false;
        }
        more = row.line > 0;
        table->row_count += more;
    }
    if (table->kind == TABLE_CSV && !csv_table_check_quotes(table, error)) {
        return false;
    }
    if (table->column_count == 0) {
        return FAIL(error, ERROR_USAGE, "no row can be read%s%s", first_fault.kind ? ": " : "", first_fault.message);
    }
    return table_rewind(table, error);
}

static bool open_file(struct table *table, const struct table_options *options, struct error *error) {
    table->file.has_encoding_flag = true;
    if (!text_file_open(&table->file, table->path, options->encoding, error) || !find_kind(table, error) ||
        (table->kind == TABLE_CSV && !csv_table_open(table, options, error)) || !count_rows(table, error)) {
        return false;
    }
    memcpy(table->digest, table->file.digest, sizeof table->digest);
    if (table->short_rows) {
        say("%s: %zu rows, the first on line %zu, have fewer cells than the header; the rest are taken as empty",
            table->path, table->short_rows, table->first_short_line);
    }
    return true;
}

bool table_open(struct table *table, const char *path, const struct table_options *options, struct error *error) {
    table->path = path;
    table->columns = ARENA_NEW(&table->arena, struct str, MAX_COLUMNS);
    table->headings = ARENA_NEW(&table->arena, struct str, MAX_COLUMNS);
    if (!table->columns || !table->headings) {
        return FAIL_MEMORY(error);
    }
    const bool ok = file_is_folder(path) ? image_table_open(table, error) : open_file(table, options, error);
    if (!ok) {
        error_prefix(error, "%s", path);
    }
    return ok;
}

bool table_next(struct row *row, struct table *table, struct arena *arena, struct error *error) {
    *row = (struct row){.number = ++table->rows_read, .fields.type = JSON_OBJECT};
    return table->kind == TABLE_CSV      ? csv_table_next(row, table, arena, error)
           : table->kind == TABLE_IMAGES ? image_table_next(row, table, arena, error)
                                         : json_table_next(row, table, arena, error);
}

bool table_rewind(struct table *table, struct error *error) {
    table->rows_read = 0;
    table->is_in_array = false;
    return table->kind == TABLE_IMAGES || text_file_rewind(&table->file, error);
}

bool table_find_column(struct str *name, struct table *table, struct error *error) {
    size_t index = names_find(table->headings, table->column_count, *name);
    if (index == NAME_ABSENT) {
        index = names_find(table->columns, table->column_count, *name);
    }
    if (index >= table->column_count) {
        return FAIL(error, ERROR_USAGE, "%s has %s column \"%.*s\"; it has %s", table->path,
                    index == NAME_ABSENT ? "no" : "more than one", STR_SHOWN(*name),
                    names_list(table->columns, table->column_count, &table->arena));
    }
    *name = table->columns[index];
    return true;
}

const struct json *row_get(const struct row *row, struct str column, struct arena *arena) {
    const struct json *value = json_find(&row->fields, column);
    struct str *names = value ? NULL : ARENA_NEW(arena, struct str, row->fields.count);
    for (size_t i = 0; names && i < row->fields.count; i++) {
        names[i] = row->fields.members[i].name;
    }
    const size_t index = names ? names_find(names, row->fields.count, column) : NAME_ABSENT;
    return index < row->fields.count ? &row->fields.members[index].value : value;
}

void table_close(struct table *table) {
    text_file_close(&table->file);
    bytes_free(&table->images);
    arena_free(&table->arena);
}
