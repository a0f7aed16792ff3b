#include "protocol/openai.h"

#include "base/numbers.h"
#include "protocol/distribution.h"
#include "protocol/faults.h"
#include "protocol/images.h"
#include "protocol/keys.h"
#include "protocol/printing.h"
#include "protocol/request.h"
#include "json/build.h"

// A translation keeps its current path in the body, for errors.
struct translation {
    struct arena *arena;
    struct error *error;
    struct error_step path[ERROR_PATH_DEPTH];
    size_t depth;
};

// How a content's images are handed to the standard dialect.
enum image_form {
    IMAGES_REFUSED,
    IMAGES_AMONG_STRINGS, // in a state array
    IMAGES_AMONG_PARTS,   // in a message's content
};

// Steps into item `index` of the member `field`.
static void translation_enter(struct translation *translation, const char *field, size_t index) {
    translation->path[translation->depth++] = (struct error_step){.name = str_of(field)};
    translation->path[translation->depth++] = (struct error_step){.index = index};
}

static void translation_leave(struct translation *translation) {
    translation->depth -= 2;
}

// Gives the error its code, and a path that ends in `field` unless that is NULL. Returns false.
static bool fail_here(struct translation *translation, const char *code, const char *field) {
    struct error *error = translation->error;
    memcpy(error->path, translation->path, sizeof error->path);
    error->path_depth = translation->depth;
    error->code = code;
    return field && fault_at_field(error, code, field);
}

// Fails unless the member is a string. With `is_optional` it may be absent or null, and `text->data` is then NULL.
static bool read_string(struct str *text, struct translation *translation, const struct json *object, const char *field,
                        bool is_optional) {
    if (object->type != JSON_OBJECT) {
        return fail_here(translation, fault_expected(translation->error, "an object", object), NULL);
    }
    const struct json *value = is_optional ? json_get_set(object, field) : json_get(object, field);
    *text = value ? json_string(value) : (struct str){0};
    return json_is(value, JSON_STRING) || (is_optional && !value) ||
           fail_here(translation, fault_expected(translation->error, "a string", value), field);
}

static bool make_object(struct json *out, struct translation *translation, const struct json_member *members,
                        size_t count) {
    const struct json *object = json_with_members(NULL, members, count, translation->arena);
    if (!object) {
        return FAIL_MEMORY(translation->error);
    }
    *out = *object;
    return true;
}

// Frees `text`.
static bool make_string(struct json *out, struct translation *translation, struct bytes *text) {
    *out = json_of_string(bytes_move_to_arena(text, translation->arena));
    return out->text || FAIL_MEMORY(translation->error);
}

// ---- Messages and content parts become a state or instructions

// Makes {"type": type, type: text}.
static bool make_part(struct json *out, struct translation *translation, struct str type, struct str text) {
    const struct json_member members[] = {{STR("type"), json_of_string(type)}, {type, json_of_string(text)}};
    return make_object(out, translation, members, COUNT_OF(members));
}

// Joins texts and JSON values into one string, with a line for each.
static bool join(struct json *out, struct translation *translation, const struct json *values, size_t count) {
    struct bytes text = {0};
    for (size_t i = 0; i < count; i++) {
        bytes_append(&text, i > 0 ? STR("\n") : STR(""));
        if (values[i].type == JSON_STRING) {
            bytes_append(&text, json_string(&values[i]));
        } else {
            json_print_python(&text, &values[i]);
        }
    }
    return make_string(out, translation, &text);
}

static bool is_image(const struct json *part) {
    return str_is(json_string(json_get(part, "type")), "input_image");
}

static bool read_image(struct json *out, struct translation *translation, const struct json *part,
                       enum image_form form) {
    struct str url;
    if (!read_string(&url, translation, part, "image_url", false)) {
        return false;
    }
    if (form == IMAGES_REFUSED) {
        error_set(translation->error, ERROR_INVALID, "Instructions take no image: put it in the input");
        return fail_here(translation, "value_error", NULL);
    }
    if (!str_starts_with(url, "data:image/")) {
        error_set(translation->error, ERROR_INVALID, "An image must be a data:image/ URL: the server fetches nothing");
        return fail_here(translation, "value_error", "image_url");
    }
    return make_part(out, translation, STR("image_url"), url);
}

