// A body of /v1/decisions becomes a standard one, which is then read like any other.
#include "base/numbers.h"
#include "protocol/faults.h"
#include "protocol/keys.h"
#include "protocol/openai.h"
#include "protocol/openai_input.h"
#include "json/build.h"
#include "json/print.h"

// The object's member `field`, which must be an array of 1 to `most` items. NULL if it is not.
static const struct json *read_list(struct translation *translation, const struct json *object, const char *field,
                                    const char *noun, size_t most) {
    const struct json *list = json_get(object, field);
    const char *code = json_is(list, JSON_ARRAY) ? fault_miscounted(translation->error, noun, list->count, most)
                                                 : fault_expected(translation->error, "an array", list);
    if (code) {
        translation_fail(translation, code, field);
        return NULL;
    }
    return list;
}

static bool check_keys(struct translation *translation, const struct json *object, const char *const *known) {
    const struct json_member *unknown = keys_find_unknown(object, known, translation->error);
    if (unknown) {
        translation_fail(translation, UNKNOWN_KEY_CODE, NULL);
        error_at_name(translation->error, unknown->name);
    }
    return !unknown;
}

static bool has_value_of_type(const struct json *choices, enum json_type type) {
    for (size_t i = 0; i < choices->count; i++) {
        if (json_is(json_get(&choices->items[i], "value"), type)) {
            return true;
        }
    }
    return false;
}

// An option is named by its value. Beside the boolean true, the string "true" keeps its quotes.
static bool read_choice(struct json_member *option, struct translation *translation, const struct json *choices,
                        size_t index) {
    struct str description;
    if (!check_keys(translation, &choices->items[index], (const char *const[]){"value", "description", NULL}) ||
        !translation_read_string(&description, translation, &choices->items[index], "description", true)) {
        return false;
    }
    option->value = description.data ? json_of_string(description) : (struct json){.type = JSON_NULL};
    const struct json *value = json_get(&choices->items[index], "value");
    if (json_is(value, JSON_TRUE) || json_is(value, JSON_FALSE)) {
        option->name = value->type == JSON_TRUE ? STR("true") : STR("false");
    } else if (!json_is(value, JSON_STRING)) {
        return translation_fail(translation, fault_expected(translation->error, "a string or a boolean", value),
                                "value");
    } else if (str_is(json_string(value), "true") && has_value_of_type(choices, JSON_TRUE)) {
        option->name = STR("\"true\"");
    } else if (str_is(json_string(value), "false") && has_value_of_type(choices, JSON_FALSE)) {
        option->name = STR("\"false\"");
    } else {
        option->name = json_string(value);
    }
    return true;
}

static bool read_choices(struct json *criteria, struct translation *translation, const struct json *question) {
    const struct json *choices = read_list(translation, question, "choices", "choice", QUESTION_MAX_OPTIONS);
    if (!choices) {
        return false;
    }
    struct str names[QUESTION_MAX_OPTIONS];
    struct json_member *options = ARENA_NEW(translation->arena, struct json_member, choices->count);
    if (!options) {
        return FAIL_MEMORY(translation->error);
    }
    for (size_t i = 0; i < choices->count; i++) {
        translation_enter(translation, "choices", i);
        if (!read_choice(&options[i], translation, choices, i)) {
            return false;
        }
        translation_leave(translation);
        names[i] = options[i].name;
    }
    const struct str *repeated = find_repeated_name(names, choices->count);
    if (repeated) {
        error_set(translation->error, ERROR_INVALID, "The choice %.*s is given twice", STR_SHOWN(*repeated));
        return translation_fail(translation, "value_error", "choices");
    }
    *criteria = json_of_members(options, choices->count);
    return true;
}

// "label", or "label: description".
static bool read_level(struct json *out, struct translation *translation, const struct json *level) {
    const struct json *number = json_is(json_get(level, "label"), JSON_NUMBER) ? json_get(level, "label") : NULL;
    struct str label = {0};
    struct str description;
    if (!check_keys(translation, level, (const char *const[]){"label", "description", NULL}) ||
        (!number && !translation_read_string(&label, translation, level, "label", false)) ||
        !translation_read_string(&description, translation, level, "description", true)) {
        return false;
    }
    struct bytes text = {0};
    if (number) {
        json_print_python(&text, number);
    }
    bytes_append(&text, label);
    if (description.size > 0) {
        bytes_append(&text, STR(": "));
        bytes_append(&text, description);
    }
    return translation_make_string(out, translation, &text);
}

