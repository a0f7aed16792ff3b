// The ModernBERT encoder.
#include <stdio.h>

#include "arch/backbone.h"
#include "arch/head.h"
#include "base/numbers.h"

struct modernbert {
    const struct modernbert_config *config;
    struct table *embedding;
    struct norm *embedding_norm;
    struct encoder_buffers buffers;
    struct encoder_stack stack;
    struct encoder_layer layers[MODERNBERT_MAX_LAYERS];
};

static struct norm_spec load_norm(struct loader *loader, const struct modernbert_config *config, const char *prefix,
                                  const char *module) {
    return loader_norm_spec(loader, prefix, module, config->width, config->norm_bias, config->norm_epsilon);
}

static struct encoder_layer load_layer(struct loader *loader, const struct modernbert_config *config,
                                       const char *model_prefix, size_t index, const struct table *rotary) {
    char prefix[128];
    snprintf(prefix, sizeof prefix, "%slayers.%zu.", model_prefix, index);
    const size_t width = config->width;
    struct encoder_layer layer = {
        .attention = {config->head_size, config->layer_is_global[index] ? ATTENTION_GLOBAL : config->local_reach},
    };

    struct linear_spec spec = loader_linear_spec(loader, prefix, "attn.Wqkv", 3 * width, width, config->attention_bias);
    spec.kind = LINEAR_QKV;
    spec.head_size = config->head_size;
    spec.rotary = rotary;
    if (index > 0) { // the first layer reads the embedding's norm
        spec.norm = load_norm(loader, config, prefix, "attn_norm");
    }
    layer.qkv = loader_linear(loader, spec);

    spec = loader_linear_spec(loader, prefix, "attn.Wo", width, width, config->attention_bias);
    spec.kind = LINEAR_ADD;
    layer.attention_out = loader_linear(loader, spec);

    spec = loader_linear_spec(loader, prefix, "mlp.Wi", 2 * config->mlp_width, width, config->mlp_bias);
    spec.kind = LINEAR_GATED;
    spec.activation = ACTIVATION_GELU;
    spec.norm = load_norm(loader, config, prefix, "mlp_norm");
    layer.mlp_in = loader_linear(loader, spec);

    spec = loader_linear_spec(loader, prefix, "mlp.Wo", width, config->mlp_width, config->mlp_bias);
    spec.kind = LINEAR_ADD;
    layer.mlp_out = loader_linear(loader, spec);
    return layer;
}

static struct backbone_end load(void *backbone, struct loader *loader, const struct net_spec *spec) {
    struct modernbert *encoder = backbone;
    const struct modernbert_config *config = encoder->config = &spec->modernbert;
    const char *prefix = spec->prefix;
    const bool ends_on_reads = !head_needs_tokens(&spec->head);
    loader_require_shape(loader, config->width, config->head_size, "hidden_size and num_attention_heads");
    encoder->embedding = loader_table(loader, loader_tensor(loader, config->vocabulary_size, config->width,
                                                            "%sembeddings.tok_embeddings.weight", prefix));
    encoder->embedding_norm = loader_norm(loader, load_norm(loader, config, prefix, "embeddings.norm"));
    encoder->buffers = encoder_buffers_load(loader, config->width);
    encoder->stack = encoder_stack_load(loader, encoder->layers, config->layer_count, config->mlp_width, ends_on_reads);

    const size_t positions = min_size(config->max_positions, SEGMENT_MAX_TOKENS);
    const struct table *global = loader_rotation(loader, &config->global_rotation, config->head_size, positions);
    const struct table *local = rotation_equals(&config->local_rotation, &config->global_rotation)
                                    ? global
                                    : loader_rotation(loader, &config->local_rotation, config->head_size, positions);
    for (size_t i = 0; i < config->layer_count; i++) {
        encoder->layers[i] = load_layer(loader, config, prefix, i, config->layer_is_global[i] ? global : local);
    }
    return (struct backbone_end){
        .width = config->width,
        .vocabulary_size = config->vocabulary_size,
        .max_length = positions,
        .norm = load_norm(loader, config, prefix, "final_norm"),
        .buffers = encoder->buffers,
    };
}

static void forward(const void *backbone, struct backend *backend, const struct pass *pass) {
    const struct modernbert *encoder = backbone;
    backend->ops->embed(backend, encoder->buffers.tokens.stream, encoder->embedding, encoder->embedding_norm);
    encoder_stack_forward(&encoder->stack, &encoder->buffers, backend, pass);
}

static double work(const void *backbone, size_t first, size_t length) {
    (void)first;
    const struct modernbert *encoder = backbone;
    const struct modernbert_config *config = encoder->config;
    return encoder_stack_work(&encoder->stack, config->width, 3 * config->mlp_width * config->width, length);
}

const struct backbone_ops modernbert_backbone = {
    .size = sizeof(struct modernbert),
    .load = load,
    .forward = forward,
    .work = work,
};
