// Kev: a pointer head on a tuned Qwen.
#include "models/common/files.h"
#include "models/template/model.h"

#define HEAD_FILE "head.pt"

extern const struct str kev_template;

static const struct template_style style = {
    .decoder = {.max_len = 32768, .has_own_tokenizer = true, .has_plain_tokenizer = true},
    .source = &kev_template,
    .readout = READ_POINTER,
    .usage = USAGE_SHARED_ONCE,
    .prints_state_first = true,
};

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return files_have_setting(matches, source, HEAD_FILE, "head_dim", NULL, error);
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct settings_scope config;
    bool has_adapter = origin.known_base; // a short name tells this without asking the hub
    if (!files_read_config(&config, origin.source, HEAD_FILE, settings) ||
        (!origin.is_known && !source_has(&has_adapter, origin.source, "adapter_config.json", settings->error))) {
        return false;
    }
    settings_require_flag(config, "option_isolation", false);
    settings_require_flag(config, "special_embeddings", false);
    const size_t width = settings_size(config, "head_dim", PIECE_VALUES, 1, PIECE_VALUES);
    if (settings->failed ||
        (has_adapter && !base_model_open_named(layout, origin, config, (struct base_keys){"base", "base_revision"},
                                               origin.known_base))) {
        return false;
    }
    struct template_model *model = template_model_open(layout, origin.source, &style, options, settings);
    if (!model) {
        return false;
    }
    template_set_temperature(model, settings_positive(config, "temperature", 1));
    template_declare_pointer(model, layout, (struct head_linear){"head.k", width, true},
                             (struct head_linear){"head.q", width, true});
    layout->adapter = has_adapter ? "" : NULL;
    layout->imports[0] = (struct tensor_import){.file = HEAD_FILE, .from = "head.", .to = "head."};
    return files_require_tokens(layout,
                                (const char *const[]){"<|fim_prefix|>", "<|fim_middle|>", "<|box_start|>",
                                                      "<|box_end|>", "<|fim_suffix|>", NULL},
                                settings->error);
}

static const struct known_model bases[] = {
    {.repository = "Qwen/Qwen3.5-0.8B-Base", .revision = "dc7cdfe2ee4154fa7e30f5b51ca41bfa40174e68", .megabytes = 1750},
    {.repository = "Qwen/Qwen3.5-4B-Base", .revision = "1001bb4d826a52d1f399e183466143f4da7b741b", .megabytes = 9320},
    {.repository = "Qwen/Qwen3.5-9B-Base", .revision = "68c46c4b3498877f3ef123c856ecfde50c39f404", .megabytes = 19300},
};

static const struct known_model known_models[] = {
    {"kev-0.8b", "jaredpalmer/kev-0.8b", "9a45d25eb2ab761841196625383fa1dff0e56c1e",
     .description = "Kev 1.0 on Qwen3.5-0.8B-Base", .megabytes = 45, .licence = APACHE_LICENCE, .base = &bases[0]},
    {"kev-4b", "jaredpalmer/kev-4b", "139fdd94f1b6a6ad80cc15e08fcb99cac885a101",
     .description = "Kev 1.0 on Qwen3.5-4B-Base", .megabytes = 135, .licence = APACHE_LICENCE, .base = &bases[1]},
    {"kev-9b", "jaredpalmer/kev-9b", "b5d8c18e44c60888d138b65cb6507ff0a5a448a0",
     .description = "Kev 1.0 on Qwen3.5-9B-Base", .megabytes = 182, .licence = APACHE_LICENCE, .base = &bases[2]},
    {"kev-27b", "jaredpalmer/kev-27b", "28be62e9c5ae0471bda2b7c636a55224b4f4b887",
     .description = "Kev 1.0, tuned from Qwen3.8-27B", .megabytes = 51300, .licence = APACHE_LICENCE},
    {0},
};

const struct family kev_family = {
    .name = "kev",
    .description = "A Kev model",
    .own_files = {HEAD_FILE},
    .known_models = known_models,
    .recognise = recognise,
    .open = open_model,
    .prepare = template_prepare,
    .finish = template_finish,
};
