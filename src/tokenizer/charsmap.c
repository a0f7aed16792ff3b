// The rules are applied as `tokenizers` applies them, which differs from SentencePiece itself. A grapheme of under six
// bytes that starts with a rule's text is replaced whole. Any other grapheme is replaced character by character.
#include "tokenizer/charsmap.h"

#include "base/base64.h"
#include "base/numbers.h"
#include "tokenizer/unicode.h"

enum { WHOLE_GRAPHEME_SIZE = 5, REPLACEMENT_MAX_SIZE = 256, HAS_LEAF = 1 << 8, IS_FAR = 1 << 9 };

static const uint32_t IS_LEAF = 1U << 31; // the unit's other bits are then the offset of a replacement

static uint32_t children_offset(uint32_t unit) {
    return unit >> 10 << (unit & IS_FAR ? 8 : 0);
}

static bool replacements_are_text(struct str all) {
    for (size_t at = 0, start = 0; at < all.size;) {
        uint32_t code_point;
        const size_t next = character_read(&code_point, all, at);
        if (next == at || at - start > REPLACEMENT_MAX_SIZE) {
            return false;
        }
        at = next;
        start = code_point ? start : next;
    }
    return all.size == 0 || all.data[all.size - 1] == '\0';
}

bool charsmap_read(struct charsmap *out, struct str base64, struct arena *arena, struct error *error) {
    char *data = ARENA_NEW(arena, char, base64_room(base64) + sizeof(uint32_t));
    if (!data) {
        return FAIL_MEMORY(error);
    }
    size_t size;
    if (!base64_decode(data, &size, base64)) {
        return FAIL(error, ERROR_FILE, "precompiled_charsmap is not base64 at character %zu", size);
    }
    const uint32_t *words = (const uint32_t *)data; // the trie's size in bytes, and then its units
    const size_t trie_end = sizeof *words + (size_t)words[0];
    if (words[0] == 0 || words[0] % sizeof *words || trie_end > size) {
        return FAIL(error, ERROR_FILE, "precompiled_charsmap is corrupt: it holds no whole trie");
    }
    *out = (struct charsmap){words + 1, words[0] / sizeof *words, {data + trie_end, size - trie_end}};
    return replacements_are_text(out->replacements) ||
           FAIL(error, ERROR_FILE, "precompiled_charsmap is corrupt: its replacements must be UTF-8 of up to %d bytes",
                REPLACEMENT_MAX_SIZE);
}

// Returns the replacement of the shortest rule that `text` starts with, or NULL. A link that leads out of the trie or
// into the middle of a character is no rule.
static const char *find_rule(const struct charsmap *map, struct str text) {
    size_t node = children_offset(map->units[0]);
    for (size_t i = 0; i < text.size && text.data[i]; i++) {
        node ^= (uint8_t)text.data[i];
        if (node >= map->unit_count || (map->units[node] & (IS_LEAF | 0xFF)) != (uint8_t)text.data[i]) {
            return NULL;
        }
        const uint32_t unit = map->units[node];
        node ^= children_offset(unit);
        if (unit & HAS_LEAF) {
            const size_t offset = node < map->unit_count ? map->units[node] & ~IS_LEAF : SIZE_MAX;
            const bool is_valid = offset < map->replacements.size && !utf8_continues(map->replacements.data[offset]);
            return is_valid ? map->replacements.data + offset : NULL;
        }
    }
    return NULL;
}

// Replaces bytes [start, end), if they have a rule. Each new character has the origin of the old one in its place, or
// else of the last.
static bool apply_rule(struct rewriter *rewriter, const struct charsmap *map, size_t start, size_t end) {
    const struct str text = rewriter->source.text;
    const char *rule = find_rule(map, (struct str){text.data + start, end - start});
    if (!rule) {
        return false;
    }
    const struct str replacement = str_of(rule);
    rewriter_drop(rewriter, start, end);
    for (size_t at = 0, next, origin = start; at < replacement.size; at = next) {
        next = utf8_end(replacement, at + 1);
        rewriter_put(rewriter, (struct str){rule + at, next - at}, origin);
        origin = min_size(utf8_end(text, origin + 1), end - 1);
    }
    return true;
}

void charsmap_rewrite(struct rewriter *rewriter, const struct charsmap *map) {
    const struct str text = rewriter->source.text;
    for (size_t start = 0, end; start < text.size; start = end) {
        end = unicode_grapheme_end(text, start);
        if (end - start <= WHOLE_GRAPHEME_SIZE &&
            (apply_rule(rewriter, map, start, end) || utf8_end(text, start + 1) == end)) {
            continue;
        }
        for (size_t at = start, next; at < end; at = next) {
            next = utf8_end(text, at + 1);
            apply_rule(rewriter, map, at, next);
        }
    }
}
