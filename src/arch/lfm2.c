// The LFM2 language model: layers of a short gated convolution or of attention, each followed by an MLP.
#include "arch/decoder_stack.h"

_Static_assert((int)LFM2_MAX_LAYERS <= (int)DECODER_MAX_LAYERS, "every layer must have its place");

static const char *const prefixes[] = {"model.", "", NULL};

static void load_layer(struct decoder_place place) {
    struct mixer_spec mixer = place.stack->mixers[place.stack->layers[place.layer].kind];
    const size_t width = place.stack->width;
    const struct decoder_names names = {
        .mixer_norm = "operator_norm.weight",
        .mixer_out = mixer.kind == MIXER_ATTENTION ? "self_attn.out_proj" : "conv.out_proj",
        .mlp_norm = "ffn_norm.weight",
        .gate = "feed_forward.w1",
        .up = "feed_forward.w3",
        .down = "feed_forward.w2",
    };
    struct matrix projections = {0};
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

static void describe(struct decoder_stack *stack, const struct lfm2_config *config) {
    stack->width = config->width;
    stack->mlp_width = config->mlp_width;
    stack->layer_count = config->layer_count;
    stack->vocabulary_size = config->vocabulary_size;
    stack->norm = (struct norm_spec){.epsilon = config->norm_epsilon, .kind = NORM_RMS};
    stack->prefixes = prefixes;
    stack->mixers[MIXER_ATTENTION] = (struct mixer_spec){
        .kind = MIXER_ATTENTION,
        .heads = config->heads,
        .key_heads = config->key_heads,
        .head_size = config->head_size,
        .epsilon = config->norm_epsilon,
        .is_ungated = true,
        .head_norm = NORM_RMS,
        .rotary_size = config->head_size,
    };
    stack->mixers[MIXER_CONVOLUTION] =
        (struct mixer_spec){.kind = MIXER_CONVOLUTION, .heads = 1, .head_size = config->width};
}

static struct backbone_end load(void *backbone, struct loader *loader, const struct net_spec *spec) {
    struct decoder_stack *stack = backbone;
    const struct lfm2_config *config = &spec->lfm2;
    describe(stack, config);
    for (size_t i = 0; i < config->layer_count; i++) {
        const enum mixer_kind kind = config->layer_has_attention[i] ? MIXER_ATTENTION : MIXER_CONVOLUTION;
        stack->layers[i].kind = kind;
        loader_require_mixer(loader, config->width, &stack->mixers[kind],
                             "hidden_size, num_attention_heads and num_key_value_heads");
    }
    decoder_stack_begin(stack, loader, spec, config->theta);
    for (size_t i = 0; i < config->layer_count; i++) {
        load_layer((struct decoder_place){loader, stack, i});
    }
    return decoder_stack_end(stack, loader, spec, "embedding_norm.weight", config->ties_embedding);
}

const struct backbone_ops lfm2_backbone = {
    .size = sizeof(struct decoder_stack),
    .is_decoder = true,
    .load = load,
    .forward = decoder_stack_forward,
    .work = decoder_stack_work,
};
