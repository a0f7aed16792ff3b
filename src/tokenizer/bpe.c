// Encodes a word, by splitting it into symbols and merging those. The second half of the file checks tokenizer.json's
// "model" and builds the tables.
#include "tokenizer/bpe.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "tokenizer/fields.h"

enum { SHORT_WORD = 64, SHORT_WORD_ROOM = 512, BYTE_LETTER_LIMIT = 0x144, MAX_WORDS_TRIED = 1 << 16 };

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
        const int32_t id = text_table_get(&bpe->vocabulary->ids, character);
        if (id < 0 &&
            (add_bytes(symbols, bpe->vocabulary->fallback_ids, character) || bpe->vocabulary->unknown_id < 0)) {
            continue;
        }
        if (unknown_size && (id >= 0 || !bpe->fuses_unknown)) {
            add_symbol(symbols, bpe->vocabulary->unknown_id, unknown_size);
            unknown_size = 0;
        }
        if (id >= 0) {
            add_symbol(symbols, id, character.size);
        } else {
            unknown_size += character.size;
        }
    }
    if (unknown_size) {
        add_symbol(symbols, bpe->vocabulary->unknown_id, unknown_size);
    }
}

// Returns false for a byte-level word with a byte that the vocabulary lacks.
static bool add_word(struct symbols *symbols, const struct bpe *bpe, struct str word, bool as_bytes) {
    if (as_bytes) {
        return add_bytes(symbols, bpe->byte_ids, word);
    }
    add_characters(symbols, bpe, word);
    return true;
}

// Returns whether merging turns a word into the one token `id`. It returns false for every long word.
static bool merges_whole(const struct bpe *bpe, struct str word, int32_t id) {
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

static bool check_settings(const struct json *config, struct error *error) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    const struct json *dropout = json_get_set(config, "dropout");
    double rate;
    if (dropout && !(json_number(&rate, dropout) && rate == 0)) {
        return FAIL(error, ERROR_FILE, "dropout is not supported: it makes tokens random. Set it to null");
    }
    for (size_t i = 0; i < COUNT_OF(affixes); i++) {
        const struct json *affix = json_get_set(config, affixes[i]);
        if (affix && (affix->type != JSON_STRING || affix->count)) {
            return FAIL(error, ERROR_FILE, "%s is not supported", affixes[i]);
        }
    }
    return true;
}

static void find_byte_letters(struct bpe *bpe) {
    for (unsigned byte = 0; byte < 256; byte++) {
        char text[4];
        bpe->byte_ids[byte] = text_table_get(&bpe->vocabulary->ids,
                                             (struct str){text, utf8_encode(text, byte_level_letter((uint8_t)byte))});
    }
}

static bool read_pair(struct str *left, struct str *right, const struct json *merge, struct error *error) {
    if (merge->type == JSON_ARRAY && merge->count == 2) {
        *left = json_string(&merge->items[0]);
        *right = json_string(&merge->items[1]);
    } else {
        const struct str text = json_string(merge);
        const char *space = memchr(text.data, ' ', text.size);
        *left = (struct str){text.data, space ? (size_t)(space - text.data) : 0};
        *right = space ? (struct str){space + 1, text.size - left->size - 1} : STR("");
        right->size = memchr(right->data, ' ', right->size) ? 0 : right->size;
    }
    return (left->size && right->size) || FAIL(error, ERROR_FILE, "must be \"a b\" or [\"a\", \"b\"]");
}

static bool read_merge(struct bpe *bpe, const struct json *merge, uint32_t rank, struct error *error) {
    struct str left;
    struct str right;
    int32_t left_id;
    int32_t right_id;
    if (!read_pair(&left, &right, merge, error) || !vocabulary_find(&left_id, bpe->vocabulary, left, error) ||
        !vocabulary_find(&right_id, bpe->vocabulary, right, error)) {
        return false;
    }
    char joined[2 * TOKEN_MAX_SIZE];
    memcpy(joined, left.data, left.size);
    memcpy(joined + left.size, right.data, right.size);
    return vocabulary_find(&bpe->merges.results[rank], bpe->vocabulary, (struct str){joined, left.size + right.size},
                           error) &&
           pair_table_put(&bpe->merges.ranks, left_id, right_id, rank, error);
}

