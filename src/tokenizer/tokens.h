// The result and the options of encoding one text, which tokenizer.h and its stages share.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Bytes [start, end) of the text that was encoded.
struct token_range {
    uint32_t start;
    uint32_t end;
};

struct tokens {
    int32_t *ids;
    struct token_range *ranges; // NULL unless asked for
    size_t count;
    bool stopped_early; // `ids` is only the start of the text's ids
};

struct encode_options {
    bool ranges;
    bool continues; // the text is not a prompt's start, so it gets no prefix that only a start gets
    size_t enough;  // encoding may stop once it has more ids than this; 0 for never
    // The bytes that may spell control tokens, in order and not overlapping. A spelling must lie within one range.
    const struct token_range *trusted;
    size_t trusted_count;
};

enum { FRAME_MAX_TOKENS = 8 };

// The special tokens around a text A, or a pair A and B. A sequence is the first `before` ids, A, the next `between`
// ids, B, and the last `after` ids. A frame for one text has no B, and nothing between.
struct token_frame {
    int32_t ids[FRAME_MAX_TOKENS];
    uint8_t before;
    uint8_t between;
    uint8_t after;
    bool second_has_type_1; // B and the ids after it have token type 1. Every other token has type 0
};

static inline size_t token_frame_size(const struct token_frame *frame) {
    return (size_t)frame->before + frame->between + frame->after;
}
