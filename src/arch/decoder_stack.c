#include "arch/decoder_stack.h"

#include <stdio.h>

static size_t mixer_outputs(const struct mixer_spec *spec) {
    return spec->heads * spec->head_size;
}

// Kinds whose outputs are equally wide share a buffer.
static struct decoder_activations load_activations(const struct decoder_stack *stack, struct loader *loader,
                                                   enum buffer_rows count) {
    struct decoder_activations rows = {.residual = loader_bf16_buffer(loader, BUFFER_RESIDUAL, count, stack->width)};
    for (size_t kind = 0; kind < MIXER_KINDS; kind++) {
        const size_t width = mixer_outputs(&stack->mixers[kind]);
        if (width > 0) {
            const bool shares = kind > 0 && width == mixer_outputs(&stack->mixers[0]);
            rows.mixed[kind] = shares ? rows.mixed[0] : loader_bf16_buffer(loader, BUFFER_OPERAND, count, width);
        }
    }
    rows.mlp = loader_bf16_buffer(loader, BUFFER_OPERAND, count, stack->mlp_width);
    return rows;
}

static void load_embedding_and_buffers(struct decoder_stack *stack, struct loader *loader, const struct net_spec *spec,
                                       double theta) {
    if (head_needs_tokens(&spec->head) || spec->max_path == 0 || spec->max_path > PATH_MAX_TOKENS) {
        LOADER_FAIL(loader, ERROR_INTERNAL, "a decoder needs a head on the read rows and a limit on its paths");
    }
    stack->prefix = loader_find_prefix(loader, stack->prefixes, "embed_tokens.weight");
    stack->embedding_weight =
        loader_tensor(loader, spec->backbone.vocabulary_size, stack->width, "%sembed_tokens.weight", stack->prefix);
    stack->embedding = loader_table(loader, stack->embedding_weight);
    if (spec->images != IMAGES_NONE) {
        stack->features = loader_feature_pool(loader, stack->width);
    }
    stack->tokens = load_activations(stack, loader, ROWS_TOKENS);
    stack->reads = load_activations(stack, loader, ROWS_READS);
    for (size_t kind = 0; kind < MIXER_KINDS; kind++) {
        if (stack->mixers[kind].heads > 0) {
            stack->projected[kind] =
                loader_bf16_buffer(loader, BUFFER_OPERAND, ROWS_TOKENS, mixer_inputs(&stack->mixers[kind]));
        }
    }
    struct mixer_spec *attention = &stack->mixers[MIXER_ATTENTION];
    attention->rotary = loader_plain_rope(loader, theta, attention->rotary_size, spec->max_path);
}

const struct tensor *decoder_find(struct decoder_place place, const char *name, struct tensor_shape shape) {
    char whole[LOADER_NAME_SIZE];
    snprintf(whole, sizeof whole, "%slayers.%zu.%s", place.stack->prefix, place.layer, name);
    return loader_find(place.loader, whole, shape);
}

const struct tensor *decoder_find_vector(struct decoder_place place, const char *name, size_t size) {
    return decoder_find(place, name, (struct tensor_shape){1, {size}});
}

static void append_rows(struct matrix *matrix, struct decoder_place place, const char *name, size_t rows,
                        size_t columns) {
    char module[LOADER_NAME_SIZE];
    snprintf(module, sizeof module, "layers.%zu.%s", place.layer, name);
    const struct tensor *weight =
        loader_tensor(place.loader, rows, columns, "%s%s.weight", place.stack->prefix, module);
    matrix_append(matrix, loader_adapt(place.loader, weight, place.stack->prefixes, module));
}

void decoder_append_rows(struct matrix *matrix, struct decoder_place place, const char *module, size_t rows) {
    append_rows(matrix, place, module, rows, place.stack->width);
}

static struct linear_spec reading_residual(struct decoder_place place, const char *norm_name) {
    struct linear_spec spec = {.kind = LINEAR_STORE, .norm = place.stack->norm, .operands = OPERANDS_BF16};
    spec.norm.weight = decoder_find_vector(place, norm_name, place.stack->width);
    return spec;
}

static struct linear *load_adding_to_residual(struct decoder_place place, const char *name, size_t inputs) {
    struct linear_spec spec = {.kind = LINEAR_ADD, .operands = OPERANDS_BF16};
    append_rows(&spec.weight, place, name, place.stack->width, inputs);
    return loader_linear(place.loader, spec);
}

void decoder_load_layer(struct decoder_place place, const struct matrix *projections, struct mixer_spec mixer,
                        const struct decoder_names *names) {
    struct decoder_layer *layer = &place.stack->layers[place.layer];
    const size_t mlp_width = place.stack->mlp_width;
    struct linear_spec spec = reading_residual(place, names->mixer_norm);
    spec.weight = *projections;
    layer->mixer_in = loader_linear(place.loader, spec);
    layer->mixer = loader_mixer(place.loader, mixer);
    layer->mixer_out = load_adding_to_residual(place, names->mixer_out, mixer_outputs(&mixer));

    spec = reading_residual(place, names->mlp_norm);
    spec.kind = LINEAR_GATED;
    spec.activation = ACTIVATION_SILU;
    decoder_append_rows(&spec.weight, place, names->gate, mlp_width);
    decoder_append_rows(&spec.weight, place, names->up, mlp_width);
    layer->mlp_in = loader_linear(place.loader, spec);
    layer->mlp_out = load_adding_to_residual(place, names->down, mlp_width);
}

