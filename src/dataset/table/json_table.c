#include "dataset/table/json_table.h"

struct extent {
    size_t size;    // 0 if the text ends first
    size_t members; // of an object, as they are written: a repeated key counts again
};

// Finds the end of the value that starts the text. Only json_parse checks the value.
static struct extent measure_value(struct str text) {
    size_t depth = 0;
    size_t members = 0;
    bool in_string = false;
    for (size_t at = 0; at < text.size; at++) {
        const char character = text.data[at];
        if (in_string) {
            at += character == '\\';
            in_string = character != '"' && character != '\n';
        } else if (depth == 0 && at > 0 && character && strchr(",\n[]{", character)) {
            return (struct extent){at, 0};
        } else if (character == '"') {
            in_string = true;
        } else if (character == '{' || character == '[') {
            depth++;
        } else if (depth > 0 && (character == '}' || character == ']') && --depth == 0) {
            return (struct extent){at + 1, members};
        } else {
            members += depth == 1 && character == ':';
        }
    }
    return (struct extent){0};
}

static size_t line_size(struct str text) {
    const char *end = memchr(text.data, '\n', text.size);
    return end ? (size_t)(end - text.data) : 0;
}

static bool parse_record(struct record *record, struct str text, bool by_lines, struct arena *arena,
                         struct error *error) {
    const struct str copy = {arena_copy(arena, text), text.size};
    if (!copy.data) {
        return FAIL_MEMORY(error);
    }
    struct error fault;
    const struct json *value = json_parse(copy, (struct json_rules){.python_output = true}, arena, &fault);
    if (!value && fault.kind == ERROR_MEMORY) {
        return FAIL_MEMORY(error);
    }
    if (!value && !by_lines) {
        return FAIL(error, ERROR_USAGE, "row %zu, which starts on line %zu, is broken; within the row: %s",
                    record->number, record->line, fault.message);
    }
    if (json_is(value, JSON_OBJECT)) {
        record->fields = *value;
        record->fault =
            measure_value(copy).members > value->count ? "it has a key twice, as two joined rows would" : NULL;
        return true;
    }
    record->fault = value ? arena_printf(arena, "it is %s, not an object", json_type_name(value))
                          : arena_printf(arena, "within the row: %s", fault.message);
    return record->fault || FAIL_MEMORY(error);
}

// Skips commas, and the brackets of the arrays that hold the records.
static bool skip_to_value(struct text_file *file, bool *is_in_array, struct error *error) {
    while (text_file_skip_blanks(file, "\t,", error)) {
        const struct str window = text_file_window(file);
        if (!str_starts_with(window, *is_in_array ? "]" : "[")) {
            return window.size || !*is_in_array ||
                   FAIL(error, ERROR_USAGE, "it ends on line %zu without the array's \"]\", so rows may be missing",
                        file->line);
        }
        *is_in_array = !*is_in_array;
        text_file_skip(file, 1);
    }
    return false;
}

bool json_table_next(struct record *record, struct text_file *file, bool by_lines, bool *is_in_array,
                     struct arena *arena, struct error *error) {
    if (!(by_lines ? text_file_skip_blanks(file, "\t", error) : skip_to_value(file, is_in_array, error))) {
        return false;
    }
    record->line = text_file_window(file).size ? file->line : 0;
    while (record->line) {
        const struct str window = text_file_window(file);
        size_t size = by_lines ? line_size(window) : measure_value(window).size;
        size = size == 0 && file->ended ? window.size : size;
        if (size > MAX_RECORD_SIZE || (size == 0 && window.size > MAX_RECORD_SIZE)) {
            record->fault = "it is over the limit of 16 MiB";
            return by_lines
                       ? text_file_skip_line(file, error)
                       : FAIL(error, ERROR_USAGE,
                              "the value on line %zu is over the limit of 16 MiB, or is never closed", record->line);
        }
        if (size) {
            text_file_skip(file, size);
            return parse_record(record, (struct str){window.data, size}, by_lines, arena, error);
        }
        if (!text_file_extend(file, error)) {
            return false;
        }
    }
    return true;
}
