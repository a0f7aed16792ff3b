// Kev: a pointer head on a tuned Qwen. Its prompts have no chat template: Qwen's spare special tokens mark the state,
// the question, each option and the decision. Values are written as an outline, not as JSON.
#include "models/common/candidate_readout.h"
#include "models/common/files.h"
#include "template/python_text.h"
#include "json/print.h"

#define HEAD_FILE "head.pt"
#define STATE_MARK "<|fim_prefix|>"
#define QUESTION_MARK "<|fim_middle|>"
#define OPTION_MARK "<|box_start|>"
#define OPTION_END_MARK "<|box_end|>"
#define DECISION_MARK "<|fim_suffix|>"

static bool is_container(const struct json *value) {
    return value->type == JSON_ARRAY || value->type == JSON_OBJECT;
}

static void write_outline(struct bytes *out, const struct json *value, int depth) {
    if (value->type == JSON_STRING) {
        bytes_append(out, json_string(value));
    } else if (value->type == JSON_NUMBER) {
        json_print_python(out, value);
    } else if (value->type == JSON_TRUE || value->type == JSON_FALSE) {
        bytes_append(out, value->type == JSON_TRUE ? STR("True") : STR("False"));
    }
    for (size_t i = 0; is_container(value) && i < value->count; i++) {
        bytes_printf(out, "%s%*s", i ? "\n" : "", 2 * depth, "");
        if (value->type == JSON_ARRAY) {
            bytes_append(out, STR("- "));
            const size_t start = out->size;
            write_outline(out, &value->items[i], depth + 1);
            python_lstrip_from(out, start);
        } else {
            const struct json_member *member = &value->members[i];
            bytes_append(out, member->name);
            bytes_append(out, is_container(&member->value) ? STR(":\n") : STR(": "));
            write_outline(out, &member->value, depth + 1);
        }
    }
}

// Returns the size of the <|name|> that the text starts with, or 0.
static size_t match_marker(struct str text) {
    static const char name_characters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    size_t end = 2;
    while (end < text.size && str_starts_with(text, "<|") && text.data[end] &&
           strchr(name_characters, text.data[end])) {
        end++;
    }
    return end > 2 && str_starts_with((struct str){text.data + end, text.size - end}, "|>") ? end + 2 : 0;
}

// Writes "name: value", or whichever is present. A <|marker|> in them gets broken bars, as in the author's code.
static void write_named(struct writer *writer, struct str name, const struct json *value) {
    struct bytes *out = &writer->prompt.text;
    struct bytes plain = {0};
    bytes_append(&plain, name);
    if (prompt_has_text(value)) {
        bytes_append(&plain, name.data ? STR(": ") : STR(""));
        write_outline(&plain, value, 0);
    }
    const struct str text = bytes_str(&plain);
    size_t done = 0;
    for (size_t at = 0; at < text.size; at++) {
        const size_t size = text.data[at] == '<' ? match_marker((struct str){text.data + at, text.size - at}) : 0;
        if (size > 0) {
            bytes_append(out, (struct str){text.data + done, at - done});
            bytes_append(out, STR("<¦"));
            bytes_append(out, (struct str){text.data + at + 2, size - 4});
            bytes_append(out, STR("¦>"));
            done = at + size;
        }
    }
    bytes_append(out, (struct str){text.data + done, text.size - done});
    out->failed |= plain.failed;
    bytes_free(&plain);
}

static void write_value(struct writer *writer, const struct json *value) {
    write_named(writer, (struct str){0}, value);
}

static void write_branches(struct branch_builder *builder, const struct question *question) {
    struct writer *writer = &builder->writer;
    writer_add_control(writer, QUESTION_MARK);
    write_value(writer, question->instructions);
    for (size_t i = 0; i < question->option_count; i++) {
        const struct question_option *option = &question->options[i];
        writer_add_control(writer, OPTION_MARK);
        if (question->kind == QUESTION_SCORE) {
            write_value(writer, option->description);
        } else if (question->kind == QUESTION_NOUL) {
            write_named(writer, i ? STR("yes") : STR("no"), option->description);
        } else {
            write_named(writer, option->name.size ? option->name : STR(""), option->description);
        }
        writer_add_control(writer, OPTION_END_MARK);
        branch_encode(builder);
        branch_pick(builder, 0, POINTER_KEY);
    }
    writer_add_control(writer, DECISION_MARK);
    branch_encode(builder);
    branch_pick(builder, 0, POINTER_QUERY);
    branch_end(builder);
}