static bool read_levels(struct json *criteria, struct translation *translation, const struct json *question) {
    const struct json *levels = read_list(translation, question, "levels", "level", QUESTION_MAX_LEVELS);
    if (!levels) {
        return false;
    }
    struct json *texts = ARENA_NEW(translation->arena, struct json, levels->count);
    if (!texts) {
        return FAIL_MEMORY(translation->error);
    }
    for (size_t i = 0; i < levels->count; i++) {
        translation_enter(translation, "levels", i);
        if (!read_level(&texts[i], translation, &levels->items[i])) {
            return false;
        }
        translation_leave(translation);
    }
    *criteria = json_of_items(texts, levels->count);
    return true;
}

static bool read_question(struct json *out, struct translation *translation, const struct json *question) {
    struct str type;
    struct str name;
    if (!translation_read_string(&type, translation, question, "type", false) ||
        !translation_read_string(&name, translation, question, "name", true)) {
        return false;
    }
    const bool is_predicate = str_is(type, "predicate");
    if (!is_predicate && !str_is(type, "choice") && !str_is(type, "score")) {
        error_set(translation->error, ERROR_INVALID, "A question's type must be predicate, choice or score");
        return translation_fail(translation, "union_tag_invalid", "type");
    }
    struct json_member members[] = {{STR("type"), json_of_string(is_predicate ? STR("noul") : type)},
                                    {.name = STR("instructions")},
                                    {.name = STR("criteria")}};
    const char *list = is_predicate ? NULL : str_is(type, "choice") ? "choices" : "levels";
    return check_keys(translation, question, (const char *const[]){"type", "name", "instructions", list, NULL}) &&
           openai_read_instructions(&members[1].value, translation, question) &&
           (is_predicate ||
            (str_is(type, "choice") ? read_choices : read_levels)(&members[2].value, translation, question)) &&
           translation_make_object(out, translation, members, COUNT_OF(members));
}

static bool read_questions(struct json *out, struct translation *translation, const struct json *body) {
    const struct json *questions = read_list(translation, body, "questions", "question", OPENAI_MAX_QUESTIONS);
    if (!questions) {
        return false;
    }
    struct json_member *members = ARENA_NEW(translation->arena, struct json_member, questions->count);
    for (size_t i = 0; i < questions->count; i++) {
        const char *id = arena_printf(translation->arena, "%zu", i);
        if (!members || !id) {
            return FAIL_MEMORY(translation->error);
        }
        members[i].name = str_of(id);
        translation_enter(translation, "questions", i);
        if (!read_question(&members[i].value, translation, &questions->items[i])) {
            return false;
        }
        translation_leave(translation);
    }
    *out = json_of_members(members, questions->count);
    return true;
}

// The other fields stay, for `model` and for a model's own.
bool openai_read(struct envelope *envelope, struct arena *arena, struct error *error) {
    const struct json *body = envelope->fields;
    if (body->type != JSON_OBJECT) {
        error->code = fault_expected(error, "an object with \"input\" and \"questions\"", body);
        return false;
    }
    struct translation translation = {.arena = arena, .error = error};
    struct json_member members[] = {{.name = STR("state")}, {.name = STR("questions")}};
    if (!openai_read_input(&members[0].value, &translation, body) ||
        !read_questions(&members[1].value, &translation, body) ||
        !keys_check_body(body, (const char *const[]){"input", "questions", NULL}, error)) {
        return false;
    }
    envelope->first.fields = json_with_members(body, members, COUNT_OF(members), arena);
    if (!(envelope->first.fields || FAIL_MEMORY(error)) || !protocol_read_standard(&envelope->first, arena, error)) {
        openai_blame(envelope, error);
        return false;
    }
    return true;
}

// A translation's inner places are not the body's, so only the input or the question is named.
void openai_blame(const struct envelope *envelope, struct error *error) {
    if (error->path_depth > 0 && str_is(error->path[0].name, "state")) {
        error->path[0].name = STR("input");
        error->path_depth = 1;
    } else if (error->path_depth > 1 && str_is(error->path[0].name, "questions")) {
        const struct json *questions = json_get(envelope->first.fields, "questions");
        size_t index = 0;
        while (index < questions->count && !str_equal(questions->members[index].name, error->path[1].name)) {
            index++;
        }
        error->path[1] = (struct error_step){.index = index};
        error->path_depth = 2;
    }
}
