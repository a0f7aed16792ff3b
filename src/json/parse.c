// The strict JSON parser: recursive descent, with the children of open containers on one shared stack.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "json/json.h"

enum { FILE_MAX_SIZE = 256 << 20, FILE_MAX_VALUES = 16 << 20 };

struct parser {
    const char *start;
    const char *at;
    const char *end;
    struct json_rules rules;
    size_t values;
    size_t depth;
    struct bytes stack;
    struct arena *arena;
    struct json_fault *fault;
};

__attribute__((format(printf, 2, 3), cold)) static void describe_fault(struct parser *parser, const char *format, ...) {
    struct json_fault *fault = parser->fault;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault->cause, sizeof fault->cause, format, arguments);
    va_end(arguments);
    fault->line = fault->column = 1;
    for (const char *at = parser->start; at < parser->at; at++) {
        fault->line += *at == '\n';
        fault->column = *at == '\n' ? 1 : fault->column + !utf8_continues(*at);
    }
}

static bool run_out_of_memory(struct parser *parser) {
    *parser->fault = (struct json_fault){.cause = "out of memory"};
    return false;
}

#define FAULT(parser, ...) (describe_fault((parser), __VA_ARGS__), false)
#define EXPECTED(parser, what)                                                                                         \
    FAULT((parser), "expected %s%s", (what), (parser)->at == (parser)->end ? ", but the text ends" : "")

static bool take(struct parser *parser, char character) {
    const bool found = parser->at < parser->end && *parser->at == character;
    parser->at += found;
    return found;
}

static bool take_word(struct parser *parser, const char *word) {
    const bool found = str_starts_with((struct str){parser->at, (size_t)(parser->end - parser->at)}, word);
    parser->at += found ? strlen(word) : 0;
    return found;
}

static bool take_digits(struct parser *parser) {
    const char *at = parser->at;
    while (at < parser->end && *at >= '0' && *at <= '9') {
        at++;
    }
    const bool found = at > parser->at;
    parser->at = at;
    return found;
}

static void skip_space(struct parser *parser) {
    const char *at = parser->at;
    while (at < parser->end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) {
        at++;
    }
    parser->at = at;
}

// Skips ASCII that stands for itself in a string, 16 bytes at a time.
static const char *skip_plain(const char *at, const char *end) {
    typedef int8_t block __attribute__((vector_size(16)));
    for (; end - at >= 16; at += 16) {
        block bytes;
        memcpy(&bytes, at, sizeof bytes);
        const block special = (bytes < 0x20) | (bytes == '"') | (bytes == '\\'); // signed, so also 0x80 and up
        uint64_t halves[2];
        memcpy(halves, &special, sizeof halves);
        if (halves[0] | halves[1]) {
            break;
        }
    }
    while (at < end && (int8_t)*at >= 0x20 && *at != '"' && *at != '\\') {
        at++;
    }
    return at;
}

static bool take_code_unit(uint32_t *unit, struct parser *parser) {
    *unit = 0;
    for (size_t i = 0; i < 4; i++, parser->at++) {
        const int character = parser->at < parser->end ? *parser->at : 0;
        const int lower = character | 0x20;
        if (character >= '0' && character <= '9') {
            *unit = *unit * 16 + (uint32_t)(character - '0');
        } else if (lower >= 'a' && lower <= 'f') {
            *unit = *unit * 16 + (uint32_t)(lower - 'a' + 10);
        } else {
            return EXPECTED(parser, "four hexadecimal digits after \\u");
        }
    }
    return true;
}

// Starts at the backslash.
static bool take_escape(uint32_t *code_point, struct parser *parser) {
    static const char meanings[256] = {
        ['"'] = '"', ['\\'] = '\\', ['/'] = '/', ['b'] = '\b', ['f'] = '\f', ['n'] = '\n', ['r'] = '\r', ['t'] = '\t'};
    const char *backslash = parser->at++;
    if (parser->at < parser->end && meanings[(uint8_t)*parser->at]) {
        *code_point = (uint8_t)meanings[(uint8_t)*parser->at++];
        return true;
    }
    if (!take(parser, 'u')) {
        return EXPECTED(parser, "one of \" \\ / b f n r t u after a backslash");
    }
    if (!take_code_unit(code_point, parser)) {
        return false;
    }
    if (*code_point < 0xD800 || *code_point > 0xDFFF) {
        return true;
    }
    uint32_t low = 0;
    if (*code_point < 0xDC00 && take_word(parser, "\\u") && !take_code_unit(&low, parser)) {
        return false;
    }
    if (low < 0xDC00 || low > 0xDFFF) {
        parser->at = backslash;
        return FAULT(parser, "\\u%04x is a lone surrogate, half of a character", *code_point);
    }
    *code_point = 0x10000 + ((*code_point - 0xD800) << 10) + (low - 0xDC00);
    return true;
}

