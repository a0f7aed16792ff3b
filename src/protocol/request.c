#include "protocol/request.h"

#include "protocol/faults.h"
#include "protocol/images.h"
#include "protocol/keys.h"
#include "json/build.h"
#include "json/print.h"

#define TEXT_TYPES "a string, an object or an array"

enum {
    SET_MAX_ID_SIZE = 256,     // a response repeats the id for each label
    SPAN_MAX_LABEL_SIZE = 256, // and the label for each span
};

enum unknown_keys { UNKNOWN_KEYS_REFUSED, UNKNOWN_KEYS_DROPPED };

static bool at_question(struct error *error, const char *code, const struct question *question, const char *field) {
    fault_at_question(error, code, question->id);
    error_at_name(error, str_of(question_kind_name(question->kind)));
    if (field) {
        error_at_name(error, str_of(field));
    }
    return false;
}

static bool is_text(const struct json *value) {
    return json_is(value, JSON_STRING) || json_is(value, JSON_OBJECT) || json_is(value, JSON_ARRAY);
}

static bool read_description(struct question_option *option, const struct json_member *member,
                             const struct question *question, struct error *error) {
    if (is_text(&member->value)) {
        option->description = &member->value;
    } else if (member->value.type != JSON_NULL) {
        at_question(error, fault_expected(error, "null, " TEXT_TYPES, &member->value), question, "criteria");
        error_at_name(error, member->name);
        return false;
    }
    return true;
}

static struct question_option *add_options(struct question *question, size_t count, struct arena *arena) {
    struct question_option *options = ARENA_NEW(arena, struct question_option, count);
    question->options = options;
    question->option_count = count;
    return options;
}

// Reads options from an array of names. For an object, the parser has already refused repeated names.
static bool read_option_names(struct question_option *options, const struct json *criteria,
                              const struct question *question, struct error *error) {
    struct str sorted[QUESTION_MAX_OPTIONS];
    for (size_t i = 0; i < criteria->count; i++) {
        if (criteria->items[i].type != JSON_STRING) {
            at_question(error, fault_expected(error, "an option's name", &criteria->items[i]), question, "criteria");
            error_at_index(error, i);
            return false;
        }
        sorted[i] = options[i].name = json_string(&criteria->items[i]);
    }
    const struct str *repeated = find_repeated_name(sorted, criteria->count);
    if (repeated) {
        error_set(error, ERROR_INVALID, "The option \"%.*s\" is given twice", STR_SHOWN(*repeated));
        return at_question(error, "value_error", question, "criteria");
    }
    return true;
}

static bool read_choice(struct question *question, const struct json *criteria, struct arena *arena,
                        struct error *error) {
    const char *code = json_is(criteria, JSON_OBJECT) || json_is(criteria, JSON_ARRAY)
                           ? fault_miscounted(error, "option", criteria->count, QUESTION_MAX_OPTIONS)
                           : fault_expected(error, "an object of options and their descriptions", criteria);
    if (code) {
        return at_question(error, code, question, "criteria");
    }
    struct question_option *options = add_options(question, criteria->count, arena);
    if (!options) {
        return FAIL_MEMORY(error);
    }
    if (criteria->type == JSON_ARRAY) {
        return read_option_names(options, criteria, question, error);
    }
    for (size_t i = 0; i < criteria->count; i++) {
        options[i].name = criteria->members[i].name;
        if (!read_description(&options[i], &criteria->members[i], question, error)) {
            return false;
        }
    }
    return true;
}

// Returns the number as a string, spelt as Python spells it, or NULL when out of memory.
static const struct json *spell_number(const struct json *number, struct arena *arena) {
    struct bytes text = {0};
    json_print_python(&text, number);
    const struct str spelt = bytes_move_to_arena(&text, arena);
    struct json *string = spelt.data ? ARENA_NEW(arena, struct json, 1) : NULL;
    if (string) {
        *string = json_of_string(spelt);
    }
    return string;
}

