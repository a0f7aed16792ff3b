// SentencePiece's normalization rules, which tokenizer.json calls Precompiled: a double-array trie of texts, and what
// each one is replaced by.
#pragma once

#include "tokenizer/piece.h"

struct charsmap {
    const uint32_t *units;
    size_t unit_count;
    struct str replacements; // each ends with a NUL
};

bool charsmap_read(struct charsmap *out, struct str base64, struct arena *arena, struct error *error);

void charsmap_rewrite(struct rewriter *rewriter, const struct charsmap *map);
