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
    size_t enough; // encoding may stop once it has more ids than this; 0 for never
    // The bytes that may spell control tokens, in order and not overlapping. A spelling must lie within one range.
    const struct token_range *trusted;
    size_t trusted_count;
};
