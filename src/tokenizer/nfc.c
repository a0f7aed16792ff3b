// utf8proc supplies the tables. Its own NFC tracks no origins, and sorts a run of marks in quadratic time.
#include "tokenizer/nfc.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "tokenizer/unicode.h"

enum {
    FIRST_COMPOSED = 0xC0,
    FIRST_MARK = 0x300,
    FIRST_SYLLABLE = 0xAC00,
    LAST_SYLLABLE = 0xD7A3,
    FIRST_VOWEL_JAMO = 0x1161,
    LAST_VOWEL_JAMO = 0x1175,
    FIRST_FINAL_JAMO = 0x11A8,
    LAST_FINAL_JAMO = 0x11C2,
    LONGEST_DECOMPOSITION = 4,
    SHORT_RUN = 32,
    FIRST_CAPACITY = 64,
};

struct unit {
    uint32_t code_point;
    uint8_t combining_class;
    uint8_t consumed; // how many characters of the source it stands for
};

struct units {
    struct unit *items;
    size_t count;
    size_t capacity;
    struct unit first_items[FIRST_CAPACITY];
};

static bool may_join_previous(uint32_t code_point, const utf8proc_property_t *property) {
    return (property->category >= UTF8PROC_CATEGORY_MN && property->category <= UTF8PROC_CATEGORY_ME) ||
           (code_point >= FIRST_VOWEL_JAMO && code_point <= LAST_VOWEL_JAMO) ||
           (code_point >= FIRST_FINAL_JAMO && code_point <= LAST_FINAL_JAMO);
}

// Returns true only for a character that the form keeps, and that nothing before it can affect.
static bool is_settled(uint32_t code_point, bool composes) {
    if (code_point < (composes ? FIRST_MARK : FIRST_COMPOSED)) {
        return true;
    }
    if (code_point >= FIRST_SYLLABLE && code_point <= LAST_SYLLABLE) {
        return composes;
    }
    const utf8proc_property_t *property = utf8proc_get_property((int32_t)code_point);
    const bool decomposes = property->decomp_seqindex != UINT16_MAX && !property->decomp_type;
    return !decomposes && !may_join_previous(code_point, property);
}

static bool make_room(struct units *units) {
    if (units->count + LONGEST_DECOMPOSITION <= units->capacity) {
        return true;
    }
    struct unit *items = malloc(2 * units->capacity * sizeof *items);
    if (!items) {
        return false;
    }
    memcpy(items, units->items, units->count * sizeof *items);
    if (units->items != units->first_items) {
        free(units->items);
    }
    units->items = items;
    units->capacity *= 2;
    return true;
}

