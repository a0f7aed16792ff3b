// Finds the model that an adapter was trained on.
#pragma once

#include "models/common/family.h"

// The commits that published adapters were trained on. They stay when the stock models' own pins move.
extern const struct known_model qwen35_2b_base, qwen35_4b_base, qwen35_9b_base, qwen38_27b_base;

// Sets layout->base: to `usual` for a model with a short name, and otherwise to what the adapter's config names.
bool base_model_open(struct layout *layout, struct origin origin, const char *adapter_config,
                     const struct known_model *usual, struct settings *settings);

struct base_keys {
    const char *name;
    const char *revision;
};

// The same, where another config names the base. `usual` may be NULL.
bool base_model_open_named(struct layout *layout, struct origin origin, struct settings_scope config,
                           struct base_keys keys, const struct known_model *usual);
