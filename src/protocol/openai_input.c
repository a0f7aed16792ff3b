#include "protocol/openai_input.h"

#include "base/numbers.h"
#include "protocol/faults.h"
#include "protocol/images.h"
#include "json/build.h"
#include "json/print.h"

// How a content's images are handed to the standard dialect.
enum image_form {
    IMAGES_REFUSED,
    IMAGES_AMONG_STRINGS, // in a state array
    IMAGES_AMONG_PARTS,   // in a message's content
};

void translation_enter(struct translation *translation, const char *field, size_t index) {
    translation->path[translation->depth++] = (struct error_step){.name = str_of(field)};
    translation->path[translation->depth++] = (struct error_step){.index = index};
}

void translation_leave(struct translation *translation) {
    translation->depth -= 2;
}

bool translation_fail(struct translation *translation, const char *code, const char *field) {
    struct error *error = translation->error;
    memcpy(error->path, translation->path, sizeof error->path);
    error->path_depth = translation->depth;
    error->code = code;
    return field && fault_at_field(error, code, field);
}

bool translation_read_string(struct str *text, struct translation *translation, const struct json *object,
                             const char *field, bool is_optional) {
    if (object->type != JSON_OBJECT) {
        return translation_fail(translation, fault_expected(translation->error, "an object", object), NULL);
    }
    const struct json *value = is_optional ? json_get_set(object, field) : json_get(object, field);
    *text = value ? json_string(value) : (struct str){0};
    return json_is(value, JSON_STRING) || (is_optional && !value) ||
           translation_fail(translation, fault_expected(translation->error, "a string", value), field);
}

bool translation_make_object(struct json *out, struct translation *translation, const struct json_member *members,
                             size_t count) {
    const struct json *object = json_with_members(NULL, members, count, translation->arena);
    if (!object) {
        return FAIL_MEMORY(translation->error);
    }
    *out = *object;
    return true;
}

bool translation_make_string(struct json *out, struct translation *translation, struct bytes *text) {
    *out = json_of_string(bytes_move_to_arena(text, translation->arena));
    return out->text || FAIL_MEMORY(translation->error);
}

// {"type": type, type: text}
static bool make_part(struct json *out, struct translation *translation, struct str type, struct str text) {
    const struct json_member members[] = {{STR("type"), json_of_string(type)}, {type, json_of_string(text)}};
    return translation_make_object(out, translation, members, COUNT_OF(members));
}

// The texts and the JSON, a line each.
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
    return translation_make_string(out, translation, &text);
}

static bool is_image(const struct json *part) {
    return str_is(json_string(json_get(part, "type")), "input_image");
}

static bool read_image(struct json *out, struct translation *translation, const struct json *part,
                       enum image_form form) {
    struct str url;
    if (!translation_read_string(&url, translation, part, "image_url", false)) {
        return false;
    }
    if (form == IMAGES_REFUSED) {
        error_set(translation->error, ERROR_INVALID, "Instructions take no image: put it in the input");
        return translation_fail(translation, "value_error", NULL);
    }
    if (!str_starts_with(url, "data:image/")) {
        error_set(translation->error, ERROR_INVALID, "An image must be a data:image/ URL: the server fetches nothing");
        return translation_fail(translation, "value_error", "image_url");
    }
    return make_part(out, translation, STR("image_url"), url);
}

// Gives a string, the JSON that the part holds, or an image_url part.
static bool read_part(struct json *out, struct translation *translation, const struct json *part,
                      enum image_form form) {
    struct str type;
    if (!translation_read_string(&type, translation, part, "type", false)) {
        return false;
    }
    if (is_image(part)) {
        return read_image(out, translation, part, form);
    }
    if (str_is(type, "input_json")) {
        const struct json *data = json_get(part, "data");
        if (!json_is(data, JSON_OBJECT) && !json_is(data, JSON_ARRAY)) {
            return translation_fail(translation, fault_expected(translation->error, "an object or an array", data),
                                    "data");
        }
        *out = *data;
        return true;
    }
    if (!str_is(type, "input_text") && !str_is(type, "output_text") && !str_is(type, "refusal")) {
        error_set(translation->error, ERROR_INVALID,
                  "A part's type must be input_text, input_image, input_json, output_text or refusal");
        return translation_fail(translation, "union_tag_invalid", "type");
    }
    struct str text;
    if (!translation_read_string(&text, translation, part, str_is(type, "refusal") ? "refusal" : "text", false)) {
        return false;
    }
    *out = json_of_string(text);
    return true;
}