static void decompose(struct units *units, uint32_t code_point) {
    if (unicode_is_too_new_to_normalize(code_point)) {
        units->items[units->count++] = (struct unit){code_point, 0, 1};
        return;
    }
    int32_t parts[LONGEST_DECOMPOSITION];
    const utf8proc_ssize_t count =
        utf8proc_decompose_char((int32_t)code_point, parts, LONGEST_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
    for (utf8proc_ssize_t i = 0; i < count && i < LONGEST_DECOMPOSITION; i++) {
        const uint8_t combining_class = (uint8_t)utf8proc_get_property(parts[i])->combining_class;
        units->items[units->count++] = (struct unit){(uint32_t)parts[i], combining_class, i == 0};
    }
}

static bool sort_by_counting(struct unit *marks, size_t count) {
    struct unit *copy = malloc(count * sizeof *copy);
    if (!copy) {
        return false;
    }
    memcpy(copy, marks, count * sizeof *copy);
    size_t starts[UINT8_MAX + 2] = {0};
    for (size_t i = 0; i < count; i++) {
        starts[copy[i].combining_class + 1]++;
    }
    for (size_t i = 1; i <= UINT8_MAX; i++) {
        starts[i] += starts[i - 1];
    }
    for (size_t i = 0; i < count; i++) {
        marks[starts[copy[i].combining_class]++] = copy[i];
    }
    free(copy);
    return true;
}

static void sort_by_insertion(struct unit *marks, size_t count) {
    for (size_t i = 1; i < count; i++) {
        const struct unit mark = marks[i];
        size_t at = i;
        for (; at > 0 && marks[at - 1].combining_class > mark.combining_class; at--) {
            marks[at] = marks[at - 1];
        }
        marks[at] = mark;
    }
}

static bool order_marks(struct units *units) {
    for (size_t start = 0, end = 0; start < units->count; start = ++end) {
        while (end < units->count && units->items[end].combining_class) {
            end++;
        }
        if (end - start <= SHORT_RUN) {
            sort_by_insertion(units->items + start, end - start);
        } else if (!sort_by_counting(units->items + start, end - start)) {
            return false;
        }
    }
    return true;
}

static bool join(struct unit *starter, struct unit next) {
    int32_t pair[] = {(int32_t)starter->code_point, (int32_t)next.code_point};
    if (!may_join_previous(next.code_point, utf8proc_get_property(pair[1])) ||
        utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1 ||
        unicode_is_too_new_to_normalize((uint32_t)pair[0])) {
        return false;
    }
    starter->code_point = (uint32_t)pair[0];
    starter->consumed += next.consumed;
    return true;
}

static void compose(struct units *units) {
    struct unit *starter = NULL;
    struct unit *out = units->items;
    for (size_t i = 0; i < units->count; i++) {
        const struct unit unit = units->items[i];
        const bool reaches_starter = starter && (out - 1 == starter || out[-1].combining_class < unit.combining_class);
        if (!reaches_starter || !join(starter, unit)) {
            starter = unit.combining_class ? starter : out;
            *out++ = unit;
        }
    }
    units->count = (size_t)(out - units->items);
}

static bool spells_source(const struct units *units, struct str text, size_t at, size_t end) {
    for (size_t i = 0; i < units->count; i++) {
        if (at == end || units->items[i].consumed != 1) {
            return false;
        }
        uint32_t code_point;
        at = character_read(&code_point, text, at);
        if (code_point != units->items[i].code_point) {
            return false;
        }
    }
    return at == end;
}

// A unit's origin is the first character that it consumes, or failing that the last one consumed before it.
static void write_units(struct rewriter *rewriter, const struct units *units, size_t at, size_t end) {
    rewriter_drop(rewriter, at, end);
    for (size_t i = 0; i < units->count; i++) {
        const struct unit unit = units->items[i];
        char bytes[4];
        rewriter_put(rewriter, (struct str){bytes, utf8_encode(bytes, unit.code_point)},
                     unit.consumed || at == 0 ? at : at - 1);
        for (size_t j = 0; j < unit.consumed; j++) {
            uint32_t code_point;
            at = character_read(&code_point, rewriter->source.text, at);
        }
    }
}

// Normalizes the character at `*at` with the unsettled ones after it, and moves past them.
static bool rewrite_cluster(size_t *at, struct rewriter *rewriter, struct units *units, bool composes) {
    const struct str text = rewriter->source.text;
    const size_t start = *at;
    units->count = 0;
    while (*at < text.size) {
        uint32_t code_point;
        const size_t next = character_read(&code_point, text, *at);
        if (*at > start && is_settled(code_point, composes)) {
            break;
        }
        if (!make_room(units)) {
            return false;
        }
        decompose(units, code_point);
        *at = next;
    }
    if (!order_marks(units)) {
        return false;
    }
    if (composes) {
        compose(units);
    }
    if (!spells_source(units, text, start, *at)) {
        write_units(rewriter, units, start, *at);
    }
    return true;
}

static bool normalize(struct rewriter *rewriter, bool composes) {
    const struct str text = rewriter->source.text;
    struct units units;
    units.items = units.first_items;
    units.capacity = FIRST_CAPACITY;
    bool ok = true;
    for (size_t at = skip_ascii(text, 0); ok && at < text.size; at = skip_ascii(text, at)) {
        uint32_t code_point;
        const size_t next = character_read(&code_point, text, at);
        if (is_settled(code_point, composes)) {
            at = next;
        } else {
            at = at ? utf8_start(text, at - 1) : 0;
            ok = rewrite_cluster(&at, rewriter, &units, composes);
        }
    }
    if (units.items != units.first_items) {
        free(units.items);
    }
    return ok;
}

bool nfc_rewrite(struct rewriter *rewriter) {
    return normalize(rewriter, true);
}

bool nfd_rewrite(struct rewriter *rewriter) {
    return normalize(rewriter, false);
}
