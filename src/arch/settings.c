#include "arch/settings.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "json/print.h"

enum { VALUE_SIZE = 256 };

#define CANNOT_RUN(supported) "which onepass cannot run (supported: " supported ")"

static void fail_memory(struct settings *settings) {
    if (!settings->failed) {
        settings->failed = true;
        error_set(settings->error, ERROR_MEMORY, "out of memory");
    }
}

void settings_record(struct settings *settings, const char *name, const char *origin, const char *format, ...) {
    char value[VALUE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);

    struct setting *setting = ARENA_NEW(settings->arena, struct setting, 1);
    if (!setting || !(setting->name = arena_copy(settings->arena, str_of(name))) ||
        !(setting->value = arena_copy(settings->arena, str_of(value))) ||
        !(setting->origin = arena_copy(settings->arena, str_of(origin)))) {
        fail_memory(settings);
        return;
    }
    *(settings->last ? &settings->last->next : &settings->first) = setting;
    settings->last = setting;
}

void settings_refuse(struct settings_scope scope, const char *key, const char *format, ...) {
    if (scope.settings->failed) {
        return;
    }
    char problem[ERROR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);

    struct bytes shown = {0};
    const struct json *value = json_get(scope.object, key);
    if (value) {
        json_print(&shown, value);
    } else {
        bytes_append(&shown, STR("absent"));
    }
    error_set(scope.settings->error, ERROR_FILE, "%s: %s%s is %.*s, %s", scope.file, scope.path, key,
              STR_SHOWN(bytes_str(&shown)), problem);
    scope.settings->failed = true;
    bytes_free(&shown);
}

struct settings_scope settings_root(struct settings *settings, const struct json *root, const char *file) {
    if (!settings->failed && !json_is(root, JSON_OBJECT)) {
        settings->failed = true;
        error_set(settings->error, ERROR_FILE, "%s: it holds %s, not an object", file, json_type_name(root));
    }
    return (struct settings_scope){settings, json_is(root, JSON_OBJECT) ? root : NULL, file, ""};
}

struct settings_scope settings_child(struct settings_scope scope, const char *key) {
    const struct json *child = json_get_set(scope.object, key);
    if (child && child->type != JSON_OBJECT) {
        settings_refuse(scope, key, "but must be an object");
        child = NULL;
    }
    const char *path = arena_printf(scope.settings->arena, "%s%s.", scope.path, key);
    if (!path) {
        fail_memory(scope.settings);
    }
    return (struct settings_scope){scope.settings, child, scope.file, path ? path : ""};
}

static void record(struct settings_scope scope, const char *key, const char *value) {
    char name[VALUE_SIZE];
    snprintf(name, sizeof name, "%s%s", scope.path, key);
    settings_record(scope.settings, name, settings_has(scope, key) ? scope.file : "default", "%s", value);
}

size_t settings_size(struct settings_scope scope, const char *key, int64_t fallback, size_t least, size_t most) {
    const struct json *value = json_get_set(scope.object, key);
    int64_t number = fallback;
    const bool valid =
        value ? json_integer(&number, value) && number >= 0 && (size_t)number >= least && (size_t)number <= most
              : fallback != SETTING_REQUIRED;
    if (!valid) {
        settings_refuse(scope, key, "but must be a whole number from %zu to %zu", least, most);
        return fallback == SETTING_REQUIRED ? least : (size_t)fallback;
    }
    char text[VALUE_SIZE];
    snprintf(text, sizeof text, "%zu", (size_t)number);
    record(scope, key, text);
    return (size_t)number;
}

double settings_positive(struct settings_scope scope, const char *key, double fallback) {
    const struct json *value = json_get_set(scope.object, key);
    double number = fallback;
    if ((value && !json_number(&number, value)) || !(number > 0) || !isfinite(number)) {
        settings_refuse(scope, key, "but must be a number above 0");
        return fallback;
    }
    char text[VALUE_SIZE];
    snprintf(text, sizeof text, "%.9g", number);
    record(scope, key, text);
    return number;
}

bool settings_flag(struct settings_scope scope, const char *key, bool fallback) {
    const struct json *value = json_get_set(scope.object, key);
    if (value && value->type != JSON_TRUE && value->type != JSON_FALSE) {
        settings_refuse(scope, key, "but must be true or false");
        return fallback;
    }
    const bool flag = value ? value->type == JSON_TRUE : fallback;
    record(scope, key, flag ? "true" : "false");
    return flag;
}

size_t settings_choice(struct settings_scope scope, const char *key, const char *const *supported) {
    const struct json *value = json_get_set(scope.object, key);
    for (size_t i = 0; supported[i]; i++) {
        if (!value || (value->type == JSON_STRING && str_is(json_string(value), supported[i]))) {
            record(scope, key, supported[i]);
            return i;
        }
    }
    struct bytes list = {0};
    for (size_t i = 0; supported[i]; i++) {
        bytes_printf(&list, "%s\"%s\"", i ? ", " : "", supported[i]);
    }
    settings_refuse(scope, key, CANNOT_RUN("%s"), bytes_str(&list).data);
    bytes_free(&list);
    return 0;
}

void settings_require_flag(struct settings_scope scope, const char *key, bool supported) {
    if (settings_flag(scope, key, supported) != supported) {
        settings_refuse(scope, key, CANNOT_RUN("%s"), supported ? "true" : "false");
    }
}

void settings_require_size(struct settings_scope scope, const char *key, int64_t fallback, size_t supported) {
    if (settings_size(scope, key, fallback, 0, INT32_MAX) != supported) {
        settings_refuse(scope, key, CANNOT_RUN("%zu"), supported);
    }
}

void settings_layer_types(bool *is_full, struct settings_scope scope, size_t layer_count, const char *other_type) {
    const struct json *types = json_get(scope.object, "layer_types");
    if (!json_is(types, JSON_ARRAY) || types->count != layer_count) {
        settings_refuse(scope, "layer_types", "but must list a kind for each of the %zu layers", layer_count);
        return;
    }
    struct bytes pattern = {0};
    for (size_t i = 0; i < layer_count; i++) {
        const struct str type = json_string(&types->items[i]);
        is_full[i] = str_is(type, "full_attention");
        if (!is_full[i] && !str_is(type, other_type)) {
            settings_refuse(scope, "layer_types",
                            "and onepass cannot run item %zu, \"%.*s\" (supported: \"full_attention\", \"%s\")", i,
                            STR_SHOWN(type), other_type);
        }
        bytes_append(&pattern, (struct str){is_full[i] ? "F" : other_type, 1});
    }
    settings_record(scope.settings, "layer_types", scope.file, "%s (F: full, %c: %.*s)", bytes_str(&pattern).data,
                    other_type[0], (int)strcspn(other_type, "_"), other_type);
    bytes_free(&pattern);
}

void settings_require_plain_rope(struct settings_scope scope) {
    static const char *const plain[] = {"default", NULL};
    static const char *const type_keys[] = {"rope_type", "type"};
    for (size_t i = 0; i < 2; i++) {
        if (settings_has(scope, type_keys[i])) {
            settings_choice(scope, type_keys[i], plain);
        }
    }
}

void *settings_alloc(struct settings *settings, size_t size) {
    void *memory = arena_alloc(settings->arena, 1, size);
    if (!memory && !settings->failed) {
        settings->failed = true;
        error_set(settings->error, ERROR_MEMORY, "out of memory");
    }
    return memory;
}