// As in Transformers, an output matrix in the file wins over the config's word that it is tied.
static struct matrix_part find_output(const struct decoder_stack *stack, struct loader *loader,
                                      const struct backbone_config *config) {
    const struct decoder_config *own = config->own;
    const bool is_tied =
        own->ties_embedding && weights_find(loader->weights, "lm_head.weight") == weights_count(loader->weights);
    const struct tensor *weight = is_tied
                                      ? stack->embedding_weight
                                      : loader_tensor(loader, config->vocabulary_size, stack->width, "lm_head.weight");
    return loader_adapt(loader, weight, (const char *const[]){"", NULL}, "lm_head");
}

struct backbone_output decoder_stack_load(struct decoder_stack *stack, struct loader *loader,
                                          const struct net_spec *spec, const struct decoder_format *format) {
    const struct backbone_config *config = &spec->backbone;
    const struct decoder_config *own = config->own;
    stack->width = config->width;
    stack->mlp_width = config->mlp_width;
    stack->layer_count = config->layer_count;
    stack->norm = (struct norm_spec){.epsilon = config->norm_epsilon, .kind = own->norm};
    stack->prefixes = format->prefixes;
    stack->mixers[MIXER_ATTENTION] = own->attention;
    stack->mixers[own->recurrent.kind] = own->recurrent;
    for (size_t i = 0; i < stack->layer_count; i++) {
        const bool is_attention = own->layer_has_attention[i];
        const struct mixer_spec *mixer = is_attention ? &own->attention : &own->recurrent;
        stack->layers[i].kind = mixer->kind;
        loader_require_mixer(loader, stack->width, mixer,
                             is_attention ? format->attention_fields : format->recurrent_fields);
    }
    load_embedding_and_buffers(stack, loader, spec, own->theta);
    for (size_t i = 0; i < stack->layer_count; i++) {
        format->load_layer((struct decoder_place){loader, stack, i}, stack->mixers[stack->layers[i].kind]);
    }
    struct backbone_output end = {
        .max_length = spec->max_path,
        .norm = stack->norm,
        .features = stack->features,
        .buffers = {.tokens.residual = stack->tokens.residual, .reads.residual = stack->reads.residual},
    };
    end.norm.weight = loader_tensor(loader, stack->width, 0, "%s%s", stack->prefix, format->final_norm);
    if (spec->head.log_probabilities || (!spec->head.table && spec->head.projection_count == 0)) {
        end.output = find_output(stack, loader, config);
    }
    return end;
}

void decoder_stack_forward(const void *backbone, struct backend *backend, const struct pass *pass) {
    const struct decoder_stack *stack = backbone;
    const struct backend_ops *ops = backend->ops;
    const struct decoder_activations *rows = &stack->tokens;
    ops->embed(backend, rows->residual, (struct embedding){.tokens = stack->embedding});
    if (stack->features) {
        ops->place_features(backend, rows->residual, stack->features);
    }
    for (size_t i = 0; i < stack->layer_count && !pass_abandoned(pass); i++) {
        const struct decoder_layer *layer = &stack->layers[i];
        const enum mixer_kind kind = layer->kind;
        ops->linear(backend, stack->projected[kind], rows->residual, layer->mixer_in);
        ops->mix(backend, rows->mixed[kind], stack->projected[kind], layer->mixer);
        if (i + 1 == stack->layer_count) { // nothing after this looks at other tokens
            ops->gather(backend, stack->reads.residual, rows->residual);
            ops->gather(backend, stack->reads.mixed[kind], rows->mixed[kind]);
            rows = &stack->reads;
        }
        ops->linear(backend, rows->residual, rows->mixed[kind], layer->mixer_out);
        ops->linear(backend, rows->mlp, rows->residual, layer->mlp_in);
        ops->linear(backend, rows->residual, rows->mlp, layer->mlp_out);
    }
}

// The mixers' multiply-adds run at about half the rate of the GEMMs', so they count twice.
double decoder_stack_work(const void *backbone, size_t first, size_t length) {
    const struct decoder_stack *stack = backbone;
    const size_t mean_keys = first + (length + 1) / 2;
    size_t per_token = 0;
    for (size_t i = 0; i < stack->layer_count; i++) {
        const struct mixer_spec *mixer = &stack->mixers[stack->layers[i].kind];
        const size_t later_outputs = i + 1 < stack->layer_count ? mixer_outputs(mixer) + 3 * stack->mlp_width : 0;
        const size_t mixing[MIXER_KINDS] = {
            [MIXER_ATTENTION] = 2 * mean_keys, [MIXER_DELTA] = 3 * mixer->head_size, [MIXER_CONVOLUTION] = SHORT_TAPS};
        per_token +=
            (mixer_inputs(mixer) + later_outputs) * stack->width + 2 * mixing[mixer->kind] * mixer_outputs(mixer);
    }
    return (double)per_token * (double)length;
}
