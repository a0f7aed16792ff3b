#include "dataset/table/table.h"

#include "base/file.h"
#include "dataset/table/json_table.h"

// The content decides the format, since names mislead: Excel saves tabs as .txt, and JSON Lines come as .json.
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
        size_t tried = 0; // the search starts at the last match, since records mostly keep their order
        for (; tried < table->columns.count && !str_equal(table->columns.names[column], fields->members[i].name);
             tried++) {
            column = (column + 1) % table->columns.count;
        }
        ok = tried < table->columns.count || columns_add(&table->columns, fields->members[i].name, false, error);
    }
    return ok;
}

static bool count_records(struct table *table, struct error *error) {
    struct error first_fault = {0};
    for (bool more = true; more;) {
        struct arena arena = {0};
        struct record record;
        const bool ok = table_next(&record, table, &arena, error) &&
                        (table->kind == TABLE_CSV || add_new_members(table, &record.fields, error));
        if (ok && record.fault && !first_fault.kind) {
            error_set(&first_fault, ERROR_USAGE, "line %zu: %s", record.line, record.fault);
        }
        arena_free(&arena);
        if (!ok) {
            return false;
        }
        more = record.line > 0;
        table->record_count += more;
    }
    if (table->columns.count == 0) {
        return FAIL(error, ERROR_USAGE, "no row can be read%s%s", first_fault.kind ? ": " : "", first_fault.message);
    }
    return true;
}

static bool open_file(struct table *table, const struct table_options *options, struct error *error) {
    table->file.has_encoding_option = true;
    if (!text_file_open(&table->file, table->path, options->encoding, error) || !find_kind(table, error)) {
        return false;
    }
    memcpy(table->digest, table->file.digest, sizeof table->digest);
    const bool is_csv = table->kind == TABLE_CSV;
    return (!is_csv || csv_table_open(&table->csv, &options->csv, error)) && count_records(table, error) &&
           (!is_csv || csv_table_check(&table->csv, error)) && table_rewind(table, error);
}

bool table_open(struct table *table, const char *path, const struct table_options *options,
                const struct reporter *reporter, struct error *error) {
    table->path = path;
    table->csv =
        (struct csv_table){.path = path, .file = &table->file, .columns = &table->columns, .reporter = reporter};
    table->images.columns = &table->columns;
    bool ok;
    if (file_is_folder(path)) {
        table->kind = TABLE_IMAGES;
        ok = image_table_open(&table->images, table->digest, path, reporter, error);
        table->record_count = table->images.count;
    } else {
        ok = open_file(table, options, error);
    }
    if (!ok) {
        error_prefix(error, "%s", path);
    }
    return ok;
}

bool table_next(struct record *record, struct table *table, struct arena *arena, struct error *error) {
    *record = (struct record){.number = ++table->records_read, .fields.type = JSON_OBJECT};
    return table->kind == TABLE_CSV      ? csv_table_next(record, &table->csv, arena, error)
           : table->kind == TABLE_IMAGES ? image_table_next(record, &table->images, arena, error)
                                         : json_table_next(record, &table->file, table->kind == TABLE_JSON_LINES,
                                                           &table->is_in_array, arena, error);
}

bool table_rewind(struct table *table, struct error *error) {
    table->records_read = 0;
    table->is_in_array = false;
    return table->kind == TABLE_IMAGES || text_file_rewind(&table->file, error);
}

bool table_find_column(struct str *name, struct table *table, struct error *error) {
    size_t index = names_find(table->columns.headings, table->columns.count, *name);
    if (index == NAME_ABSENT) {
        index = names_find(table->columns.names, table->columns.count, *name);
    }
    if (index >= table->columns.count) {
        return FAIL(error, ERROR_USAGE, "%s has %s column \"%.*s\"; it has %s", table->path,
                    index == NAME_ABSENT ? "no" : "more than one", STR_SHOWN(*name), columns_list(&table->columns));
    }
    *name = table->columns.names[index];
    return true;
}

void table_close(struct table *table) {
    text_file_close(&table->file);
    image_table_close(&table->images);
    arena_free(&table->columns.arena);
}
