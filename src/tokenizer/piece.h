// A piece is text on its way to becoming tokens. It knows each byte's origin: its range in the text being encoded.
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "base/utf8.h"
#include "tokenizer/tokens.h"

enum { PIECE_MAX_SIZE = 256 << 20 };

struct piece {
    struct str text;
    const struct token_range *origins; // one for each byte; NULL while the text is the original's own
    uint32_t start;                    // without `origins`, the piece's offset in the original
};

static inline struct piece piece_slice(struct piece piece, size_t start, size_t end) {
    return (struct piece){{piece.text.data + start, end - start},
                          piece.origins ? piece.origins + start : NULL,
                          piece.start + (uint32_t)start};
}

// Reads the character at `at`, and returns where the next one starts.
static inline size_t character_read(uint32_t *code_point, struct str text, size_t at) {
    return at + utf8_decode(code_point, text.data + at, text.size - at);
}

size_t character_count(struct str text);

// Returns the index of the first non-ASCII byte from `at` on, or the text's size.
size_t skip_ascii(struct str text, size_t at);

// Returns the whole characters of the original that bytes [start, end) came from. The range must not be empty.
static inline struct token_range piece_origin(struct piece piece, size_t start, size_t end) {
    if (piece.origins) {
        return (struct token_range){piece.origins[start].start, piece.origins[end - 1].end};
    }
    return (struct token_range){piece.start + (uint32_t)utf8_start(piece.text, start),
                                piece.start + (uint32_t)utf8_end(piece.text, end)};
}

// A rewriter makes a changed copy of a piece, left to right, and copies nothing until the first change. It starts
// zeroed, and keeps its memory from one piece to the next.
struct rewriter {
    bool tracks_origins;
    bool changed;
    struct piece source;
    size_t done; // bytes of the source that have been kept or dropped
    struct bytes text;
    struct bytes origins;
};

void rewriter_begin(struct rewriter *rewriter, struct piece source);

// Keeps the source up to `start`, and drops it from there to `end`.
void rewriter_drop(struct rewriter *rewriter, size_t start, size_t end);

// Adds text that has the same origin as the source's byte `origin`.
void rewriter_put(struct rewriter *rewriter, struct str text, size_t origin);

// Writes the characters that one character becomes, and returns how many those are.
enum { RULE_MAX_CHARACTERS = 3 };
typedef size_t character_rule(uint32_t *out, uint32_t code_point);

// Applies a rule to each character of the source.
void rewriter_map(struct rewriter *rewriter, character_rule *rule);

// Replaces each `old`, an ASCII character, in a source that is as yet unchanged. This is the fast path for
// SentencePiece models, which replace every space.
enum { SHORT_TEXT_MAX_SIZE = 4 };
void rewriter_replace_ascii(struct rewriter *rewriter, char old, struct str short_text);

// Keeps the rest of the source. The result lasts until the next rewriter_begin.
bool rewriter_finish(struct piece *out, struct rewriter *rewriter, struct error *error);

void rewriter_free(struct rewriter *rewriter);
