#include "models/vela/state.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "template/python_text.h"
#include "json/print.h"

enum { MAX_STATE_SIZE = 8 << 20, MAX_EMBEDDED_VALUES = 1 << 20 };

const char *const role_names[ROLE_COUNT] = {"user", "context", "answer"};

// Returns ROLE_COUNT for an unknown key.
static enum role role_of_key(struct str key, bool (*equals)(struct str text, const char *name)) {
    static const struct {
        const char *key;
        enum role role;
    } keys[] = {
        {"request", ROLE_USER},    {"user", ROLE_USER},
        {"prompt", ROLE_USER},     {"source", ROLE_CONTEXT},
        {"context", ROLE_CONTEXT}, {"document", ROLE_CONTEXT},
        {"tools", ROLE_CONTEXT},   {"previous_answer", ROLE_CONTEXT},
        {"answer", ROLE_ANSWER},   {"response", ROLE_ANSWER},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (equals(key, keys[i].key)) {
            return keys[i].role;
        }
    }
    return ROLE_COUNT;
}

void append_text_of(struct bytes *out, const struct json *value) {
    if (json_is(value, JSON_STRING)) {
        bytes_append(out, json_string(value));
    } else if (value) {
        json_print_sorted(out, value, JSON_COMPACT);
    }
}

static bool write_part(struct state *state, enum role role, const struct json *object, const struct json *turns,
                       struct arena *arena) {
    size_t count = 0;
    bool has_unknown_key = false;
    for (size_t i = 0; i < object->count; i++) {
        const enum role known = role_of_key(object->members[i].name, str_is_any_case);
        has_unknown_key |= known == ROLE_COUNT && role == ROLE_CONTEXT;
        count += known == role;
    }
    struct state_part *part = &state->parts[role];
    struct bytes text = {0};
    for (const struct json_member *member = object->members; member < object->members + object->count; member++) {
        const enum role known = role_of_key(member->name, str_is_any_case);
        if ((known == ROLE_COUNT ? ROLE_CONTEXT : known) != role) {
            continue;
        }
        if (count > 1 || has_unknown_key) {
            bytes_append(&text, part->is_present ? STR("\n\n") : STR(""));
            bytes_append(&text, member->name);
            bytes_append(&text, STR(":\n"));
        }
        const size_t start = text.size;
        append_text_of(&text, &member->value);
        state->fields[state->field_count++] = (struct field){member->name, role, start, text.size};
        part->turns_end = &member->value == turns ? text.size : part->turns_end;
        part->is_present = true;
    }
    part->text = bytes_move_to_arena(&text, arena);
    return part->text.data;
}

static int compare_fields(const void *left, const void *right) {
    return str_compare(((const struct field *)left)->name, ((const struct field *)right)->name);
}

bool state_read(struct state *state, const struct json *value, struct arena *arena, struct error *error) {
    const struct str stripped = python_strip(json_string(value));
    if (str_starts_with(stripped, "{")) {
        const struct json *spelled = json_parse(stripped, (struct json_rules){MAX_EMBEDDED_VALUES, true}, arena, error);
        if (!spelled && error->kind == ERROR_MEMORY) {
            return false;
        }
        value = spelled ? spelled : value;
    }
    const struct json whole = {JSON_OBJECT, 1, .members = &(struct json_member){STR("request"), *value}};
    const struct json *object = value->type == JSON_OBJECT && value->count > 0 ? value : &whole;
    *state = (struct state){.fields = ARENA_NEW(arena, struct field, object->count)};
    const struct json *turns = value->type == JSON_ARRAY ? &whole.members->value : truncation_turns_of(value);
    size_t size = 0;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (!state->fields || !write_part(state, role, object, turns, arena)) {
            return FAIL_MEMORY(error);
        }
        size += state->parts[role].text.size;
    }
    qsort(state->fields, state->field_count, sizeof *state->fields, compare_fields);
    return size <= MAX_STATE_SIZE ||
           FAIL(error, ERROR_TOO_MANY_TOKENS,
                "The state's text has %zu bytes, over this model's limit of %d. Send it in pieces.", size,
                MAX_STATE_SIZE);
}

static bool refuse_name(const struct state *state, struct str name, struct error *error) {
    enum { MOST_SHOWN = 6 };
    struct bytes names = {0};
    for (size_t i = 0; i < min_size(state->field_count, MOST_SHOWN); i++) {
        bytes_printf(&names, "%s%.*s", i ? ", " : "", STR_SHOWN(state->fields[i].name));
    }
    bytes_append(&names, state->field_count > MOST_SHOWN ? STR(", ...; parts:") : STR("; parts:"));
    for (enum role role = 0, shown = 0; role < ROLE_COUNT; role++) {
        if (state->parts[role].is_present) {
            bytes_printf(&names, "%s %s", shown++ ? "," : "", role_names[role]);
        }
    }
    error_set(error, ERROR_INVALID, "\"%.*s\" is not a field or a part of the state (fields: %s)", STR_SHOWN(name),
              bytes_str(&names).data);
    bytes_free(&names);
    return false;
}

static bool add_name(struct target *target, const struct state *state, const struct json *name, struct error *error) {
    if (name->type != JSON_STRING) {
        return FAIL(error, ERROR_INVALID, "over must be a state key, a part's name or a list of them");
    }
    const struct field sought = {.name = json_string(name)};
    target->field = bsearch(&sought, state->fields, state->field_count, sizeof sought, compare_fields);
    const enum role role = target->field ? target->field->role : role_of_key(sought.name, str_is);
    if (role == ROLE_COUNT || !state->parts[role].is_present) {
        return refuse_name(state, sought.name, error);
    }
    target->has[role] = true;
    return true;
}

static void add_default(struct target *target, const struct state *state, bool is_span) {
    static const enum role preferred[ROLE_COUNT] = {ROLE_ANSWER, ROLE_USER, ROLE_CONTEXT};
    for (size_t i = 0; i < ROLE_COUNT; i++) {
        target->has[preferred[i]] = state->parts[preferred[i]].is_present;
        if (is_span && target->has[preferred[i]]) {
            return;
        }
    }
}

bool state_find_target(struct target *target, const struct state *state, const struct question *question,
                       struct error *error) {
    const struct json *over = json_get_set(question->fields, "over");
    *target = (struct target){.first = ROLE_COUNT};
    bool ok = true;
    if (json_is(over, JSON_ARRAY)) {
        ok = over->count > 0 || FAIL(error, ERROR_INVALID, "over must not be empty");
        for (size_t i = 0; ok && i < over->count; i++) {
            ok = add_name(target, state, &over->items[i], error);
        }
        target->field = NULL;
    } else if (over) {
        ok = add_name(target, state, over, error);
    } else {
        add_default(target, state, question->kind == QUESTION_SPAN);
    }
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (target->has[role]) {
            target->first = target->first < role ? target->first : role;
            target->last = role;
        }
    }
    if (ok && question->kind == QUESTION_SPAN && target->first != target->last) {
        ok = FAIL(error, ERROR_INVALID, "A span question reads one part of the state; ask one for each");
    }
    return ok || question_blame(question, "over", error);
}
