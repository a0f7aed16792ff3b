#include "dataset/answer.h"

static bool read_probability(double *probability, const struct json *value) {
    return json_number(probability, value) && *probability >= 0 && *probability <= 1;
}

bool answer_read(double *probabilities, const struct json *response, const struct question *question) {
    const struct json *answer = json_find(json_get(response, "answers"), question->id);
    if (question->kind == QUESTION_NOUL) {
        const bool ok = read_probability(&probabilities[1], json_get(answer, "noul"));
        probabilities[0] = ok ? 1 - probabilities[1] : 0;
        return ok;
    }
    const struct json *given = json_get(answer, "probabilities");
    bool ok = json_is(given, JSON_OBJECT) && given->count == question->option_count;
    for (size_t i = 0; ok && i < question->option_count; i++) {
        const struct str name = question->options[i].name;
        const bool is_in_place = str_equal(given->members[i].name, name);
        ok = read_probability(&probabilities[i], is_in_place ? &given->members[i].value : json_find(given, name));
    }
    return ok;
}

struct str answer_name(const struct question *question, size_t option) {
    const struct question_option *named = &question->options[option];
    if (question->kind == QUESTION_NOUL) {
        return option ? STR("yes") : STR("no");
    }
    return question->kind == QUESTION_SCORE && json_is(named->description, JSON_STRING)
               ? json_string(named->description)
               : named->name;
}
