// Decider's files and settings, and its published releases.
#include <math.h>
#include <stdio.h>

#include "models/common/files.h"
#include "models/decider/decider.h"

#define CONFIG_FILE "decider_config.json"

enum { MAX_IMAGE_PIXELS = 768 * 768 };

// Refuses a member that is not among the `keys`, which end with NULL.
static void allow_only(struct settings_scope parent, const char *name, const char *const *keys, const char *problem) {
    const struct json *object = json_get(parent.object, name);
    size_t known = 0;
    for (; *keys; keys++) {
        known += json_get_set(object, *keys) != NULL;
    }
    if (json_is(object, JSON_OBJECT) && known != object->count) {
        settings_refuse(parent, name, "%s", problem);
    }
}

// A number, or a string that spells one.
static double read_number(struct settings_scope scope, const char *key, double fallback, bool positive) {
    const struct json *value = json_get(scope.object, key);
    const double number = value ? files_number(value, scope.settings->arena) : fallback;
    if (!isfinite(number) || (positive && number <= 0)) {
        settings_refuse(scope, key, "but must be a number%s", positive ? " above 0" : "");
    }
    char name[64];
    snprintf(name, sizeof name, "%s%s", scope.path, key);
    settings_record(scope.settings, name, value ? scope.file : "default", "%.9g", number);
    return number;
}

static void read_temperatures(struct decider *decider, struct settings_scope config) {
    allow_only(config, "temperature_by_type", (const char *const[]){"choice", "noul", "score", NULL},
               "but may hold only numbers for \"choice\", \"noul\" and \"score\"");
    allow_only(config, "temperature_by_options", (const char *const[]){"a", "b", "min", NULL},
               "but may hold only the numbers \"a\", \"b\" and \"min\"");
    const double general = read_number(config, "temperature", 1, true);
    const struct settings_scope by_type = settings_child(config, "temperature_by_type");
    const struct settings_scope by_options = settings_child(config, "temperature_by_options");
    struct temperature rule = {0};
    if (by_options.object) {
        rule.base = read_number(by_options, "a", NAN, false);
        rule.slope = read_number(by_options, "b", NAN, false);
        rule.least = read_number(by_options, "min", 0.05, true);
        if (by_type.object && by_type.object->count > 0) {
            settings_refuse(config, "temperature_by_options", "and cannot stand beside temperature_by_type");
        }
    }
    for (enum question_kind kind = QUESTION_CHOICE; kind <= QUESTION_NOUL; kind++) {
        rule.base = by_options.object ? rule.base : settings_positive(by_type, question_kind_name(kind), general);
        decider->temperatures[kind] = rule;
    }
}

// The config's own date, if it has the form YYYY-MM-DD.
static const char *read_release_date(struct settings_scope config) {
    const struct str date = json_string(json_get(config.object, "release_date"));
    bool valid = date.size == sizeof "YYYY-MM-DD" - 1;
    for (size_t i = 0; valid && i < date.size; i++) {
        valid = i == 4 || i == 7 ? date.data[i] == '-' : date.data[i] >= '0' && date.data[i] <= '9';
    }
    return valid ? arena_copy(config.settings->arena, date) : NULL;
}

// The tower has a folder of its own. The package asks its processor for at most 768 x 768 pixels.
static bool open_tower(struct layout *layout, struct source *source, struct layout_options options,
                       struct settings *settings) {
    if (!vision_open(layout, source, "vision/", options, settings)) {
        return false;
    }
    if (layout->net.images == IMAGES_VISION_ENCODER) {
        layout->imports[0] = (struct tensor_import){.file = "vision/visual.safetensors", .from = "", .to = ""};
        layout->image_rule.max_pixels = MAX_IMAGE_PIXELS;
    }
    return true;
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct decider *decider = ARENA_NEW(settings->arena, struct decider, 1);
    struct settings_scope config;
    if (!(decider || FAIL_MEMORY(settings->error)) ||
        !files_read_config(&config, origin.source, CONFIG_FILE, settings)) {
        return false;
    }
    settings_choice(config, "layout", (const char *const[]){"plain", NULL});
    if (settings_flag(config, "chat_template", false)) {
        settings_refuse(config, "chat_template", "and onepass runs only Decider's plain layout");
    }
    if (settings_flag(config, "schema_first", false)) {
        settings_refuse(config, "schema_first", "and onepass runs only the layout that puts the state first");
    }
    decider->isolates_levels = settings_flag(config, "isolated_levels", false);
    read_temperatures(decider, config);
    layout->release_date = read_release_date(config);
    struct decoder *decoder =
        settings->failed ? NULL : decoder_open(layout, origin.source, &decider_style, options, settings);
    if (!decoder) {
        return false;
    }
    decoder->own = decider;
    return decoder_add_labels(decoder, layout, QUESTION_MAX_OPTIONS, settings) &&
           files_encode(&decider->lead, layout, "\n(", settings) &&
           (!settings_flag(config, "images", false) || open_tower(layout, origin.source, options, settings));
}

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return source_has(matches, source, CONFIG_FILE, error);
}

static const struct known_model known_models[] = {
    {"decider-0.8b", "Mapika/decider-0.8b", "a0a01d6f8135298f400a8c856b355793012ae971",
     .description = "Decider 0.8B v1, on Qwen3.5-0.8B", .megabytes = 1500, .licence = APACHE_LICENCE},
    {"decider-2b", "Mapika/decider-2b", "533964dae8be954c5b5e19fa4948e48408094c1e",
     .description = "Decider 2B v11, on Qwen3.5-2B", .megabytes = 3764, .licence = APACHE_LICENCE},
    {"decider-2b-v12", "Mapika/decider-2b", "7614a6c7ea5a047aa7d7bcfb1a0015469381c3e3",
     .description = "Decider 2B v12, for text and images, on Qwen3.5-2B", .megabytes = 4430, .licence = APACHE_LICENCE},
    {"decider-4b", "Mapika/decider-4b", "eb5fbdfc9448473ec25e399882912863afbdb70e",
     .description = "Decider 4B v2.1, on Qwen3.5-4B", .megabytes = 8400, .licence = APACHE_LICENCE},
    {"decider-4b-v3", "Mapika/decider-4b", "585473dec4fa93f0325c2bf02dda7273b61f44c1",
     .description = "Decider 4B v3, for text and images, on Qwen3.5-4B", .megabytes = 9070, .licence = APACHE_LICENCE},
    {0},
};

const struct family decider_family = {
    .name = "decider",
    .description = "A Decider checkpoint",
    .own_files = {CONFIG_FILE},
    .known_models = known_models,
    .own_keys = (const char *const[]){"independent", "isolated", "question", NULL},
    .recognise = recognise,
    .open = open_model,
    .prepare = decider_prepare,
    .finish = decoder_finish,
    .add_extras = decider_add_extras,
};
