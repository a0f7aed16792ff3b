// From a word to its first symbols, and from the merged symbols to tokens.
#include "tokenizer/bpe.h"

enum { SHORT_WORD = 64, SHORT_WORD_ROOM = 512 };

struct symbols {
    int32_t *ids;
    uint32_t *ends; // how many bytes the symbols cover up to each one; NULL where nobody asks
    uint32_t *spans;
    uint32_t *scratch;
    size_t count;
    size_t size;
};

// A word has at most one symbol for each byte.
static size_t room_for(size_t word_size, bool with_ends) {
    return (with_ends ? 3 : 2) * word_size + merge_scratch_size(word_size);
}

static struct symbols symbols_in(uint32_t *room, size_t word_size, bool with_ends) {
    return (struct symbols){.ids = (int32_t *)room,
                            .spans = room + word_size,
                            .scratch = room + 2 * word_size,
                            .ends = with_ends ? room + room_for(word_size, false) : NULL};
}

static inline void add_symbol(struct symbols *symbols, int32_t id, size_t size) {
    symbols->size += size;
    if (symbols->ends) {
        symbols->ends[symbols->count] = (uint32_t)symbols->size;
    }
    symbols->ids[symbols->count++] = id;
}

// Adds nothing unless every byte has an id.
static bool add_bytes(struct symbols *symbols, const int32_t ids[256], struct str text) {
    for (size_t i = 0; i < text.size; i++) {
        if (ids[(uint8_t)text.data[i]] < 0) {
            return false;
        }
    }
    for (size_t i = 0; i < text.size; i++) {
        add_symbol(symbols, ids[(uint8_t)text.data[i]], 1);
    }
    return true;
}

// Two habits of `tokenizers` are kept: fallback bytes overtake an unknown token that is still open, and a character
// that has no token at all is dropped with its size, which shifts the ranges after it.
static void add_characters(struct symbols *symbols, const struct bpe *bpe, struct str word) {
    size_t unknown_size = 0;
    for (size_t at = 0; at < word.size;) {
        uint32_t code_point;
        const struct str character = {word.data + at, character_read(&code_point, word, at) - at};
        at += character.size;
        const int32_t id = text_table_get(&bpe->vocabulary, character);
        if (id < 0 && (add_bytes(symbols, bpe->fallback_ids, character) || bpe->unknown_id < 0)) {
            continue;
        }
        if (unknown_size && (id >= 0 || !bpe->fuses_unknown)) {
            add_symbol(symbols, bpe->unknown_id, unknown_size);
            unknown_size = 0;
        }
        if (id >= 0) {
            add_symbol(symbols, id, character.size);
        } else {
            unknown_size += character.size;
        }
    }
    if (unknown_size) {
        add_symbol(symbols, bpe->unknown_id, unknown_size);
    }
}

// False for a byte-level word with a byte that the vocabulary lacks.
static bool add_word(struct symbols *symbols, const struct bpe *bpe, struct str word, bool as_bytes) {
    if (as_bytes) {
        return add_bytes(symbols, bpe->byte_ids, word);
    }
    add_characters(symbols, bpe, word);
    return true;
}

bool bpe_merges_whole(const struct bpe *bpe, struct str word, int32_t id) {
    if (word.size > SHORT_WORD) {
        return false;
    }
    uint32_t room[SHORT_WORD_ROOM];
    struct symbols symbols = symbols_in(room, word.size, false);
    if (!add_word(&symbols, bpe, word, bpe->byte_level) || symbols.size != word.size) {
        return false;
    }
    merge_symbols(symbols.ids, symbols.spans, symbols.scratch, &bpe->merges, symbols.count);
    return symbols.count && symbols.spans[0] == symbols.count && symbols.ids[0] == id;
}

static bool spell_in_byte_letters(struct piece *word, struct rewriter *rewriter, struct token_list *list) {
    rewriter->tracks_origins = list->options.ranges;
    rewriter_begin(rewriter, *word);
    rewriter_drop(rewriter, 0, word->text.size);
    for (size_t i = 0; i < word->text.size; i++) {
        char letter[4];
        rewriter_put(rewriter,
                     (struct str){letter, utf8_encode(letter, byte_level_letter((uint8_t)word->text.data[i]))}, i);
    }
    return rewriter_finish(word, rewriter, list->error);
}

static bool encode_by_merging(struct token_list *list, const struct bpe *bpe, struct piece word, bool as_bytes,
                              struct bpe_memory *memory) {
    uint32_t short_room[SHORT_WORD_ROOM];
    uint32_t *room = short_room;
    const size_t room_size = room_for(word.text.size, list->options.ranges);
    if (room_size > SHORT_WORD_ROOM) {
        room = bytes_reserve(&memory->symbols, room_size * sizeof *room) ? (uint32_t *)memory->symbols.data : NULL;
        if (!room) {
            return FAIL_MEMORY(list->error);
        }
    }
    struct symbols symbols = symbols_in(room, word.text.size, list->options.ranges);
    if (!add_word(&symbols, bpe, word.text, as_bytes)) {
        return spell_in_byte_letters(&word, &memory->spelling, list) &&
               encode_by_merging(list, bpe, word, false, memory);
    }
    if (list->options.enough && list->options.enough < symbols.count) {
        // The list takes one token more than enough, and the one after that stops it.
        symbols.count = merge_early_cut(symbols.spans, symbols.scratch, symbols.ids, &bpe->merges, symbols.count,
                                        list->options.enough + 2);
    }
    merge_symbols(symbols.ids, symbols.spans, symbols.scratch, &bpe->merges, symbols.count);
    for (size_t i = 0, start = 0; i < symbols.count; i += symbols.spans[i]) {
        const size_t end = symbols.ends ? symbols.ends[i + symbols.spans[i] - 1] : 0;
        if (!token_list_add(list, symbols.ids[i], word, start, end)) {
            return false;
        }
        start = end;
    }
    return true;
}

bool bpe_encode(struct token_list *list, const struct bpe *bpe, struct piece word, struct bpe_memory *memory) {
    const int32_t id = text_table_get(&bpe->whole_words, word.text);
    return id >= 0 ? token_list_add(list, id, word, 0, word.text.size)
                   : encode_by_merging(list, bpe, word, bpe->byte_level, memory);
}

void bpe_memory_free(struct bpe_memory *memory) {
    bytes_free(&memory->symbols);
    rewriter_free(&memory->spelling);
}