static bool read_merges(struct bpe *bpe, const struct json *merges, struct error *error) {
    if (merges->count > PAIR_ABSENT) {
        return FAIL(error, ERROR_FILE, "%u merges are over the limit of %d", merges->count, PAIR_ABSENT);
    }
    bpe->merges.results = calloc(merges->count + 1, sizeof *bpe->merges.results);
    if (!bpe->merges.results || !pair_table_init(&bpe->merges.ranks, merges->count, error)) {
        return FAIL_MEMORY(error);
    }
    for (uint32_t i = 0; i < merges->count; i++) {
        if (!str_starts_with(json_string(&merges->items[i]), "#version") &&
            !read_merge(bpe, &merges->items[i], i, error)) {
            error_prefix(error, "merges[%u]", i);
            return false;
        }
    }
    return true;
}

// Returns the bytes that a token spells in the byte-level alphabet, or none if it holds any other character.
static struct str bytes_spelled(char *out, struct str token, const int16_t bytes_of_letters[BYTE_LETTER_LIMIT]) {
    size_t size = 0;
    for (size_t at = 0; at < token.size;) {
        uint32_t letter;
        at = character_read(&letter, token, at);
        if (letter >= BYTE_LETTER_LIMIT || bytes_of_letters[letter] < 0) {
            return STR("");
        }
        out[size++] = (char)bytes_of_letters[letter];
    }
    return (struct str){out, size};
}

// Fills `whole_words`, which lets most words skip merging. Merges need not reach every token, so each token is tried.
// Only the first, common tokens are tried, since the rest of a large vocabulary would double the time to open it.
static bool list_whole_words(struct bpe *bpe, const struct json *vocabulary, bool ignore_merges, struct error *error) {
    int16_t bytes_of_letters[BYTE_LETTER_LIMIT];
    memset(bytes_of_letters, -1, sizeof bytes_of_letters);
    for (int16_t byte = 0; byte < 256; byte++) {
        bytes_of_letters[byte_level_letter((uint8_t)byte)] = byte;
    }
    const size_t count = ignore_merges ? vocabulary->count : min_size(vocabulary->count, MAX_WORDS_TRIED);
    bool ok = text_table_init(&bpe->whole_words, count, error);
    for (size_t i = 0; ok && i < count; i++) {
        char bytes[TOKEN_MAX_SIZE];
        const struct json_member *entry = &vocabulary->members[i];
        const struct str word = bpe->byte_level ? bytes_spelled(bytes, entry->name, bytes_of_letters) : entry->name;
        int64_t id;
        if (word.size && json_integer(&id, &entry->value) && (ignore_merges || merges_whole(bpe, word, (int32_t)id))) {
            ok = text_table_put(&bpe->whole_words, word, (int32_t)id, error);
        }
    }
    return ok;
}

bool bpe_read(struct bpe *out, struct vocabulary *vocabulary, const struct json *config, bool byte_level,
              struct error *error) {
    bool ignore_merges = false;
    if (!check_settings(config, error) || !field_flag(&ignore_merges, config, "ignore_merges", error) ||
        !field_flag(&out->fuses_unknown, config, "fuse_unk", error) || !vocabulary_read(vocabulary, config, error) ||
        !vocabulary_read_fallback(vocabulary, config, error)) {
        return false;
    }
    out->vocabulary = vocabulary;
    out->byte_level = byte_level;
    out->merges.longest = vocabulary->longest;
    find_byte_letters(out);
    const struct json *merges = field_of_type(config, "merges", JSON_ARRAY, error);
    return merges && read_merges(out, merges, error) &&
           list_whole_words(out, json_get(config, "vocab"), ignore_merges, error);
}

void bpe_free(struct bpe *bpe) {
    text_table_free(&bpe->whole_words);
    pair_table_free(&bpe->merges.ranks);
    free(bpe->merges.results);
}
