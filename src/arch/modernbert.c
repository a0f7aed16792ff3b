// The ModernBERT encoder, whose layers have global or sliding-window attention. Its config may be in the spelling of
// Transformers 4 or 5.
#include <stdio.h>

#include "arch/head.h"
#include "base/numbers.h"

// Far above any published ModernBERT, and low enough that no size derived from them overflows.
enum { MAX_WIDTH = 16384, MAX_MLP_WIDTH = 65536, MAX_VOCABULARY = 1 << 22, MAX_POSITIONS = 1 << 24 };

struct modernbert_config {
    size_t head_size;
    size_t local_window; // a local layer's token sees this many tokens to each side
    bool layer_is_global[BACKBONE_MAX_LAYERS];
    struct rope global_rope;
    struct rope local_rope;
    bool attention_bias;
    bool mlp_bias;
};

static void read_layer_types(struct backbone_config *config, struct settings_scope scope) {
    struct modernbert_config *own = config->own;
    if (!settings_has(scope, "layer_types")) {
        const size_t period = settings_size(scope, "global_attn_every_n_layers", 3, 1, MAX_POSITIONS);
        for (size_t i = 0; i < config->layer_count; i++) {
            own->layer_is_global[i] = i % period == 0;
        }
        return;
    }
    settings_layer_types(own->layer_is_global, scope, config->layer_count, "sliding_attention");
}

static void refuse_partial_rope(struct settings_scope scope) {
    double share;
    if (json_number(&share, json_get(scope.object, "partial_rotary_factor")) && share != 1) {
        settings_refuse(scope, "partial_rotary_factor", "which onepass cannot run (supported: 1)");
    }
}

// Transformers 5 nests a theta under each kind of layer, and that wins over the Transformers 4 key.
static struct rope read_rope(struct settings_scope scope, const char *layer_kind, const char *old_key, double fallback,
                             size_t max_positions) {
    const struct settings_scope parameters = settings_child(scope, "rope_parameters");
    if (settings_has(parameters, "rope_theta")) {
        settings_refuse(parameters, "rope_theta", "but must be given under full_attention and sliding_attention");
    }
    settings_require_plain_rope(parameters);
    refuse_partial_rope(parameters);
    const struct settings_scope of_kind = settings_child(parameters, layer_kind);
    refuse_partial_rope(of_kind);
    struct rope rotation = {.theta = settings_has(of_kind, "rope_theta")
                                         ? settings_positive(of_kind, "rope_theta", fallback)
                                         : settings_positive(scope, old_key, fallback)};
    // As in Transformers, rope_scaling is for both kinds of layer, and wins.
    const struct settings_scope scaling = settings_child(scope, "rope_scaling");
    refuse_partial_rope(scaling);
    const bool has_type = settings_has(scaling, "rope_type") || settings_has(scaling, "type");
    rope_read_scaling(&rotation, has_type ? scaling : of_kind, max_positions);
    return rotation;
}

// The defaults are those of Transformers' ModernBertConfig.
static void read_config(struct backbone_config *config, struct settings_scope scope) {
    struct modernbert_config *own = config->own;
    settings_choice(scope, "model_type", (const char *const[]){"modernbert", NULL});
    config->width = settings_size(scope, "hidden_size", 768, 2, MAX_WIDTH);
    const size_t head_count = settings_size(scope, "num_attention_heads", 12, 1, MAX_WIDTH);
    own->head_size = config->width / head_count;
    if (config->width % head_count != 0) {
        settings_refuse(scope, "num_attention_heads", "but must divide hidden_size, %zu", config->width);
    }
    int64_t stated_head_size;
    if (json_integer(&stated_head_size, json_get(scope.object, "head_dim")) &&
        stated_head_size != (int64_t)own->head_size) {
        settings_refuse(scope, "head_dim", "but must be hidden_size / num_attention_heads, %zu", own->head_size);
    }
    settings_record(scope.settings, "head size", "hidden_size / num_attention_heads", "%zu", own->head_size);
    config->mlp_width = settings_size(scope, "intermediate_size", 1152, 1, MAX_MLP_WIDTH);
    config->layer_count = settings_size(scope, "num_hidden_layers", 22, 1, BACKBONE_MAX_LAYERS);
    config->vocabulary_size = settings_size(scope, "vocab_size", 50368, 1, MAX_VOCABULARY);
    config->max_positions = settings_size(scope, "max_position_embeddings", SEGMENT_MAX_TOKENS, 1, MAX_POSITIONS);
    own->local_window = settings_size(scope, "local_attention", 128, 0, MAX_POSITIONS) / 2;
    read_layer_types(config, scope);

    settings_require_plain_rope(scope);
    refuse_partial_rope(scope);
    own->global_rope = read_rope(scope, "full_attention", "global_rope_theta", 160000, config->max_positions);
    own->local_rope = read_rope(scope, "sliding_attention", "local_rope_theta", 10000, config->max_positions);

    settings_choice(scope, "hidden_activation", (const char *const[]){"gelu", NULL});
    config->norm_epsilon = (float)settings_positive(scope, "norm_eps", 1e-5);
    config->norm_bias = settings_flag(scope, "norm_bias", false);
    own->attention_bias = settings_flag(scope, "attention_bias", false);
    own->mlp_bias = settings_flag(scope, "mlp_bias", false);
    if (json_is(json_get(scope.object, "is_causal"), JSON_TRUE)) {
        settings_refuse(scope, "is_causal", "which onepass cannot run (supported: false)");
    }
}

