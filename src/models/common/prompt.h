// Turns pieces of a request into text, and that text into token ids. Whatever is written to a prompt stays text: only
// what the layout adds with prompt_add_control can become a control token.
#pragma once

#include "base/bytes.h"
#include "tokenizer/tokenizer.h"
#include "types/plan.h"
#include "json/json.h"

struct vocabulary {
    const struct tokenizer *tokenizer;
    struct str mask_text; // empty for a decoder, which has none of these
    int32_t cls;
    int32_t sep;
    int32_t mask;
};

// Write to `text`, encode it, and repeat. The owner frees `text`.
struct prompt {
    struct bytes text;
    const struct vocabulary *vocabulary;
    struct arena *arena; // holds the ids
    struct error *error;
    struct token_range *trusted; // the bytes of `text` from prompt_add_control, in the arena
    size_t trusted_count;
    size_t trusted_capacity;
};

// Whether a description says anything: it is neither absent nor "".
static inline bool prompt_has_text(const struct json *value) {
    return value && !(value->type == JSON_STRING && value->count == 0);
}

// A string as it is, other JSON as Python prints it, and nothing for NULL.
void prompt_add_value(struct prompt *prompt, const struct json *value);

// Adds the layout's own text, whose control tokens count. Until the prompt is encoded, the text up to here must not
// move.
void prompt_add_control(struct prompt *prompt, struct str text);

void prompt_clear(struct prompt *prompt);

// Encodes the text and empties it. A mask token that the text spells becomes a space, as in Laya's own package.
// `enough` is as in encode_options.
bool prompt_encode(struct tokens *out, struct prompt *prompt, size_t enough);

// Takes up to `count` ids off the end, and returns them.
static inline struct tokens tokens_take_end(struct tokens *tokens, size_t count) {
    count = count < tokens->count ? count : tokens->count;
    tokens->count -= count;
    return (struct tokens){.ids = tokens->ids + tokens->count, .count = count};
}

// A decoder's, with no reads yet.
static inline struct segment causal_segment(const int32_t *ids, size_t length, const struct segment *parent) {
    return (struct segment){.ids = ids, .length = (uint32_t)length, .parent = parent, .causal = true};
}

// Copies ids into a row, and returns the place after them.
static inline int32_t *row_put(int32_t *place, const int32_t *ids, size_t count) {
    if (count > 0) {
        memcpy(place, ids, count * sizeof *ids);
    }
    return place + count;
}