static const struct candidate_style style = {
    .common = {.opening = STATE_MARK,
               .before_state = "",
               .after_state = "",
               .max_len = 32768,
               .has_own_tokenizer = true,
               .has_plain_tokenizer = true,
               .counts_shared_once = true,
               .write_state = write_value},
    .write_branches = write_branches,
    .read_logits = pointer_read_logits,
};

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return files_have_setting(matches, source, HEAD_FILE, "head_dim", NULL, error);
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct settings_scope config;
    bool has_adapter = origin.known_base; // a short name tells this without asking the hub
    if (!files_read_config(&config, origin.source, HEAD_FILE, settings) ||
        (!origin.is_known && !source_has(&has_adapter, origin.source, "adapter_config.json", settings->error))) {
        return false;
    }
    settings_require_flag(config, "option_isolation", false);
    settings_require_flag(config, "special_embeddings", false);
    const size_t width = settings_size(config, "head_dim", PIECE_VALUES, 1, PIECE_VALUES);
    if (settings->failed ||
        (has_adapter && !base_model_open_named(layout, origin, config, (struct base_keys){"base", "base_revision"},
                                               origin.known_base))) {
        return false;
    }
    struct candidate_model *model = candidates_open(layout, origin.source, &style, options, settings);
    if (!model) {
        return false;
    }
    model->temperature = settings_positive(config, "temperature", 1);
    pointer_declare(layout, model, (struct head_linear){"head.k", width, true},
                    (struct head_linear){"head.q", width, true});
    layout->adapter = has_adapter ? "" : NULL;
    layout->imports[0] = (struct tensor_import){.file = HEAD_FILE, .from = "head.", .to = "head."};
    return files_require_tokens(
        layout, (const char *const[]){STATE_MARK, QUESTION_MARK, OPTION_MARK, OPTION_END_MARK, DECISION_MARK, NULL},
        settings->error);
}

static const struct known_model bases[] = {
    {.repository = "Qwen/Qwen3.5-0.8B-Base", .revision = "dc7cdfe2ee4154fa7e30f5b51ca41bfa40174e68", .megabytes = 1750},
    {.repository = "Qwen/Qwen3.5-4B-Base", .revision = "1001bb4d826a52d1f399e183466143f4da7b741b", .megabytes = 9320},
    {.repository = "Qwen/Qwen3.5-9B-Base", .revision = "68c46c4b3498877f3ef123c856ecfde50c39f404", .megabytes = 19300},
};

static const struct known_model known_models[] = {
    {"kev-0.8b", "jaredpalmer/kev-0.8b", "9a45d25eb2ab761841196625383fa1dff0e56c1e",
     .description = "Kev 1.0 on Qwen3.5-0.8B-Base", .megabytes = 45, .licence = APACHE_LICENCE, .base = &bases[0]},
    {"kev-4b", "jaredpalmer/kev-4b", "139fdd94f1b6a6ad80cc15e08fcb99cac885a101",
     .description = "Kev 1.0 on Qwen3.5-4B-Base", .megabytes = 135, .licence = APACHE_LICENCE, .base = &bases[1]},
    {"kev-9b", "jaredpalmer/kev-9b", "b5d8c18e44c60888d138b65cb6507ff0a5a448a0",
     .description = "Kev 1.0 on Qwen3.5-9B-Base", .megabytes = 182, .licence = APACHE_LICENCE, .base = &bases[2]},
    {"kev-27b", "jaredpalmer/kev-27b", "28be62e9c5ae0471bda2b7c636a55224b4f4b887",
     .description = "Kev 1.0, tuned from Qwen3.8-27B", .megabytes = 51300, .licence = APACHE_LICENCE},
    {0},
};

const struct family kev_family = {
    .name = "kev",
    .description = "A Kev model",
    .own_files = {HEAD_FILE},
    .known_models = known_models,
    .recognise = recognise,
    .open = open_model,
    .prepare = candidates_prepare,
    .finish = candidates_finish,
};
