#include "tokenizer/regex_syntax.h"

#include "base/numbers.h"
#include "tokenizer/unicode.h"

struct translation {
    struct bytes *out;
    struct str rest;
    bool in_class;
};

static bool is_one_of(char character, const char *choices) {
    return character && strchr(choices, character);
}

static size_t span_of(struct str text, size_t at, const char *choices) {
    while (at < text.size && is_one_of(text.data[at], choices)) {
        at++;
    }
    return at;
}

// Each of the functions below returns how many bytes it has translated, or 0 to refuse them.
static size_t copy(struct translation *translation, size_t size) {
    bytes_append(translation->out, (struct str){translation->rest.data, size});
    return size;
}

// A class of `property` (which may be empty) and `set`, or the same members for the class that is open.
static bool print_members(struct translation *translation, const char *property, struct character_set set,
                          bool negated) {
    struct bytes *out = translation->out;
    bytes_printf(out, "%s%s", translation->in_class ? "" : negated ? "[^" : "[", property);
    for (size_t i = 0; i < set.count; i++) {
        bytes_printf(out, "\\x{%X}-\\x{%X}", set.ranges[i].first, set.ranges[i].last);
    }
    bytes_append(out, translation->in_class ? STR("") : STR("]"));
    return !(translation->in_class && negated);
}

static size_t translate_property(struct translation *translation) {
    const struct str rest = translation->rest;
    const size_t close = span_of(rest, 3, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_");
    if (close >= rest.size || rest.data[2] != '{' || rest.data[close] != '}') {
        return 0;
    }
    const struct str name = {rest.data + 3, close - 3};
    if (name.size == 1 && is_one_of(name.data[0], "LMN")) {
        const char property[] = {'\\', 'p', '{', name.data[0], '}', '\0'};
        const enum character_class class = str_is(name, "L")   ? CLASS_LETTER
                                           : str_is(name, "M") ? CLASS_MARK
                                                               : CLASS_NUMBER;
        return print_members(translation, property, unicode_recent(class), rest.data[1] == 'P') ? close + 1 : 0;
    }
    // To PCRE2 a script's bare name also takes in the characters that it shares with others.
    const bool script = name.size > 2 || str_is(name, "Yi");
    bytes_printf(translation->out, "\\%c{%s%.*s}", rest.data[1], script ? "sc:" : "", (int)name.size, name.data);
    return close + 1;
}

static size_t translate_escape(struct translation *translation) {
    const struct str rest = translation->rest;
    const char *letter = rest.size > 1 ? rest.data + 1 : "";
    if (is_one_of(*letter, "sS")) { // PCRE2's \s also has U+180E
        return print_members(translation, "", unicode_spaces(), *letter == 'S') ? 2 : 0;
    }
    if (is_one_of(*letter, "pP")) {
        return translate_property(translation);
    }
    if (*letter == 'u' && span_of(rest, 2, "0123456789abcdefABCDEF") >= 6) {
        bytes_printf(translation->out, "\\x{%.4s}", rest.data + 2);
        return 6;
    }
    if (str_starts_with(rest, "\\x{")) {
        const size_t close = span_of(rest, 3, "0123456789abcdefABCDEF");
        return close < rest.size && rest.data[close] == '}' ? copy(translation, close + 1) : 0;
    }
    return is_one_of(*letter, "dDfnrtAz !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~") ? copy(translation, 2) : 0;
}

// Only plain ASCII, and no pair of letters that one character folds to: Oniguruma matches ss with a sharp s.
static size_t translate_caseless_group(struct translation *translation) {
    static const char *const folded_pairs[] = {"ss", "st", "ff", "fi", "fl"};
    const struct str rest = translation->rest;
    const size_t close = span_of(rest, strlen("(?i:"), "abcdefghijklmnopqrstuvwxyz'|");
    for (size_t i = 0; i < COUNT_OF(folded_pairs); i++) {
        if (memmem(rest.data, close, folded_pairs[i], 2)) {
            return 0;
        }
    }
    return close < rest.size && rest.data[close] == ')' ? copy(translation, close + 1) : 0;
}

static size_t translate_group(struct translation *translation) {
    static const char *const openings[] = {"(?:", "(?=", "(?!", "(?>", "(?<=", "(?<!"};
    const struct str rest = translation->rest;
    for (size_t i = 0; i < COUNT_OF(openings); i++) {
        if (str_starts_with(rest, openings[i])) {
            return copy(translation, strlen(openings[i]));
        }
    }
    if (str_starts_with(rest, "(?i:")) {
        return translate_caseless_group(translation);
    }
    return str_starts_with(rest, "(?") || str_starts_with(rest, "(*") ? 0 : copy(translation, 1);
}

// To Oniguruma {,n} is a count, {n,m}+ is not possessive, and {n}? is not lazy.
static size_t translate_count(struct translation *translation) {
    const struct str rest = translation->rest;
    const size_t close = span_of(rest, 1, "0123456789,");
    if (close == 1 || close == rest.size || rest.data[1] == ',' || rest.data[close] != '}') {
        return 0;
    }
    const char *refused_suffixes = memchr(rest.data, ',', close) ? "+" : "+?";
    return span_of(rest, close + 1, refused_suffixes) == close + 1 ? copy(translation, close + 1) : 0;
}

static size_t translate_next(struct translation *translation) {
    const struct str rest = translation->rest;
    const char first = rest.data[0];
    if (first == '\\') {
        return translate_escape(translation);
    }
    if (translation->in_class) {
        translation->in_class = first != ']';
        return first == '[' || str_starts_with(rest, "&&") ? 0 : copy(translation, 1);
    }
    if (first == '[') {
        translation->in_class = true;
        const size_t size = str_starts_with(rest, "[^") ? 2 : 1;
        return span_of(rest, size, "]") == size ? copy(translation, size) : 0;
    }
    return first == '('   ? translate_group(translation)
           : first == '{' ? translate_count(translation)
                          : copy(translation, 1);
}

bool regex_translate(struct bytes *out, struct str pattern, struct error *error) {
    struct translation translation = {.out = out, .rest = pattern};
    while (translation.rest.size) {
        const struct str rest = translation.rest;
        const size_t size = translate_next(&translation);
        if (size == 0) {
            return FAIL(error, ERROR_FILE, "the Regex syntax at \"%.*s\" is not supported",
                        (int)min_size(rest.size, 16), rest.data);
        }
        translation.rest = (struct str){rest.data + size, rest.size - size};
    }
    return !out->failed || FAIL_MEMORY(error);
}