struct modernbert {
    size_t width;
    size_t mlp_width;
    struct embedding embedding;
    struct encoder_buffers buffers;
    struct encoder_stack stack;
    struct encoder_layer layers[BACKBONE_MAX_LAYERS];
};

static struct norm_spec load_norm(struct loader *loader, const struct backbone_config *config, const char *prefix,
                                  const char *module) {
    return loader_norm_spec(loader, prefix, module, config->width, config->norm_bias, config->norm_epsilon);
}

static struct encoder_layer load_layer(struct loader *loader, const struct backbone_config *config,
                                       const char *model_prefix, size_t index, const struct table *rotary) {
    const struct modernbert_config *own = config->own;
    char prefix[128];
    snprintf(prefix, sizeof prefix, "%slayers.%zu.", model_prefix, index);
    const size_t width = config->width;
    struct encoder_layer layer = {
        .attention = {own->head_size, own->layer_is_global[index] ? ATTENTION_GLOBAL : own->local_window, false},
    };

    struct linear_spec spec = loader_linear_spec(loader, prefix, "attn.Wqkv", 3 * width, width, own->attention_bias);
    spec.kind = LINEAR_QKV;
    spec.head_size = own->head_size;
    spec.rotary = rotary;
    if (index > 0) { // the first layer reads the embedding's norm
        spec.norm = load_norm(loader, config, prefix, "attn_norm");
    }
    layer.qkv = loader_linear(loader, spec);

    spec = loader_linear_spec(loader, prefix, "attn.Wo", width, width, own->attention_bias);
    spec.kind = LINEAR_ADD;
    layer.attention_out = loader_linear(loader, spec);

    spec = loader_linear_spec(loader, prefix, "mlp.Wi", 2 * config->mlp_width, width, own->mlp_bias);
    spec.kind = LINEAR_GATED;
    spec.activation = ACTIVATION_GELU;
    spec.norm = load_norm(loader, config, prefix, "mlp_norm");
    layer.mlp_in = loader_linear(loader, spec);

    spec = loader_linear_spec(loader, prefix, "mlp.Wo", width, config->mlp_width, own->mlp_bias);
    spec.kind = LINEAR_ADD;
    layer.mlp_out = loader_linear(loader, spec);
    return layer;
}

static struct backbone_output load(void *backbone, struct loader *loader, const struct net_spec *spec) {
    struct modernbert *encoder = backbone;
    const struct backbone_config *config = &spec->backbone;
    const struct modernbert_config *own = config->own;
    encoder->width = config->width;
    encoder->mlp_width = config->mlp_width;
    const char *prefix = spec->prefix ? spec->prefix
                                      : loader_find_prefix(loader, (const char *const[]){"model.", "", NULL},
                                                           "embeddings.tok_embeddings.weight");
    const bool ends_on_reads = !head_needs_tokens(&spec->head);
    loader_require_shape(loader, config->width, own->head_size, "hidden_size and num_attention_heads");
    encoder->embedding.tokens = loader_table(loader, loader_tensor(loader, config->vocabulary_size, config->width,
                                                                   "%sembeddings.tok_embeddings.weight", prefix));
    encoder->embedding.norm = loader_norm(loader, load_norm(loader, config, prefix, "embeddings.norm"));
    encoder->buffers = encoder_buffers_load(loader, config->width, own->head_size);
    encoder->stack = encoder_stack_load(loader, encoder->layers, config->layer_count, config->mlp_width, ends_on_reads);

    const size_t positions = min_size(config->max_positions, SEGMENT_MAX_TOKENS);
    const struct table *global = loader_rope(loader, &own->global_rope, own->head_size, positions);
    const struct table *local = rope_equals(&own->local_rope, &own->global_rope)
                                    ? global
                                    : loader_rope(loader, &own->local_rope, own->head_size, positions);
    for (size_t i = 0; i < config->layer_count; i++) {
        encoder->layers[i] = load_layer(loader, config, prefix, i, own->layer_is_global[i] ? global : local);
        encoder->layers[i].attention.isolates_spans = spec->isolates_spans;
    }
    return (struct backbone_output){
        .max_length = positions,
        .norm = load_norm(loader, config, prefix, "final_norm"),
        .buffers = encoder->buffers,
    };
}

static void forward(const void *backbone, struct backend *backend, const struct pass *pass) {
    const struct modernbert *encoder = backbone;
    backend->ops->embed(backend, encoder->buffers.tokens.residual, encoder->embedding);
    encoder_stack_forward(&encoder->stack, &encoder->buffers, backend, pass);
}

static double work(const void *backbone, size_t first, size_t length) {
    (void)first;
    const struct modernbert *encoder = backbone;
    return encoder_stack_work(&encoder->stack, encoder->width, 3 * encoder->mlp_width * encoder->width, length);
}

const struct backbone_ops modernbert_backbone = {
    .config_size = sizeof(struct modernbert_config),
    .size = sizeof(struct modernbert),
    .read_config = read_config,
    .load = load,
    .forward = forward,
    .work = work,
};
