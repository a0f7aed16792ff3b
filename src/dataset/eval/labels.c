#include "dataset/eval/labels.h"

#include "base/numbers.h"
#include "client/client.h"

bool label_split(struct str *id, struct str *column, const char *argument) {
    const char *equals = strchr(argument, '=');
    *id = equals ? (struct str){argument, (size_t)(equals - argument)} : str_of(argument);
    *column = str_of(equals ? equals + 1 : argument);
    return equals != NULL;
}

struct str label_text(const struct json *value) {
    switch (value ? value->type : JSON_NULL) {
    case JSON_NUMBER:
        return (struct str){value->text, value->count};
    case JSON_TRUE:
        return STR("true");
    case JSON_FALSE:
        return STR("false");
    case JSON_ARRAY:
    case JSON_OBJECT:
        return str_of(json_type_name(value));
    default:
        return str_trim(json_string(value));
    }
}

struct str label_without_zero_decimals(struct str text) {
    size_t end = text.size;
    while (end > 0 && text.data[end - 1] == '0') {
        end--;
    }
    const bool has_them =
        end >= 2 && end < text.size && text.size - end < 3 && (text.data[end - 1] == '.' || text.data[end - 1] == ',');
    return has_them ? (struct str){text.data, end - 1} : text;
}

static size_t side_of(struct str label) {
    static const char *const words[] = {"no", "yes", "false", "true", "0", "1", "n", "y", "f", "t"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (str_is_any_case(label, words[i])) {
            return i % 2;
        }
    }
    return NAME_ABSENT;
}

size_t label_option(const struct question *question, struct str label) {
    const struct str number = label_without_zero_decimals(label);
    if (question->kind == QUESTION_NOUL) {
        return side_of(number);
    }
    struct str names[QUESTION_MAX_OPTIONS];
    bool has_numeric_name = false;
    for (size_t i = 0; i < question->option_count; i++) {
        names[i] = answer_name(question, i);
        has_numeric_name |= names[i].size == 1 && names[i].data[0] >= '0' && names[i].data[0] <= '9' &&
                            !str_equal(names[i], question->options[i].name);
    }
    size_t option = names_find(names, question->option_count, label);
    option = option == NAME_ABSENT ? names_find(names, question->option_count, number) : option;
    // Where levels are called "1" to "5", a 0 is a mistake and not an index.
    for (size_t i = 0; option >= question->option_count && !has_numeric_name && i < question->option_count; i++) {
        option = question->kind == QUESTION_SCORE && str_equal(question->options[i].name, number) ? i : option;
    }
    return option;
}
