// Qwen3.5's vision encoder: a ViT over an image's patches, and a merger that joins each 2 x 2 patches into one token.
#include <math.h>
#include <stdio.h>

#include "arch/encoder_stack.h"

// Far above any published encoder, and low enough that no size derived from them overflows.
enum { MAX_WIDTH = 8192, MAX_MLP_WIDTH = 1 << 16, MAX_HEADS = 512, MAX_PLACES = 1 << 20, MAX_SIZE = 1 << 24 };
enum { MERGE_SIDE = TOKEN_SIDE / PATCH_SIDE, BICUBIC = 3 };

enum { MAX_LAYERS = 128, FRAMES = 2 };

struct qwen_vision_config {
    size_t width;
    size_t mlp_width;
    size_t layer_count;
    size_t head_size;
    size_t table_side; // of the square grid of learned positions
    double theta;
    struct pixel_scale scale;
};

struct qwen_vision {
    struct qwen_vision_config config;
    size_t decoder_width;
    struct buffer *patches;
    struct table *places;
    struct linear *patch_embedding;

    struct encoder_buffers buffers; // whose tokens are the patches
    struct encoder_stack stack;
    struct encoder_layer layers[MAX_LAYERS];

    struct norm *merger_norm;
    struct linear *merger_in;
    struct linear *merger_out;
    struct buffer *joined;
    struct buffer *merger_mlp;
    struct buffer *features; // the result
};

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
    config->layer_count = settings_size(scope, "depth", 27, 1, MAX_LAYERS);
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
    settings_require_size(scope, "temporal_patch_size", FRAMES, FRAMES);
    settings_require_size(scope, "spatial_merge_size", MERGE_SIDE, MERGE_SIDE);
    const struct json *taps = json_get_set(scope.object, "deepstack_visual_indexes");
    if (taps && (taps->type != JSON_ARRAY || taps->count > 0)) {
        settings_refuse(scope, "deepstack_visual_indexes", "which onepass cannot run (supported: [])");
    }
}

// Reads one number for all channels, or one for each, and multiplies by `range` in FP32, as Transformers does.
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

static void read_config(struct backbone_config *backbone, struct settings_scope model,
                        struct settings_scope preprocessor) {
    struct qwen_vision_config *config = backbone->vision;
    read_structure(config, settings_child(model, "vision_config"), backbone->width);

    // The defaults are those of Transformers' Qwen2VLImageProcessor.
    settings_require_size(preprocessor, "patch_size", 14, PATCH_SIDE);
    settings_require_size(preprocessor, "temporal_patch_size", FRAMES, FRAMES);
    settings_require_size(preprocessor, "merge_size", MERGE_SIDE, MERGE_SIDE);
    settings_require_size(preprocessor, "resample", BICUBIC, BICUBIC);
    settings_require_flag(preprocessor, "do_resize", true);
    read_scale(&config->scale, preprocessor);
}

enum { PATCH_HEAD_STEP = 8, PLANE_VALUES = PATCH_SIDE * PATCH_SIDE };
static const float norm_epsilon = 1e-6F;

// The prefixes as published, and as saved without the output matrix. An adapter may use the other one.
static const char *const vision_prefixes[] = {"model.visual.", "visual.", NULL};

// The block, or the merger, that is being loaded.
struct place {
    struct loader *loader;
    const char *prefix;
    char part[32];
};

static struct norm_spec find_norm(const struct place *place, const char *name, size_t width) {
    char module[LOADER_NAME_SIZE];
    snprintf(module, sizeof module, "%s%s", place->part, name);
    return loader_norm_spec(place->loader, place->prefix, module, width, true, norm_epsilon);
}

static struct linear *load_linear(const struct place *place, const char *name, size_t outputs, size_t inputs,
                                  struct linear_spec spec) {
    char module[LOADER_NAME_SIZE];
    snprintf(module, sizeof module, "%s%s", place->part, name);
    const struct tensor *weight = loader_tensor(place->loader, outputs, inputs, "%s%s.weight", place->prefix, module);
    matrix_append(&spec.weight, loader_adapt(place->loader, weight, vision_prefixes, module));
    spec.bias = loader_tensor(place->loader, outputs, 0, "%s%s.bias", place->prefix, module);
    spec.operands = OPERANDS_BF16;
    spec.over_patches = true;
    return loader_linear(place->loader, spec);
}