// A string stays one, and a lone JSON part outside a conversation stays JSON. Other parts become one text, unless there
// is an image among them.
static bool read_content(struct json *out, struct translation *translation, const struct json *object,
                         const char *field, enum image_form form) {
    const struct json *content = json_get(object, field);
    if (json_is(content, JSON_STRING)) {
        *out = *content;
        return true;
    }
    if (!json_is(content, JSON_ARRAY)) {
        const char *code = fault_expected(translation->error, "a string or an array of parts", content);
        return translation_fail(translation, code, field);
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
    if (!translation_read_string(&role, translation, item, "role", false)) {
        return false;
    }
    if (!str_is(role, "user") && !str_is(role, "assistant") && !str_is(role, "system") && !str_is(role, "developer")) {
        error_set(translation->error, ERROR_INVALID, "A message's role must be user, assistant, system or developer");
        return translation_fail(translation, "value_error", "role");
    }
    struct json_member members[] = {{STR("role"), json_of_string(role)}, {.name = STR("content")}};
    return read_content(&members[1].value, translation, item, "content", IMAGES_AMONG_PARTS) &&
           translation_make_object(out, translation, members, COUNT_OF(members));
}

static bool read_tool_call(struct json *out, struct translation *translation, const struct json *item,
                           const char *arguments_field) {
    struct str id;
    struct str name;
    struct str arguments;
    if (!translation_read_string(&id, translation, item, "call_id", false) ||
        !translation_read_string(&name, translation, item, "name", false) ||
        !translation_read_string(&arguments, translation, item, arguments_field, false)) {
        return false;
    }
    const struct json_member members[] = {{STR("role"), json_of_string(STR("assistant"))},
                                          {STR("call_id"), json_of_string(id)},
                                          {STR("tool"), json_of_string(name)},
                                          {STR("arguments"), json_of_string(arguments)}};
    return translation_make_object(out, translation, members, COUNT_OF(members));
}

static bool read_tool_output(struct json *out, struct translation *translation, const struct json *item) {
    struct str id;
    if (!translation_read_string(&id, translation, item, "call_id", false)) {
        return false;
    }
    struct json_member members[] = {
        {STR("role"), json_of_string(STR("tool"))}, {STR("call_id"), json_of_string(id)}, {.name = STR("content")}};
    return read_content(&members[2].value, translation, item, "output", IMAGES_AMONG_PARTS) &&
           translation_make_object(out, translation, members, COUNT_OF(members));
}

// Other APIs put a message's images beside its content.
static bool check_other_members(struct translation *translation, const struct json *item) {
    static const char *const read[] = {"content", "output", "arguments", "input", NULL};
    for (const struct json_member *member = item->members; member < item->members + item->count; member++) {
        if (!str_is_among(member->name, read) && images_occur_in(&member->value)) {
            error_set(translation->error, ERROR_INVALID, "An image must be an input_image part of the content");
            translation_fail(translation, "value_error", NULL);
            error_at_name(translation->error, member->name);
            return false;
        }
    }
    return true;
}

static bool read_item(struct json *out, struct translation *translation, const struct json *item, bool is_alone) {
    struct str type;
    if (!translation_read_string(&type, translation, item, "type", true) || !check_other_members(translation, item)) {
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
    return translation_fail(translation, "union_tag_invalid", "type");
}

// A lone user message is the state itself. Anything else is a conversation.
bool openai_read_input(struct json *state, struct translation *translation, const struct json *body) {
    const struct json *input = json_get(body, "input");
    if (json_is(input, JSON_STRING)) {
        *state = *input;
        return true;
    }
    if (!json_is(input, JSON_ARRAY)) {
        const char *code = fault_expected(translation->error, "a string or an array of messages", input);
        return translation_fail(translation, code, "input");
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

bool openai_read_instructions(struct json *instructions, struct translation *translation, const struct json *question) {
    return read_content(instructions, translation, question, "instructions", IMAGES_REFUSED);
}
