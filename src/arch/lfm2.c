// The LFM2 language model. Each layer is a short gated convolution or attention, followed by an MLP.
#include "arch/decoder_stack.h"
#include "base/numbers.h"

// Far above any published model, and low enough that no size derived from them overflows.
enum { MAX_WIDTH = 1 << 15, MAX_MLP_WIDTH = 1 << 18, MAX_SIZE = 1 << 24 };

static const char *const model_types[] = {"lfm2", NULL};

static const char *spelling(struct settings_scope scope, const char *old_key, const char *key) {
    return settings_has(scope, old_key) ? old_key : key;
}

static size_t read_mlp_width(struct settings_scope scope) {
    const size_t width =
        settings_size(scope, spelling(scope, "block_ff_dim", "intermediate_size"), 12288, 2, MAX_MLP_WIDTH);
    if (!settings_flag(scope, "block_auto_adjust_ff_dim", true)) {
        return width;
    }
    const size_t reduced = 2 * width / 3;
    if (json_is(json_get(scope.object, "block_ffn_dim_multiplier"), JSON_NULL)) {
        return reduced;
    }
    const double scaled = settings_positive(scope, "block_ffn_dim_multiplier", 1) * (double)reduced;
    if (scaled < 1 || scaled > MAX_MLP_WIDTH) {
        settings_refuse(scope, "block_ffn_dim_multiplier", "but must give an MLP from 1 to %d wide", MAX_MLP_WIDTH);
        return reduced;
    }
    return round_up((size_t)scaled, settings_size(scope, "block_multiple_of", 256, 1, MAX_WIDTH));
}

static void read_layer_kinds(struct backbone_config *config, struct settings_scope scope) {
    struct decoder_config *own = config->own;
    if (settings_has(scope, "layer_types")) {
        settings_layer_types(own->layer_is_full, scope, config->layer_count, "conv");
        return;
    }
    const struct json *listed = json_get_set(scope.object, "full_attn_idxs");
    bool is_valid = !listed || listed->type == JSON_ARRAY;
    for (size_t i = 0; !listed && i < config->layer_count; i++) {
        own->layer_is_full[i] = true;
    }
    for (size_t i = 0; listed && is_valid && i < listed->count; i++) {
        int64_t layer;
        is_valid = json_integer(&layer, &listed->items[i]) && layer >= 0 && (size_t)layer < config->layer_count;
        if (is_valid) {
            own->layer_is_full[layer] = true;
        }
    }
    if (!is_valid) {
        settings_refuse(scope, "full_attn_idxs", "but must be a list of layers below %zu", config->layer_count);
    }
}

static void read_attention(struct backbone_config *config, struct settings_scope scope) {
    struct decoder_config *own = config->own;
    struct mixer_spec *attention = &own->mixers[LAYER_FULL];
    *attention = (struct mixer_spec){
        .kind = MIXER_ATTENTION, .epsilon = config->norm_epsilon, .is_ungated = true, .head_norm = NORM_RMS};
    attention->heads = settings_size(scope, "num_attention_heads", 32, 1, DECODER_MAX_HEADS);
    attention->key_heads = settings_size(scope, "num_key_value_heads", 8, 1, DECODER_MAX_HEADS);
    attention->head_size = settings_size(scope, "head_dim", (int64_t)(config->width / attention->heads), 1, MAX_WIDTH);
    attention->rotary_size = attention->head_size;
    if (attention->heads % attention->key_heads != 0) {
        settings_refuse(scope, "num_key_value_heads", "but must divide num_attention_heads, %zu", attention->heads);
    }
    const struct settings_scope rope = settings_child(scope, "rope_parameters");
    settings_require_plain_rope(rope);
    settings_require_plain_rope(settings_child(scope, "rope_scaling"));
    own->ropes[LAYER_FULL].theta =
        settings_positive(settings_has(rope, "rope_theta") ? rope : scope, "rope_theta", 1e6);
}

// The defaults, and which of two spellings wins, are those of Transformers' Lfm2Config.
static void read_config(struct backbone_config *config, struct settings_scope scope) {
    struct decoder_config *own = config->own;
    settings_choice(scope, "model_type", model_types);
    config->width = settings_size(scope, "hidden_size", 2560, 1, MAX_WIDTH);
    config->mlp_width = read_mlp_width(scope);
    config->layer_count = settings_size(scope, "num_hidden_layers", 32, 1, BACKBONE_MAX_LAYERS);
    config->vocabulary_size = settings_size(scope, "vocab_size", 65536, 1, MAX_SIZE);
    config->max_positions = settings_size(scope, "max_position_embeddings", 128000, 1, MAX_SIZE);
    config->norm_epsilon = (float)settings_positive(scope, "norm_eps", 1e-5);
    own->ties_embedding = settings_flag(scope, spelling(scope, "tie_embedding", "tie_word_embeddings"), true);
    own->norm = NORM_RMS;
    own->activation = ACTIVATION_SILU;
    own->mixers[LAYER_LOCAL] = (struct mixer_spec){.kind = MIXER_CONVOLUTION, .heads = 1, .head_size = config->width};
    read_layer_kinds(config, scope);
    read_attention(config, scope);
    settings_require_flag(scope, "conv_bias", false);
    settings_require_size(scope, "conv_L_cache", SHORT_TAPS, SHORT_TAPS);
}

static const char *const prefixes[] = {"model.", "", NULL};

static void load_layer(struct decoder_place place, struct mixer_spec mixer) {
    const size_t width = place.stack->width;
    const struct decoder_names names = {
        .mixer_norm = "operator_norm.weight",
        .mixer_out = mixer.kind == MIXER_ATTENTION ? "self_attn.out_proj" : "conv.out_proj",
        .mlp_norm = "ffn_norm.weight",
        .gate = "feed_forward.w1",
        .up = "feed_forward.w3",
        .down = "feed_forward.w2",
    };
    struct decoder_projection projections = {0};
    if (mixer.kind == MIXER_ATTENTION) {
        decoder_append_rows(&projections, place, "self_attn.q_proj", mixer.heads * mixer.head_size);
        decoder_append_rows(&projections, place, "self_attn.k_proj", mixer.key_heads * mixer.head_size);
        decoder_append_rows(&projections, place, "self_attn.v_proj", mixer.key_heads * mixer.head_size);
        mixer.query_norm = decoder_find_vector(place, "self_attn.q_layernorm.weight", mixer.head_size);
        mixer.key_norm = decoder_find_vector(place, "self_attn.k_layernorm.weight", mixer.head_size);
    } else {
        decoder_append_rows(&projections, place, "conv.in_proj", 3 * width);
        mixer.convolution = decoder_find(place, "conv.conv.weight", (struct tensor_shape){3, {width, 1, SHORT_TAPS}});
    }
    decoder_load_layer(place, &projections, mixer, &names);
}

static struct backbone_output load(void *backbone, struct loader *loader, const struct net_spec *spec) {
    static const char fields[] = "hidden_size, num_attention_heads and num_key_value_heads";
    static const struct decoder_format format = {
        .prefixes = prefixes,
        .final_norm = "embedding_norm.weight",
        .fields = {fields, fields},
        .load_layer = load_layer,
    };
    return decoder_stack_load(backbone, loader, spec, &format);
}

const struct backbone_ops lfm2_backbone = {
    .config_size = sizeof(struct decoder_config),
    .size = sizeof(struct decoder_stack),
    .is_decoder = true,
    .model_types = model_types,
    .read_config = read_config,
    .load = load,
    .forward = decoder_stack_forward,
    .work = decoder_stack_work,
};
