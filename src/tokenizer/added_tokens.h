// Added tokens: texts that are cut out whole, before or after normalization, and never reach the model.
#pragma once

#include "tokenizer/steps.h"
#include "tokenizer/token_list.h"
#include "tokenizer/vocabulary.h"

// A trie of the tokens that are sought at one stage.
struct added_set {
    struct pair_table children; // (node, byte) to node; the root is 0
    struct added_node *nodes;
    size_t node_count;
    bool openings[256][256]; // whether a token may start with these two bytes
};

struct added_tokens {
    struct added_set raw;
    struct added_set normalized;
    struct text_table ids;
    size_t id_limit;
    uint8_t control[ID_LIMIT / 8]; // the set of control tokens
};

// `list` is NULL for none. Free the tokens after a failure too.
bool added_tokens_read(struct added_tokens *out, const struct json *list, const struct vocabulary *vocabulary,
                       const struct steps *normalizer, bool tags_are_control, struct error *error);
void added_tokens_free(struct added_tokens *tokens);

// Adds the set's tokens in `piece` to the list, leftmost then longest, and gives the text between them to `sink`. An
// untrusted control token goes to `sink` too. Returns false when the list or the sink stops the encoding.
bool added_set_cut(struct token_list *list, const struct added_tokens *tokens, const struct added_set *set,
                   struct piece piece, piece_sink *sink, void *context);