static bool read_score(struct question *question, const struct json *criteria, struct arena *arena,
                       struct error *error) {
    static const char digits[] = "0123456789";
    _Static_assert(QUESTION_MAX_LEVELS < sizeof digits, "a level's name is one digit");
    const char *code = json_is(criteria, JSON_ARRAY)
                           ? fault_miscounted(error, "level", criteria->count, QUESTION_MAX_LEVELS)
                           : fault_expected(error, "an array of levels, lowest first", criteria);
    if (code) {
        return at_question(error, code, question, "criteria");
    }
    struct question_option *levels = add_options(question, criteria->count, arena);
    if (!levels) {
        return FAIL_MEMORY(error);
    }
    for (size_t i = 0; i < criteria->count; i++) {
        const struct json *level = &criteria->items[i];
        if (level->type == JSON_NUMBER && !(level = spell_number(level, arena))) {
            return FAIL_MEMORY(error);
        }
        if (!is_text(level)) {
            at_question(error, fault_expected(error, "a number, " TEXT_TYPES, level), question, "criteria");
            error_at_index(error, i);
            return false;
        }
        levels[i] = (struct question_option){{&digits[i], 1}, level};
    }
    return true;
}

static bool read_sides(struct question_option sides[2], const struct json *criteria, const struct question *question,
                       struct error *error) {
    bool seen[2] = {false, false};
    for (size_t i = 0; i < criteria->count; i++) {
        const struct json_member *member = &criteria->members[i];
        const size_t side = str_is_any_case(member->name, "true");
        const bool is_known = side || str_is_any_case(member->name, "false");
        if (!is_known || seen[side]) {
            if (is_known) {
                error_set(error, ERROR_INVALID, "A noul's criteria take \"true\" and \"false\" once each");
            } else {
                keys_describe_unknown(error, member->name, (const char *const[]){"true", "false", NULL});
            }
            at_question(error, is_known ? "value_error" : UNKNOWN_KEY_CODE, question, "criteria");
            error_at_name(error, member->name);
            return false;
        }
        seen[side] = true;
        if (!read_description(&sides[side], member, question, error)) {
            return false;
        }
    }
    return true;
}

static bool read_noul(struct question *question, const struct json *criteria, struct arena *arena,
                      struct error *error) {
    struct question_option *sides = add_options(question, 2, arena);
    if (!sides) {
        return FAIL_MEMORY(error);
    }
    sides[0].name = STR("false");
    sides[1].name = STR("true");
    if (criteria && criteria->type != JSON_NULL) {
        if (criteria->type != JSON_OBJECT) {
            const char *code = fault_expected(error, "an object with \"true\", \"false\" or both", criteria);
            return at_question(error, code, question, "criteria");
        }
        if (!read_sides(sides, criteria, question, error)) {
            return false;
        }
    }
    // A model either reads "question" as the instructions, or refuses that key by its name.
    const bool has_instructions = question->instructions || json_get_set(question->fields, "question");
    if (!has_instructions && !sides[0].description && !sides[1].description) {
        error_set(error, ERROR_INVALID, "A noul needs instructions, or criteria for \"true\" or \"false\"");
        return at_question(error, "value_error", question, NULL);
    }
    return true;
}

static bool read_kind(struct question *question, struct error *error) {
    const struct json *type = json_get(question->fields, "type");
    const char *code = "union_tag_invalid";
    if (question->id.size == 0) {
        error_set(error, ERROR_INVALID, "A question's id must not be empty");
        code = "too_short";
    } else if (question->fields->type != JSON_OBJECT) {
        code = fault_expected(error, "an object", question->fields);
    } else if (!type) {
        const struct json_member *misspelt = keys_find_misspelt(question->fields, "type");
        if (misspelt || json_get(question->fields, "kind")) {
            const struct str key = misspelt ? misspelt->name : STR("kind");
            keys_describe_unknown(error, key, (const char *const[]){"type", NULL});
            fault_at_question(error, UNKNOWN_KEY_CODE, question->id);
            error_at_name(error, key);
            return false;
        }
        code = fault_expected(error, "\"choice\", \"score\" or \"noul\"", type);
    } else {
        for (question->kind = QUESTION_CHOICE; question->kind <= QUESTION_SPAN; question->kind++) {
            if (str_is(json_string(type), question_kind_name(question->kind))) {
                return true;
            }
        }
        error_set(
            error, ERROR_INVALID,
            "A question's type must be \"choice\", \"score\" or \"noul\"; some models also take \"set\" and \"span\"");
    }
    fault_at_question(error, code, question->id);
    if (strcmp(code, "missing") == 0) {
        error_at_name(error, STR("type"));
    }
    return false;
}

