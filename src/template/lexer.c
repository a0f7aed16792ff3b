#include "template/lexer.h"

#include "base/bytes.h"
#include "base/utf8.h"
#include "template/python_text.h"

struct lexer {
    struct str source;
    size_t at;
    size_t counted; // the bytes whose line feeds are in `line`
    uint32_t line;
    struct bytes lexemes;
    struct arena *arena;
    struct error *error;
};

static uint32_t line_at(struct lexer *lexer) {
    for (; lexer->counted < lexer->at; lexer->counted++) {
        lexer->line += lexer->source.data[lexer->counted] == '\n';
    }
    return lexer->line;
}

static bool refuse(struct lexer *lexer, const char *problem) {
    return FAIL(lexer->error, ERROR_FILE, "line %u: %s", line_at(lexer), problem);
}

static void add_lexeme(struct lexer *lexer, enum lexeme_kind kind, struct str text, struct value number) {
    const struct lexeme lexeme = {kind, line_at(lexer), text, number};
    bytes_append(&lexer->lexemes, (struct str){(const char *)&lexeme, sizeof lexeme});
}

static struct str rest_of(const struct lexer *lexer) {
    return (struct str){lexer->source.data + lexer->at, lexer->source.size - lexer->at};
}

static bool take(struct lexer *lexer, const char *text) {
    const bool matches = str_starts_with(rest_of(lexer), text);
    lexer->at += matches ? strlen(text) : 0;
    return matches;
}

static void skip_spaces(struct lexer *lexer) {
    lexer->at = lexer->source.size - python_skip_spaces(rest_of(lexer)).size;
}

// ---- Inside a tag. The source ends with a NUL, so looking one byte ahead is safe.

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

static bool is_name_character(char character) {
    return is_digit(character) || character == '_' || ((character | 0x20) >= 'a' && (character | 0x20) <= 'z');
}

static int digit_value(char character) {
    const int letter = character | 0x20;
    return is_digit(character) ? character - '0' : letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : 16;
}

// Decodes the escape after a backslash as Python does. An unknown escape keeps its backslash.
static bool read_escape(struct lexer *lexer, struct bytes *out) {
    static const char letters[] = "abfnrtv\\'\"";
    static const char meanings[] = "\a\b\f\n\r\t\v\\'\"";
    const char *text = lexer->source.data;
    const char first = text[lexer->at];
    const char *letter = memchr(letters, first, sizeof letters - 1);
    const bool is_octal = digit_value(first) < 8;
    const size_t most = is_octal ? 3 : first == 'x' ? 2 : first == 'u' ? 4 : first == 'U' ? 8 : 0;
    if (first == 'N' || first & 0x80) {
        return refuse(lexer, "onepass does not support this escape in a string");
    }
    lexer->at += letter || first == '\n' || (most > 0 && !is_octal);
    if (most == 0) {
        bytes_append(out, letter ? (struct str){&meanings[letter - letters], 1} : first == '\n' ? STR("") : STR("\\"));
        return true;
    }
    const int base = is_octal ? 8 : 16;
    uint32_t code_point = 0;
    size_t count = 0;
    for (; count < most && digit_value(text[lexer->at]) < base; count++) {
        code_point = code_point * (uint32_t)base + (uint32_t)digit_value(text[lexer->at++]);
    }
    if ((count < most && !is_octal) || code_point > 0x10FFFF || (code_point >= 0xD800 && code_point <= 0xDFFF)) {
        return refuse(lexer, "an escape in a string is not a character");
    }
    char encoded[4];
    bytes_append(out, (struct str){encoded, utf8_encode(encoded, code_point)});
    return true;
}

static bool read_string(struct lexer *lexer) {
    const char quote = lexer->source.data[lexer->at++];
    const uint32_t line = line_at(lexer);
    struct bytes out = {0};
    bool ok = true;
    while (ok && lexer->at < lexer->source.size && lexer->source.data[lexer->at] != quote) {
        const char character = lexer->source.data[lexer->at++];
        if (character == '\\') {
            ok = read_escape(lexer, &out);
        } else {
            bytes_append_char(&out, character);
        }
    }
    const struct str text = bytes_move_to_arena(&out, lexer->arena);
    if (ok && lexer->at >= lexer->source.size) {
        return FAIL(lexer->error, ERROR_FILE, "line %u: a string has no closing quote", line);
    }
    lexer->at++;
    if (ok) {
        add_lexeme(lexer, LEXEME_STRING, text, value_none());
    }
    return ok && (text.data || FAIL_MEMORY(lexer->error));
}

// Copies digits, without the underscores between them.
static void take_digits(struct lexer *lexer, struct bytes *out) {
    for (const char *text = lexer->source.data;
         is_digit(text[lexer->at]) || (text[lexer->at] == '_' && is_digit(text[lexer->at + 1])); lexer->at++) {
        bytes_append(out, (struct str){text + lexer->at, text[lexer->at] != '_'});
    }
}