static struct encoder_layer load_block(const struct place *place, const struct qwen_vision_config *config,
                                       const struct table *rotary) {
    const size_t width = config->width;
    const struct linear_spec adding = {.kind = LINEAR_ADD};
    struct encoder_layer layer = {.attention = {config->head_size, ATTENTION_GLOBAL, false}};
    layer.qkv = load_linear(place, "attn.qkv", 3 * width, width,
                            (struct linear_spec){.kind = LINEAR_QKV,
                                                 .norm = find_norm(place, "norm1", width),
                                                 .head_size = config->head_size,
                                                 .rotary = rotary});
    layer.attention_out = load_linear(place, "attn.proj", width, width, adding);
    layer.mlp_in =
        load_linear(place, "mlp.linear_fc1", config->mlp_width, width,
                    (struct linear_spec){.activation = ACTIVATION_GELU_TANH, .norm = find_norm(place, "norm2", width)});
    layer.mlp_out = load_linear(place, "mlp.linear_fc2", width, config->mlp_width, adding);
    return layer;
}

static void load_merger(struct qwen_vision *encoder, const struct place *place) {
    const size_t joined = TOKEN_PATCHES * encoder->config.width;
    encoder->merger_norm = loader_norm(place->loader, find_norm(place, "norm", encoder->config.width));
    encoder->merger_in =
        load_linear(place, "linear_fc1", joined, joined, (struct linear_spec){.activation = ACTIVATION_GELU});
    encoder->merger_out =
        load_linear(place, "linear_fc2", encoder->decoder_width, joined, (struct linear_spec){.kind = LINEAR_STORE});
}

// A still image fills both frames of a patch, so their weights are summed: [width, 3, 2, plane] to [width, 3, plane].
static void fold_frames(float *out, const struct tensor *weight) {
    for (size_t plane = 0; plane < weight->shape[0] * IMAGE_CHANNELS; plane++) {
        float frames[FRAMES * PLANE_VALUES];
        tensor_read(frames, weight, plane * FRAMES * PLANE_VALUES, sizeof frames / sizeof *frames);
        for (size_t i = 0; i < PLANE_VALUES; i++) {
            out[plane * PLANE_VALUES + i] = frames[i] + frames[PLANE_VALUES + i];
        }
    }
}

static struct linear *load_patch_embedding(struct loader *loader, const char *prefix, size_t width) {
    char name[LOADER_NAME_SIZE];
    snprintf(name, sizeof name, "%spatch_embed.proj.weight", prefix);
    const struct tensor *weight =
        loader_find(loader, name, (struct tensor_shape){5, {width, IMAGE_CHANNELS, FRAMES, PATCH_SIDE, PATCH_SIDE}});
    const struct linear_spec spec = {.kind = LINEAR_ADD,
                                     .operands = OPERANDS_BF16,
                                     .over_patches = true,
                                     .bias = loader_tensor(loader, width, 0, "%spatch_embed.proj.bias", prefix)};
    return loader_derived_linear(loader, spec, weight, PATCH_VALUES, fold_frames);
}

static void require_shape(struct loader *loader, const struct qwen_vision_config *config) {
    const struct backend_abilities can = loader->backend->abilities;
    if (!loader->failed && (config->head_size > can.max_patch_head_size || config->head_size % PATCH_HEAD_STEP != 0 ||
                            config->width % can.width_step != 0)) {
        LOADER_FAIL(
            loader, ERROR_FILE,
            "vision_config's hidden_size and num_heads give a width of %zu in heads of %zu, which %s cannot run "
            "(supported: head sizes up to %zu in steps of %d, and widths in steps of %zu)",
            config->width, config->head_size, loader->backend->description, can.max_patch_head_size, PATCH_HEAD_STEP,
            can.width_step);
    }
}

