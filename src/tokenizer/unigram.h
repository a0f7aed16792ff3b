// The Unigram model, which is SentencePiece's. Each token has a score, and a word is cut so that their sum is largest.
#pragma once

#include "tokenizer/token_list.h"
#include "tokenizer/vocabulary.h"

struct unigram {
    const struct vocabulary *vocabulary;
    double *scores;       // by id
    double unknown_score; // of a character that is no token
};

// Free the model after a failure too.
bool unigram_read(struct unigram *out, struct vocabulary *vocabulary, const struct json *config, struct error *error);
void unigram_free(struct unigram *model);

// `barred` is a set of ids that the word must be spelled without, or NULL. `memory` is one thread's, and starts zeroed.
// Returns false when token_list_add stops the encoding.
bool unigram_encode(struct token_list *list, const struct unigram *model, struct piece word, const uint8_t *barred,
                    struct bytes *memory);
