// Vela 2.0's files and published models. The Python code in their repositories is never fetched.
#include "models/vela/vela.h"

#include "models/common/files.h"

static const char *const model_types[] = {"vela2-unified", "vela2-decoder", NULL};

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return files_have_model_type(matches, source, model_types, error);
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct vela *vela = ARENA_NEW(settings->arena, struct vela, 1);
    struct settings_scope config;
    struct settings_scope calibration;
    if (!(vela || FAIL_MEMORY(settings->error)) ||
        !files_read_config(&config, origin.source, "config.json", settings) ||
        !files_read_config(&calibration, origin.source, "calibration.json", settings)) {
        return false;
    }
    layout->details = vela;
    vela->ops = settings_choice(config, "model_type", model_types) == 0 ? &vela_encoder : &vela_decoder;
    settings_size(config, "format_version", 1, 1, 1);
    vela_calibration_read(&vela->calibration, calibration);
    const bool ok = !settings->failed && vela->ops->open(vela, layout, origin.source, config, options);
    vela->vocabulary.tokenizer = layout->tokenizer;
    return ok;
}

static bool read_weights(struct layout *layout, const struct weights *weights, struct arena *arena,
                         struct error *error) {
    struct vela *vela = (struct vela *)layout->details;
    return vela->ops->read_weights(vela, weights, arena, error);
}

static const struct known_model known_models[] = {
    {"vela-0.3b", "vllm-sr/Vela-2.0-0.3B", "d6f03aa9baca4f9017fa8f8e9c2764d3bed3f409",
     .description = "Vela 2.0 encoder, with set and span questions", .megabytes = 1236, .licence = "Apache+Gemma"},
    {"vela-0.8b", "vllm-sr/Vela-2.0-0.8B", "326b01d81f61fff7fd4ae570e54b87a49119e490",
     .description = "Vela 2.0 on Qwen3.5-0.8B, with set and span questions", .megabytes = 2027,
     .licence = APACHE_LICENCE},
    {"vela-4b", "vllm-sr/Vela-2.0-4B", "d692394127f6f87fc581d8634c9558fe4776efce",
     .description = "Vela 2.0 on Qwen3.5-4B, with set and span questions", .megabytes = 9716,
     .licence = APACHE_LICENCE},
    {"vela-9b", "vllm-sr/Vela-2.0-9B", "068425bb145c05884a98b870c219047da22d9aea",
     .description = "Vela 2.0 on Qwen3.5-9B, with set and span questions", .megabytes = 17961,
     .licence = APACHE_LICENCE},
    {0},
};

const struct family vela_family = {
    .name = "vela",
    .description = "A Vela 2.0 model, with set and span questions",
    .own_files = {"calibration.json", "broad_head.safetensors"},
    .known_models = known_models,
    .own_keys = (const char *const[]){"over", "threshold", "head", NULL},
    .answers_labels = true,
    .recognise = recognise,
    .open = open_model,
    .read_weights = read_weights,
    .prepare = vela_prepare,
    .finish = vela_finish,
};
