// Turns parts of a request into text, and that text into token ids. A user's text stays text: only what a family adds
// with prompt_add_control can become a control token.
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

// A buffer that is written and encoded, once for each part of a prompt. Its owner frees `text`.
struct prompt {
    struct bytes text;
    const struct vocabulary *vocabulary;
    struct arena *arena; // holds the ids
    struct error *error;
    struct token_range *trusted; // the bytes of `text` from prompt_add_control, in the arena
    size_t trusted_count;
    size_t trusted_capacity;
    bool continues; // as in encode_options
};

// Returns whether a value is neither absent nor "".
static inline bool prompt_has_text(const struct json *value) {
    return value && !(value->type == JSON_STRING && value->count == 0);
}

// Adds a string as it is, other JSON as Python prints it, and nothing for NULL.
void prompt_add_value(struct prompt *prompt, const struct json *value);

// Adds the family's own text, which may spell control tokens. The text so far must not move until it is encoded.
void prompt_add_control(struct prompt *prompt, struct str text);

void prompt_clear(struct prompt *prompt);

// Turns each mask token that the text spells into a space, as Laya's own package does.
void prompt_blank_masks(struct prompt *prompt);

// Blanks the masks, encodes the text and empties it. `enough` is as in encode_options.
bool prompt_encode(struct tokens *out, struct prompt *prompt, size_t enough);

// Removes up to `count` ids from the end, and returns them.
static inline struct tokens tokens_take_end(struct tokens *tokens, size_t count) {
    count = count < tokens->count ? count : tokens->count;
    tokens->count -= count;
    return (struct tokens){.ids = tokens->ids + tokens->count, .count = count};
}

// Returns a decoder's segment with no reads.
static inline struct segment causal_segment(const int32_t *ids, size_t length, const struct segment *parent) {
    return (struct segment){.ids = ids, .length = (uint32_t)length, .parent = parent, .causal = true};
}

// Copies ids to `place`, and returns the place after them.
static inline int32_t *copy_ids(int32_t *place, const int32_t *ids, size_t count) {
    if (count > 0) {
        memcpy(place, ids, count * sizeof *ids);
    }
    return place + count;
}