// Gives a string, the JSON that the part holds, or an image_url part.
static bool read_part(struct json *out, struct translation *translation, const struct json *part,
                      enum image_form form) {
    struct str type;
    if (!read_string(&type, translation, part, "type", false)) {
        return false;
    }
    if (is_image(part)) {
        return read_image(out, translation, part, form);
    }
    if (str_is(type, "input_json")) {
        const struct json *data = json_get(part, "data");
        if (!json_is(data, JSON_OBJECT) && !json_is(data, JSON_ARRAY)) {
            return fail_here(translation, fault_expected(translation->error, "an object or an array", data), "data");
        }
        *out = *data;
        return true;
    }
    if (!str_is(type, "input_text") && !str_is(type, "output_text") && !str_is(type, "refusal")) {
        error_set(translation->error, ERROR_INVALID,
                  "A part's type must be input_text, input_image, input_json, output_text or refusal");
        return fail_here(translation, "union_tag_invalid", "type");
    }
    struct str text;
    if (!read_string(&text, translation, part, str_is(type, "refusal") ? "refusal" : "text", false)) {
        return false;
    }
    *out = json_of_string(text);
    return true;
}

// A string stays a string, and a lone JSON part outside a conversation stays JSON. Other parts become one text, unless
// one of them is an image.
static bool read_content(struct json *out, struct translation *translation, const struct json *object,
                         const char *field, enum image_form form) {
    const struct json *content = json_get(object, field);
    if (json_is(content, JSON_STRING)) {
        *out = *content;
        return true;
    }
    if (!json_is(content, JSON_ARRAY)) {
        const char *code = fault_expected(translation->error, "a string or an array of parts", content);
        return fail_here(translation, code, field);
    }
    struct json *values = ARENA_NEW(translation->arena, struct json, content->count);
    if (!values) {
        return FAIL_MEMORY(translation->error);
    }
    bool has_image = false;
    for (size_t i = 0; i < content->count; i++) {
        translation_enter(translation, field, i);
        if (!read_part(&values[i], translation, &content->items[i], form)) {
            return false;
        }
        translation_leave(translation);
        has_image |= is_image(&content->items[i]);
    }
    if (!has_image && content->count == 1 && form != IMAGES_AMONG_PARTS) {
        *out = values[0];
        return true;
    }
    if (!has_image) {
        return join(out, translation, values, content->count);
    }
    for (size_t i = 0; i < content->count; i++) {
        struct json *value = &values[i];
        if (!is_image(&content->items[i]) &&
            (!join(value, translation, value, 1) ||
             (form == IMAGES_AMONG_PARTS && !make_part(value, translation, STR("text"), json_string(value))))) {
            return false;
        }
    }
    *out = json_of_items(values, content->count);
    return true;
}

static bool read_message(struct json *out, struct translation *translation, const struct json *item) {
    struct str role;
    if (!read_string(&role, translation, item, "role", false)) {
        return false;
    }
    if (!str_is(role, "user") && !str_is(role, "assistant") && !str_is(role, "system") && !str_is(role, "developer")) {
        error_set(translation->error, ERROR_INVALID, "A message's role must be user, assistant, system or developer");
        return fail_here(translation, "value_error", "role");
    }
    struct json_member members[] = {{STR("role"), json_of_string(role)}, {.name = STR("content")}};
    return read_content(&members[1].value, translation, item, "content", IMAGES_AMONG_PARTS) &&
           make_object(out, translation, members, COUNT_OF(members));
}

static bool read_tool_call(struct json *out, struct translation *translation, const struct json *item,
                           const char *arguments_field) {
    struct str id;
    struct str name;
    struct str arguments;
    if (!read_string(&id, translation, item, "call_id", false) ||
        !read_string(&name, translation, item, "name", false) ||
        !read_string(&arguments, translation, item, arguments_field, false)) {
        return false;
    }
    const struct json_member members[] = {{STR("role"), json_of_string(STR("assistant"))},
                                          {STR("call_id"), json_of_string(id)},
                                          {STR("tool"), json_of_string(name)},
                                          {STR("arguments"), json_of_string(arguments)}};
    return make_object(out, translation, members, COUNT_OF(members));
}

static bool read_tool_output(struct json *out, struct translation *translation, const struct json *item) {
    struct str id;
    if (!read_string(&id, translation, item, "call_id", false)) {
        return false;
    }
    struct json_member members[] = {
        {STR("role"), json_of_string(STR("tool"))}, {STR("call_id"), json_of_string(id)}, {.name = STR("content")}};
    return read_content(&members[2].value, translation, item, "output", IMAGES_AMONG_PARTS) &&
           make_object(out, translation, members, COUNT_OF(members));
}

