#include "checkpoint/names.h"

#include "base/utf8.h"

enum { MAX_PATH_PART_LENGTH = 255, MAX_ID_PART_LENGTH = 96 };

bool is_printable(struct str text) {
    for (size_t at = 0; at < text.size;) {
        uint32_t code_point;
        const size_t length = utf8_decode(&code_point, text.data + at, text.size - at);
        if (length == 0 || code_point < 0x20 || (code_point >= 0x7F && code_point < 0xA0)) {
            return false;
        }
        at += length;
    }
    return true;
}

const char *shown_name(const char *name) {
    return is_printable(str_of(name)) ? name : "(not printable)";
}

// Returns the number of parts between slashes, or 0 if any part fails the test.
static size_t count_parts(struct str text, bool (*is_valid)(struct str part)) {
    size_t count = 0;
    for (size_t start = 0, end = 0; end <= text.size; end++) {
        if (end == text.size || text.data[end] == '/') {
            if (end == start || !is_valid((struct str){text.data + start, end - start})) {
                return 0;
            }
            count++;
            start = end + 1;
        }
    }
    return count;
}

// Some servers and file systems take a backslash for a slash.
static bool is_path_part(struct str part) {
    return part.size <= MAX_PATH_PART_LENGTH && !str_is(part, ".") && !str_is(part, "..") &&
           !memchr(part.data, '\\', part.size);
}

bool is_inner_path(struct str path) {
    return path.size <= MAX_PATH_NAME_LENGTH && is_printable(path) && count_parts(path, is_path_part) > 0;
}

static bool is_word_character(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

// A doubled dash would be ambiguous in the cache, where it stands for the slash.
static bool is_id_part(struct str part) {
    for (size_t i = 0; i < part.size; i++) {
        const char c = part.data[i];
        const bool joins = (c == '-' || c == '.') && i > 0 && i + 1 < part.size && part.data[i - 1] != c;
        if (!is_word_character(c) && !joins) {
            return false;
        }
    }
    return part.size <= MAX_ID_PART_LENGTH;
}

bool is_repository_id(struct str id) {
    const size_t count = count_parts(id, is_id_part);
    return count == 1 || count == 2;
}

bool is_hex(struct str text, size_t length) {
    for (size_t i = 0; i < text.size; i++) {
        const char c = text.data[i];
        if ((c < '0' || c > '9') && (c < 'a' || c > 'f')) {
            return false;
        }
    }
    return text.size == length;
}

bool starts_with_any(struct str name, const char *const *prefixes) {
    for (; prefixes && *prefixes; prefixes++) {
        if (str_starts_with(name, *prefixes)) {
            return true;
        }
    }
    return false;
}
