#include "tokenizer/unicode.h"

#include <utf8proc.h>

#include "base/utf8.h"

static const struct character_range spaces[] = {
    {0x09, 0x0D},     {0x20, 0x20},     {0x85, 0x85},     {0xA0, 0xA0},     {0x1680, 0x1680},
    {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000},
};

static const struct character_range recent_letters[] = {
    {0x1C89, 0x1C8A},   {0xA7CB, 0xA7CD},   {0xA7DA, 0xA7DC},   {0x105C0, 0x105F3}, {0x10D4A, 0x10D65},
    {0x10D6F, 0x10D85}, {0x10EC2, 0x10EC4}, {0x1123F, 0x11240}, {0x11380, 0x11389}, {0x1138B, 0x1138B},
    {0x1138E, 0x1138E}, {0x11390, 0x113B5}, {0x113B7, 0x113B7}, {0x113D1, 0x113D1}, {0x113D3, 0x113D3},
    {0x11BC0, 0x11BE0}, {0x11F02, 0x11F02}, {0x11F04, 0x11F10}, {0x11F12, 0x11F33}, {0x1342F, 0x1342F},
    {0x13441, 0x13446}, {0x13460, 0x143FA}, {0x16100, 0x1611D}, {0x16D40, 0x16D6C}, {0x18CFF, 0x18CFF},
    {0x1B132, 0x1B132}, {0x1B155, 0x1B155}, {0x1DF25, 0x1DF2A}, {0x1E030, 0x1E06D}, {0x1E4D0, 0x1E4EB},
    {0x1E5D0, 0x1E5ED}, {0x1E5F0, 0x1E5F0}, {0x2B739, 0x2B739}, {0x2EBF0, 0x2EE5D}, {0x31350, 0x323AF},
};

static const struct character_range recent_marks[] = {
    {0x897, 0x897},     {0xCF3, 0xCF3},     {0xECE, 0xECE},     {0x10D69, 0x10D6D}, {0x10EFC, 0x10EFF},
    {0x11241, 0x11241}, {0x113B8, 0x113C0}, {0x113C2, 0x113C2}, {0x113C5, 0x113C5}, {0x113C7, 0x113CA},
    {0x113CC, 0x113D0}, {0x113D2, 0x113D2}, {0x113E1, 0x113E2}, {0x11F00, 0x11F01}, {0x11F03, 0x11F03},
    {0x11F34, 0x11F3A}, {0x11F3E, 0x11F42}, {0x11F5A, 0x11F5A}, {0x13440, 0x13440}, {0x13447, 0x13455},
    {0x1611E, 0x1612F}, {0x1E08F, 0x1E08F}, {0x1E4EC, 0x1E4EF}, {0x1E5EE, 0x1E5EF},
};

static const struct character_range recent_numbers[] = {
    {0x10D40, 0x10D49}, {0x116D0, 0x116E3}, {0x11BF0, 0x11BF9}, {0x11F50, 0x11F59}, {0x16130, 0x16139},
    {0x16D70, 0x16D79}, {0x1CCF0, 0x1CCF9}, {0x1D2C0, 0x1D2D3}, {0x1E4F0, 0x1E4F9}, {0x1E5F1, 0x1E5FA},
};

// Symbols that count as alphabetic, and the two joiners.
static const struct character_range other_word_characters[] = {
    {0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189},
};

// What Unicode 10 to 14 gave a combining class or a part in a composition.
static const struct character_range normalized_since_10[] = {
    {0x7FD, 0x7FD},     {0x898, 0x89F},     {0x8CA, 0x8D3},     {0x9FE, 0x9FE},     {0xC3C, 0xC3C},
    {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x1715, 0x1715},   {0x1ABF, 0x1ACE},   {0x1DF6, 0x1DFA},
    {0xA82C, 0xA82C},   {0x10D24, 0x10D27}, {0x10EAB, 0x10EAC}, {0x10F46, 0x10F50}, {0x10F82, 0x10F85},
    {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11930, 0x11943},
    {0x119E0, 0x119E0}, {0x11A34, 0x11A34}, {0x11A47, 0x11A47}, {0x11A99, 0x11A99}, {0x11D42, 0x11D42},
    {0x11D44, 0x11D45}, {0x11D97, 0x11D97}, {0x16FF0, 0x16FF1}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE},
    {0x1E2EC, 0x1E2EF},
};

// The marks of Unicode 17 that are short enough to share a grapheme of five bytes with a letter.
static const struct character_range newest_marks[] = {{0x1ACF, 0x1ADD}, {0x1AE0, 0x1AEB}};

