// The authors' patterns backtrack. These scans match what they do, in linear time.
#include "models/vela/words.h"

#include <uchar.h>

#include "base/utf8.h"
#include "models/common/python_text.h"
#include "tokenizer/unicode.h"

static bool is_among(uint32_t character, const char32_t *set) {
    while (*set && *set != character) {
        set++;
    }
    return *set;
}

// The third range takes in Hangul and the private use area, as the authors' does.
static bool is_cjk(uint32_t character) {
    return (character >= 0x2E80 && character <= 0x31FF) || (character >= 0x3400 && character <= 0x4DBF) ||
           (character >= 0x4E00 && character <= 0xFAFF) || (character >= 0xFE30 && character <= 0xFE4F) ||
           (character >= 0xFF00 && character <= 0xFFEF);
}

// As Python's re.IGNORECASE, which also folds four other letters into ASCII.
static inline uint32_t fold(uint32_t character) {
    if (character >= 'A' && character <= 'Z') {
        return character - 'A' + 'a';
    }
    return character == 0x130 || character == 0x131 ? 'i'
           : character == 0x17F                     ? 's'
           : character == 0x212A                    ? 'k'
                                                    : character;
}

static inline bool is_latin(uint32_t character) {
    return fold(character) >= 'a' && fold(character) <= 'z';
}

static inline bool is_latin_or_digit(uint32_t character) {
    return is_latin(character) || (character >= '0' && character <= '9');
}

static bool is_in_mailbox(uint32_t character) {
    return is_latin_or_digit(character) || is_among(character, U"._%+-");
}

static bool is_in_domain(uint32_t character) {
    return is_latin_or_digit(character) || is_among(character, U".-");
}

static bool is_in_handle(uint32_t character) {
    return is_latin_or_digit(character) || character == '_';
}

static bool is_in_word(uint32_t character) {
    if (character < 0x80) {
        return is_in_handle(character);
    }
    const enum character_class class = unicode_class(character);
    return character == '_' || ((class == CLASS_LETTER || class == CLASS_NUMBER) && !is_cjk(character));
}

static bool is_in_unit(uint32_t character) {
    return is_in_word(character) || is_among(character, U"@.-+");
}

static bool is_in_url(uint32_t character) {
    return !python_is_space(character) && !is_cjk(character);
}

static bool is_in_unit_url(uint32_t character) {
    return is_in_url(character) && !is_among(character, U"])}>\"'“”");
}

static bool is_edge(uint32_t character) {
    return !is_latin_or_digit(character) &&
           (python_is_space(character) || is_among(character, U"[](){}<>「」『』【】《》〈〉\"'“”‘’«»‹›"));
}

// NUL beyond the end.
static uint32_t character_at(const struct words *words, size_t at) {
    return at < words->length ? words->characters[at] : 0;
}

static inline size_t run_end(const struct words *words, size_t at, bool (*belongs)(uint32_t character)) {
    while (at < words->length && belongs(words->characters[at])) {
        at++;
    }
    return at;
}

// From here on, a match gives its end, and no match gives 0.
static size_t match_url_prefix(const struct words *words, size_t start, bool any_case) {
    const uint32_t first = fold(character_at(words, start));
    if (first != 'h' && first != 'w') {
        return 0;
    }
    for (const char *const *prefix = (const char *const[]){"http://", "https://", "www.", NULL}; *prefix; prefix++) {
        size_t at = start;
        const char *wanted = *prefix;
        while (*wanted && (any_case ? fold(character_at(words, at)) : character_at(words, at)) == (uint32_t)*wanted) {
            at++, wanted++;
        }
        if (!*wanted) {
            return at;
        }
    }
    return 0;
}

static size_t match_url(const struct words *words, size_t body, bool (*belongs)(uint32_t character),
                        const char32_t *trailing) {
    size_t end = body ? run_end(words, body, belongs) : 0;
    while (end > body + 1 && is_among(words->characters[end - 1], trailing)) {
        end--;
    }
    return end > body ? end : 0;
}