static bool drop_unknown_keys(struct question *question, struct arena *arena, struct error *error) {
    struct json_member *members = ARENA_NEW(arena, struct json_member, question->fields->count);
    struct json *fields = ARENA_NEW(arena, struct json, 1);
    if (!members || !fields) {
        return FAIL_MEMORY(error);
    }
    *fields = json_of_members(members, 0);
    for (size_t i = 0; i < question->fields->count; i++) {
        if (keys_is_read_in_question(question, &question->fields->members[i])) {
            members[fields->count++] = question->fields->members[i];
        }
    }
    question->fields = fields;
    return true;
}

static bool check_span_labels(const struct question *question, struct error *error) {
    for (size_t i = 0; i < question->option_count; i++) {
        if (question->options[i].name.size > SPAN_MAX_LABEL_SIZE) {
            error_set(error, ERROR_INVALID, "A span's label may have at most %d bytes: put the rest in its description",
                      SPAN_MAX_LABEL_SIZE);
            return at_question(error, "too_long", question, "criteria");
        }
    }
    return true;
}

static bool read_question(struct question *question, const struct json_member *member, enum unknown_keys unknown_keys,
                          struct arena *arena, struct error *error) {
    question->id = member->name;
    question->fields = &member->value;
    if (!read_kind(question, error) ||
        !(unknown_keys == UNKNOWN_KEYS_DROPPED ? drop_unknown_keys(question, arena, error)
                                               : keys_check_question(question, error))) {
        return false;
    }
    question->instructions = json_get_set(question->fields, "instructions");
    if (question->instructions && !is_text(question->instructions)) {
        return at_question(error, fault_expected(error, TEXT_TYPES, question->instructions), question, "instructions");
    }
    const struct json *criteria = json_get(question->fields, "criteria");
    switch (question->kind) {
    case QUESTION_CHOICE:
    case QUESTION_SET:
        return read_choice(question, criteria, arena, error);
    case QUESTION_SPAN:
        return read_choice(question, criteria, arena, error) && check_span_labels(question, error);
    case QUESTION_SCORE:
        return read_score(question, criteria, arena, error);
    default:
        return read_noul(question, criteria, arena, error);
    }
}

static bool name_noul(struct str *name, struct str id, struct str label, struct arena *arena) {
    char *text = arena_alloc(arena, id.size + 1 + label.size, 1);
    if (text) {
        memcpy(text, id.data, id.size);
        text[id.size] = '.';
        memcpy(text + id.size + 1, label.size ? label.data : "", label.size);
        *name = (struct str){text, id.size + 1 + label.size};
    }
    return text;
}

// A set is answered with a noul named "<id>.<label>" for each label. Fails if two answers would have one name.
static bool check_label_names(const struct request *request, struct arena *arena, struct error *error) {
    const struct question *const end = request->questions + request->question_count;
    size_t count = 0;
    for (const struct question *question = request->questions; question < end; question++) {
        if (question->kind == QUESTION_SET && question->id.size > SET_MAX_ID_SIZE) {
            error_set(error, ERROR_INVALID, "A set's id may have at most %d bytes", SET_MAX_ID_SIZE);
            return fault_at_question(error, "too_long", question->id);
        }
        count += question->kind == QUESTION_SET ? question->option_count : 0;
    }
    if (count == 0) {
        return true;
    }
    struct arena scratch = {0};
    struct str *names = ARENA_NEW(&scratch, struct str, count + request->question_count);
    bool ok = names != NULL;
    count = 0;
    for (const struct question *question = request->questions; ok && question < end; question++) {
        names[count++] = question->id;
        for (size_t i = 0; ok && question->kind == QUESTION_SET && i < question->option_count; i++) {
            ok = name_noul(&names[count++], question->id, question->options[i].name, &scratch);
        }
    }
    const struct str *repeated = ok ? find_repeated_name(names, count) : NULL;
    const struct str name = repeated ? (struct str){arena_copy(arena, *repeated), repeated->size} : STR("");
    arena_free(&scratch);
    if (!ok || !name.data) {
        return FAIL_MEMORY(error);
    }
    if (repeated) {
        error_set(error, ERROR_INVALID, "\"%.*s\" collides with the noul that answers a set's label; rename one",
                  STR_SHOWN(name));
        return fault_at_question(error, "value_error", name);
    }
    return true;
}