static void load_buffers(struct qwen_vision *encoder, struct loader *loader) {
    const struct qwen_vision_config *config = &encoder->config;
    const size_t width = config->width;
    encoder->patches = loader_bf16_buffer(loader, BUFFER_OPERAND, ROWS_PATCHES, PATCH_VALUES);
    encoder->buffers.tokens.residual = loader_bf16_buffer(loader, BUFFER_RESIDUAL, ROWS_PATCHES, width);
    encoder->buffers.tokens.attended = loader_bf16_buffer(loader, BUFFER_OPERAND, ROWS_PATCHES, width);
    encoder->buffers.qkv = loader_buffer_of(
        loader, (struct buffer_spec){BUFFER_QKV, ROWS_PATCHES, 3 * width, OPERANDS_BF16, config->head_size});
    encoder->stack.token_mlp = loader_bf16_buffer(loader, BUFFER_OPERAND, ROWS_PATCHES, config->mlp_width);
    encoder->joined = loader_bf16_buffer(loader, BUFFER_OPERAND, ROWS_IMAGE_TOKENS, TOKEN_PATCHES * width);
    encoder->merger_mlp = loader_bf16_buffer(loader, BUFFER_OPERAND, ROWS_IMAGE_TOKENS, TOKEN_PATCHES * width);
    encoder->features = loader_bf16_buffer(loader, BUFFER_RESIDUAL, ROWS_IMAGE_TOKENS, encoder->decoder_width);
}

static const struct buffer *load(void *context, struct loader *loader, const struct backbone_config *backbone) {
    struct qwen_vision *encoder = context;
    const struct qwen_vision_config *config = backbone->vision;
    encoder->config = *config;
    encoder->decoder_width = backbone->width;
    encoder->stack = (struct encoder_stack){.layers = encoder->layers, .layer_count = config->layer_count};
    require_shape(loader, config);
    if (loader->failed) {
        return NULL;
    }
    load_buffers(encoder, loader);
    struct place place = {.loader = loader, .prefix = loader_find_prefix(loader, vision_prefixes, "pos_embed.weight")};
    encoder->places = loader_table(loader, loader_tensor(loader, config->table_side * config->table_side, config->width,
                                                         "%spos_embed.weight", place.prefix));
    encoder->patch_embedding = load_patch_embedding(loader, place.prefix, config->width);

    // The longest side is that of an image of one row of tokens.
    const size_t longest_side = (size_t)loader->backend->capacity.image_tokens * (TOKEN_SIDE / PATCH_SIDE);
    const struct table *rotary = loader_plain_rope(loader, config->theta, config->head_size / 2, longest_side);
    for (size_t i = 0; i < config->layer_count; i++) {
        snprintf(place.part, sizeof place.part, "blocks.%zu.", i);
        encoder->layers[i] = load_block(&place, config, rotary);
    }
    snprintf(place.part, sizeof place.part, "merger.");
    load_merger(encoder, &place);
    return encoder->features;
}

static void forward(const void *context, struct backend *backend, const struct pass *pass) {
    const struct qwen_vision *encoder = context;
    const struct backend_ops *ops = backend->ops;
    struct buffer *residual = encoder->buffers.tokens.residual;
    ops->cut_patches(backend, encoder->patches, encoder->config.scale);
    ops->embed_places(backend, residual, encoder->places, encoder->config.table_side);
    ops->linear(backend, residual, encoder->patches, encoder->patch_embedding);
    encoder_stack_forward(&encoder->stack, &encoder->buffers, backend, pass);
    if (!pass_abandoned(pass)) {
        ops->join_patches(backend, encoder->joined, residual, encoder->merger_norm);
        ops->linear(backend, encoder->merger_mlp, encoder->joined, encoder->merger_in);
        ops->linear(backend, encoder->features, encoder->merger_mlp, encoder->merger_out);
    }
}

static double work(const void *context, size_t tokens) {
    const struct qwen_vision *encoder = context;
    const size_t width = encoder->config.width;
    const size_t joined = TOKEN_PATCHES * width;
    const size_t ends = joined * (PATCH_VALUES + joined + encoder->decoder_width);
    return (double)ends * (double)tokens +
           encoder_stack_work(&encoder->stack, width, 2 * width * encoder->config.mlp_width, TOKEN_PATCHES * tokens);
}

const struct vision_ops qwen_vision_encoder = {
    .config_size = sizeof(struct qwen_vision_config),
    .size = sizeof(struct qwen_vision),
    .tensor_infix = "visual.",
    .read_config = read_config,
    .load = load,
    .forward = forward,
    .work = work,
};
