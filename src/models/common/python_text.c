#include "models/common/python_text.h"

#include <utf8proc.h>

#include "base/utf8.h"
#include "tokenizer/unicode.h"

bool python_is_space(uint32_t code_point) {
    return unicode_is_space(code_point) || (code_point >= 0x1C && code_point <= 0x1F);
}

static bool is_digit(uint32_t code_point) {
    return utf8proc_category((int32_t)code_point) == UTF8PROC_CATEGORY_ND;
}

static struct str skip(struct str text, bool (*belongs)(uint32_t code_point)) {
    while (text.size > 0) {
        uint32_t code_point;
        const size_t size = utf8_decode(&code_point, text.data, text.size);
        if (size == 0 || !belongs(code_point)) {
            break;
        }
        text = (struct str){text.data + size, text.size - size};
    }
    return text;
}

struct str python_skip_spaces(struct str text) {
    return skip(text, python_is_space);
}

struct str python_skip_digits(struct str text) {
    return skip(text, is_digit);
}

struct str python_strip(struct str text) {
    text = python_skip_spaces(text);
    while (text.size > 0) {
        const size_t last = utf8_start(text, text.size - 1);
        if (python_skip_spaces((struct str){text.data + last, text.size - last}).size > 0) {
            break;
        }
        text.size = last;
    }
    return text;
}

void python_lstrip_from(struct bytes *text, size_t start) {
    const struct str rest = python_skip_spaces((struct str){bytes_str(text).data + start, text->size - start});
    if (rest.size < text->size - start) {
        memmove(text->data + start, rest.data, rest.size);
        text->size = start + rest.size;
    }
}

void python_rstrip_from(struct bytes *text, size_t start) {
    const char *data = bytes_str(text).data;
    const struct str kept = python_strip((struct str){data + start, text->size - start});
    text->size = kept.size > 0 ? (size_t)(kept.data + kept.size - data) : start;
}

void python_flatten(struct bytes *text, size_t start) {
    if (text->failed || text->size == start) {
        return;
    }
    struct str rest = python_strip((struct str){text->data + start, text->size - start});
    char *out = text->data + start;
    while (rest.size > 0) {
        const struct str after_spaces = python_skip_spaces(rest);
        const bool is_space = after_spaces.size < rest.size;
        *out++ = (char)(is_space ? ' ' : rest.data[0]);
        rest = is_space ? after_spaces : (struct str){rest.data + 1, rest.size - 1};
    }
    *out = '\0';
    text->size = (size_t)(out - text->data);
}

struct str python_first(struct str text, size_t count) {
    for (size_t at = 0; at < text.size; at++) {
        if (!utf8_continues(text.data[at]) && count-- == 0) {
            return (struct str){text.data, at};
        }
    }
    return text;
}
