#include "models/common/base_model.h"

#include "base/file.h"
#include "checkpoint/names.h"
#include "models/common/files.h"

const struct known_model qwen35_2b_base = {
    .repository = "Qwen/Qwen3.5-2B", .revision = "15852e8c16360a2fea060d615a32b45270f8a8fc", .megabytes = 4550};
const struct known_model qwen35_4b_base = {
    .repository = "Qwen/Qwen3.5-4B", .revision = "851bf6e806efd8d0a36b00ddf55e13ccb7b8cd0a", .megabytes = 9320};
const struct known_model qwen35_9b_base = {
    .repository = "Qwen/Qwen3.5-9B", .revision = "c202236235762e1c871ad0ccb60c8ee5ba337b9a", .megabytes = 19300};
const struct known_model qwen38_27b_base = {
    .repository = "Qwen/Qwen3.8-27B", .revision = "1d4bf0f2ff6012fd82039f2fa52739d0dd7c60c0", .megabytes = 55600};

// A folder wins over a hub id of the same spelling, as in PEFT. Only the user's own folder may name one.
static struct source *open_named_base(struct origin origin, struct settings_scope config, struct base_keys keys,
                                      const struct known_model *usual) {
    const char *key = keys.name;
    struct settings *settings = config.settings;
    const struct str text = json_string(json_get(config.object, key));
    const struct str wanted = json_string(json_get(config.object, keys.revision));
    const char *name = arena_copy(settings->arena, text);
    const char *revision = arena_copy(settings->arena, wanted);
    const char *beside = name ? arena_printf(settings->arena, "%s/%s", source_folder(origin.source), name) : NULL;
    if (!beside || !revision) {
        error_set(settings->error, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    const char *path = name[0] == '/' ? name : beside;
    if (origin.is_folder && text.size > 0 && is_printable(text) && file_is_folder(path)) {
        settings_record(settings, "base", config.file, "%s", path);
        return source_open_folder(path, settings->error);
    }
    if (!is_repository_id(text) || !strchr(name, '/')) {
        settings_refuse(config, key, "%s",
                        origin.is_folder ? "which is neither a hub id (owner/name) nor a folder. A relative path "
                                           "starts at the model's folder"
                                         : "but a model from the hub must name its base by a hub id (owner/name)");
        return NULL;
    }
    if (wanted.size == 0) {
        revision = usual && str_is(text, usual->repository) ? usual->revision : "main";
    }
    settings_record(settings, "base", config.file, "%s@%s", name, shown_name(revision));
    return source_open_hub(name, revision, NULL, origin.reporter, settings->error);
}

bool base_model_open(struct layout *layout, struct origin origin, const char *adapter_config,
                     const struct known_model *usual, struct settings *settings) {
    struct settings_scope config;
    return files_read_config(&config, origin.source, adapter_config, settings) &&
           base_model_open_named(layout, origin, config, (struct base_keys){"base_model_name_or_path", "revision"},
                                 usual);
}

bool base_model_open_named(struct layout *layout, struct origin origin, struct settings_scope config,
                           struct base_keys keys, const struct known_model *usual) {
    struct settings *settings = config.settings;
    if (origin.is_known && usual) {
        settings_record(settings, "base", "default", "%s@%s", usual->repository, usual->revision);
        layout->base = source_open_hub(usual->repository, usual->revision, NULL, origin.reporter, settings->error);
    } else {
        layout->base = open_named_base(origin, config, keys, usual);
    }
    return layout->base != NULL;
}
