// Reads the files that models have in common: configs, tensors for the host, and a tokenizer with its special tokens.
#pragma once

#include "models/common/family.h"
#include "models/common/prompt.h"

// Whether there is a config.json whose model_type is among the `types`, which end with NULL.
bool files_have_model_type(bool *matches, struct source *source, const char *const *types, struct error *error);

// Whether there is such a config, and it has this key.
bool files_have_setting(bool *matches, struct source *source, const char *name, const char *key, struct error *error);

// The root of a JSON file, or the plain values in the top dict of a .pt file. `name` must outlive the settings. Faults
// go to settings->error.
bool files_read_config(struct settings_scope *scope, struct source *source, const char *name,
                       struct settings *settings);

// A tensor that a family computes with itself.
struct host_tensor {
    const float **values;
    const char *name;
    size_t count;
};

// Sets each one's values to an FP32 copy in the arena of "<prefix><name>", which must hold `count` finite ones.
bool files_read_tensors(const struct host_tensor *tensors, size_t count, const char *prefix,
                        const struct weights *weights, struct arena *arena, struct error *error);

// A number, or the decimal one that a string spells; NaN for anything else.
double files_number(const struct json *value, struct arena *arena);

// Sets layout->tokenizer, and checks that the network has a row for each of its ids.
bool files_open_tokenizer(struct layout *layout, struct source *source, const char *name,
                          struct tokenizer_options options, size_t embedding_rows, struct error *error);

// A text that is the same in every prompt, by the layout's tokenizer. It may spell control tokens.
bool files_encode(struct tokens *out, const struct layout *layout, const char *text, struct settings *settings);

// Fails unless the layout's tokenizer has each of the tokens, which end with NULL. They become control tokens.
bool files_require_tokens(const struct layout *layout, const char *const *tokens, struct error *error);

// As files_open_tokenizer, for an encoder's "<folder>tokenizer.json", with its special tokens.
bool files_read_tokenizer(struct vocabulary *vocabulary, struct layout *layout, struct source *source,
                          const char *folder, size_t embedding_rows, struct settings *settings);