// Other APIs put a message's images beside its content.
static bool check_other_members(struct translation *translation, const struct json *item) {
    static const char *const read[] = {"content", "output", "arguments", "input", NULL};
    for (const struct json_member *member = item->members; member < item->members + item->count; member++) {
        if (!str_is_among(member->name, read) && images_occur_in(&member->value)) {
            error_set(translation->error, ERROR_INVALID, "An image must be an input_image part of the content");
            fail_here(translation, "value_error", NULL);
            error_at_name(translation->error, member->name);
            return false;
        }
    }
    return true;
}

static bool read_item(struct json *out, struct translation *translation, const struct json *item, bool is_alone) {
    struct str type;
    if (!read_string(&type, translation, item, "type", true) || !check_other_members(translation, item)) {
        return false;
    }
    if (!type.data || str_is(type, "message")) {
        return is_alone ? read_content(out, translation, item, "content", IMAGES_AMONG_STRINGS)
                        : read_message(out, translation, item);
    }
    if (str_is(type, "function_call") || str_is(type, "custom_tool_call")) {
        return read_tool_call(out, translation, item, str_is(type, "function_call") ? "arguments" : "input");
    }
    if (str_is(type, "function_call_output") || str_is(type, "custom_tool_call_output")) {
        return read_tool_output(out, translation, item);
    }
    error_set(translation->error, ERROR_INVALID,
              "An item's type must be message, function_call, custom_tool_call, or one of the last two with _output");
    return fail_here(translation, "union_tag_invalid", "type");
}

// A lone user message is the state itself. Anything else is a conversation.
static bool read_input(struct json *state, struct translation *translation, const struct json *body) {
    const struct json *input = json_get(body, "input");
    if (json_is(input, JSON_STRING)) {
        *state = *input;
        return true;
    }
    if (!json_is(input, JSON_ARRAY)) {
        const char *code = fault_expected(translation->error, "a string or an array of messages", input);
        return fail_here(translation, code, "input");
    }
    struct json *items = ARENA_NEW(translation->arena, struct json, input->count);
    if (!items) {
        return FAIL_MEMORY(translation->error);
    }
    const struct json *first = input->count == 1 ? &input->items[0] : NULL;
    const struct json *type = json_get_set(first, "type");
    const bool is_alone =
        str_is(json_string(json_get(first, "role")), "user") && (!type || str_is(json_string(type), "message"));
    for (size_t i = 0; i < input->count; i++) {
        translation_enter(translation, "input", i);
        if (!read_item(&items[i], translation, &input->items[i], is_alone)) {
            return false;
        }
        translation_leave(translation);
    }
    *state = is_alone ? items[0] : json_of_items(items, input->count);
    return true;
}

// ---- Questions, and the whole body

// Returns the member `field` if it is an array of 1 to `most` items. Otherwise fails with NULL.
static const struct json *read_list(struct translation *translation, const struct json *object, const char *field,
                                    const char *noun, size_t most) {
    const struct json *list = json_get(object, field);
    const char *code = json_is(list, JSON_ARRAY) ? fault_miscounted(translation->error, noun, list->count, most)
                                                 : fault_expected(translation->error, "an array", list);
    if (code) {
        fail_here(translation, code, field);
        return NULL;
    }
    return list;
}

static bool check_keys(struct translation *translation, const struct json *object, const char *const *known) {
    const struct json_member *unknown = keys_find_unknown(object, known, translation->error);
    if (unknown) {
        fail_here(translation, UNKNOWN_KEY_CODE, NULL);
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
        !read_string(&description, translation, &choices->items[index], "description", true)) {
        return false;
    }
    option->value = description.data ? json_of_string(description) : (struct json){.type = JSON_NULL};
    const struct json *value = json_get(&choices->items[index], "value");
    if (json_is(value, JSON_TRUE) || json_is(value, JSON_FALSE)) {
        option->name = value->type == JSON_TRUE ? STR("true") : STR("false");
    } else if (!json_is(value, JSON_STRING)) {
        return fail_here(translation, fault_expected(translation->error, "a string or a boolean", value), "value");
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
        return fail_here(translation, "value_error", "choices");
    }
    *criteria = json_of_members(options, choices->count);
    return true;
}