static bool read_questions(struct request *request, const struct json *members, enum unknown_keys unknown_keys,
                           struct arena *arena, struct error *error) {
    const char *code = json_is(members, JSON_OBJECT)
                           ? fault_miscounted(error, "question", members->count, REQUEST_MAX_QUESTIONS)
                           : fault_expected(error, "an object of questions by their ids", members);
    if (code) {
        return fault_at_field(error, code, "questions");
    }
    struct question *questions = ARENA_NEW(arena, struct question, members->count);
    if (!questions) {
        return FAIL_MEMORY(error);
    }
    request->questions = questions;
    request->question_count = members->count;
    for (size_t i = 0; i < members->count; i++) {
        if (!read_question(&questions[i], &members->members[i], unknown_keys, arena, error)) {
            return false;
        }
    }
    return check_label_names(request, arena, error);
}

bool protocol_read_standard(struct request *request, struct arena *arena, struct error *error) {
    const struct json *fields = request->fields;
    if (fields->type != JSON_OBJECT) {
        error->code = fault_expected(error, "an object with \"state\" and \"questions\"", fields);
        return false;
    }
    const struct json *model = json_get_set(fields, "model");
    if (model && model->type != JSON_STRING) {
        return fault_at_field(error, fault_expected(error, "a string", model), "model");
    }
    if (model) {
        request->model = json_string(model);
    }
    request->state = json_get(fields, "state");
    if (!json_get_set(fields, "state") && images_are_listed(fields)) {
        request->state = &images_empty_state;
    }
    if (!is_text(request->state)) {
        return fault_at_field(error, fault_expected(error, TEXT_TYPES, request->state), "state");
    }
    return read_questions(request, json_get(fields, "questions"), UNKNOWN_KEYS_REFUSED, arena, error) &&
           images_read(request, arena, error);
}

static bool prefix_place(struct error *error) {
    struct bytes place = {0};
    for (size_t i = 0; i < error->path_depth; i++) {
        if (error->path[i].name.data) {
            bytes_printf(&place, "%s%.*s", i ? "." : "", STR_SHOWN(error->path[i].name));
        } else {
            bytes_printf(&place, ".%zu", error->path[i].index);
        }
    }
    if (place.size) {
        error_prefix(error, "%s", place.data);
    }
    bytes_free(&place);
    return false;
}

static bool read_stored(struct request *request, const struct json *questions, enum unknown_keys unknown_keys,
                        struct arena *arena, struct error *error) {
    const struct json_member member = {STR("questions"), questions ? *questions : (struct json){.type = JSON_NULL}};
    *request = (struct request){.state = &images_empty_state, .fields = json_with_members(NULL, &member, 1, arena)};
    return (request->fields || FAIL_MEMORY(error)) &&
           (read_questions(request, json_get(request->fields, "questions"), unknown_keys, arena, error) ||
            prefix_place(error));
}

bool protocol_read_questions(struct request *request, const struct json *questions, struct arena *arena,
                             struct error *error) {
    return read_stored(request, questions, UNKNOWN_KEYS_REFUSED, arena, error);
}

bool protocol_read_fitted_questions(struct request *request, const struct json *questions, struct arena *arena,
                                    struct error *error) {
    return read_stored(request, questions, UNKNOWN_KEYS_DROPPED, arena, error);
}
