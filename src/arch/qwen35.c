// The Qwen3.5 and Qwen3.8 language model, whole or saved as text only. Each layer is gated DeltaNet or gated
// attention, followed by an MLP.
#include "arch/decoder_stack.h"
#include "base/numbers.h"

// Far above any published Qwen3.5, and low enough that no size derived from them overflows.
enum {
    MAX_WIDTH = 32768,
    MAX_MLP_WIDTH = 1 << 17,
    MAX_HEAD_SIZE = 1024,
    MAX_VOCABULARY = 1 << 22,
    MAX_POSITIONS = 1 << 24,
    POSITION_AXES = 3,
};

static const char *const model_types[] = {"qwen3_5_text", "qwen3_5", NULL};

// An absent bias key is not recorded, since both the config's root and its text_config are checked.
static void refuse_bias(struct settings_scope scope, const char *key) {
    if (settings_has(scope, key)) {
        settings_require_flag(scope, key, false);
    }
}

static void refuse_other_networks(struct settings_scope scope) {
    decoder_refuse_other_networks(scope);
    refuse_bias(scope, "attention_bias");
    refuse_bias(scope, "mlp_bias");
}

static void read_layer_types(struct backbone_config *config, struct settings_scope scope) {
    struct decoder_config *own = config->own;
    if (!settings_has(scope, "layer_types")) {
        const size_t period = settings_size(scope, "full_attention_interval", 4, 1, MAX_POSITIONS);
        for (size_t i = 0; i < config->layer_count; i++) {
            own->layer_is_full[i] = (i + 1) % period == 0;
        }
        return;
    }
    settings_layer_types(own->layer_is_full, scope, config->layer_count, "linear_attention");
}

// Reads how M-RoPE shares the pairs among an image's time, rows and columns. Text has one position on all three.
static void read_sections(struct decoder_config *own, struct settings_scope rope) {
    int64_t pairs[POSITION_AXES] = {11, 11, 10};
    const struct json *sections = json_get_set(rope.object, "mrope_section");
    bool valid = !sections || (sections->type == JSON_ARRAY && sections->count == POSITION_AXES);
    for (size_t axis = 0; sections && valid && axis < POSITION_AXES; axis++) {
        valid =
            json_integer(&pairs[axis], &sections->items[axis]) && pairs[axis] >= 0 && pairs[axis] <= MAX_HEAD_SIZE / 2;
    }
    if (!valid) {
        settings_refuse(rope, "mrope_section", "but must be three whole numbers from 0 to %d", MAX_HEAD_SIZE / 2);
    }
    own->mixers[LAYER_FULL].row_pairs = (size_t)pairs[1];
    own->mixers[LAYER_FULL].column_pairs = (size_t)pairs[2];
    if (json_is(json_get(rope.object, "mrope_interleaved"), JSON_FALSE)) {
        settings_refuse(rope, "mrope_interleaved", "which onepass cannot run (supported: true)");
    }
}

// As in Transformers, rope_scaling replaces rope_parameters, and what either lacks may stand beside it.
static void read_rope(struct decoder_config *own, struct settings_scope scope) {
    struct mixer_spec *attention = &own->mixers[LAYER_FULL];
    const struct settings_scope scaling = settings_child(scope, "rope_scaling");
    const struct settings_scope rope =
        scaling.object && scaling.object->count ? scaling : settings_child(scope, "rope_parameters");
    settings_require_plain_rope(rope);
    read_sections(own, rope);
    own->ropes[LAYER_FULL].theta =
        settings_positive(settings_has(rope, "rope_theta") ? rope : scope, "rope_theta", 10000);

    const char *share_key = "partial_rotary_factor";
    const struct settings_scope share_scope = settings_has(rope, share_key) ? rope : scope;
    const double share = settings_positive(share_scope, share_key, 0.25);
    attention->rotary_size = share <= 1 ? (size_t)((double)attention->head_size * share) : 0;
    if (attention->rotary_size == 0 || attention->rotary_size % 2 != 0) {
        settings_refuse(share_scope, share_key, "but must leave an even number of a head's %zu values to rotate",
                        attention->head_size);
    }
}

static void read_mixers(struct backbone_config *config, struct settings_scope scope) {
    struct decoder_config *own = config->own;
    struct mixer_spec *attention = &own->mixers[LAYER_FULL];
    struct mixer_spec *recurrent = &own->mixers[LAYER_LOCAL];
    own->norm = NORM_RMS_PLUS_ONE;
    own->activation = ACTIVATION_SILU;
    *attention = (struct mixer_spec){.kind = MIXER_ATTENTION, .epsilon = config->norm_epsilon, .head_norm = own->norm};
    attention->heads = settings_size(scope, "num_attention_heads", 16, 1, DECODER_MAX_HEADS);
    attention->key_heads = decoder_read_key_heads(scope, "num_key_value_heads", 4, attention->heads);
    attention->head_size = settings_size(scope, "head_dim", 256, 2, MAX_HEAD_SIZE);
    read_rope(own, scope);

    *recurrent = (struct mixer_spec){.kind = MIXER_DELTA, .epsilon = config->norm_epsilon};
    recurrent->heads = settings_size(scope, "linear_num_value_heads", 32, 1, DECODER_MAX_HEADS);
    recurrent->key_heads = decoder_read_key_heads(scope, "linear_num_key_heads", 16, recurrent->heads);
    recurrent->head_size = settings_size(scope, "linear_key_head_dim", 128, 1, MAX_HEAD_SIZE);
    if (settings_size(scope, "linear_value_head_dim", 128, 1, MAX_HEAD_SIZE) != recurrent->head_size) {
        settings_refuse(scope, "linear_value_head_dim", "but onepass needs it to equal linear_key_head_dim, %zu",
                        recurrent->head_size);
    }
    settings_require_size(scope, "linear_conv_kernel_dim", CHUNK_HISTORY + 1, CHUNK_HISTORY + 1);
}

