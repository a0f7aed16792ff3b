#include "tokenizer/word_scan.h"

#include "tokenizer/piece.h"
#include "tokenizer/unicode.h"

// Sets of classes.
enum {
    OTHERS = 1 << CLASS_OTHER,
    LETTERS = 1 << CLASS_LETTER,
    MARKS = 1 << CLASS_MARK,
    NUMBERS = 1 << CLASS_NUMBER,
    NEWLINES = 1 << CLASS_NEWLINE,
    SPACES = 1 << CLASS_SPACE | NEWLINES,
};

static const uint8_t ascii_classes[0x80] = {
    ['\t'] = CLASS_SPACE,         ['\n'] = CLASS_NEWLINE,       ['\v'] = CLASS_SPACE,
    ['\f'] = CLASS_SPACE,         ['\r'] = CLASS_NEWLINE,       [' '] = CLASS_SPACE,
    ['0' ... '9'] = CLASS_NUMBER, ['A' ... 'Z'] = CLASS_LETTER, ['a' ... 'z'] = CLASS_LETTER,
};

struct character {
    unsigned class; // as a set; empty past the end of the text
    size_t end;
};

static struct character wide_character_at(struct str text, size_t at) {
    uint32_t code_point;
    const size_t end = character_read(&code_point, text, at);
    return (struct character){1U << unicode_class(code_point), end};
}

static inline struct character character_at(struct str text, size_t at) {
    if (at == text.size) {
        return (struct character){0, at};
    }
    const uint8_t byte = (uint8_t)text.data[at];
    return byte < 0x80 ? (struct character){1U << ascii_classes[byte], at + 1} : wide_character_at(text, at);
}

static inline size_t skip_run(struct str text, size_t at, unsigned classes) {
    for (struct character next = character_at(text, at); next.class & classes; next = character_at(text, at)) {
        at = next.end;
    }
    return at;
}

// Matches 's|'t|'re|'ve|'m|'ll|'d at an apostrophe. Returns the match's end, or 0.
static size_t contraction_end(struct str text, size_t at, bool any_case) {
    const struct str rest = {text.data + at + 1, text.size - at - 1};
    const int fold = any_case ? 0x20 : 0;
    const int first = rest.size > 0 ? rest.data[0] | fold : 0;
    const int second = rest.size > 1 ? rest.data[1] | fold : 0;
    if (first == 's' || first == 't' || first == 'm' || first == 'd') {
        return at + 2;
    }
    const bool long_s = any_case && str_starts_with(rest, "\xC5\xBF"); // U+017F folds to s
    return ((first == 'r' || first == 'v') && second == 'e') || (first == 'l' && second == 'l') || long_s ? at + 3 : 0;
}

// Matches \s+(?!\S)|\s+ in a whole run of spaces, whose last character is left to the word after it.
static size_t spaces_end(struct str text, size_t at, size_t run_end) {
    const size_t last = utf8_start(text, run_end - 1);
    return run_end < text.size && last > at ? last : run_end;
}

static size_t scan_gpt2(struct str text, size_t at) {
    const size_t contraction = text.data[at] == '\'' ? contraction_end(text, at, false) : 0;
    if (contraction) {
        return contraction;
    }
    const struct character first = character_at(text, at + (text.data[at] == ' '));
    if (first.class & (LETTERS | NUMBERS)) {
        return skip_run(text, first.end, first.class);
    }
    if (first.class & (OTHERS | MARKS)) {
        return skip_run(text, first.end, OTHERS | MARKS);
    }
    return spaces_end(text, at, skip_run(text, first.end, SPACES));
}

static size_t scan_qwen(struct str text, size_t at, unsigned word_classes) {
    const size_t contraction = text.data[at] == '\'' ? contraction_end(text, at, true) : 0;
    if (contraction) {
        return contraction;
    }
    const struct character first = character_at(text, at);
    if (first.class & NUMBERS) {
        return first.end;
    }
    const struct character second = character_at(text, first.end);
    if ((first.class & word_classes) || (!(first.class & NEWLINES) && (second.class & word_classes))) {
        return skip_run(text, first.end, word_classes);
    }
    const unsigned symbols = (OTHERS | MARKS) & ~word_classes;
    if ((text.data[at] == ' ' ? second.class : first.class) & symbols) {
        return skip_run(text, skip_run(text, first.end, symbols), NEWLINES);
    }
    const size_t run_end = skip_run(text, first.end, SPACES);
    for (size_t end = run_end; end > at; end--) {
        if (text.data[end - 1] == '\r' || text.data[end - 1] == '\n') {
            return end;
        }
    }
    return spaces_end(text, at, run_end);
}

static size_t scan_qwen2(struct str text, size_t at) {
    return scan_qwen(text, at, LETTERS);
}

static size_t scan_qwen35(struct str text, size_t at) {
    return scan_qwen(text, at, LETTERS | MARKS);
}

// Llama 3 splits as Qwen2 does, but keeps up to three digits together.
static size_t scan_llama3(struct str text, size_t at) {
    size_t end = at;
    for (size_t digits = 0; digits < 3 && character_at(text, end).class & NUMBERS; digits++) {
        end = character_at(text, end).end;
    }
    return end > at ? end : scan_qwen2(text, at);
}

word_scanner *word_scanner_for(struct str pattern) {
    if (str_is(pattern, GPT2_PATTERN)) {
        return scan_gpt2;
    }
    if (str_is(pattern, QWEN2_PATTERN)) {
        return scan_qwen2;
    }
    if (str_is(pattern, LLAMA3_PATTERN)) {
        return scan_llama3;
    }
    return str_is(pattern, QWEN35_PATTERN) ? scan_qwen35 : NULL;
}
