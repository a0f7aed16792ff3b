// The BERT family of encoders: BERT, DistilBERT, RoBERTa and XLM-R. They have learned absolute positions and post-norm
// layers, and differ only in the names of their settings and tensors, their token types and their first position.
#include <stdio.h>

#include "arch/head.h"
#include "base/numbers.h"

// Far above any published BERT, and low enough that no size derived from them overflows.
enum { MAX_WIDTH = 16384, MAX_MLP_WIDTH = 65536, MAX_VOCABULARY = 1 << 22, MAX_POSITIONS = 1 << 24, MAX_TYPES = 1024 };

struct spelling {
    const char *width, *head_count, *mlp_width, *layer_count, *activation; // keys of config.json
    const char *layers;                                                    // the layers' modules, and those within one
    const char *qkv[3], *attention_out, *after_attention, *mlp_in, *mlp_out, *after_mlp;
};

static const struct spelling bert_spelling = {
    .width = "hidden_size",
    .head_count = "num_attention_heads",
    .mlp_width = "intermediate_size",
    .layer_count = "num_hidden_layers",
    .activation = "hidden_act",
    .layers = "encoder.layer",
    .qkv = {"attention.self.query", "attention.self.key", "attention.self.value"},
    .attention_out = "attention.output.dense",
    .after_attention = "attention.output.LayerNorm",
    .mlp_in = "intermediate.dense",
    .mlp_out = "output.dense",
    .after_mlp = "output.LayerNorm",
};

static const struct spelling distilbert_spelling = {
    .width = "dim",
    .head_count = "n_heads",
    .mlp_width = "hidden_dim",
    .layer_count = "n_layers",
    .activation = "activation",
    .layers = "transformer.layer",
    .qkv = {"attention.q_lin", "attention.k_lin", "attention.v_lin"},
    .attention_out = "attention.out_lin",
    .after_attention = "sa_layer_norm",
    .mlp_in = "ffn.lin1",
    .mlp_out = "ffn.lin2",
    .after_mlp = "output_layer_norm",
};

struct bert_config {
    const struct spelling *spelling;
    size_t head_size;
    size_t first_position;
    enum activation activation;
};

// The defaults are those of Transformers' config classes.
static void read_config(struct backbone_config *config, struct settings_scope scope) {
    enum { BERT, DISTILBERT, ROBERTA, XLM_ROBERTA };
    struct bert_config *own = config->own;
    const size_t type = settings_choice(scope, "model_type",
                                        (const char *const[]){"bert", "distilbert", "roberta", "xlm-roberta", NULL});
    const bool is_distilled = type == DISTILBERT;
    const struct spelling *keys = own->spelling = is_distilled ? &distilbert_spelling : &bert_spelling;
    config->width = settings_size(scope, keys->width, 768, 2, MAX_WIDTH);
    const size_t head_count = settings_size(scope, keys->head_count, 12, 1, MAX_WIDTH);
    own->head_size = config->width / head_count;
    if (config->width % head_count != 0) {
        settings_refuse(scope, keys->head_count, "but must divide %s, %zu", keys->width, config->width);
    }
    config->mlp_width = settings_size(scope, keys->mlp_width, 3072, 1, MAX_MLP_WIDTH);
    config->layer_count = settings_size(scope, keys->layer_count, is_distilled ? 6 : 12, 1, BACKBONE_MAX_LAYERS);
    config->vocabulary_size = settings_size(scope, "vocab_size", type == ROBERTA ? 50265 : 30522, 1, MAX_VOCABULARY);
    config->token_types = is_distilled ? 0 : settings_size(scope, "type_vocab_size", 2, 1, MAX_TYPES);

    // RoBERTa counts positions from the one after its padding token's id.
    own->first_position = type >= ROBERTA ? settings_size(scope, "pad_token_id", 1, 0, 255) + 1 : 0;
    const size_t rows = settings_size(scope, "max_position_embeddings", 512, own->first_position + 1, MAX_POSITIONS);
    config->max_positions = rows - own->first_position;
    settings_choice(scope, "position_embedding_type", (const char *const[]){"absolute", NULL});

    const bool is_gelu = settings_choice(scope, keys->activation, (const char *const[]){"gelu", "relu", NULL}) == 0;
    own->activation = is_gelu ? ACTIVATION_GELU : ACTIVATION_RELU;
    config->norm_epsilon = is_distilled ? 1e-12F : (float)settings_positive(scope, "layer_norm_eps", 1e-12);
    config->norm_bias = true;
    settings_require_flag(scope, "is_decoder", false);
}

struct bert {
    size_t width;
    size_t mlp_width;
    struct embedding embedding;
    struct encoder_buffers buffers;
    struct encoder_stack stack;
    struct encoder_layer layers[BACKBONE_MAX_LAYERS];
};

// The original BERT checkpoints call a norm's tensors gamma and beta.
static struct norm_spec find_norm(struct loader *loader, const struct backbone_config *config, const char *prefix,
                                  const char *module) {
    char gamma[LOADER_NAME_SIZE];
    snprintf(gamma, sizeof gamma, "%s%s.gamma", prefix, module);
    if (weights_find(loader->weights, gamma) == weights_count(loader->weights)) {
        return loader_norm_spec(loader, prefix, module, config->width, true, config->norm_epsilon);
    }
    struct norm_spec spec = {.epsilon = config->norm_epsilon};
    spec.weight = loader_tensor(loader, config->width, 0, "%s", gamma);
    spec.bias = loader_tensor(loader, config->width, 0, "%s%s.beta", prefix, module);
    return spec;
}

