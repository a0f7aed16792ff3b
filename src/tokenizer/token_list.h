// The tokens of one text, as they are found.
#pragma once

#include "tokenizer/piece.h"

struct token_list {
    struct tokens tokens;
    size_t capacity;
    struct encode_options options;
    struct arena *arena;
    struct error *error;
};

bool token_list_reserve(struct token_list *list, size_t capacity);

// Adds the token for bytes [start, end) of a piece. False stops the encoding: on an error, or with `stopped_early`
// if the list already had enough.
static inline bool token_list_add(struct token_list *list, int32_t id, struct piece piece, size_t start, size_t end) {
    struct tokens *tokens = &list->tokens;
    if (list->options.enough && tokens->count > list->options.enough) {
        tokens->stopped_early = true;
        return false;
    }
    if (tokens->count == list->capacity && !token_list_reserve(list, 2 * list->capacity)) {
        return false;
    }
    if (tokens->ranges) {
        tokens->ranges[tokens->count] = piece_origin(piece, start, end);
    }
    tokens->ids[tokens->count++] = id;
    return true;
}
