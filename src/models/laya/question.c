// A question's texts as Laya saw them in training, and Laya's own fields of a question: `labels` and `option_order`.
#include "models/common/python_text.h"
#include "models/laya/laya.h"

static bool refuse_field(struct error *error, const struct question *question, const char *field, const char *rule) {
    error_set(error, ERROR_INVALID, "%s %s", field, rule);
    return question_blame(question, field, error);
}

// The words that a noul's row shows for false and true.
static bool read_labels(struct str labels[2], const struct question *question, struct error *error) {
    labels[0] = STR("false");
    labels[1] = STR("true");
    const struct json *given = json_get_set(question->fields, "labels");
    if (!given) {
        return true;
    }
    labels[0] = python_strip(json_string(json_get(given, "false")));
    labels[1] = python_strip(json_string(json_get(given, "true")));
    if (labels[0].size == 0 || labels[1].size == 0 || given->count != 2 || str_equal(labels[0], labels[1])) {
        return refuse_field(error, question, "labels",
                            "must map exactly \"false\" and \"true\" to two different strings that are not blank");
    }
    return true;
}

static bool read_order(uint8_t *order, const struct question *question, struct error *error) {
    static const char rule[] = "must list the index of each option once, counting from 0";
    const struct json *given = json_get_set(question->fields, "option_order");
    if (given && (given->type != JSON_ARRAY || given->count != question->option_count)) {
        return refuse_field(error, question, "option_order", rule);
    }
    bool listed[QUESTION_MAX_OPTIONS] = {0};
    for (size_t place = 0; place < question->option_count; place++) {
        int64_t index = (int64_t)place;
        if (given && (!json_integer(&index, &given->items[place]) || index < 0 ||
                      (uint64_t)index >= question->option_count || listed[index])) {
            return refuse_field(error, question, "option_order", rule);
        }
        listed[index] = true;
        order[place] = (uint8_t)index;
    }
    return true;
}

static void write_option(struct prompt *prompt, const struct question *question, size_t index,
                         const struct str labels[2]) {
    const struct question_option *option = &question->options[index];
    const bool described = prompt_has_text(option->description);
    bytes_append(&prompt->text, question->kind == QUESTION_SCORE ? STR(" level ") : STR(" "));
    bytes_append(&prompt->text, question->kind == QUESTION_NOUL ? labels[index] : option->name);
    if (described || question->kind != QUESTION_CHOICE) {
        bytes_append(&prompt->text, STR(": "));
    }
    if (described) {
        prompt_add_value(prompt, option->description);
    } else if (question->kind == QUESTION_NOUL) {
        bytes_append(&prompt->text,
                     index == 0 ? STR("no, the statement does not hold") : STR("yes, the statement holds"));
    }
}

bool laya_encode_question(struct laya_question *out, struct prompt *prompt, const struct question *question) {
    out->options = ARENA_NEW(prompt->arena, struct tokens, question->option_count);
    out->order = ARENA_NEW(prompt->arena, uint8_t, question->option_count);
    if (!out->options || !out->order) {
        return FAIL_MEMORY(prompt->error);
    }
    struct str labels[2];
    if (!read_labels(labels, question, prompt->error) || !read_order(out->order, question, prompt->error)) {
        return false;
    }
    bytes_append(&prompt->text, str_of(question_kind_name(question->kind)));
    bytes_append(&prompt->text, STR(" question: "));
    prompt_add_value(prompt, question->instructions);
    if (!prompt_encode(&out->heading, prompt, WINDOW_COUNTED_TOKENS)) {
        return false;
    }
    out->partial = out->heading.count > SEGMENT_MAX_TOKENS;
    for (size_t i = 0; i < question->option_count && !out->partial; i++) {
        write_option(prompt, question, i, labels);
        if (!prompt_encode(&out->options[i], prompt, WINDOW_COUNTED_TOKENS)) {
            return false;
        }
        out->partial = out->options[i].count > SEGMENT_MAX_TOKENS;
    }
    return true;
}