// A mailbox's characters end at one place, wherever among them a match starts, so a failure holds up to there.
static size_t match_address(const struct words *words, size_t start, size_t *hopeless_until) {
    if (start < *hopeless_until) {
        return 0;
    }
    const size_t sign = run_end(words, start, is_in_mailbox);
    if (sign > start && character_at(words, sign) == '@') {
        for (size_t dot = run_end(words, sign + 1, is_in_domain); dot > sign + 1; dot--) {
            if (character_at(words, dot) == '.' && is_latin(character_at(words, dot + 1)) &&
                is_latin(character_at(words, dot + 2))) {
                return run_end(words, dot + 1, is_latin);
            }
        }
    }
    *hopeless_until = sign;
    return 0;
}

static size_t match_word(const struct words *words, size_t start, size_t *hopeless_until) {
    const uint32_t first = words->characters[start];
    size_t end = match_url(words, match_url_prefix(words, start, true), is_in_url, U".,;:!?)]}>\"'”’»");
    end = end ? end : match_address(words, start, hopeless_until);
    if (end) {
        return end;
    }
    if (first == '@' || !is_in_word(first)) {
        return first == '@'                               ? run_end(words, start + 1, is_in_handle)
               : is_cjk(first) || !python_is_space(first) ? start + 1
                                                          : 0;
    }
    end = run_end(words, start, is_in_word);
    while (character_at(words, end) == '-' && is_in_word(character_at(words, end + 1))) {
        end = run_end(words, end + 1, is_in_word);
    }
    return end;
}

// A space is taken for a unit of its own.
static size_t match_unit(const struct words *words, size_t start) {
    const size_t url = match_url(words, match_url_prefix(words, start, false), is_in_unit_url, U".,;:!?");
    return url ? url : is_in_unit(words->characters[start]) ? run_end(words, start, is_in_unit) : start + 1;
}

static void split(struct words *words, struct tokens tokens) {
    size_t hopeless_until = 0;
    size_t token = 0;
    size_t unit_start = 0;
    size_t unit_end = 0;
    for (size_t start = 0; start < words->length;) {
        const size_t end = match_word(words, start, &hopeless_until);
        if (!end) {
            start++;
            continue;
        }
        while (unit_end <= start) {
            unit_start = unit_end;
            unit_end = match_unit(words, unit_start);
        }
        const struct token_range *ranges = tokens.ranges;
        while (token < tokens.count &&
               (ranges[token].end <= words->bytes[start] || ranges[token].end <= ranges[token].start)) {
            token++;
        }
        if (token < tokens.count && ranges[token].start < words->bytes[end]) {
            const int32_t unit = python_is_space(words->characters[start]) ? NO_UNIT : (int32_t)unit_start;
            words->items[words->count++] = (struct word){(uint32_t)start, (uint32_t)end, (uint32_t)token, unit};
        }
        start = end;
    }
}

bool words_find(struct words *words, struct str text, struct tokens tokens, struct arena *arena) {
    *words = (struct words){
        .text = text,
        .characters = ARENA_NEW(arena, uint32_t, text.size),
        .bytes = ARENA_NEW(arena, uint32_t, text.size + 1),
        .items = ARENA_NEW(arena, struct word, text.size),
    };
    if (!words->characters || !words->bytes || !words->items) {
        return false;
    }
    for (size_t at = 0; at < text.size;) {
        at += utf8_decode(&words->characters[words->length++], text.data + at, text.size - at);
        words->bytes[words->length] = (uint32_t)at;
    }
    split(words, tokens);
    return true;
}

size_t words_from_token(const struct words *words, size_t token) {
    size_t low = 0;
    for (size_t high = words->count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (words->items[middle].token < token) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

size_t words_offset_of(const struct words *words, size_t byte) {
    size_t offset = 0;
    while (words->bytes[offset] < byte) {
        offset++;
    }
    return offset;
}

void words_trim(size_t *start, size_t *end, const struct words *words) {
    while (*start < *end && is_edge(words->characters[*start])) {
        ++*start;
    }
    const bool is_url = *start < *end && match_url_prefix(words, *start, true);
    for (size_t at = *start; is_url && at < *end; at++) {
        *end = is_cjk(words->characters[at]) ? at : *end;
    }
    while (*end > *start &&
           (is_edge(words->characters[*end - 1]) || (is_url && is_among(words->characters[*end - 1], U".,;:!?")))) {
        --*end;
    }
}
