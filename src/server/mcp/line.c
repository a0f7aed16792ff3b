#include "server/mcp/line.h"

// "arguments" is a member of "params", which is a member of the message.
enum { ARGUMENTS_DEPTH = 2 };

// Follows only the strings and the brackets. The JSON parser judges the outline later.
struct scanner {
    long depth;
    bool is_in_string;
    bool is_escaped;
    bool is_after_key; // the last string was "arguments"
    bool is_in_arguments;
};

static void append_within(struct bytes *out, char character, size_t limit) {
    out->failed |= out->size >= limit;
    bytes_append_char(out, character);
}

static void scan(struct scanner *scanner, struct bytes *outline, char character) {
    const bool is_at_depth = !scanner->is_in_string && scanner->depth == ARGUMENTS_DEPTH;
    scanner->is_in_arguments &= !(is_at_depth && (character == ',' || character == '}'));
    if (!scanner->is_in_arguments) {
        append_within(outline, character, OUTLINE_MAX_SIZE);
    }
    if (scanner->is_in_string) {
        scanner->is_in_string = scanner->is_escaped || character != '"';
        scanner->is_escaped = !scanner->is_escaped && character == '\\';
        scanner->is_after_key = !scanner->is_in_string && str_ends_with(bytes_str(outline), "\"arguments\"");
    } else if (character == ':' && is_at_depth && scanner->is_after_key && !scanner->is_in_arguments) {
        scanner->is_in_arguments = true;
        bytes_append(outline, STR("null"));
    } else {
        scanner->is_in_string = character == '"';
        scanner->depth += (character == '{' || character == '[') - (character == '}' || character == ']');
    }
}

bool line_read(struct line *line, FILE *file) {
    bytes_clear(&line->text);
    bytes_clear(&line->outline);
    struct scanner scanner = {0};
    int character;
    while ((character = getc_unlocked(file)) != EOF && character != '\n') {
        append_within(&line->text, (char)character, LINE_MAX_SIZE);
        scan(&scanner, &line->outline, (char)character);
    }
    return character != EOF;
}

void line_free(struct line *line) {
    bytes_free(&line->text);
    bytes_free(&line->outline);
}
