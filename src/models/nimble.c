// Nimble: an adapter on Qwen3.5, merged or not, that answers with an option's code, as its authors' server asks it.
#include "models/common/files.h"
#include "models/template/model.h"

#define CONFIG_FILE "schema_config.json"
#define TASK "schema_candidate_classification_"

extern const struct str nimble_template;

static bool adjust(struct question_form *form, const struct template_model *model, const struct request *request,
                   const struct question *question, struct error *error) {
    (void)form;
    (void)model;
    (void)request;
    if (prompt_has_text(question->instructions)) {
        return true;
    }
    error_set(error, ERROR_INVALID, "This model needs instructions for each question");
    return question_blame(question, "instructions", error);
}

// A release names the source file of its prompt by its SHA-256, and the authors' code refuses any other.
static void check_prompt(struct settings_scope config) {
    static const char *const known[] = {"a0a0f94d0f65e972bc20d088678ad3d595ff1c42b9c0d78f96034526303f63fc", NULL};
    const bool lists_sources = settings_choice(config, "task", (const char *const[]){TASK "v1", TASK "v2", NULL});
    const struct settings_scope scope = lists_sources ? settings_child(config, "prompt_source_sha256") : config;
    const char *key = lists_sources ? "parallel_schema.py" : "prompt_code_sha256";
    if (!str_is_among(json_string(json_get(scope.object, key)), known)) {
        settings_refuse(scope, key, "which is not the hash of Nimble's own prompt");
    }
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct template_style *style = settings_alloc(settings, sizeof *style);
    struct settings_scope config;
    struct settings_scope calibration;
    bool is_adapter;
    bool has_tokenizer;
    if (!style || !files_read_config(&config, origin.source, CONFIG_FILE, settings) ||
        !files_read_optional_config(&calibration, origin.source, "temperature_config.json", settings) ||
        !source_has(&is_adapter, origin.source, "adapter_config.json", settings->error) ||
        !source_has(&has_tokenizer, origin.source, "tokenizer.json", settings->error)) {
        return false;
    }
    check_prompt(config);
    layout->adapter = is_adapter ? "" : NULL;
    *style = (struct template_style){.decoder = {8192, .has_own_tokenizer = has_tokenizer},
                                     .source = &nimble_template,
                                     .usage = USAGE_SHARED_ONCE,
                                     .prints_state_first = true,
                                     .adjust = adjust};
    const bool has_base =
        !settings->failed &&
        (!is_adapter ||
         base_model_open_named(layout, origin, config, (struct base_keys){"model", "revision"}, origin.known_base));
    struct template_model *model =
        has_base ? template_model_open(layout, origin.source, style, options, settings) : NULL;
    if (!model || !decoder_check_chat_tokens(layout, settings->error) ||
        !template_add_letters(model, layout, QUESTION_CHOICE, QUESTION_MAX_OPTIONS, QUESTION_MAX_OPTIONS, settings)) {
        return false;
    }
    template_share_labels(model);
    template_set_temperature(model,
                             settings_positive(calibration, "temperature", calibration.object ? SETTING_REQUIRED : 1));
    return !settings->failed;
}

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return files_have_setting(matches, source, CONFIG_FILE, "task", TASK, error);
}

// The size is computed from the adapter's shapes in F32.
static const struct known_model known_models[] = {
    {"nimble-9b", "bespokelabs/Bespoke-Nimble-9B-v2", "4b8c04d1ac2cea3e41e5e3c4d2130bcead2c0abe",
     .description = "Bespoke Nimble v2, on Qwen3.5-9B", .release_date = "2026-09-23", .megabytes = 173,
     .licence = APACHE_LICENCE, .base = &qwen35_9b_base},
    {0},
};

const struct family nimble_family = {
    .name = "nimble",
    .description = "A Nimble checkpoint",
    .own_files = {CONFIG_FILE},
    .known_models = known_models,
    .recognise = recognise,
    .open = open_model,
    .prepare = template_prepare_joint,
    .finish = template_finish,
};
