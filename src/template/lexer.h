// Cuts a template's source into lexemes, and applies Jinja's white space control with trim_blocks and lstrip_blocks on.
#pragma once

#include "template/value.h"

enum lexeme_kind {
    LEXEME_TEXT,
    LEXEME_OUTPUT, // {{
    LEXEME_TAG,    // {%
    LEXEME_CLOSE,  // }} or %}
    LEXEME_NAME,
    LEXEME_STRING,
    LEXEME_NUMBER,
    LEXEME_OPERATOR,
    LEXEME_END,
};

struct lexeme {
    enum lexeme_kind kind;
    uint32_t line;
    struct str text; // a string's is decoded
    struct value number;
};

// Returns the lexemes, of which the last is LEXEME_END. A fault's message starts with "line N: ".
const struct lexeme *lexer_run(struct str source, struct arena *arena, struct error *error);