// Checks a string and stops at its closing quote.
static bool scan_string(bool *has_escapes, struct parser *parser) {
    for (;;) {
        if (parser->at < parser->end && (int8_t)*parser->at >= 0x20) {
            parser->at = skip_plain(parser->at, parser->end);
        }
        if (parser->at == parser->end) {
            return EXPECTED(parser, "a string's closing quote");
        }
        uint32_t code_point;
        const size_t length = utf8_decode(&code_point, parser->at, (size_t)(parser->end - parser->at));
        if (length == 0) {
            return FAULT(parser, "the text is not valid UTF-8");
        }
        if (code_point == '"') {
            return true;
        }
        if (code_point < 0x20) {
            return FAULT(parser, "a control character in a string must be escaped, as \\u%04x", code_point);
        }
        if (code_point == '\\') {
            *has_escapes = true;
            if (!take_escape(&code_point, parser)) {
                return false;
            }
        } else {
            parser->at += length;
        }
    }
}

// Starts after the opening quote.
static bool parse_string(struct str *out, struct parser *parser) {
    const char *first = parser->at;
    bool has_escapes = false;
    if (!scan_string(&has_escapes, parser)) {
        return false;
    }
    const char *quote = parser->at;
    *out = (struct str){first, (size_t)(quote - first)};
    if (has_escapes) {
        char *decoded = arena_alloc(parser->arena, out->size, 1); // no escape is shorter than its meaning
        if (!decoded) {
            return run_out_of_memory(parser);
        }
        size_t size = 0;
        for (parser->at = first; parser->at < quote;) {
            const char *backslash = memchr(parser->at, '\\', (size_t)(quote - parser->at));
            const size_t plain = (size_t)((backslash ? backslash : quote) - parser->at);
            memcpy(decoded + size, parser->at, plain);
            size += plain;
            parser->at += plain;
            uint32_t code_point;
            if (backslash && take_escape(&code_point, parser)) {
                size += utf8_encode(decoded + size, code_point);
            }
        }
        *out = (struct str){decoded, size};
    }
    parser->at = quote + 1;
    return true;
}

static bool scan_number(struct parser *parser) {
    const char *first = parser->at;
    const bool negative = take(parser, '-');
    if (!take(parser, '0') && !take_digits(parser)) {
        if (!take_word(parser, "Infinity") && (negative || !take_word(parser, "NaN"))) {
            return EXPECTED(parser, negative ? "a digit" : "a value");
        }
        if (!parser->rules.python_output) {
            parser->at = first;
            return FAULT(parser, "NaN and Infinity are not JSON; send null or a string");
        }
        return true;
    }
    if (take(parser, '.') && !take_digits(parser)) {
        return EXPECTED(parser, "a digit");
    }
    if (take(parser, 'e') || take(parser, 'E')) {
        if (!take(parser, '+')) {
            take(parser, '-');
        }
        return take_digits(parser) || EXPECTED(parser, "a digit");
    }
    return true;
}

static bool push(struct parser *parser, const void *child, size_t size) {
    struct bytes *stack = &parser->stack;
    if (!bytes_reserve(stack, size)) {
        return run_out_of_memory(parser);
    }
    memcpy(stack->data + stack->size, child, size);
    stack->size += size;
    return true;
}

static bool parse_value(struct json *out, struct parser *parser);

// What an empty array or object points to, so that `items + count` is defined for it too.
static const struct json_member nothing;

static bool parse_array(struct json *out, struct parser *parser) {
    const size_t base = parser->stack.size;
    *out = (struct json){.type = JSON_ARRAY, .items = &nothing.value};
    skip_space(parser);
    if (take(parser, ']')) {
        return true;
    }
    do {
        struct json item;
        if (!parse_value(&item, parser) || !push(parser, &item, sizeof item)) {
            return false;
        }
        out->count++;
    } while (take(parser, ','));
    if (!take(parser, ']')) {
        return EXPECTED(parser, "',' or ']'");
    }
    struct json *items = ARENA_NEW(parser->arena, struct json, out->count);
    if (!items) {
        return run_out_of_memory(parser);
    }
    out->items = memcpy(items, parser->stack.data + base, out->count * sizeof *items);
    parser->stack.size = base;
    return true;
}

