#include "arch/qwen_vision_config.h"

#include <math.h>

// Far above any published tower, and low enough that no size derived from them overflows.
enum { MAX_WIDTH = 8192, MAX_MLP_WIDTH = 1 << 16, MAX_HEADS = 512, MAX_PLACES = 1 << 20, MAX_SIZE = 1 << 24 };
enum { MERGE_SIDE = TOKEN_SIDE / PATCH_SIDE, BICUBIC = 3 };

static void read_heads(struct qwen_vision_config *config, struct settings_scope scope) {
    const size_t heads = settings_size(scope, "num_heads", 16, 1, MAX_HEADS);
    config->head_size = config->width / heads;
    if (config->width % heads != 0) {
        settings_refuse(scope, "num_heads", "but must divide hidden_size, %zu", config->width);
    }
    const struct settings_scope rope = settings_child(scope, "rope_parameters");
    if (settings_has(rope, "rope_type")) {
        settings_choice(rope, "rope_type", (const char *const[]){"axial", NULL});
    }
    config->theta = settings_positive(settings_has(rope, "rope_theta") ? rope : scope, "rope_theta", 10000);
}

// The defaults are those of Transformers' Qwen3_5VisionConfig.
static void read_structure(struct qwen_vision_config *config, struct settings_scope scope, size_t decoder_width) {
    settings_choice(scope, "model_type", (const char *const[]){"qwen3_5_vision", "qwen3_5", NULL});
    config->width = settings_size(scope, "hidden_size", 1152, 1, MAX_WIDTH);
    config->mlp_width = settings_size(scope, "intermediate_size", 4304, 1, MAX_MLP_WIDTH);
    config->layer_count = settings_size(scope, "depth", 27, 1, QWEN_VISION_MAX_LAYERS);
    settings_choice(scope, "hidden_act", (const char *const[]){"gelu_pytorch_tanh", "gelu_new", NULL});
    read_heads(config, scope);

    const size_t places = settings_size(scope, "num_position_embeddings", 2304, 1, MAX_PLACES);
    config->table_side = (size_t)sqrt((double)places);
    if (config->table_side * config->table_side != places) {
        settings_refuse(scope, "num_position_embeddings", "but must be a square");
    }
    if (settings_size(scope, "out_hidden_size", 3584, 1, MAX_SIZE) != decoder_width) {
        settings_refuse(scope, "out_hidden_size", "but must equal the language model's hidden_size, %zu",
                        decoder_width);
    }
    settings_require_size(scope, "in_channels", IMAGE_CHANNELS, IMAGE_CHANNELS);
    settings_require_size(scope, "patch_size", PATCH_SIDE, PATCH_SIDE);
    settings_require_size(scope, "temporal_patch_size", QWEN_VISION_FRAMES, QWEN_VISION_FRAMES);
    settings_require_size(scope, "spatial_merge_size", MERGE_SIDE, MERGE_SIDE);
    const struct json *taps = json_get_set(scope.object, "deepstack_visual_indexes");
    if (taps && (taps->type != JSON_ARRAY || taps->count > 0)) {
        settings_refuse(scope, "deepstack_visual_indexes", "which onepass cannot run (supported: [])");
    }
}

// One number for all channels or one for each, as a share of `range`. The product is in FP32, as in Transformers.
static void read_channels(float out[IMAGE_CHANNELS], struct settings_scope scope, const char *key, double least,
                          float range) {
    const struct json *value = json_get_set(scope.object, key);
    const bool is_list = json_is(value, JSON_ARRAY) && value->count == IMAGE_CHANNELS;
    double shares[IMAGE_CHANNELS];
    for (size_t i = 0; i < IMAGE_CHANNELS; i++) {
        if (!value || !json_number(&shares[i], is_list ? &value->items[i] : value) ||
            !(shares[i] >= least && shares[i] <= 1000)) {
            settings_refuse(scope, key, "but must be one or three numbers from %g to 1000", least);
            return;
        }
        out[i] = (float)shares[i] * range;
    }
    settings_record(scope.settings, key, scope.file, "%g, %g, %g", shares[0], shares[1], shares[2]);
}

static void read_scale(struct pixel_scale *scale, struct settings_scope scope) {
    const float range = settings_flag(scope, "do_rescale", true)
                            ? (float)(1 / settings_positive(scope, "rescale_factor", 1 / 255.))
                            : 1;
    if (!isnormal(range)) {
        settings_refuse(scope, "rescale_factor", "which is out of the range of FP32");
    }
    *scale = (struct pixel_scale){.deviation = {range, range, range}};
    if (settings_flag(scope, "do_normalize", true)) {
        read_channels(scale->mean, scope, "image_mean", -1000, range);
        read_channels(scale->deviation, scope, "image_std", 0.001, range);
    }
}

void qwen_vision_config_read(struct qwen_vision_config *config, struct settings_scope model,
                             struct settings_scope preprocessor, size_t decoder_width) {
    *config = (struct qwen_vision_config){0};
    read_structure(config, settings_child(model, "vision_config"), decoder_width);

    // The defaults are those of Transformers' Qwen2VLImageProcessor.
    settings_require_size(preprocessor, "patch_size", 14, PATCH_SIDE);
    settings_require_size(preprocessor, "temporal_patch_size", QWEN_VISION_FRAMES, QWEN_VISION_FRAMES);
    settings_require_size(preprocessor, "merge_size", MERGE_SIDE, MERGE_SIDE);
    settings_require_size(preprocessor, "resample", BICUBIC, BICUBIC);
    settings_require_flag(preprocessor, "do_resize", true);
    read_scale(&config->scale, preprocessor);
}
