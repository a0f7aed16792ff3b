#include "arch/qwen_vision.h"

#include <stdio.h>

enum { PATCH_HEAD_STEP = 8, PLANE_VALUES = PATCH_SIDE * PATCH_SIDE };
static const float norm_epsilon = 1e-6F;

// As published, and as saved without the output matrix. An adapter may use the other one.
static const char *const vision_prefixes[] = {"model.visual.", "visual.", NULL};

// Where in the files a block, or the merger, is being read.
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
    struct encoder_layer layer = {.attention = {config->head_size, ATTENTION_GLOBAL}};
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

static void load_merger(struct qwen_vision *tower, const struct place *place) {
    const size_t joined = TOKEN_PATCHES * tower->config->width;
    tower->merger_norm = loader_norm(place->loader, find_norm(place, "norm", tower->config->width));
    tower->merger_in =
        load_linear(place, "linear_fc1", joined, joined, (struct linear_spec){.activation = ACTIVATION_GELU});
    tower->merger_out =
        load_linear(place, "linear_fc2", tower->decoder_width, joined, (struct linear_spec){.kind = LINEAR_STORE});
}

// A still image fills both frames of a patch, so their weights are summed: [width, 3, 2, plane] to [width, 3, plane].
static void fold_frames(float *out, const struct tensor *weight) {
    for (size_t plane = 0; plane < weight->shape[0] * IMAGE_CHANNELS; plane++) {
        float frames[QWEN_VISION_FRAMES * PLANE_VALUES];
        tensor_read(frames, weight, plane * QWEN_VISION_FRAMES * PLANE_VALUES, sizeof frames / sizeof *frames);
        for (size_t i = 0; i < PLANE_VALUES; i++) {
            out[plane * PLANE_VALUES + i] = frames[i] + frames[PLANE_VALUES + i];
        }
    }
}

static struct linear *load_patch_embedding(struct loader *loader, const char *prefix, size_t width) {
    char name[LOADER_NAME_SIZE];
    snprintf(name, sizeof name, "%spatch_embed.proj.weight", prefix);
    const struct tensor *weight = loader_find(
        loader, name, (struct tensor_shape){5, {width, IMAGE_CHANNELS, QWEN_VISION_FRAMES, PATCH_SIDE, PATCH_SIDE}});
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

static void load_buffers(struct qwen_vision *tower, struct loader *loader) {
    const struct qwen_vision_config *config = tower->config;
    const size_t width = config->width;
    tower->patches = loader_bf16_buffer(loader, BUFFER_OPERAND, ROWS_PATCHES, PATCH_VALUES);
    tower->buffers.tokens.stream = loader_bf16_buffer(loader, BUFFER_RESIDUAL, ROWS_PATCHES, width);
    tower->buffers.tokens.attended = loader_bf16_buffer(loader, BUFFER_OPERAND, ROWS_PATCHES, width);
    tower->buffers.qkv = loader_buffer_of(
        loader, (struct buffer_spec){BUFFER_QKV, ROWS_PATCHES, 3 * width, OPERANDS_BF16, config->head_size});
    tower->stack.token_mlp = loader_bf16_buffer(loader, BUFFER_OPERAND, ROWS_PATCHES, config->mlp_width);
    tower->joined = loader_bf16_buffer(loader, BUFFER_OPERAND, ROWS_IMAGE_TOKENS, TOKEN_PATCHES * width);
    tower->merger_mlp = loader_bf16_buffer(loader, BUFFER_OPERAND, ROWS_IMAGE_TOKENS, TOKEN_PATCHES * width);
    tower->features = loader_bf16_buffer(loader, BUFFER_RESIDUAL, ROWS_IMAGE_TOKENS, tower->decoder_width);
}

void qwen_vision_load(struct qwen_vision *tower, struct loader *loader, const struct qwen_vision_config *config,
                      size_t decoder_width) {
    tower->config = config;
    tower->decoder_width = decoder_width;
    tower->stack = (struct encoder_stack){.layers = tower->layers, .layer_count = config->layer_count};
    require_shape(loader, config);
    if (loader->failed) {
        return;
    }
    load_buffers(tower, loader);
    struct place place = {.loader = loader, .prefix = loader_find_prefix(loader, vision_prefixes, "pos_embed.weight")};
    tower->places = loader_table(loader, loader_tensor(loader, config->table_side * config->table_side, config->width,
                                                       "%spos_embed.weight", place.prefix));
    tower->patch_embedding = load_patch_embedding(loader, place.prefix, config->width);

    // The longest side is that of an image of one row of tokens.
    const size_t longest_side = (size_t)loader->backend->capacity.image_tokens * (TOKEN_SIDE / PATCH_SIDE);
    const struct table *rotary = loader_rotary(loader, config->theta, config->head_size / 2, longest_side);
    for (size_t i = 0; i < config->layer_count; i++) {
        snprintf(place.part, sizeof place.part, "blocks.%zu.", i);
        tower->layers[i] = load_block(&place, config, rotary);
    }
    snprintf(place.part, sizeof place.part, "merger.");
    load_merger(tower, &place);
}

void qwen_vision_forward(const struct qwen_vision *tower, struct backend *backend, const struct pass *pass) {
    const struct backend_ops *ops = backend->ops;
    struct buffer *stream = tower->buffers.tokens.stream;
    ops->cut_patches(backend, tower->patches, tower->config->scale);
    ops->embed_places(backend, stream, tower->places, tower->config->table_side);
    ops->linear(backend, stream, tower->patches, tower->patch_embedding);
    encoder_stack_forward(&tower->stack, &tower->buffers, backend, pass);
    if (!pass_abandoned(pass)) {
        ops->join_patches(backend, tower->joined, stream, tower->merger_norm);
        ops->linear(backend, tower->merger_mlp, tower->joined, tower->merger_in);
        ops->linear(backend, tower->features, tower->merger_mlp, tower->merger_out);
    }
}

double qwen_vision_work(const struct qwen_vision *tower, size_t tokens) {
    const size_t width = tower->config->width;
    const size_t joined = TOKEN_PATCHES * width;
    const size_t ends = joined * (PATCH_VALUES + joined + tower->decoder_width);
    return (double)ends * (double)tokens +
           encoder_stack_work(&tower->stack, width, 2 * width * tower->config->mlp_width, TOKEN_PATCHES * tokens);
}