enum { FEW_MEMBERS = 12, PROBES_PER_MEMBER = 8 };

// A member of an object that is still being parsed.
struct open_member {
    struct json_member member;
    uint32_t offset; // of its key in the source
    bool repeated;   // an earlier member has the same key
};

static bool few_are_distinct(const struct open_member *members, size_t count) {
    for (size_t later = 1; later < count; later++) {
        for (size_t earlier = 0; earlier < later; earlier++) {
            if (str_equal(members[earlier].member.name, members[later].member.name)) {
                return false;
            }
        }
    }
    return true;
}

// A false result is inconclusive: keys that crowd the table use up a fixed budget, and the caller then sorts them.
static bool hashes_are_distinct(const struct open_member *members, size_t count) {
    size_t size = 32;
    while (size < 2 * count) {
        size *= 2;
    }
    uint64_t *table = calloc(size, sizeof *table);
    size_t probes_left = PROBES_PER_MEMBER * count;
    bool distinct = table != NULL;
    for (size_t i = 0; distinct && i < count; i++) {
        const uint64_t hash = hash_text(members[i].member.name) | UINT64_C(1) << 63;
        size_t slot = hash & (size - 1);
        for (; distinct && table[slot]; slot = (slot + 1) & (size - 1)) {
            distinct = table[slot] != hash && --probes_left > 0;
        }
        table[slot] = hash;
    }
    free(table);
    return distinct;
}

static int compare_keys(const struct open_member *a, const struct open_member *b) {
    const struct str left = a->member.name;
    const struct str right = b->member.name;
    return left.size != right.size ? (left.size < right.size ? -1 : 1) : memcmp(left.data, right.data, left.size);
}

// A stable merge sort; qsort promises no bound for crafted input. Returns whichever array ends up sorted.
static struct open_member **sort_by_key(struct open_member **from, struct open_member **to, size_t count) {
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t start = 0; start < count; start += 2 * width) {
            const size_t middle = min_size(start + width, count);
            const size_t end = min_size(middle + width, count);
            for (size_t at = start, left = start, right = middle; at < end; at++) {
                const bool take_left = right == end || (left < middle && compare_keys(from[left], from[right]) <= 0);
                to[at] = from[take_left ? left++ : right++];
            }
        }
        struct open_member **sorted = to;
        to = from;
        from = sorted;
    }
    return from;
}

// Marks each repeated key, and gives a key's last value to its first member, in n log n time whatever the keys are.
// Returns false when out of memory.
static bool mark_repeats(struct open_member *members, size_t count) {
    if (count <= FEW_MEMBERS ? few_are_distinct(members, count) : hashes_are_distinct(members, count)) {
        return true;
    }
    struct open_member **order = calloc(2 * count, sizeof *order);
    if (!order) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        order[i] = &members[i];
    }
    struct open_member **sorted = sort_by_key(order, order + count, count);
    for (size_t first = 0, i = 1; i < count; i++) {
        if (compare_keys(sorted[first], sorted[i]) == 0) {
            sorted[first]->member.value = sorted[i]->member.value;
            sorted[i]->repeated = true;
        } else {
            first = i;
        }
    }
    free(order);
    return true;
}

static bool close_object(struct json *out, struct parser *parser, struct open_member *open, size_t count) {
    struct json_member *members = ARENA_NEW(parser->arena, struct json_member, count);
    if (!members || !mark_repeats(open, count)) {
        return run_out_of_memory(parser);
    }
    out->members = members;
    for (size_t i = 0; i < count; i++) {
        if (!open[i].repeated) {
            members[out->count++] = open[i].member;
        } else if (!parser->rules.python_output) {
            parser->at = parser->start + open[i].offset;
            return FAULT(parser, "duplicate key \"%.*s\"", STR_SHOWN(open[i].member.name));
        }
    }
    return true;
}

