#include "dataset/runner/state.h"

#include "json/build.h"
#include "json/print.h"

static bool add_column(struct state_rule *rule, struct str name, struct error *error) {
    if (rule->column_count == MAX_STATE_COLUMNS) {
        return FAIL(error, ERROR_USAGE, "a state takes at most %d columns", MAX_STATE_COLUMNS);
    }
    rule->word_ends[rule->column_count] = rule->words.size;
    rule->columns[rule->column_count++] = name;
    return true;
}

bool take_column(void *target, const char *value, struct error *error) {
    struct state_rule *rule = target;
    if (rule->is_template) {
        return FAIL(error, ERROR_USAGE, "give --column or --template, not both");
    }
    if (names_find(rule->columns, rule->column_count, str_of(value)) != NAME_ABSENT) {
        return FAIL(error, ERROR_USAGE, "\"%s\" is given twice", value);
    }
    return add_column(rule, str_of(value), error);
}

bool take_template(void *target, const char *value, struct error *error) {
    struct state_rule *rule = target;
    if (rule->column_count || rule->is_template) {
        return FAIL(error, ERROR_USAGE, "give --column or one --template, not both");
    }
    rule->is_template = true;
    for (const char *at = value; *at; at++) {
        if (at[0] == '\\' && (at[1] == 'n' || at[1] == 't')) {
            bytes_append_char(&rule->words, *++at == 'n' ? '\n' : '\t');
        } else if (strchr("{}\\", *at) && at[1] == *at) {
            bytes_append_char(&rule->words, *++at);
        } else if (*at == '{') {
            const struct str name = {at + 1, strcspn(at + 1, "{}")};
            at += name.size + 1;
            if (*at != '}' || name.size == 0) {
                return FAIL(error, ERROR_USAGE, "a column is written {name}, and a brace itself {{");
            }
            if (!add_column(rule, name, error)) {
                return false;
            }
        } else {
            bytes_append_char(&rule->words, *at);
        }
    }
    return !rule->words.failed || FAIL_MEMORY(error);
}

void append_as_text(struct bytes *out, const struct json *value) {
    if (json_is(value, JSON_STRING)) {
        bytes_append(out, json_string(value));
    } else if (value && value->type != JSON_NULL) {
        json_print(out, value);
    }
}

static void print_template(struct bytes *out, const struct state_rule *rule, const struct json *values) {
    struct bytes text = {0};
    for (size_t i = 0, start = 0; i <= rule->column_count; i++) {
        const size_t end = i < rule->column_count ? rule->word_ends[i] : rule->words.size;
        bytes_append(&text, (struct str){bytes_str(&rule->words).data + start, end - start});
        append_as_text(&text, i < rule->column_count ? &values[i] : NULL);
        start = end;
    }
    json_print_string(out, bytes_str(&text));
    out->failed |= text.failed;
    bytes_free(&text);
}

bool state_print(struct bytes *out, const struct state_rule *rule, const struct row *row, bool trims, bool may_be_blank,
                 struct arena *arena, struct error *error) {
    struct json values[MAX_STATE_COLUMNS];
    bool is_blank = rule->column_count > 0;
    for (size_t i = 0; i < rule->column_count; i++) {
        const struct json *value = row_get(row, rule->columns[i], arena);
        if (!value) {
            return FAIL(error, ERROR_INVALID, "it has no \"%.*s\"", STR_SHOWN(rule->columns[i]));
        }
        const struct str trimmed = str_trim(json_string(value));
        values[i] = trims ? json_of_string(trimmed) : *value;
        is_blank &= value->type == JSON_NULL || (value->type == JSON_STRING && trimmed.size == 0);
    }
    if (is_blank && !may_be_blank) {
        return FAIL(error, ERROR_INVALID, "its \"%.*s\" is empty", STR_SHOWN(rule->columns[0]));
    }
    if (rule->column_count == 1 && !rule->is_template && values[0].type >= JSON_STRING) {
        json_print(out, &values[0]);
    } else if (rule->column_count <= 1 || rule->is_template) {
        print_template(out, rule, values);
    } else {
        for (size_t i = 0; i < rule->column_count; i++) {
            json_print_key(out, i ? "," : "{", rule->columns[i]);
            json_print(out, &values[i]);
        }
        bytes_append_char(out, '}');
    }
    return true;
}
