// Open-Jev: an adapter and a scalar head on Qwen. Each option is proposed in its own prompt, and the head scores it.
#include "models/common/files.h"
#include "models/template/model.h"

#define PACKAGE "package/checkpoint/"

extern const struct str open_jev_template;

static const struct template_style style = {
    .decoder.max_len = 4096, .source = &open_jev_template, .readout = READ_SCORE};

struct file_names {
    const char *config;
    const char *calibration;
    const char *adapter;
    const char *head;
};

// On the hub the checkpoint lies in a subfolder. A user may also name that subfolder directly.
static const struct file_names *find_files(struct source *source) {
    static const struct file_names at_root = {"model.json", "temperature.json", "adapter", "head.pt"};
    static const struct file_names packaged = {PACKAGE "model.json", PACKAGE "temperature.json", PACKAGE "adapter",
                                               PACKAGE "head.pt"};
    const bool is_at_root = source_has_locally(source, at_root.config) && source_has_locally(source, at_root.head);
    return is_at_root ? &at_root : &packaged;
}

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return source_has(matches, source, find_files(source)->config, error);
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    const struct file_names *files = find_files(origin.source);
    struct settings_scope config;
    struct settings_scope calibration;
    if (!files_read_config(&config, origin.source, files->config, settings) ||
        !files_read_config(&calibration, origin.source, files->calibration, settings) ||
        !base_model_open_named(layout, origin, config, (struct base_keys){"model_id", "revision"}, origin.known_base)) {
        return false;
    }
    struct template_model *model = template_model_open(layout, origin.source, &style, options, settings);
    if (!model) {
        return false;
    }
    template_set_temperature(model, settings_positive(calibration, "temperature", SETTING_REQUIRED));
    layout->adapter = files->adapter;
    layout->imports[0] = (struct tensor_import){.file = files->head, .from = "", .to = "head."};
    layout->net.head = (struct head_spec){.table = "head.weight", .table_bias = "head.bias", .table_rows = 1};
    return decoder_check_chat_tokens(layout, settings->error);
}

static const struct known_model known_models[] = {
    {"open-jev-2b", "ZefanCai/Open-Jev-2B", "0c7aa498b1627be8da4acf34c863ff0ee0a92785",
     .description = "Open-Jev on Qwen3.5-2B", .megabytes = 10, .licence = APACHE_LICENCE, .base = &qwen35_2b_base},
    {"open-jev-9b", "ZefanCai/Open-Jev-9B", "47e966881e489511c0c7f5633a9e1960a676a551",
     .description = "Open-Jev on Qwen3.5-9B", .megabytes = 24, .licence = APACHE_LICENCE, .base = &qwen35_9b_base},
    {"open-jev-27b", "ZefanCai/Open-Jev-27B-v1.1", "28cf73067d5b337860bbef3c85b8b82ba8730956",
     .description = "Open-Jev v1.1 on Qwen3.8-27B", .megabytes = 62, .licence = APACHE_LICENCE,
     .base = &qwen38_27b_base},
    {0},
};

const struct family open_jev_family = {
    .name = "open-jev",
    .description = "An Open-Jev adapter and head",
    .own_files = {"temperature.json", "head.pt"},
    .known_models = known_models,
    .recognise = recognise,
    .open = open_model,
    .prepare = template_prepare,
    .finish = template_finish,
};
