// Reads tokenizer.json's post-processor, which says what special tokens stand around a text or a pair of texts.
#pragma once

#include "tokenizer/tokens.h"
#include "json/json.h"

// `config` is NULL for none, which gives a frame without tokens.
bool frame_read(struct token_frame *out, const struct json *config, bool is_pair, size_t id_limit, struct error *error);