static struct linear *load_qkv(struct loader *loader, const struct backbone_config *config, const char *prefix) {
    const struct bert_config *own = config->own;
    struct linear_spec spec = {.kind = LINEAR_QKV, .head_size = own->head_size};
    const struct tensor *biases[MATRIX_MAX_PARTS] = {0};
    for (size_t i = 0; i < COUNT_OF(own->spelling->qkv); i++) {
        const struct linear_spec part =
            loader_linear_spec(loader, prefix, own->spelling->qkv[i], config->width, config->width, true);
        matrix_append(&spec.weight, part.weight.parts[0]);
        biases[i] = part.bias;
    }
    return loader_stacked_linear(loader, spec, biases);
}

// Loads all of a layer but its last norm.
static struct encoder_layer load_layer(struct loader *loader, const struct backbone_config *config,
                                       const char *prefix) {
    const struct bert_config *own = config->own;
    const struct spelling *names = own->spelling;
    const size_t width = config->width;
    struct encoder_layer layer = {.attention = {own->head_size, ATTENTION_GLOBAL, false}};
    layer.qkv = load_qkv(loader, config, prefix);

    struct linear_spec spec = loader_linear_spec(loader, prefix, names->attention_out, width, width, true);
    spec.kind = LINEAR_ADD;
    layer.attention_out = loader_linear(loader, spec);
    layer.after_attention = loader_norm(loader, find_norm(loader, config, prefix, names->after_attention));

    spec = loader_linear_spec(loader, prefix, names->mlp_in, config->mlp_width, width, true);
    spec.activation = own->activation;
    layer.mlp_in = loader_linear(loader, spec);

    spec = loader_linear_spec(loader, prefix, names->mlp_out, width, config->mlp_width, true);
    spec.kind = LINEAR_ADD;
    layer.mlp_out = loader_linear(loader, spec);
    return layer;
}

static struct embedding load_embedding(struct loader *loader, const struct backbone_config *config,
                                       const char *prefix) {
    const struct bert_config *own = config->own;
    const size_t width = config->width;
    struct embedding embedding = {.first_position = (uint32_t)own->first_position};
    embedding.tokens = loader_table(
        loader, loader_tensor(loader, config->vocabulary_size, width, "%sembeddings.word_embeddings.weight", prefix));
    embedding.positions = loader_table(loader, loader_tensor(loader, own->first_position + config->max_positions, width,
                                                             "%sembeddings.position_embeddings.weight", prefix));
    if (config->token_types > 0) {
        embedding.types = loader_table(loader, loader_tensor(loader, config->token_types, width,
                                                             "%sembeddings.token_type_embeddings.weight", prefix));
    }
    embedding.norm = loader_norm(loader, find_norm(loader, config, prefix, "embeddings.LayerNorm"));
    return embedding;
}

static struct backbone_output load(void *backbone, struct loader *loader, const struct net_spec *spec) {
    static const char *const prefixes[] = {"", "bert.", "distilbert.", "roberta.", NULL};
    struct bert *encoder = backbone;
    const struct backbone_config *config = &spec->backbone;
    const struct bert_config *own = config->own;
    const char *model_prefix =
        spec->prefix ? spec->prefix : loader_find_prefix(loader, prefixes, "embeddings.word_embeddings.weight");
    encoder->width = config->width;
    encoder->mlp_width = config->mlp_width;
    loader_require_shape(loader, config->width, own->head_size, "the config's width and number of heads");
    encoder->embedding = load_embedding(loader, config, model_prefix);
    encoder->buffers = encoder_buffers_load(loader, config->width, own->head_size);
    encoder->stack = encoder_stack_load(loader, encoder->layers, config->layer_count, config->mlp_width,
                                        !head_needs_tokens(&spec->head));

    // The last layer's last norm is the final norm, which the head applies.
    struct backbone_output output = {.max_length = min_size(config->max_positions, SEGMENT_MAX_TOKENS),
                                     .buffers = encoder->buffers};
    for (size_t i = 0; i < config->layer_count; i++) {
        char prefix[128];
        snprintf(prefix, sizeof prefix, "%s%s.%zu.", model_prefix, own->spelling->layers, i);
        encoder->layers[i] = load_layer(loader, config, prefix);
        output.norm = find_norm(loader, config, prefix, own->spelling->after_mlp);
        encoder->layers[i].after_mlp = i + 1 < config->layer_count ? loader_norm(loader, output.norm) : NULL;
    }
    return output;
}

static void forward(const void *backbone, struct backend *backend, const struct pass *pass) {
    const struct bert *encoder = backbone;
    backend->ops->embed(backend, encoder->buffers.tokens.residual, encoder->embedding);
    encoder_stack_forward(&encoder->stack, &encoder->buffers, backend, pass);
}

static double work(const void *backbone, size_t first, size_t length) {
    (void)first;
    const struct bert *encoder = backbone;
    return encoder_stack_work(&encoder->stack, encoder->width, 2 * encoder->mlp_width * encoder->width, length);
}

const struct backbone_ops bert_backbone = {
    .config_size = sizeof(struct bert_config),
    .size = sizeof(struct bert),
    .read_config = read_config,
    .load = load,
    .forward = forward,
    .work = work,
};
