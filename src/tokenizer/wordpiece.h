// The WordPiece model, which is BERT's. It takes the longest token at the start of a word, and then of what remains.
#pragma once

#include "tokenizer/token_list.h"
#include "tokenizer/vocabulary.h"

enum { WORDPIECE_MAX_PREFIX = 16, WORDPIECE_MAX_WORD = 1024 };

struct wordpiece {
    const struct vocabulary *vocabulary;
    char prefix[WORDPIECE_MAX_PREFIX]; // of a token that continues a word
    size_t prefix_size;
    size_t longest_word; // in characters; a longer one is the unknown token
};

bool wordpiece_read(struct wordpiece *out, struct vocabulary *vocabulary, const struct json *config,
                    struct error *error);

// Returns false when token_list_add stops the encoding.
bool wordpiece_encode(struct token_list *list, const struct wordpiece *model, struct piece word);
