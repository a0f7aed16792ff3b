// The tokens that a model can spell a word with, and their ids. BPE, WordPiece and Unigram each read theirs into this.
#pragma once

#include "tokenizer/tables.h"
#include "json/json.h"

struct vocabulary {
    struct text_table ids; // by the file's spelling
    size_t count;
    size_t id_limit;
    size_t longest;            // characters of the longest token
    int32_t unknown_id;        // -1 for none, here and below
    int32_t fallback_ids[256]; // of <0xHH>
};

// Free the vocabulary after a failure too.
bool vocabulary_init(struct vocabulary *out, size_t count, struct error *error);
bool vocabulary_add(struct vocabulary *vocabulary, struct str token, int32_t id, struct error *error);
void vocabulary_free(struct vocabulary *vocabulary);

// Reads a model's "vocab", an object of ids, and its "unk_token".
bool vocabulary_read(struct vocabulary *out, const struct json *model, struct error *error);

// Finds the tokens of single bytes, if the model's "byte_fallback" asks for them.
bool vocabulary_read_fallback(struct vocabulary *vocabulary, const struct json *model, struct error *error);

// Fails if the token is absent.
bool vocabulary_find(int32_t *id, const struct vocabulary *vocabulary, struct str token, struct error *error);
