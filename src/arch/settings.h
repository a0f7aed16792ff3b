// Reads values from a model's config files, checks their types and ranges, and records where each came from, for
// `onepass inspect`. The first fault is kept in `error`, and later reads give their defaults, so a reader checks once.
#pragma once

#include "json/json.h"

struct setting {
    const char *name;
    const char *value;
    const char *origin; // such as "config.json", "default" or an option's name
    struct setting *next;
};

struct settings {
    struct arena *arena;
    struct error *error;
    bool failed;
    struct setting *first;
    struct setting *last;
};

// An object in a config file.
struct settings_scope {
    struct settings *settings;
    const struct json *object; // NULL if absent: every read then gives its default
    const char *file;          // such as "encoder/config.json"
    const char *path;          // "" for the root, else such as "rope_parameters."
};

struct settings_scope settings_root(struct settings *settings, const struct json *root, const char *file);
struct settings_scope settings_child(struct settings_scope scope, const char *key);

// A null counts as absent, here and below.
static inline bool settings_has(struct settings_scope scope, const char *key) {
    return json_get_set(scope.object, key) != NULL;
}

// SETTING_REQUIRED as the default makes absence a fault.
#define SETTING_REQUIRED (-1)
size_t settings_size(struct settings_scope scope, const char *key, int64_t fallback, size_t least, size_t most);
double settings_positive(struct settings_scope scope, const char *key, double fallback);
bool settings_flag(struct settings_scope scope, const char *key, bool fallback);

// Returns the value's index in `supported`, which ends with NULL and starts with the default. Other values are refused.
size_t settings_choice(struct settings_scope scope, const char *key, const char *const *supported);

// These refuse any value but the one that onepass runs, which is a flag's default.
void settings_require_flag(struct settings_scope scope, const char *key, bool supported);
void settings_require_size(struct settings_scope scope, const char *key, int64_t fallback, size_t supported);

// "layer_types": for each layer, whether it is "full_attention" and not `other_type`.
void settings_layer_types(bool *is_full, struct settings_scope scope, size_t layer_count, const char *other_type);

// Refuses a "rope_type" or "type" that scales the rotation.
void settings_require_plain_rope(struct settings_scope scope);

// Returns zeroed memory from the settings' arena, or NULL with the fault recorded.
void *settings_alloc(struct settings *settings, size_t size);

// Records a value that the caller worked out. The strings are copied.
void settings_record(struct settings *settings, const char *name, const char *origin, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

// Fails with "<file>: <key> is <value>, <problem>".
void settings_refuse(struct settings_scope scope, const char *key, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