// A level becomes "label" or "label: description".
static bool read_level(struct json *out, struct translation *translation, const struct json *level) {
    const struct json *number = json_is(json_get(level, "label"), JSON_NUMBER) ? json_get(level, "label") : NULL;
    struct str label = {0};
    struct str description;
    if (!check_keys(translation, level, (const char *const[]){"label", "description", NULL}) ||
        (!number && !read_string(&label, translation, level, "label", false)) ||
        !read_string(&description, translation, level, "description", true)) {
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
    return make_string(out, translation, &text);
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
    if (!read_string(&type, translation, question, "type", false) ||
        !read_string(&name, translation, question, "name", true)) {
        return false;
    }
    const bool is_predicate = str_is(type, "predicate");
    if (!is_predicate && !str_is(type, "choice") && !str_is(type, "score")) {
        error_set(translation->error, ERROR_INVALID, "A question's type must be predicate, choice or score");
        return fail_here(translation, "union_tag_invalid", "type");
    }
    struct json_member members[] = {{STR("type"), json_of_string(is_predicate ? STR("noul") : type)},
                                    {.name = STR("instructions")},
                                    {.name = STR("criteria")}};
    const char *list = is_predicate ? NULL : str_is(type, "choice") ? "choices" : "levels";
    return check_keys(translation, question, (const char *const[]){"type", "name", "instructions", list, NULL}) &&
           read_content(&members[1].value, translation, question, "instructions", IMAGES_REFUSED) &&
           (is_predicate ||
            (str_is(type, "choice") ? read_choices : read_levels)(&members[2].value, translation, question)) &&
           make_object(out, translation, members, COUNT_OF(members));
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

// The body's other fields are kept, since they include `model` and model-specific keys.
bool openai_read(struct request *request, const struct json *body, struct arena *arena, struct error *error) {
    if (body->type != JSON_OBJECT) {
        error->code = fault_expected(error, "an object with \"input\" and \"questions\"", body);
        return false;
    }
    struct translation translation = {.arena = arena, .error = error};
    struct json_member members[] = {{.name = STR("state")}, {.name = STR("questions")}};
    if (!read_input(&members[0].value, &translation, body) || !read_questions(&members[1].value, &translation, body) ||
        !keys_check_body(body, (const char *const[]){"input", "questions", NULL}, error)) {
        return false;
    }
    request->fields = json_with_members(body, members, COUNT_OF(members), arena);
    if (!(request->fields || FAIL_MEMORY(error)) || !protocol_read_standard(request, arena, error)) {
        openai_blame(request, error);
        return false;
    }
    return true;
}

// Paths deep inside the translation do not exist in the body, so an error names only the input or the question.
void openai_blame(const struct request *request, struct error *error) {
    if (error->path_depth > 0 && str_is(error->path[0].name, "state")) {
        error->path[0].name = STR("input");
        error->path_depth = 1;
    } else if (error->path_depth > 1 && str_is(error->path[0].name, "questions")) {
        const struct json *questions = json_get(request->fields, "questions");
        size_t index = 0;
        while (index < questions->count && !str_equal(questions->members[index].name, error->path[1].name)) {
            index++;
        }
        error->path[1] = (struct error_step){.index = index};
        error->path_depth = 2;
    }
}

// ---- Responses

static void print_error_with(struct bytes *out, int status, const char *code, const char *message, struct str param) {
    bytes_append(out, STR("{\"error\":{\"message\":"));
    json_print_string(out, str_of(message));
    bytes_printf(out, ",\"type\":\"%s\",\"param\":", status < 500 ? "invalid_request_error" : "server_error");
    if (param.size > 0) {
        json_print_string(out, param);
    } else {
        bytes_append(out, STR("null"));
    }
    bytes_printf(out, ",\"code\":\"%s\"}}", code);
}

void openai_print_error(struct bytes *out, int status, const char *code, const char *message) {
    print_error_with(out, status, status == 401 ? "invalid_api_key" : code, message, STR(""));
}

// "param" is a path such as questions[2].choices[0].value.
static int print_validation_error(struct bytes *out, const struct error *error) {
    struct bytes param = {0};
    for (size_t i = 0; i < error->path_depth; i++) {
        if (error->path[i].name.data) {
            bytes_append(&param, i > 0 ? STR(".") : STR(""));
            bytes_append(&param, error->path[i].name);
        } else {
            bytes_printf(&param, "[%zu]", error->path[i].index);
        }
    }
    print_error_with(out, 400, protocol_error_type_of(error), error->message, bytes_str(&param));
    bytes_free(&param);
    return 400;
}

// Uses OpenAI's own statuses and codes wherever OpenAI's clients act on them.
static int print_error(struct bytes *out, const struct outcome *outcome) {
    const struct error *error = outcome->error;
    if (error->kind == ERROR_INVALID) {
        return print_validation_error(out, error);
    }
    if (error->kind == ERROR_USAGE && !outcome->model && outcome->request->model.data) {
        print_error_with(out, 404, "model_not_found", error->message, STR("model"));
        return 404;
    }
    const int status = protocol_status_of(error);
    openai_print_error(out, status,
                       error->kind == ERROR_TOO_MANY_TOKENS ? "context_length_exceeded" : protocol_error_type_of(error),
                       error->message);
    return status;
}

static void print_probabilities(struct bytes *out, const struct distribution *p, const struct json *choices,
                                const struct json *levels) {
    for (size_t i = 0; i < p->count; i++) {
        bytes_append(out, i == 0 ? STR(",\"probabilities\":[{\"value\":") : STR("},{\"value\":"));
        if (choices) {
            json_print(out, json_get(&choices->items[i], "value"));
        } else {
            bytes_printf(out, "%zu,\"label\":", i);
            const struct json *label = json_get(&levels->items[i], "label");
            const struct str quote = label->type == JSON_NUMBER ? STR("\"") : STR(""); // clients expect a string
            bytes_append(out, quote);
            json_print_python(out, label);
            bytes_append(out, quote);
        }
        print_number_after(out, STR(",\"probability\":"), p->values[i]);
    }
    bytes_append(out, STR("}]"));
}

// `sent` is the question as the body has it.
static void print_answer(struct bytes *out, const struct json *sent, const struct question *question,
                         const struct answers *answers, const struct answer *answer) {
    bytes_append(out, STR("{\"type\":"));
    json_print(out, json_get(sent, "type"));
    bytes_append(out, STR(",\"name\":"));
    json_print(out, json_get(sent, "name"));
    struct distribution p;
    distribution_round(&p, answer->probabilities, question->option_count);
    if (question->kind == QUESTION_NOUL) {
        print_number_after(out, STR(",\"probability\":"), p.values[1]);
    } else if (question->kind == QUESTION_CHOICE) {
        const struct json *choices = json_get(sent, "choices");
        bytes_append(out, STR(",\"choice\":"));
        json_print(out, json_get(&choices->items[p.top], "value"));
        print_number_after(out, STR(",\"confidence\":"), choice_confidence(&p));
        print_probabilities(out, &p, choices, NULL);
    } else {
        print_number_after(out, STR(",\"score\":"), expected_level(&p));
        print_number_after(out, STR(",\"confidence\":"), score_confidence(&p));
        print_probabilities(out, &p, NULL, json_get(sent, "levels"));
    }
    print_own_truncation(out, answer);
    if (answers->has_calibration) {
        bytes_append(out, answer->is_calibrated ? STR(",\"x_calibrated\":true") : STR(",\"x_calibrated\":false"));
    }
    if (answers->has_review) {
        bytes_append(out, answer->needs_review ? STR(",\"x_review\":true") : STR(",\"x_review\":false"));
    }
    bytes_append_char(out, '}');
    print_extras(out, answer->extras);
}

int openai_print(struct bytes *out, const struct json *body, const struct outcome *outcome) {
    if (outcome->error) {
        return print_error(out, outcome);
    }
    const struct request *request = outcome->request;
    const struct json *sent = json_get(body, "questions");
    bytes_append(out, STR("{\"model\":"));
    json_print_string(out, str_of(outcome->model));
    for (size_t i = 0; i < request->question_count; i++) {
        bytes_append(out, i == 0 ? STR(",\"answers\":[") : STR(","));
        print_answer(out, &sent->items[i], &request->questions[i], outcome->answers, &outcome->answers->items[i]);
    }
    // No cached tokens are reported, since a response never depends on the cache.
    const size_t tokens = outcome->answers->input_tokens;
    bytes_printf(out,
                 "],\"usage\":{\"input_tokens\":%zu,\"input_tokens_details\":{\"cached_tokens\":0,"
                 "\"cache_write_tokens\":0},\"output_tokens\":0,\"output_tokens_details\":{\"reasoning_tokens\":0},"
                 "\"total_tokens\":%zu}",
                 tokens, tokens);
    print_scaled_images(out, outcome->answers);
    bytes_append_char(out, '}');
    print_extras(out, outcome->answers->extras);
    return 200;
}