static bool read_number(struct lexer *lexer) {
    const char *text = lexer->source.data;
    const size_t start = lexer->at;
    const bool is_attribute = text[start - 1] == '.'; // as in pairs.0.1
    struct bytes digits = {0};
    take_digits(lexer, &digits);
    const size_t whole = digits.size;
    if (!is_attribute && text[lexer->at] == '.' && is_digit(text[lexer->at + 1])) {
        bytes_append_char(&digits, text[lexer->at++]);
        take_digits(lexer, &digits);
    }
    const char *exponent = text + lexer->at;
    const size_t lead = (*exponent | 0x20) != 'e' ? 0 : exponent[1] == '-' || exponent[1] == '+' ? 2 : 1;
    if (!is_attribute && lead > 0 && is_digit(exponent[lead])) {
        bytes_append(&digits, (struct str){exponent, lead});
        lexer->at += lead;
        take_digits(lexer, &digits);
    }
    const struct json json = {JSON_NUMBER, (uint32_t)digits.size, .text = digits.data};
    const bool has_memory = !digits.failed;
    const struct value number = has_memory ? value_of_json(&json, FROM_TEMPLATE) : value_none();
    const bool has_leading_zero = whole == digits.size && text[start] == '0' && number.integer != 0;
    bytes_free(&digits);
    if (number.form == FORM_JSON || has_leading_zero) {
        return refuse(lexer, "an integer must be decimal, and fit 64 bits");
    }
    add_lexeme(lexer, LEXEME_NUMBER, (struct str){text + start, lexer->at - start}, number);
    return has_memory || FAIL_MEMORY(lexer->error);
}

// Takes the end of a tag or a comment, if it comes next, with the white space that it removes.
static bool take_close(struct lexer *lexer, const char *close) {
    const char sign = lexer->source.data[lexer->at];
    const bool is_output = close[0] == '}';
    const bool has_sign = sign == '-' || (sign == '+' && !is_output);
    lexer->at += has_sign;
    if (!take(lexer, close)) {
        lexer->at -= has_sign;
        return false;
    }
    if (sign == '-') {
        skip_spaces(lexer);
    } else if (!has_sign && !is_output) {
        take(lexer, "\n");
    }
    return true;
}

static bool read_tag(struct lexer *lexer, const char *close) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">=", NULL};
    for (size_t brackets = 0;;) {
        skip_spaces(lexer);
        const char *start = lexer->source.data + lexer->at;
        const uint32_t line = line_at(lexer);
        if (brackets == 0 && take_close(lexer, close)) {
            const struct lexeme lexeme = {.kind = LEXEME_CLOSE, .line = line, .text = str_of(close)};
            bytes_append(&lexer->lexemes, (struct str){(const char *)&lexeme, sizeof lexeme});
            return true;
        }
        if (lexer->at == lexer->source.size) {
            return refuse(lexer, "the template ends inside a tag");
        }
        if (*start == '"' || *start == '\'' || is_digit(*start)) {
            if (!(is_digit(*start) ? read_number(lexer) : read_string(lexer))) {
                return false;
            }
            continue;
        }
        size_t size = 0;
        while (is_name_character(start[size])) {
            size++;
        }
        if (size == 0 && !(*start && strchr("+-*/%~<>=.,:|()[]{}", *start)) && !str_starts_with(rest_of(lexer), "!=")) {
            return refuse(lexer, "a character has no meaning inside a tag");
        }
        const bool is_name = size > 0;
        size = is_name ? size : str_is_among((struct str){start, 2}, pairs) ? 2 : 1;
        brackets += strchr("([{", *start) != NULL;
        brackets -= brackets > 0 && strchr(")]}", *start);
        add_lexeme(lexer, is_name ? LEXEME_NAME : LEXEME_OPERATOR, (struct str){start, size}, value_none());
        lexer->at += size;
    }
}

// ---- Between tags

// Adds the text from `start` to the tag that opens at `tag`, less the white space that the tag removes.
static void add_text(struct lexer *lexer, size_t start, size_t tag) {
    const char *source = lexer->source.data;
    size_t end = tag;
    const char sign = (char)(tag < lexer->source.size ? source[tag + 2] : '+');
    if (sign == '-') {
        const struct str kept = python_strip((struct str){source + start, tag - start});
        end = kept.size > 0 ? (size_t)(kept.data + kept.size - source) : start;
    } else if (sign != '+' && source[tag + 1] != '{') {
        size_t line = tag;
        while (line > start && source[line - 1] != '\n') {
            line--;
        }
        const bool starts_line = line == 0 || source[line - 1] == '\n';
        end = starts_line && python_skip_spaces((struct str){source + line, tag - line}).size == 0 ? line : tag;
    }
    if (end > start) {
        add_lexeme(lexer, LEXEME_TEXT, (struct str){source + start, end - start}, value_none());
    }
}

