// tokenizer.json's "model", checked and turned into tables.
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "tokenizer/bpe.h"
#include "tokenizer/fields.h"

enum { BYTE_LETTER_LIMIT = 0x144, MAX_WORDS_TRIED = 1 << 16 };

static bool check_kind(const struct json *config, struct error *error) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    const struct json *type = json_get(config, "type"); // old files have none
    if (type && !str_is(json_string(type), "BPE")) {
        return FAIL(error, ERROR_FILE, "type \"%.*s\" is not supported, only BPE", STR_SHOWN(json_string(type)));
    }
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

static size_t count_characters(struct str text) {
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++) {
        count += !utf8_continues(text.data[i]);
    }
    return count;
}

static bool read_vocabulary(struct bpe *bpe, const struct json *vocabulary, struct error *error) {
    uint8_t *taken = calloc(ID_LIMIT / 8, 1);
    bool ok = taken ? text_table_init(&bpe->vocabulary, vocabulary->count, error) : FAIL_MEMORY(error);
    for (size_t i = 0; ok && i < vocabulary->count; i++) {
        const struct json_member *entry = &vocabulary->members[i];
        int64_t id;
        if (!json_integer(&id, &entry->value) || id < 0 || id >= ID_LIMIT) {
            ok = FAIL(error, ERROR_FILE, "vocab: the id of \"%.*s\" must be a whole number from 0 to %d",
                      STR_SHOWN(entry->name), ID_LIMIT - 1);
        } else if (taken[id / 8] >> id % 8 & 1) {
            ok = FAIL(error, ERROR_FILE, "vocab: \"%.*s\" has id %d, like an earlier token", STR_SHOWN(entry->name),
                      (int)id);
        } else {
            taken[id / 8] |= (uint8_t)(1 << id % 8);
            bpe->id_limit = max_size(bpe->id_limit, (size_t)id + 1);
            bpe->merges.longest = max_size(bpe->merges.longest, count_characters(entry->name));
            ok = text_table_put(&bpe->vocabulary, entry->name, (int32_t)id, error);
        }
    }
    free(taken);
    bpe->vocabulary_size = vocabulary->count;
    return ok;
}

static bool find_token(int32_t *id, const struct bpe *bpe, struct str token, struct error *error) {
    *id = text_table_get(&bpe->vocabulary, token);
    return *id >= 0 || FAIL(error, ERROR_FILE, "\"%.*s\" is not in vocab", STR_SHOWN(token));
}

static bool read_fallbacks(struct bpe *bpe, const struct json *config, struct error *error) {
    bool byte_fallback = false;
    if (!field_flag(&byte_fallback, config, "byte_fallback", error) ||
        !field_flag(&bpe->fuses_unknown, config, "fuse_unk", error)) {
        return false;
    }
    for (unsigned byte = 0; byte < 256; byte++) {
        char text[8];
        bpe->byte_ids[byte] =
            text_table_get(&bpe->vocabulary, (struct str){text, utf8_encode(text, byte_level_letter((uint8_t)byte))});
        snprintf(text, sizeof text, "<0x%02X>", byte);
        bpe->fallback_ids[byte] = byte_fallback ? text_table_get(&bpe->vocabulary, str_of(text)) : -1;
    }
    bpe->unknown_id = -1;
    const struct json *unknown = json_get_set(config, "unk_token");
    if (unknown && !find_token(&bpe->unknown_id, bpe, json_string(unknown), error)) {
        error_prefix(error, "unk_token");
        return false;
    }
    return true;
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
    if (!read_pair(&left, &right, merge, error) || !find_token(&left_id, bpe, left, error) ||
        !find_token(&right_id, bpe, right, error)) {
        return false;
    }
    char joined[2 * TOKEN_MAX_SIZE];
    memcpy(joined, left.data, left.size);
    memcpy(joined + left.size, right.data, right.size);
    return find_token(&bpe->merges.results[rank], bpe, (struct str){joined, left.size + right.size}, error) &&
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

// The bytes that a token spells in the byte-level alphabet; none if it holds any other character.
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

// Most words are one token. But merging need not reach every token, so each is tried, once, here. A vocabulary
// lists common tokens first; trying the rest of a large one would double the time to open it.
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
        if (word.size && json_integer(&id, &entry->value) &&
            (ignore_merges || bpe_merges_whole(bpe, word, (int32_t)id))) {
            ok = text_table_put(&bpe->whole_words, word, (int32_t)id, error);
        }
    }
    return ok;
}

bool bpe_read(struct bpe *out, const struct json *config, bool byte_level, struct error *error) {
    out->byte_level = byte_level;
    bool ignore_merges = false;
    if (!check_kind(config, error) || !field_flag(&ignore_merges, config, "ignore_merges", error)) {
        return false;
    }
    const struct json *vocabulary = field_of_type(config, "vocab", JSON_OBJECT, error);
    const struct json *merges = vocabulary ? field_of_type(config, "merges", JSON_ARRAY, error) : NULL;
    return merges && read_vocabulary(out, vocabulary, error) && read_fallbacks(out, config, error) &&
           read_merges(out, merges, error) && list_whole_words(out, vocabulary, ignore_merges, error);
}

void bpe_free(struct bpe *bpe) {
    text_table_free(&bpe->vocabulary);
    text_table_free(&bpe->whole_words);
    pair_table_free(&bpe->merges.ranks);
    free(bpe->merges.results);
}
