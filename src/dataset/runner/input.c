// A sweep's questions and table, and each row's request.
#include <ctype.h>

#include "base/numbers.h"
#include "dataset/runner/runner.h"
#include "dataset/saving.h"
#include "protocol/protocol.h"
#include "server/client/image_file.h"
#include "json/print.h"

bool take_delimiter(void *target, const char *value, struct error *error) {
    const bool is_tab = strcmp(value, "tab") == 0 || strcmp(value, "\\t") == 0;
    const bool is_none = strcmp(value, "none") == 0;
    *(char *)target = (char)(is_tab ? '\t' : is_none ? '\n' : value[0]);
    return is_tab || is_none ||
           (strlen(value) == 1 && !strchr("\" \r\n", value[0]) && (unsigned char)value[0] < 0x80) ||
           FAIL(error, ERROR_USAGE, "\"%s\" is not tab, none, or one ASCII character other than a quote or a space",
                value);
}

bool take_quoting(void *target, const char *value, struct error *error) {
    const bool is_none = strcmp(value, "none") == 0;
    *(enum quoting *)target = is_none ? QUOTING_NONE : QUOTING_CSV;
    return is_none || strcmp(value, "csv") == 0 || FAIL(error, ERROR_USAGE, "\"%s\" is not csv or none", value);
}

static const struct json *parse_text_file(const char *path, struct arena *arena, struct error *error) {
    struct text_file file = {0};
    bool ok = text_file_open(&file, path, NULL, error);
    while (ok && !file.ended) {
        ok = text_file_extend(&file, error) &&
             (text_file_window(&file).size <= MAX_ROW_SIZE || FAIL(error, ERROR_USAGE, "it is over 16 MiB"));
    }
    const struct str text = {arena_copy(arena, text_file_window(&file)), text_file_window(&file).size};
    text_file_close(&file);
    ok = ok && (text.data || FAIL_MEMORY(error));
    return ok ? json_parse(text, (struct json_rules){.max_values = PROTOCOL_MAX_VALUES}, arena, error) : NULL;
}

static bool read_questions(struct runner *runner, struct error *error) {
    const struct json *root = parse_text_file(runner->questions_path, &runner->arena, error);
    const struct json *inner = json_get(root, "questions");
    const bool is_request = json_is(inner, JSON_OBJECT) && !json_is(json_get(inner, "type"), JSON_STRING);
    const struct json *questions = is_request ? inner : root;
    if (json_is(json_get(root, "type"), JSON_STRING)) {
        return FAIL(error, ERROR_USAGE, "%s: the question needs an id, as in {\"topic\": {\"type\": ...}}",
                    runner->questions_path);
    }
    if (!root || !protocol_read_questions(&runner->request, questions, &runner->arena, error)) {
        error_prefix(error, "%s", runner->questions_path);
        error->kind = error->kind == ERROR_INVALID ? ERROR_USAGE : error->kind;
        return false;
    }
    // A whole request also gives a model's own fields.
    bytes_append_char(&runner->body_start, '{');
    for (size_t i = 0; is_request && i < root->count; i++) {
        const struct str name = root->members[i].name;
        if (!str_is(name, "state") && !str_is(name, "questions") && !str_is(name, "model") && !str_is(name, "images") &&
            !(runner->asks_for_network && str_is(name, "x_network"))) {
            json_print_key(&runner->body_start, "", name);
            json_print(&runner->body_start, &root->members[i].value);
            bytes_append_char(&runner->body_start, ',');
        }
    }
    if (runner->asks_for_network) {
        bytes_append(&runner->body_start, STR("\"x_network\":true,"));
    }
    if (runner->remote.url_count && runner->model) {
        bytes_append(&runner->body_start, STR("\"model\":"));
        json_print_string(&runner->body_start, str_of(runner->model));
        bytes_append_char(&runner->body_start, ',');
    }
    bytes_append(&runner->body_start, STR("\"questions\":"));
    json_print(&runner->body_start, questions);
    bytes_append(&runner->body_start, STR(",\"state\":"));
    return !runner->body_start.failed || FAIL_MEMORY(error);
}

static const struct str usual_columns[] = {{"text", 4}, {"state", 5}};