// Moves past the next opening of a tag or a comment, and returns where it starts. Returns the size if there is none.
static size_t find_tag(struct lexer *lexer) {
    const char *text = lexer->source.data;
    for (; lexer->at < lexer->source.size; lexer->at++) {
        const size_t tag = lexer->at;
        if (text[tag] == '{' && text[tag + 1] && strchr("{%#", text[tag + 1])) {
            lexer->at += 2 + (text[tag + 2] == '-' || text[tag + 2] == '+');
            return tag;
        }
    }
    return lexer->source.size;
}

// Takes the rest of a tag that holds only this name.
static bool take_bare_tag(struct lexer *lexer, const char *name) {
    const size_t start = lexer->at;
    skip_spaces(lexer);
    const bool has_name = take(lexer, name);
    skip_spaces(lexer);
    const bool matches = has_name && take_close(lexer, "%}");
    lexer->at = matches ? lexer->at : start;
    return matches;
}

static bool read_raw(struct lexer *lexer) {
    const char *source = lexer->source.data;
    // The opening tag of a raw block keeps the line feed after it.
    const bool took_line =
        source[lexer->at - 1] == '\n' && str_starts_with((struct str){source + lexer->at - 3, 2}, "%}");
    const size_t start = lexer->at - (took_line && source[lexer->at - 4] != '-');
    for (size_t tag; (tag = find_tag(lexer)) < lexer->source.size; lexer->at = tag + 1) {
        if (source[tag + 1] == '%' && take_bare_tag(lexer, "endraw")) {
            add_text(lexer, start, tag);
            return true;
        }
    }
    return refuse(lexer, "a raw block has no end");
}

static bool skip_comment(struct lexer *lexer) {
    const uint32_t line = line_at(lexer);
    for (; lexer->at < lexer->source.size; lexer->at++) {
        if (take_close(lexer, "#}")) {
            return true;
        }
    }
    return FAIL(lexer->error, ERROR_FILE, "line %u: a comment has no end", line);
}

static bool read_all(struct lexer *lexer) {
    for (bool ok = true; ok;) {
        const size_t start = lexer->at;
        const size_t tag = find_tag(lexer);
        add_text(lexer, start, tag);
        if (tag == lexer->source.size) {
            add_lexeme(lexer, LEXEME_END, STR("the template's end"), value_none());
            return true;
        }
        const char kind = lexer->source.data[tag + 1];
        if (kind == '#') {
            ok = skip_comment(lexer);
        } else if (kind == '%' && take_bare_tag(lexer, "raw")) {
            ok = read_raw(lexer);
        } else {
            add_lexeme(lexer, kind == '%' ? LEXEME_TAG : LEXEME_OUTPUT, (struct str){lexer->source.data + tag, 2},
                       value_none());
            ok = read_tag(lexer, kind == '%' ? "%}" : "}}");
        }
    }
    return false;
}

// Jinja reads every kind of line end as a line feed, and drops the last one. A file's byte order mark is dropped too.
static bool copy_source(struct lexer *lexer, struct str source) {
    char *copy = ARENA_NEW(lexer->arena, char, source.size + 1);
    if (!copy) {
        return FAIL_MEMORY(lexer->error);
    }
    size_t size = 0;
    for (size_t at = str_starts_with(source, "\xEF\xBB\xBF") ? 3 : 0, length; at < source.size; at += length) {
        uint32_t code_point;
        length = utf8_decode(&code_point, source.data + at, source.size - at);
        if (length == 0) {
            lexer->source = (struct str){copy, size};
            lexer->at = size;
            return refuse(lexer, "the text is not UTF-8");
        }
        if (code_point != '\n' || at == 0 || source.data[at - 1] != '\r') {
            memcpy(copy + size, code_point == '\r' ? "\n" : source.data + at, length);
            size += length;
        }
    }
    size -= size > 0 && copy[size - 1] == '\n';
    copy[size] = '\0';
    lexer->source = (struct str){copy, size};
    return true;
}

const struct lexeme *lexer_run(struct str source, struct arena *arena, struct error *error) {
    struct lexer lexer = {.line = 1, .arena = arena, .error = error};
    const bool ok = copy_source(&lexer, source) && read_all(&lexer);
    void *lexemes = ok && !lexer.lexemes.failed ? arena_alloc(arena, lexer.lexemes.size, 1) : NULL;
    if (lexemes) {
        memcpy(lexemes, bytes_str(&lexer.lexemes).data, lexer.lexemes.size);
    } else if (ok) {
        error_set(error, ERROR_MEMORY, "out of memory");
    }
    bytes_free(&lexer.lexemes);
    return lexemes;
}