static bool parse_object(struct json *out, struct parser *parser) {
    const size_t base = parser->stack.size;
    *out = (struct json){.type = JSON_OBJECT, .members = &nothing};
    skip_space(parser);
    if (take(parser, '}')) {
        return true;
    }
    size_t count = 0;
    do {
        skip_space(parser);
        struct open_member open = {.offset = (uint32_t)(parser->at - parser->start)};
        if (!take(parser, '"')) {
            return EXPECTED(parser, "a key in double quotes");
        }
        if (!parse_string(&open.member.name, parser)) {
            return false;
        }
        skip_space(parser);
        if (!take(parser, ':')) {
            return EXPECTED(parser, "':'");
        }
        if (!parse_value(&open.member.value, parser) || !push(parser, &open, sizeof open)) {
            return false;
        }
        count++;
    } while (take(parser, ','));
    if (!take(parser, '}')) {
        return EXPECTED(parser, "',' or '}'");
    }
    parser->stack.size = base;
    return close_object(out, parser, (struct open_member *)(parser->stack.data + base), count);
}

static bool parse_bare_value(struct json *out, struct parser *parser) {
    const char *first = parser->at;
    if (take(parser, '"')) {
        struct str text;
        if (!parse_string(&text, parser)) {
            return false;
        }
        *out = (struct json){.type = JSON_STRING, .count = (uint32_t)text.size, .text = text.data};
    } else if (take(parser, '[') || take(parser, '{')) {
        if (++parser->depth > JSON_MAX_DEPTH) {
            parser->at = first;
            return FAULT(parser, "nesting is deeper than the limit of %d", JSON_MAX_DEPTH);
        }
        const bool ok = *first == '[' ? parse_array(out, parser) : parse_object(out, parser);
        parser->depth--;
        return ok;
    } else if (take_word(parser, "null")) {
        *out = (struct json){.type = JSON_NULL};
    } else if (take_word(parser, "true") || take_word(parser, "false")) {
        *out = (struct json){.type = *first == 't' ? JSON_TRUE : JSON_FALSE};
    } else if (scan_number(parser)) {
        *out = (struct json){.type = JSON_NUMBER, .count = (uint32_t)(parser->at - first), .text = first};
    } else {
        return false;
    }
    return true;
}

// Parses a value and the white space on both sides of it.
static bool parse_value(struct json *out, struct parser *parser) {
    skip_space(parser);
    if (parser->values++ == parser->rules.max_values && parser->rules.max_values) {
        return FAULT(parser, "more values than the limit of %zu", parser->rules.max_values);
    }
    if (!parse_bare_value(out, parser)) {
        return false;
    }
    skip_space(parser);
    return true;
}

const struct json *json_try_parse(struct str text, struct json_rules rules, struct arena *arena,
                                  struct json_fault *fault) {
    const char *start = text.size ? text.data : "";
    struct parser parser = {.at = start, .end = start + text.size, .rules = rules, .arena = arena, .fault = fault};
    take_word(&parser, "\xEF\xBB\xBF");
    parser.start = parser.at;
    struct json *root = ARENA_NEW(arena, struct json, 1);
    const bool ok = (root || run_out_of_memory(&parser)) &&
                    (text.size <= UINT32_MAX || FAULT(&parser, "the text is over the limit of 4 GiB")) &&
                    parse_value(root, &parser) && (parser.at == parser.end || EXPECTED(&parser, "the end of the text"));
    bytes_free(&parser.stack);
    return ok ? root : NULL;
}

const struct json *json_parse(struct str text, struct json_rules rules, struct arena *arena, struct error *error) {
    struct json_fault fault;
    const struct json *root = json_try_parse(text, rules, arena, &fault);
    if (!root && fault.line == 0) {
        (void)FAIL_MEMORY(error);
    } else if (!root) {
        error_set(error, ERROR_INVALID, "invalid JSON at line %zu, column %zu: %s", fault.line, fault.column,
                  fault.cause);
        error->code = "json_invalid";
    }
    return root;
}

const struct json *json_parse_file(const char *path, struct arena *arena, struct error *error) {
    struct str text;
    if (!file_read(&text, path, FILE_MAX_SIZE, arena, error)) {
        return NULL;
    }
    const struct json_rules rules = {.max_values = FILE_MAX_VALUES, .python_output = true};
    const struct json *root = json_parse(text, rules, arena, error);
    if (!root) {
        error_set(error, error->kind == ERROR_MEMORY ? ERROR_MEMORY : ERROR_FILE, "%s: %s", path, error->message);
    }
    return root;
}
