// Reads the vocab.txt of a BERT checkpoint that has no tokenizer.json: one token on each line, in the order of the ids.
#pragma once

#include "json/json.h"

// Returns the tree of the tokenizer.json that Transformers' BertTokenizer makes from the file and from `config`, which
// is tokenizer_config.json's tree or NULL.
const struct json *word_list_read(const char *path, const struct json *config, struct arena *arena,
                                  struct error *error);
