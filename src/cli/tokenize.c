// onepass tokenize: turns JSON strings into lists of token ids.
#include <sys/stat.h>

#include "base/utf8.h"
#include "cli/cli.h"
#include "models/catalog.h"
#include "runtime/model.h"
#include "runtime/options.h"

struct tokenize_task {
    const struct tokenizer *tokenizer;
    bool offsets;
    bool keeps_control_as_text;
};

// The tokenizer counts bytes, and users code points: `before[i]` characters start before byte i.
static bool print_offsets(struct bytes *out, const struct tokens *tokens, struct str text, struct arena *arena,
                          struct error *error) {
    uint32_t *before = ARENA_NEW(arena, uint32_t, text.size + 1);
    if (!before) {
        return FAIL_MEMORY(error);
    }
    for (size_t i = 0; i < text.size; i++) {
        before[i + 1] = before[i] + !utf8_continues(text.data[i]);
    }
    bytes_append(out, STR(",\"offsets\":["));
    for (size_t i = 0; i < tokens->count; i++) {
        bytes_printf(out, "%s[%u,%u]", i ? "," : "", before[tokens->ranges[i].start], before[tokens->ranges[i].end]);
    }
    bytes_append(out, STR("]}"));
    return true;
}

static bool tokenize_line(struct bytes *out, struct str line, struct arena *arena, const void *context,
                          struct error *error) {
    const struct tokenize_task *task = context;
    const struct json *value = json_parse(line, (struct json_rules){.max_values = 1024}, arena, error);
    if (!value) {
        error_prefix(error, "each line must be a JSON string, in quotes");
        return false;
    }
    if (value->type != JSON_STRING) {
        return FAIL(error, ERROR_INVALID, "each line must be a JSON string, and this is %s", json_type_name(value));
    }
    struct tokens tokens;
    struct encode_options options = task->keeps_control_as_text ? (struct encode_options){0} : encode_all_trusted();
    options.ranges = task->offsets;
    if (!tokenizer_encode(&tokens, task->tokenizer, json_string(value), options, arena, error)) {
        return false;
    }
    bytes_append(out, task->offsets ? STR("{\"ids\":[") : STR("["));
    for (size_t i = 0; i < tokens.count; i++) {
        bytes_printf(out, "%s%d", i ? "," : "", tokens.ids[i]);
    }
    bytes_append_char(out, ']');
    return !task->offsets || print_offsets(out, &tokens, json_string(value), arena, error);
}

static int run(struct arguments arguments) {
    struct tokenize_task task = {0};
    onepass_options options = terminal_options();
    const struct flag flags[] = {
        {"offsets", NULL, "print {\"ids\":[...],\"offsets\":[[start,end],...]}, in code points", take_switch,
         &task.offsets},
        {"no-parse-special", NULL, "encode a spelled control token as plain text, as in a request", take_switch,
         &task.keeps_control_as_text},
        ZERO_SHOT_FLAG(options),
        {0},
    };
    const struct operands operands = parse_arguments(arguments, flags, 1);
    const char *argument = operands.count ? operands.items[0] : DEFAULT_MODEL;
    struct model model = {0};
    struct error error;
    struct stat status;
    const bool is_file = !catalog_find(argument) && stat(argument, &status) == 0 && S_ISREG(status.st_mode);
    const bool opened = is_file
                            ? (model.layout.tokenizer = tokenizer_open(argument, &error)) != NULL
                            : model_open(&model, argument, layout_options_of(&options), reporter_of(&options), &error);
    task.tokenizer = model.layout.tokenizer;
    const int exit_code = opened ? map_lines(tokenize_line, &task) : say_error(&error);
    model_close(&model);
    return exit_code;
}

const struct command tokenize_command = {
    .name = "tokenize",
    .operands = "[MODEL]",
    .summary = "Turn JSON strings, one a line, into lists of token ids",
    .details = "MODEL may also be the path of a tokenizer.json. No special tokens are added.\n"
               "Example: echo '\"Hello, world\"' | onepass tokenize modernbert-base",
    .run = run,
};
