#include "models/trained/matching.h"

#include "base/bytes.h"
#include "json/json.h"

enum { OPTIONS_LISTED = 8, LIST_SIZE = 500 };

// In ascending order.
enum likeness { UNLIKE, LIKE_IF_UNWORDED, ALIKE };

static bool is_blank(const struct json *text) {
    return !text || (text->type == JSON_STRING && str_trim(json_string(text)).size == 0);
}

static bool is_same_value(const struct json *a, const struct json *b) {
    bool same = a->type == b->type && a->count == b->count;
    if (a->type == JSON_STRING || a->type == JSON_NUMBER) {
        return same && str_equal((struct str){a->text, a->count}, (struct str){b->text, b->count});
    }
    for (size_t i = 0; same && a->type == JSON_ARRAY && i < a->count; i++) {
        same = is_same_value(&a->items[i], &b->items[i]);
    }
    for (size_t i = 0; same && a->type == JSON_OBJECT && i < a->count; i++) {
        same = str_equal(a->members[i].name, b->members[i].name) &&
               is_same_value(&a->members[i].value, &b->members[i].value);
    }
    return same;
}

static enum likeness compare_wording(const struct json *a, const struct json *b) {
    if (is_blank(a) || is_blank(b)) {
        return is_blank(a) && is_blank(b) ? ALIKE : LIKE_IF_UNWORDED;
    }
    const bool are_strings = a->type == JSON_STRING && b->type == JSON_STRING;
    return (are_strings ? str_equal(str_trim(json_string(a)), str_trim(json_string(b))) : is_same_value(a, b)) ? ALIKE
                                                                                                               : UNLIKE;
}

// A level is named by its place, so its description tells which one it is. Returns the option count for none.
static size_t find_option(const struct question *known, const struct question_option *option, size_t first,
                          const bool *is_taken) {
    for (size_t i = 0; i < known->option_count; i++) {
        const size_t place = (first + i) % known->option_count;
        if (!is_taken[place] && (known->kind == QUESTION_SCORE
                                     ? compare_wording(known->options[place].description, option->description) == ALIKE
                                     : str_equal(known->options[place].name, option->name))) {
            return place;
        }
    }
    return known->option_count;
}

static enum likeness compare(uint8_t *places, const struct question *known, const struct question *asked) {
    if (known->kind != asked->kind || known->option_count != asked->option_count) {
        return UNLIKE;
    }
    enum likeness least = compare_wording(known->instructions, asked->instructions);
    bool is_taken[QUESTION_MAX_OPTIONS] = {0};
    for (size_t i = 0; least != UNLIKE && i < asked->option_count; i++) {
        const size_t place = find_option(known, &asked->options[i], i, is_taken);
        if (place == known->option_count) {
            return UNLIKE;
        }
        is_taken[place] = true;
        places[i] = (uint8_t)place;
        const enum likeness own = compare_wording(known->options[place].description, asked->options[i].description);
        least = own < least ? own : least;
    }
    return least == ALIKE || known->kind == QUESTION_CHOICE ? least : UNLIKE;
}

static void append_shown(struct bytes *out, const char *before, struct str text) {
    bytes_printf(out, "%s\"%.*s\"", before, STR_SHOWN(text));
}

static void append_question(struct bytes *out, const struct question *question) {
    append_shown(out, "", question->id);
    bytes_printf(out, ", a %s", question_kind_name(question->kind));
    if (json_is(question->instructions, JSON_STRING)) {
        append_shown(out, " ", json_string(question->instructions));
    }
    for (size_t i = 0; question->kind != QUESTION_NOUL && i < question->option_count; i++) {
        if (i == OPTIONS_LISTED || (i > 0 && out->size > LIST_SIZE)) {
            bytes_printf(out, " and %zu more", question->option_count - i);
            break;
        }
        const struct question_option *option = &question->options[i];
        append_shown(out, i ? ", " : " of ",
                     question->kind == QUESTION_SCORE ? json_string(option->description) : option->name);
    }
}

static bool refuse(const struct request *trained, const struct question *asked, bool is_ambiguous,
                   struct error *error) {
    struct bytes list = {0};
    size_t listed = 0;
    for (; listed < trained->question_count && list.size < LIST_SIZE; listed++) {
        bytes_append(&list, listed ? STR("; ") : STR(""));
        append_question(&list, &trained->questions[listed]);
    }
    if (listed < trained->question_count) {
        bytes_printf(&list, "; and %zu more", trained->question_count - listed);
    }
    error_set(error, ERROR_INVALID, "%s. Copy a question from \"x_questions\" in the list of models. It knows %s",
              is_ambiguous ? "This could be more than one of the questions that the model was trained for"
                           : "The model was not trained for a question with this type, wording and options",
              bytes_str(&list).data);
    bytes_free(&list);
    error_at_name(error, STR("questions"));
    error_at_name(error, asked->id);
    return false;
}

bool question_match_find(struct question_match *match, const struct request *trained, const struct question *asked,
                         struct error *error) {
    enum likeness best = UNLIKE;
    size_t best_count = 0;
    for (size_t i = 0; i < trained->question_count; i++) {
        struct question_match candidate = {.question = i};
        const enum likeness likeness = compare(candidate.places, &trained->questions[i], asked);
        // Nothing but the id can tell apart questions that are equally like the asked one.
        if (likeness == ALIKE && str_equal(trained->questions[i].id, asked->id)) {
            *match = candidate;
            return true;
        }
        if (likeness > best) {
            *match = candidate;
            best = likeness;
            best_count = 0;
        }
        best_count += likeness == best;
    }
    return (best != UNLIKE && best_count == 1) || refuse(trained, asked, best != UNLIKE, error);
}
