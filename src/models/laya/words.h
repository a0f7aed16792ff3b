// What a single word says about its language: by lists of common words, or else by how it is spelled.
#pragma once

#include "base/str.h"

enum { WORD_MAX_SIZE = 32 };

enum word_hint {
    WORD_INFLECTED_ENGLISH, // an English word with an English ending, or a contraction
    WORD_ENGLISH,
    WORD_MOSTLY_ENGLISH, // another language uses it nearly as often
    WORD_SHARED,         // another language uses it more often
    WORD_FOREIGN,
    WORD_LETTER,
    WORD_SPELLED_VERY_ENGLISH,
    WORD_SPELLED_ENGLISH,
    WORD_SPELLED_EITHER_WAY,
    WORD_SPELLED_FOREIGN,
    WORD_SPELLED_VERY_FOREIGN,
};

// `word` has 1 to WORD_MAX_SIZE bytes: lower-case ASCII letters, and apostrophes between them. Thread-safe.
enum word_hint word_hint(struct str word);
