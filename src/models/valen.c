// Valen's preview: an adapter, the top of a vision encoder and a pointer head for Qwen3.5-2B, all in one training
// checkpoint. The candidates are listed after the state, and the last token points at one.
#include "models/common/files.h"
#include "models/template/model.h"

#define CHECKPOINT "checkpoint.pt"
#define BASE_KEY "base_model_name_or_path"

enum { MIN_IMAGE_PIXELS = 256 * 256, MAX_IMAGE_PIXELS = 1024 * 1024 };

extern const struct str valen_template;

static const struct template_style style = {
    .decoder.max_len = 8192,
    .source = &valen_template,
    .readout = READ_POINTER,
    .usage = USAGE_SHARED_ONCE,
    .lists_true_first = true,
};

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return files_have_setting(matches, source, "config.json", "projection_dim", NULL, error) &&
           (!*matches || source_has(matches, source, CHECKPOINT, error));
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct settings_scope config;
    if (!files_read_config(&config, origin.source, "config.json", settings)) {
        return false;
    }
    settings_choice(config, "stage", (const char *const[]){"vision_top", NULL});
    const size_t width = settings_size(config, "projection_dim", PIECE_VALUES, 1, PIECE_VALUES);
    layout->bare_adapter = (struct bare_adapter){
        .tensors = {.file = CHECKPOINT, .from = "weights.backbone.language_model.", .to = ""},
        .rank = settings_size(config, "lora_rank", 32, 1, MATRIX_MAX_RANK),
        .alpha = settings_positive(config, "lora_alpha", 64),
    };
    origin.is_known |= !settings_has(config, BASE_KEY); // the published config names no hub id
    const struct base_keys keys = {BASE_KEY, "revision"};
    const bool has_base = !settings->failed && base_model_open_named(layout, origin, config, keys, &qwen35_2b_base);
    struct template_model *model =
        has_base ? template_model_open(layout, origin.source, &style, options, settings) : NULL;
    if (!model || !decoder_check_chat_tokens(layout, settings->error) ||
        !vision_open(layout, layout->base, "", options, settings)) {
        return false;
    }
    template_declare_pointer(model, layout, (struct head_linear){"head.candidate", width, false},
                             (struct head_linear){"head.decision", width, false});
    layout->imports[0] = (struct tensor_import){.file = CHECKPOINT, .from = "weights.head.", .to = "head."};
    if (layout->net.images == IMAGES_VISION_ENCODER) {
        layout->imports[1] =
            (struct tensor_import){.file = CHECKPOINT, .from = "weights.backbone.visual.", .to = "model.visual."};
        layout->image_rule = (struct image_rule){MIN_IMAGE_PIXELS, MAX_IMAGE_PIXELS};
    }
    return true;
}

static const struct known_model known_models[] = {
    {"valen", "Valen-Team/Valen-Preview-0923", "81b9c6396ded3a45a92ae8079af85f988aa40501",
     .description = "Valen Preview 0923 on Qwen3.5-2B, for text and images", .megabytes = 1160,
     .licence = APACHE_LICENCE, .base = &qwen35_2b_base},
    {0},
};

const struct family valen_family = {
    .name = "valen",
    .description = "A Valen preview checkpoint",
    .own_files = {CHECKPOINT},
    .known_models = known_models,
    .recognise = recognise,
    .open = open_model,
    .prepare = template_prepare,
    .finish = template_finish,
};
