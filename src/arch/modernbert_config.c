#include "arch/modernbert_config.h"

#include "types/plan.h"

// Far above any published ModernBERT, and low enough that no size derived from them overflows.
enum { MAX_WIDTH = 16384, MAX_MLP_WIDTH = 65536, MAX_VOCABULARY = 1 << 22, MAX_POSITIONS = 1 << 24 };

static void read_schedule(struct modernbert_config *config, struct settings_scope scope) {
    if (!settings_has(scope, "layer_types")) {
        const size_t period = settings_size(scope, "global_attn_every_n_layers", 3, 1, MAX_POSITIONS);
        for (size_t i = 0; i < config->layer_count; i++) {
            config->layer_is_global[i] = i % period == 0;
        }
        return;
    }
    settings_layer_types(config->layer_is_global, scope, config->layer_count, "sliding_attention");
}

static void refuse_partial_rope(struct settings_scope scope) {
    double share;
    if (json_number(&share, json_get(scope.object, "partial_rotary_factor")) && share != 1) {
        settings_refuse(scope, "partial_rotary_factor", "which onepass cannot run (supported: 1)");
    }
}

// Transformers 5 nests a theta under each kind of layer, and that wins over the Transformers 4 key.
static struct rotation read_rotation(struct settings_scope scope, const char *layer_kind, const char *old_key,
                                     double fallback, size_t max_positions) {
    const struct settings_scope parameters = settings_child(scope, "rope_parameters");
    if (settings_has(parameters, "rope_theta")) {
        settings_refuse(parameters, "rope_theta", "but must be given under full_attention and sliding_attention");
    }
    settings_require_plain_rope(parameters);
    refuse_partial_rope(parameters);
    const struct settings_scope of_kind = settings_child(parameters, layer_kind);
    refuse_partial_rope(of_kind);
    struct rotation rotation = {.theta = settings_has(of_kind, "rope_theta")
                                             ? settings_positive(of_kind, "rope_theta", fallback)
                                             : settings_positive(scope, old_key, fallback)};
    // As in Transformers, rope_scaling is for both kinds of layer, and wins.
    const struct settings_scope scaling = settings_child(scope, "rope_scaling");
    refuse_partial_rope(scaling);
    const bool has_type = settings_has(scaling, "rope_type") || settings_has(scaling, "type");
    rotation_read_scaling(&rotation, has_type ? scaling : of_kind, max_positions);
    return rotation;
}

// The defaults are those of Transformers' ModernBertConfig.
void modernbert_config_read(struct modernbert_config *config, struct settings_scope scope) {
    settings_choice(scope, "model_type", (const char *const[]){"modernbert", NULL});
    *config = (struct modernbert_config){0};
    config->width = settings_size(scope, "hidden_size", 768, 2, MAX_WIDTH);
    const size_t head_count = settings_size(scope, "num_attention_heads", 12, 1, MAX_WIDTH);
    config->head_size = config->width / head_count;
    if (config->width % head_count != 0) {
        settings_refuse(scope, "num_attention_heads", "but must divide hidden_size, %zu", config->width);
    }
    int64_t stated_head_size;
    if (json_integer(&stated_head_size, json_get(scope.object, "head_dim")) &&
        stated_head_size != (int64_t)config->head_size) {
        settings_refuse(scope, "head_dim", "but must be hidden_size / num_attention_heads, %zu", config->head_size);
    }
    settings_record(scope.settings, "head size", "hidden_size / num_attention_heads", "%zu", config->head_size);
    config->mlp_width = settings_size(scope, "intermediate_size", 1152, 1, MAX_MLP_WIDTH);
    config->layer_count = settings_size(scope, "num_hidden_layers", 22, 1, MODERNBERT_MAX_LAYERS);
    config->vocabulary_size = settings_size(scope, "vocab_size", 50368, 1, MAX_VOCABULARY);
    config->max_positions = settings_size(scope, "max_position_embeddings", SEGMENT_MAX_TOKENS, 1, MAX_POSITIONS);
    config->local_reach = settings_size(scope, "local_attention", 128, 0, MAX_POSITIONS) / 2;
    read_schedule(config, scope);

    settings_require_plain_rope(scope);
    refuse_partial_rope(scope);
    config->global_rotation =
        read_rotation(scope, "full_attention", "global_rope_theta", 160000, config->max_positions);
    config->local_rotation =
        read_rotation(scope, "sliding_attention", "local_rope_theta", 10000, config->max_positions);

    settings_choice(scope, "hidden_activation", (const char *const[]){"gelu", NULL});
    config->norm_epsilon = (float)settings_positive(scope, "norm_eps", 1e-5);
    config->norm_bias = settings_flag(scope, "norm_bias", false);
    config->attention_bias = settings_flag(scope, "attention_bias", false);
    config->mlp_bias = settings_flag(scope, "mlp_bias", false);
    if (json_is(json_get(scope.object, "is_causal"), JSON_TRUE)) {
        settings_refuse(scope, "is_causal", "which onepass cannot run (supported: false)");
    }
}