// Capitals from Unicode 16 and 17, and the small letter of the first of each run.
static const struct {
    struct character_range capitals;
    uint32_t small;
} recent_cases[] = {
    {{0x1C89, 0x1C89}, 0x1C8A},    {{0xA7CB, 0xA7CB}, 0x264},  {{0xA7CC, 0xA7CC}, 0xA7CD},
    {{0xA7CE, 0xA7CE}, 0xA7CF},    {{0xA7D2, 0xA7D2}, 0xA7D3}, {{0xA7D4, 0xA7D4}, 0xA7D5},
    {{0xA7DA, 0xA7DA}, 0xA7DB},    {{0xA7DC, 0xA7DC}, 0x19B},  {{0x10D50, 0x10D65}, 0x10D70},
    {{0x16EA0, 0x16EB8}, 0x16EBB},
};

bool character_set_holds(struct character_set set, uint32_t code_point) {
    if (code_point < set.ranges[0].first) {
        return false;
    }
    size_t low = 0;
    for (size_t high = set.count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (set.ranges[middle].last < code_point) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low < set.count && set.ranges[low].first <= code_point;
}

struct character_set unicode_spaces(void) {
    return CHARACTER_SET(spaces);
}

struct character_set unicode_recent(enum character_class class) {
    return class == CLASS_LETTER ? CHARACTER_SET(recent_letters)
           : class == CLASS_MARK ? CHARACTER_SET(recent_marks)
                                 : CHARACTER_SET(recent_numbers);
}

bool unicode_is_space(uint32_t code_point) {
    return code_point == ' ' ||
           ((code_point < ' ' || code_point >= 0x80) && character_set_holds(CHARACTER_SET(spaces), code_point));
}

static enum character_class recent_class(uint32_t code_point) {
    for (enum character_class class = CLASS_LETTER; class <= CLASS_NUMBER; class ++) {
        if (character_set_holds(unicode_recent(class), code_point)) {
            return class;
        }
    }
    return CLASS_OTHER;
}

enum character_class unicode_class(uint32_t code_point) {
    const utf8proc_category_t category = utf8proc_category((int32_t)code_point);
    if (category == UTF8PROC_CATEGORY_CN) {
        return recent_class(code_point);
    }
    if (category <= UTF8PROC_CATEGORY_NO) { // utf8proc lists letters, then marks, then numbers
        return category <= UTF8PROC_CATEGORY_LO   ? CLASS_LETTER
               : category <= UTF8PROC_CATEGORY_ME ? CLASS_MARK
                                                  : CLASS_NUMBER;
    }
    if (code_point == '\r' || code_point == '\n') {
        return CLASS_NEWLINE;
    }
    return unicode_is_space(code_point) ? CLASS_SPACE : CLASS_OTHER;
}

bool unicode_is_word(uint32_t code_point) {
    const utf8proc_category_t category = utf8proc_category((int32_t)code_point);
    const enum character_class class = unicode_class(code_point);
    return class == CLASS_LETTER || class == CLASS_MARK ||
           (class == CLASS_NUMBER && category != UTF8PROC_CATEGORY_NO) || category == UTF8PROC_CATEGORY_PC ||
           character_set_holds(CHARACTER_SET(other_word_characters), code_point);
}

bool unicode_is_too_new_to_normalize(uint32_t code_point) {
    return code_point >= normalized_since_10[0].first &&
           (character_set_holds(CHARACTER_SET(normalized_since_10), code_point) ||
            recent_class(code_point) != CLASS_OTHER);
}

size_t unicode_lower(uint32_t *out, uint32_t code_point) {
    enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307 };
    if (code_point < 0x80) {
        out[0] = code_point >= 'A' && code_point <= 'Z' ? code_point - 'A' + 'a' : code_point;
        return 1;
    }
    out[0] = (uint32_t)utf8proc_tolower((int32_t)code_point);
    out[1] = DOT_ABOVE;
    for (size_t i = 0; i < COUNT_OF(recent_cases) && code_point >= recent_cases[i].capitals.first; i++) {
        if (code_point <= recent_cases[i].capitals.last) {
            out[0] = recent_cases[i].small + (code_point - recent_cases[i].capitals.first);
        }
    }
    return code_point == DOTTED_CAPITAL_I ? 2 : 1;
}

size_t unicode_grapheme_end(struct str text, size_t start) {
    enum { ANY_MARK = 0x300 };
    uint32_t previous;
    size_t end = start + utf8_decode(&previous, text.data + start, text.size - start);
    for (int32_t state = 0; end < text.size;) {
        uint32_t next;
        const size_t size = utf8_decode(&next, text.data + end, text.size - end);
        if (previous < 0x80 && next < 0x80 && previous != '\r') {
            break;
        }
        if (character_set_holds(CHARACTER_SET(recent_marks), next) ||
            character_set_holds(CHARACTER_SET(newest_marks), next)) {
            next = ANY_MARK;
        }
        if (utf8proc_grapheme_break_stateful((int32_t)previous, (int32_t)next, &state)) {
            break;
        }
        previous = next;
        end += size;
    }
    return end;
}