// The defaults are those of Transformers' Qwen3_5TextConfig.
static void read_config(struct backbone_config *config, struct settings_scope scope) {
    struct decoder_config *own = config->own;
    refuse_other_networks(scope);
    if (settings_has(scope, "text_config")) {
        own->ties_embedding =
            settings_has(scope, "tie_word_embeddings") && settings_flag(scope, "tie_word_embeddings", false);
        const struct settings_scope text = settings_child(scope, "text_config");
        refuse_other_networks(text);
        settings_choice(scope, "model_type", (const char *const[]){"qwen3_5", NULL});
        scope = text;
    }
    settings_choice(scope, "model_type", model_types);
    config->width = settings_size(scope, "hidden_size", 4096, 1, MAX_WIDTH);
    config->mlp_width = settings_size(scope, "intermediate_size", 12288, 1, MAX_MLP_WIDTH);
    config->layer_count = settings_size(scope, "num_hidden_layers", 32, 1, BACKBONE_MAX_LAYERS);
    config->vocabulary_size = settings_size(scope, "vocab_size", 248320, 1, MAX_VOCABULARY);
    config->max_positions = settings_size(scope, "max_position_embeddings", 32768, 1, MAX_POSITIONS);
    own->ties_embedding |= settings_flag(scope, "tie_word_embeddings", false);
    config->norm_epsilon = (float)settings_positive(scope, "rms_norm_eps", 1e-6);
    settings_choice(scope, "hidden_act", (const char *const[]){"silu", "swish", NULL});
    read_layer_types(config, scope);
    read_mixers(config, scope);
}

// The prefixes as published, as saved for text alone, and as saved without the output matrix or under another head. An
// adapter may use a different one from its base model.
static const char *const language_prefixes[] = {
    "model.language_model.", "model.", "language_model.", "backbone.", "", NULL};
static const char *const skipped_prefixes[] = {"mtp.", "model.visual.", "visual.", NULL};
static const char *const skipped_with_vision[] = {"mtp.", NULL};

static void find_attention(struct decoder_projection *projections, struct mixer_spec *mixer,
                           struct decoder_place place) {
    const size_t keys = mixer->key_heads * mixer->head_size;
    decoder_append_rows(projections, place, "self_attn.q_proj", 2 * mixer->heads * mixer->head_size);
    decoder_append_rows(projections, place, "self_attn.k_proj", keys);
    decoder_append_rows(projections, place, "self_attn.v_proj", keys);
    mixer->query_norm = decoder_find_vector(place, "self_attn.q_norm.weight", mixer->head_size);
    mixer->key_norm = decoder_find_vector(place, "self_attn.k_norm.weight", mixer->head_size);
}

static void find_delta(struct decoder_projection *projections, struct mixer_spec *mixer, struct decoder_place place) {
    const size_t channels = (2 * mixer->key_heads + mixer->heads) * mixer->head_size;
    decoder_append_rows(projections, place, "linear_attn.in_proj_qkv", channels);
    decoder_append_rows(projections, place, "linear_attn.in_proj_z", mixer->heads * mixer->head_size);
    decoder_append_rows(projections, place, "linear_attn.in_proj_a", mixer->heads);
    decoder_append_rows(projections, place, "linear_attn.in_proj_b", mixer->heads);
    mixer->convolution =
        decoder_find(place, "linear_attn.conv1d.weight", (struct tensor_shape){3, {channels, 1, CHUNK_HISTORY + 1}});
    mixer->log_decay = decoder_find_vector(place, "linear_attn.A_log", mixer->heads);
    mixer->step_bias = decoder_find_vector(place, "linear_attn.dt_bias", mixer->heads);
    mixer->out_norm = decoder_find_vector(place, "linear_attn.norm.weight", mixer->head_size);
}

static void load_layer(struct decoder_place place, struct mixer_spec mixer) {
    const bool is_attention = mixer.kind == MIXER_ATTENTION;
    const struct decoder_names names = {
        .mixer_norm = "input_layernorm.weight",
        .mixer_out = is_attention ? "self_attn.o_proj" : "linear_attn.out_proj",
        .mlp_norm = "post_attention_layernorm.weight",
        .gate = "mlp.gate_proj",
        .up = "mlp.up_proj",
        .down = "mlp.down_proj",
    };
    struct decoder_projection projections = {0};
    (is_attention ? find_attention : find_delta)(&projections, &mixer, place);
    decoder_load_layer(place, &projections, mixer, &names);
}

static struct backbone_output load(void *backbone, struct loader *loader, const struct net_spec *spec) {
    static const struct decoder_format format = {
        .prefixes = language_prefixes,
        .final_norm = "norm.weight",
        .fields = {"num_attention_heads, num_key_value_heads, head_dim and partial_rotary_factor",
                   "linear_num_value_heads, linear_num_key_heads and linear_key_head_dim"},
        .load_layer = load_layer,
    };
    return decoder_stack_load(backbone, loader, spec, &format);
}

const struct backbone_ops qwen35_backbone = {
    .config_size = sizeof(struct decoder_config),
    .size = sizeof(struct decoder_stack),
    .is_decoder = true,
    .model_types = model_types,
    .vision = &qwen_vision_encoder,
    .skipped = skipped_prefixes,
    .skipped_with_vision = skipped_with_vision,
    .read_config = read_config,
    .load = load,
    .forward = decoder_stack_forward,
    .work = decoder_stack_work,
};