// Numbers, dates and times have no letter.
static bool is_text(const struct json *value) {
    const struct str text = json_string(value);
    bool found = value->type == JSON_ARRAY || value->type == JSON_OBJECT;
    for (size_t at = 0; !found && at < text.size; at++) {
        found = isalpha((unsigned char)text.data[at]) || (unsigned char)text.data[at] >= 0x80;
    }
    return found;
}

// Sets `*found` if any row has text in a column other than `column` and those that the command needs anyway.
static bool find_other_text(bool *found, struct runner *runner, struct str column, struct error *error) {
    const struct table_options *reading = &runner->reading;
    bool ok = true;
    *found = false;
    for (size_t i = 0; ok && !*found && i < runner->table.row_count; i++) {
        struct item item = {0};
        ok = table_next(&item.row, &runner->table, &item.arena, error);
        for (size_t j = 0; ok && !*found && j < item.row.fields.count; j++) {
            const struct json_member *cell = &item.row.fields.members[j];
            *found = is_text(&cell->value) && names_find(&column, 1, cell->name) == NAME_ABSENT &&
                     names_find(reading->needed, reading->needed_count, cell->name) == NAME_ABSENT;
        }
        item_free(&item);
    }
    return ok && table_rewind(&runner->table, error);
}

// "text"; or else "state" if nothing else could be meant, since tables of addresses and of tickets have a state too.
static bool choose_column(struct runner *runner, struct error *error) {
    struct table *table = &runner->table;
    for (size_t i = 0; i < COUNT_OF(usual_columns); i++) {
        const struct str name = usual_columns[i];
        if (names_find(table->headings, table->column_count, name) == NAME_ABSENT) {
            continue;
        }
        bool has_rival = false;
        if (str_is(name, "state") && !find_other_text(&has_rival, runner, name, error)) {
            return false;
        }
        if (has_rival) {
            return FAIL(
                error, ERROR_USAGE,
                "%s: \"state\" is not its only column of text, so name the one to ask about with --column; it has %s",
                table->path, names_list(table->columns, table->column_count, &runner->arena));
        }
        say("%s: the state is the column \"%s\"; --column picks another", table->path, name.data);
        return take_column(&runner->rule, name.data, error);
    }
    if (runner->reading.has_no_header && table->column_count == 1) {
        return take_column(&runner->rule, table->columns[0].data, error);
    }
    return FAIL(error, ERROR_USAGE, "%s: name the state's column with --column%s; it has %s", table->path,
                table->kind == TABLE_CSV ? ", or give --no-header" : "",
                names_list(table->columns, table->column_count, &runner->arena));
}

bool runner_open_table(struct runner *runner, struct str *others, size_t other_count, struct error *error) {
    struct state_rule *rule = &runner->rule;
    struct str *needed = ARENA_NEW(&runner->arena, struct str, rule->column_count + other_count + 1);
    if (!needed) {
        return FAIL_MEMORY(error);
    }
    size_t count = 0;
    for (; count < rule->column_count + other_count; count++) {
        needed[count] = count < other_count ? others[count] : rule->columns[count - other_count];
    }
    if (runner->image_column) {
        needed[count++] = runner->image = str_of(runner->image_column);
    }
    const bool is_unchosen = rule->column_count == 0 && !rule->is_template && !runner->image_column;
    runner->reading.needed = needed;
    runner->reading.needed_count = count;
    runner->reading.any_of = usual_columns;
    runner->reading.any_of_count = is_unchosen ? COUNT_OF(usual_columns) : 0;
    bool ok = table_open(&runner->table, runner->input_path, &runner->reading, error);
    if (ok && runner->table.kind == TABLE_IMAGES) {
        runner->image = STR("file");
    }
    ok = ok && (runner->image.data ? table_find_column(&runner->image, &runner->table, error)
                                   : !is_unchosen || choose_column(runner, error));
    if (ok && !runner->image.data && rule->column_count == 0) {
        return FAIL(error, ERROR_USAGE, "--template names no column; write one as {name}");
    }
    for (size_t i = 0; ok && i < rule->column_count + other_count; i++) {
        ok = table_find_column(i < other_count ? &others[i] : &rule->columns[i - other_count], &runner->table, error);
    }
    return ok;
}

