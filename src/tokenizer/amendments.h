// What Transformers' tokenizer classes change of a tokenizer.json, applied to its tree before it is read.
#pragma once

#include "tokenizer/tokenizer.h"
#include "json/json.h"

// The members of tokenizer.json that options can change. Each may be NULL.
struct amendable {
    const struct json *normalizer;
    const struct json *pre_tokenizer;
    const struct json *added_tokens;
};

bool amend(struct amendable *parts, struct tokenizer_options options, struct arena *arena, struct error *error);
