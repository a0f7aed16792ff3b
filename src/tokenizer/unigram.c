// Finds a word's best tokens with the Viterbi algorithm. No token is longer than LONGEST_TOKEN, so the time is linear
// in the word's size, and only the latest scores are kept. The memory is two bytes for each byte of the word.
#include "tokenizer/unigram.h"

#include <math.h>
#include <stdlib.h>

#include "tokenizer/fields.h"

enum {
    LONGEST_TOKEN = 128,             // characters
    SCORES_KEPT = 8 * LONGEST_TOKEN, // more than the bytes of any token
    UNKNOWN_PENALTY = 10,
};

static bool read_token(struct unigram *out, struct vocabulary *vocabulary, const struct json *pair, int32_t id,
                       struct error *error) {
    if (pair->type != JSON_ARRAY || pair->count != 2 || pair->items[0].type != JSON_STRING ||
        !json_number(&out->scores[id], &pair->items[1]) || !isfinite(out->scores[id])) {
        return FAIL(error, ERROR_FILE, "vocab[%d] must be a token and its score", id);
    }
    if (character_count(json_string(&pair->items[0])) > LONGEST_TOKEN) {
        return FAIL(error, ERROR_FILE, "vocab[%d] is over the limit of %d characters", id, LONGEST_TOKEN);
    }
    out->unknown_score = fmin(out->unknown_score, out->scores[id] - UNKNOWN_PENALTY);
    return vocabulary_add(vocabulary, json_string(&pair->items[0]), id, error);
}

bool unigram_read(struct unigram *out, struct vocabulary *vocabulary, const struct json *config, struct error *error) {
    const struct json *pairs = field_of_type(config, "vocab", JSON_ARRAY, error);
    if (!pairs || !vocabulary_init(vocabulary, pairs->count, error)) {
        return false;
    }
    int64_t unknown_id;
    if (!json_integer(&unknown_id, json_get(config, "unk_id")) || unknown_id < 0 || unknown_id >= pairs->count) {
        return FAIL(error, ERROR_FILE, "unk_id must be the index of a token in vocab");
    }
    vocabulary->unknown_id = (int32_t)unknown_id;
    *out = (struct unigram){vocabulary, calloc(pairs->count, sizeof *out->scores), INFINITY};
    bool ok = out->scores || FAIL_MEMORY(error);
    for (uint32_t i = 0; ok && i < pairs->count; i++) {
        ok = read_token(out, vocabulary, &pairs->items[i], (int32_t)i, error);
    }
    return ok && vocabulary_read_fallback(vocabulary, config, error);
}

void unigram_free(struct unigram *model) {
    free(model->scores);
}

struct search {
    const struct unigram *model;
    struct piece word;
    const uint8_t *barred;
    double *best;    // [SCORES_KEPT] a ring of the scores of the best paths to the latest bytes
    uint16_t *sizes; // [bytes + 1] of the last token of the best path that ends at each byte; 0 while none does
};

static int32_t id_between(const struct search *search, size_t start, size_t end) {
    const int32_t id =
        text_table_get(&search->model->vocabulary->ids, (struct str){search->word.text.data + start, end - start});
    return id >= 0 && search->barred && id_set_has(search->barred, id) ? -1 : id;
}

// Of two paths with one score, the one whose last token is longer wins.
static void find_best_paths(const struct search *search) {
    const struct unigram *model = search->model;
    const struct str text = search->word.text;
    double *best = search->best;
    best[0] = 0;
    for (size_t start = 0; start < text.size; start = utf8_end(text, start + 1)) {
        for (size_t characters = 0, end = start;
             end < text.size && (characters == 0 || characters < model->vocabulary->longest); characters++) {
            end = utf8_end(text, end + 1);
            const int32_t id = id_between(search, start, end);
            if (id < 0 && characters > 0) {
                continue;
            }
            const double score = best[start % SCORES_KEPT] + (id < 0 ? model->unknown_score : model->scores[id]);
            if (!search->sizes[end] || score > best[end % SCORES_KEPT]) {
                best[end % SCORES_KEPT] = score;
                search->sizes[end] = (uint16_t)(end - start);
            }
        }
    }
}

// Moves the size of each token of the word's best path from the token's end to its start.
static void reverse_path(uint16_t *sizes, size_t end) {
    for (uint16_t size = sizes[end]; end > 0;) {
        end -= size;
        const uint16_t previous = sizes[end];
        sizes[end] = size;
        size = previous;
    }
}

// Adds a run of unknown text as one token, or as its bytes if the vocabulary has them all.
static bool add_unknown(struct token_list *list, const struct search *search, size_t start, size_t end) {
    if (start == end) {
        return true;
    }
    const struct vocabulary *vocabulary = search->model->vocabulary;
    const uint8_t *bytes = (const uint8_t *)search->word.text.data;
    const int32_t id = id_between(search, start, end);
    for (size_t at = start; at < end; at++) {
        if (id >= 0 || vocabulary->fallback_ids[bytes[at]] < 0) {
            return token_list_add(list, id >= 0 ? id : vocabulary->unknown_id, search->word, start, end);
        }
    }
    bool ok = true;
    for (size_t at = start; ok && at < end; at++) {
        ok = token_list_add(list, vocabulary->fallback_ids[bytes[at]], search->word, start, end);
    }
    return ok;
}

bool unigram_encode(struct token_list *list, const struct unigram *model, struct piece word, const uint8_t *barred,
                    struct bytes *memory) {
    const size_t room = (word.text.size + 1) * sizeof(uint16_t);
    if (!bytes_reserve(memory, SCORES_KEPT * sizeof(double) + room)) {
        return FAIL_MEMORY(list->error);
    }
    double *best = (double *)memory->data;
    const struct search search = {model, word, barred, best, memset(best + SCORES_KEPT, 0, room)};
    find_best_paths(&search);
    reverse_path(search.sizes, word.text.size);
    size_t done = 0;
    for (size_t start = 0, end; start < word.text.size; start = end) {
        end = start + search.sizes[start];
        const int32_t id = id_between(&search, start, end);
        if (id >= 0 && id != model->vocabulary->unknown_id) {
            if (!add_unknown(list, &search, done, start) || !token_list_add(list, id, word, start, end)) {
                return false;
            }
            done = end;
        }
    }
    return add_unknown(list, &search, done, word.text.size);
}