bool runner_open_questions(struct runner *runner, struct operands operands, struct error *error) {
    if (operands.count == 0 || !runner->questions_path) {
        return FAIL(error, ERROR_USAGE, "give --questions FILE and the input: a file, a folder of images, or -");
    }
    const onepass_options *options = &runner->options;
    if (runner->remote.url_count &&
        (options->device || options->threads || options->precision || options->isa || options->max_len ||
         options->truncate || options->cache_bytes || options->max_image_tokens || options->unmerged_adapters ||
         options->prepared_images || options->extras || options->calibrations || options->zero_shot)) {
        return FAIL(error, ERROR_USAGE,
                    "with --url the server runs the model, so give --calibration, --truncate, --max-len and the "
                    "device's flags to onepass serve");
    }
    runner->model = operands.count > 1 ? operands.items[0] : NULL;
    runner->input_path = operands.items[operands.count - 1];
    return read_questions(runner, error);
}

static struct str image_name(struct item *item, const struct runner *runner) {
    return str_trim(json_string(row_get(&item->row, runner->image, &item->arena)));
}

// NULL if memory is out.
static const char *image_path(struct str name, const struct runner *runner, struct arena *arena) {
    const char *slash = strrchr(runner->input_path, '/');
    const size_t folder_size = runner->table.kind == TABLE_IMAGES     ? strlen(runner->input_path)
                               : slash && !str_starts_with(name, "/") ? (size_t)(slash - runner->input_path) + 1
                                                                      : 0;
    const bool needs_slash = folder_size && runner->input_path[folder_size - 1] != '/';
    return arena_printf(arena, "%.*s%s%.*s", (int)folder_size, runner->input_path, needs_slash ? "/" : "",
                        (int)name.size, name.size ? name.data : "");
}

static bool spare_images(const struct output_files *outputs, struct runner *runner, struct error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < runner->table.row_count; i++) {
        struct item item = {0};
        ok = table_next(&item.row, &runner->table, &item.arena, error);
        const char *path = ok ? image_path(image_name(&item, runner), runner, &item.arena) : NULL;
        ok = ok && (path || FAIL_MEMORY(error)) && output_files_spare(outputs, path, error);
        item_free(&item);
    }
    return ok && table_rewind(&runner->table, error);
}

static bool spare_text_file(const struct output_files *outputs, const char *path, struct error *error) {
    return strcmp(path, "-") == 0 ? output_files_spare_stdin(outputs, error) : output_files_spare(outputs, path, error);
}

bool runner_check_outputs(struct runner *runner, const char *first, const char *second, struct error *error) {
    struct output_files outputs = standard_output_files();
    bool ok = output_files_add(&outputs, first, error) && output_files_add(&outputs, second, error) &&
              spare_text_file(&outputs, runner->input_path, error) &&
              spare_text_file(&outputs, runner->questions_path, error);
    for (size_t i = 0; ok && i < runner->options.calibration_count; i++) {
        ok = output_files_spare(&outputs, runner->options.calibrations[i], error);
    }
    return ok && (!runner->image.data || outputs.count == 0 || spare_images(&outputs, runner, error));
}

static bool add_image(struct item *item, const struct runner *runner, struct error *error) {
    const struct str name = image_name(item, runner);
    if (name.size == 0 || memchr(name.data, 0, name.size)) {
        return FAIL(error, ERROR_INVALID, "its \"%.*s\" is not a path", STR_SHOWN(runner->image));
    }
    const char *path = image_path(name, runner, &item->arena);
    bytes_append(&item->body, STR(",\"images\":["));
    const bool ok = (path || FAIL_MEMORY(error)) && append_image_file(&item->body, path, error);
    bytes_append_char(&item->body, ']');
    item->state = name;
    return ok;
}

bool runner_make_body(struct item *item, const struct runner *runner, struct error *error) {
    struct bytes *body = &item->body;
    const bool has_image = runner->image.data != NULL;
    bytes_append(body, bytes_str(&runner->body_start));
    const bool is_made =
        state_print(body, &runner->rule, &item->row, runner->table.kind == TABLE_CSV, has_image, &item->arena, error) &&
        (!has_image || add_image(item, runner, error));
    bytes_append_char(body, '}');
    if (body->failed || (!is_made && error->kind == ERROR_MEMORY)) {
        return FAIL_MEMORY(error);
    }
    if (!has_image) {
        item->state = (struct str){body->data + runner->body_start.size, body->size - runner->body_start.size - 1};
    }
    item->refusal = is_made ? NULL : arena_copy(&item->arena, str_of(error->message));
    return is_made || item->refusal || FAIL_MEMORY(error);
}
