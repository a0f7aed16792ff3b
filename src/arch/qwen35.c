// The Qwen3.5 and Qwen3.8 language model: layers of gated DeltaNet or gated attention, each followed by an MLP.
#include "arch/decoder_stack.h"

_Static_assert((int)QWEN35_MAX_LAYERS <= (int)DECODER_MAX_LAYERS, "every layer must have its place");

// As published, as saved for text alone, and as saved without the output matrix or under another head. An adapter may
// use another of them than its base model does.
static const char *const language_prefixes[] = {
    "model.language_model.", "model.", "language_model.", "backbone.", "", NULL};
static const char *const skipped_prefixes[] = {"mtp.", "model.visual.", "visual.", NULL};
static const char *const skipped_beside_tower[] = {"mtp.", NULL};

static void find_attention(struct matrix *projections, struct mixer_spec *mixer, struct decoder_place place) {
    const size_t keys = mixer->key_heads * mixer->head_size;
    decoder_append_rows(projections, place, "self_attn.q_proj", 2 * mixer->heads * mixer->head_size);
    decoder_append_rows(projections, place, "self_attn.k_proj", keys);
    decoder_append_rows(projections, place, "self_attn.v_proj", keys);
    mixer->query_norm = decoder_find_vector(place, "self_attn.q_norm.weight", mixer->head_size);
    mixer->key_norm = decoder_find_vector(place, "self_attn.k_norm.weight", mixer->head_size);
}

static void find_delta(struct matrix *projections, struct mixer_spec *mixer, struct decoder_place place) {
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

static void load_layer(struct decoder_place place) {
    struct mixer_spec mixer = place.stack->mixers[place.stack->layers[place.layer].kind];
    const bool is_attention = mixer.kind == MIXER_ATTENTION;
    const struct decoder_names names = {
        .mixer_norm = "input_layernorm.weight",
        .mixer_out = is_attention ? "self_attn.o_proj" : "linear_attn.out_proj",
        .mlp_norm = "post_attention_layernorm.weight",
        .gate = "mlp.gate_proj",
        .up = "mlp.up_proj",
        .down = "mlp.down_proj",
    };
    struct matrix projections = {0};
    (is_attention ? find_attention : find_delta)(&projections, &mixer, place);
    decoder_load_layer(place, &projections, mixer, &names);
}

static void describe(struct decoder_stack *stack, const struct qwen35_config *config) {
    stack->width = config->width;
    stack->mlp_width = config->mlp_width;
    stack->layer_count = config->layer_count;
    stack->vocabulary_size = config->vocabulary_size;
    stack->norm = (struct norm_spec){.epsilon = config->norm_epsilon, .kind = NORM_RMS_PLUS_ONE};
    stack->prefixes = language_prefixes;
    stack->mixers[MIXER_ATTENTION] = (struct mixer_spec){
        .kind = MIXER_ATTENTION,
        .heads = config->attention_heads,
        .key_heads = config->attention_key_heads,
        .head_size = config->attention_head_size,
        .epsilon = config->norm_epsilon,
        .head_norm = NORM_RMS_PLUS_ONE,
        .rotary_size = config->rotary_size,
        .row_pairs = config->row_pairs,
        .column_pairs = config->column_pairs,
    };
    stack->mixers[MIXER_DELTA] = (struct mixer_spec){
        .kind = MIXER_DELTA,
        .heads = config->delta_heads,
        .key_heads = config->delta_key_heads,
        .head_size = config->delta_head_size,
        .epsilon = config->norm_epsilon,
    };
}

static struct backbone_end load(void *backbone, struct loader *loader, const struct net_spec *spec) {
    static const char *const fields[] = {
        [MIXER_ATTENTION] = "num_attention_heads, num_key_value_heads, head_dim and partial_rotary_factor",
        [MIXER_DELTA] = "linear_num_value_heads, linear_num_key_heads and linear_key_head_dim",
    };
    struct decoder_stack *stack = backbone;
    const struct qwen35_config *config = &spec->qwen35;
    describe(stack, config);
    for (size_t i = 0; i < config->layer_count; i++) {
        const enum mixer_kind kind = config->layer_has_attention[i] ? MIXER_ATTENTION : MIXER_DELTA;
        stack->layers[i].kind = kind;
        loader_require_mixer(loader, config->width, &stack->mixers[kind], fields[kind]);
    }
    decoder_stack_begin(stack, loader, spec, config->theta);
    for (size_t i = 0; i < config->layer_count; i++) {
        load_layer((struct decoder_place){loader, stack, i});
    }
    return decoder_stack_end(stack, loader, spec, "norm.weight", config->ties_embedding);
}

const struct backbone_ops qwen35_backbone = {
    .size = sizeof(struct decoder_stack),
    .is_decoder = true,
    .skipped = skipped_prefixes,
    .skipped_beside_tower = skipped_beside_tower,
    .load = load,
    .forward = decoder_stack_forward,
    .work = decoder_stack_work,
};
