#include "arch/decoder_stack.h"

#include <math.h>
#include <stdio.h>

#include "base/numbers.h"
#include "base/option_names.h"

const struct backbone_ops *decoder_backbone_for(struct str model_type) {
    static const struct backbone_ops *const decoders[] = {&qwen35_backbone, &dense_backbone, &lfm2_backbone};
    for (size_t i = 0; i < COUNT_OF(decoders); i++) {
        for (const char *const *type = decoders[i]->model_types; *type; type++) {
            if (str_is(model_type, *type)) {
                return decoders[i];
            }
        }
    }
    return NULL;
}

const char *decoder_experts_key(const struct json *config) {
    static const char *const keys[] = {"num_experts", "num_local_experts", "n_routed_experts", "num_experts_per_tok"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const struct json *value = json_get_set(config, keys[i]);
        int64_t count = 1;
        if (value && (!json_integer(&count, value) || count != 0)) {
            return keys[i];
        }
    }
    return json_is(json_get(config, "enable_moe_block"), JSON_TRUE) ? "enable_moe_block" : NULL;
}

void decoder_refuse_other_networks(struct settings_scope scope) {
    const char *experts_key = decoder_experts_key(scope.object);
    if (experts_key) {
        settings_refuse(scope, experts_key, "but onepass cannot run a mixture of experts");
    }
    if (settings_has(scope, "quantization_config")) {
        settings_refuse(
            scope, "quantization_config",
            "but onepass reads only BF16, F16 and F32 weights; name the original, and set %s to int8 or int4",
            option_name("weights"));
    }
    if (json_is(json_get(scope.object, "is_causal"), JSON_FALSE)) {
        settings_refuse(scope, "is_causal", "which onepass cannot run (supported: true)");
    }
}

size_t decoder_read_key_heads(struct settings_scope scope, const char *key, size_t fallback, size_t heads) {
    const size_t key_heads = settings_size(scope, key, (int64_t)fallback, 1, DECODER_MAX_HEADS);
    if (heads % key_heads != 0) {
        settings_refuse(scope, key, "but must divide the %zu heads that share them", heads);
    }
    return key_heads;
}

static size_t mixer_outputs(const struct mixer_spec *spec) {
    return spec->heads * spec->head_size;
}

static struct buffer *load_operand(struct loader *loader, enum buffer_rows count, size_t width) {
    return width > 0 ? loader_bf16_buffer(loader, BUFFER_OPERAND, count, width) : NULL;
}

// Loads a buffer for each type of layer. Types whose rows are equally wide share one.
static void load_operands(struct buffer *buffers[LAYER_TYPES], const struct decoder_stack *stack, struct loader *loader,
                          enum buffer_rows count, size_t (*width_of)(const struct mixer_spec *spec)) {
    const size_t full = width_of(&stack->config.mixers[LAYER_FULL]);
    const size_t local = width_of(&stack->config.mixers[LAYER_LOCAL]);
    buffers[LAYER_FULL] = load_operand(loader, count, full);
    buffers[LAYER_LOCAL] = local == full ? buffers[LAYER_FULL] : load_operand(loader, count, local);
}

static struct decoder_activations load_activations(const struct decoder_stack *stack, struct loader *loader,
                                                   enum buffer_rows count) {
    struct decoder_activations rows = {.residual = loader_bf16_buffer(loader, BUFFER_RESIDUAL, count, stack->width)};
    load_operands(rows.mixed, stack, loader, count, mixer_outputs);
    rows.mlp = load_operand(loader, count, stack->mlp_width);
    rows.branch = load_operand(loader, count, stack->config.has_post_norms ? stack->width : 0);
    rows.input_gates = load_operand(loader, count, stack->config.layer_input_width);
    return rows;
}

static void load_buffers(struct decoder_stack *stack, struct loader *loader) {
    stack->tokens = load_activations(stack, loader, ROWS_TOKENS);
    stack->reads = load_activations(stack, loader, ROWS_READS);
    load_operands(stack->tokens.projected, stack, loader, ROWS_TOKENS, mixer_inputs);
    if (stack->config.sharing_layers > 0) {
        stack->sharing = stack->reads;
        load_operands(stack->sharing.projected, stack, loader, ROWS_READS, mixer_outputs);
        if (stack->config.sharing_mlp_width != stack->mlp_width) {
            stack->sharing.mlp = load_operand(loader, ROWS_READS, stack->config.sharing_mlp_width);
        }
    }
}

static void load_ropes(struct decoder_config *config, struct loader *loader, size_t positions) {
    const struct mixer_spec *full = &config->mixers[LAYER_FULL];
    for (enum layer_type type = 0; type < LAYER_TYPES; type++) {
        struct mixer_spec *mixer = &config->mixers[type];
        if (mixer->rotary_size > 0) {
            const bool repeats = type == LAYER_LOCAL && mixer->rotary_size == full->rotary_size &&
                                 rope_equals(&config->ropes[type], &config->ropes[LAYER_FULL]);
            mixer->rotary =
                repeats ? full->rotary : loader_rope(loader, &config->ropes[type], mixer->rotary_size, positions);
        }
    }
}

// Finds "<module>.weight" under the checkpoint's prefix, with its LoRA.
static struct matrix_part find_module(const struct decoder_stack *stack, struct loader *loader, const char *module,
                                      size_t rows, size_t columns) {
    const struct tensor *weight = loader_tensor(loader, rows, columns, "%s%s.weight", stack->prefix, module);
    return loader_adapt(loader, weight, stack->prefixes, module);
}

// Gemma divides the context by sqrt(width) before its norm, which is the same as a larger epsilon.
static void load_layer_inputs(struct decoder_stack *stack, struct loader *loader, size_t vocabulary_size) {
    const size_t width = stack->config.layer_input_width;
    const size_t total = stack->layer_count * width;
    struct linear_spec spec = {.kind = LINEAR_STORE, .operands = OPERANDS_BF16};
    matrix_append(&spec.weight, find_module(stack, loader, "per_layer_model_projection", total, stack->width));
    stack->context_in = loader_linear(loader, spec);
    stack->context = load_operand(loader, ROWS_TOKENS, total);

    struct norm_spec norm = stack->norm;
    norm.epsilon *= (float)stack->width;
    norm.weight = loader_tensor(loader, width, 0, "%sper_layer_projection_norm.weight", stack->prefix);
    const struct tensor *table =
        loader_tensor(loader, vocabulary_size, total, "%sembed_tokens_per_layer.weight", stack->prefix);
    stack->layer_input = (struct layer_input){
        .context = stack->context, .table = loader_table(loader, table), .norm = loader_norm(loader, norm)};
}

static void load_embeddings(struct decoder_stack *stack, struct loader *loader, const struct net_spec *spec) {
    stack->prefix = loader_find_prefix(loader, stack->prefixes, "embed_tokens.weight");
    stack->embedding_weight =
        loader_tensor(loader, spec->backbone.vocabulary_size, stack->width, "%sembed_tokens.weight", stack->prefix);
    stack->embedding = loader_table(loader, stack->embedding_weight);
    if (spec->images != IMAGES_NONE) {
        stack->features = loader_feature_pool(loader, stack->width);
    }
    if (stack->config.layer_input_width > 0) {
        load_layer_inputs(stack, loader, spec->backbone.vocabulary_size);
    }
}

const struct tensor *decoder_find(struct decoder_place place, const char *name, struct tensor_shape shape) {
    char whole[LOADER_NAME_SIZE];
    snprintf(whole, sizeof whole, "%slayers.%zu.%s", place.stack->prefix, place.layer, name);
    return loader_find(place.loader, whole, shape);
}

const struct tensor *decoder_find_vector(struct decoder_place place, const char *name, size_t size) {
    return decoder_find(place, name, (struct tensor_shape){1, {size}});
}

void decoder_ignore(struct decoder_place place, const char *name) {
    char whole[LOADER_NAME_SIZE];
    snprintf(whole, sizeof whole, "%slayers.%zu.%s", place.stack->prefix, place.layer, name);
    loader_ignore(place.loader, whole);
}

static void append_rows(struct decoder_projection *projection, struct decoder_place place, const char *name,
                        size_t rows, size_t columns) {
    char module[LOADER_NAME_SIZE];
    snprintf(module, sizeof module, "layers.%zu.%s", place.layer, name);
    const struct matrix_part part = find_module(place.stack, place.loader, module, rows, columns);
    if (projection->has_bias) {
        projection->biases[projection->weight.part_count] =
            loader_tensor(place.loader, rows, 0, "%s%s.bias", place.stack->prefix, module);
    }
    matrix_append(&projection->weight, part);
}

void decoder_append_rows(struct decoder_projection *projection, struct decoder_place place, const char *module,
                         size_t rows) {
    append_rows(projection, place, module, rows, place.stack->width);
}

static struct norm_spec find_norm(struct decoder_place place, const char *name) {
    struct norm_spec norm = place.stack->norm;
    norm.weight = decoder_find_vector(place, name, place.stack->width);
    return norm;
}

// Under int4, attention's queries, keys and values and the whole last layer keep 8 bits. In trained SmolLM2 they are a
// fifth of the weights, and would cause over half of the error.
static enum weight_format choose_weight_format(struct decoder_place place, bool feeds_attention) {
    const bool is_sensitive = feeds_attention || place.layer + 1 == place.stack->layer_count;
    return place.stack->weight_format == WEIGHTS_INT4 && is_sensitive ? WEIGHTS_INT8 : place.stack->weight_format;
}

static struct linear *load_projection(struct decoder_place place, const struct decoder_projection *projection,
                                      struct linear_spec spec) {
    spec.weight = projection->weight;
    spec.operands = OPERANDS_BF16;
    spec.weight_format = choose_weight_format(place, projection->feeds_attention);
    return projection->has_bias ? loader_stacked_linear(place.loader, spec, projection->biases)
                                : loader_linear(place.loader, spec);
}

// `post_norm` is read only if the decoder has post-norms.
static struct decoder_branch load_branch_end(struct decoder_place place, const char *module, size_t inputs,
                                             bool has_bias, const char *post_norm) {
    const bool normalizes = place.stack->config.has_post_norms;
    struct decoder_projection projection = {.has_bias = has_bias};
    append_rows(&projection, place, module, place.stack->width, inputs);
    struct decoder_branch end = {.scale = 1};
    end.out = load_projection(place, &projection, (struct linear_spec){.kind = normalizes ? LINEAR_STORE : LINEAR_ADD});
    end.post_norm = normalizes ? loader_norm(place.loader, find_norm(place, post_norm)) : NULL;
    return end;
}

static size_t mlp_width_of(const struct decoder_stack *stack, size_t layer) {
    return layer < stack->first_sharing ? stack->mlp_width : stack->config.sharing_mlp_width;
}

static void load_mlp(struct decoder_layer *layer, struct decoder_place place, const struct decoder_names *names) {
    const struct decoder_config *config = &place.stack->config;
    const size_t width = mlp_width_of(place.stack, place.layer);
    const struct linear_spec spec = {
        .kind = LINEAR_GATED, .activation = config->activation, .norm = find_norm(place, names->mlp_norm)};
    struct decoder_projection projection = {.has_bias = config->has_mlp_bias};
    decoder_append_rows(&projection, place, names->gate, width);
    decoder_append_rows(&projection, place, names->up, width);
    layer->mlp_in = load_projection(place, &projection, spec);
    layer->mlp_end =
        load_branch_end(place, names->down, width, config->has_mlp_bias, "post_feedforward_layernorm.weight");
}

static void load_input_branch(struct decoder_layer *layer, struct decoder_place place) {
    const struct decoder_config *config = &place.stack->config;
    struct decoder_projection gate = {0};
    decoder_append_rows(&gate, place, "per_layer_input_gate", config->layer_input_width);
    layer->input_gate =
        load_projection(place, &gate, (struct linear_spec){.kind = LINEAR_STORE, .activation = config->activation});
    layer->input_end = load_branch_end(place, "per_layer_projection", config->layer_input_width, false,
                                       "post_per_layer_input_norm.weight");
}

static void load_layer_scalar(struct decoder_branch *last_branch, struct decoder_place place) {
    const struct tensor *scalar = decoder_find_vector(place, "layer_scalar", 1);
    loader_scan(place.loader, scalar);
    if (loader_creates(place.loader)) {
        tensor_read(&last_branch->scale, scalar, 0, 1);
    }
}

void decoder_load_layer(struct decoder_place place, const struct decoder_projection *projections,
                        struct mixer_spec mixer, const struct decoder_names *names) {
    const struct decoder_config *config = &place.stack->config;
    struct decoder_layer *layer = &place.stack->layers[place.layer];
    const struct linear_spec spec = {.kind = LINEAR_STORE, .norm = find_norm(place, names->mixer_norm)};
    struct decoder_projection inputs = *projections;
    inputs.feeds_attention = mixer.kind == MIXER_ATTENTION;
    layer->mixer_in = load_projection(place, &inputs, spec);
    layer->mixer = loader_mixer(place.loader, mixer);
    layer->mixer_end = load_branch_end(place, names->mixer_out, mixer_outputs(&mixer), config->has_out_bias,
                                       "post_attention_layernorm.weight");
    load_mlp(layer, place, names);
    if (config->layer_input_width > 0) {
        load_input_branch(layer, place);
    }
    if (config->has_layer_scalars) {
        load_layer_scalar(config->layer_input_width > 0 ? &layer->input_end : &layer->mlp_end, place);
    }
}

// As in Transformers, an output matrix in the file wins over the config's word that it is tied.
static struct matrix_part find_output(const struct decoder_stack *stack, struct loader *loader,
                                      size_t vocabulary_size) {
    static const char *const prefixes[] = {"", "language_model.", NULL};
    char name[LOADER_NAME_SIZE];
    snprintf(name, sizeof name, "%slm_head.weight", loader_find_prefix(loader, prefixes, "lm_head.weight"));
    const bool is_tied =
        stack->config.ties_embedding && weights_find(loader->weights, name) == weights_count(loader->weights);
    const struct tensor *weight =
        is_tied ? stack->embedding_weight : loader_tensor(loader, vocabulary_size, stack->width, "%s", name);
    return loader_adapt(loader, weight, prefixes, "lm_head");
}

// Gives each layer its type, and checks that the backend and the spec suit the types in use.
static void check_layers(struct decoder_stack *stack, struct loader *loader, const struct net_spec *spec,
                         const struct decoder_format *format) {
    const struct decoder_config *own = spec->backbone.own;
    memset(stack->config.mixers, 0, sizeof stack->config.mixers);
    for (size_t i = 0; i < stack->layer_count; i++) {
        const enum layer_type type = own->layer_is_full[i] ? LAYER_FULL : LAYER_LOCAL;
        stack->layers[i].type = type;
        stack->config.mixers[type] = own->mixers[type];
        loader_require_mixer(loader, stack->width, &own->mixers[type], format->fields[type]);
    }
    if (head_needs_tokens(&spec->head) || spec->max_path == 0 || spec->max_path > PATH_MAX_TOKENS) {
        LOADER_FAIL(loader, ERROR_INTERNAL, "a decoder needs a head on the read rows and a limit on its paths");
    }
    if (spec->sees_whole_path && stack->config.mixers[LAYER_LOCAL].window > 0) {
        LOADER_FAIL(loader, ERROR_FILE, "onepass cannot run a sliding window in attention that looks both ways");
    }
    if (spec->head.log_probabilities && own->logit_cap > 0) {
        LOADER_FAIL(loader, ERROR_FILE, "onepass cannot give log-probabilities under final_logit_softcapping");
    }
}

struct backbone_output decoder_stack_load(struct decoder_stack *stack, struct loader *loader,
                                          const struct net_spec *spec, const struct decoder_format *format) {
    const struct backbone_config *config = &spec->backbone;
    stack->config = *(const struct decoder_config *)config->own;
    stack->width = config->width;
    stack->mlp_width = config->mlp_width;
    stack->layer_count = config->layer_count;
    stack->first_sharing = config->layer_count - stack->config.sharing_layers;
    stack->norm = (struct norm_spec){.epsilon = config->norm_epsilon, .kind = stack->config.norm};
    stack->weight_format = spec->weight_format;
    stack->prefixes = format->prefixes;
    check_layers(stack, loader, spec, format);
    load_embeddings(stack, loader, spec);
    load_buffers(stack, loader);
    load_ropes(&stack->config, loader, spec->max_path);
    const struct mixer *kv_sources[LAYER_TYPES] = {0};
    for (size_t i = 0; i < stack->layer_count; i++) {
        const struct decoder_layer *layer = &stack->layers[i];
        struct mixer_spec mixer = stack->config.mixers[layer->type];
        mixer.feeds_reads = i + 1 == stack->first_sharing;
        mixer.shares_kv = i >= stack->first_sharing;
        mixer.kv_source = mixer.shares_kv ? kv_sources[layer->type] : NULL;
        format->load_layer((struct decoder_place){loader, stack, i}, mixer);
        kv_sources[layer->type] = mixer.shares_kv ? mixer.kv_source : layer->mixer;
    }
    struct backbone_output end = {
        .max_length = spec->max_path,
        .norm = stack->norm,
        .features = stack->features,
        .buffers = {.tokens.residual = stack->tokens.residual, .reads.residual = stack->reads.residual},
    };
    end.norm.weight = loader_tensor(loader, stack->width, 0, "%s%s", stack->prefix, format->final_norm);
    if (spec->head.log_probabilities || (!spec->head.table && spec->head.projection_count == 0)) {
        end.output = find_output(stack, loader, config->vocabulary_size);
        end.logit_cap = stack->config.logit_cap;
    }
    return end;
}

static void end_branch(struct backend *backend, const struct decoder_activations *rows, const struct buffer *in,
                       const struct decoder_branch *end) {
    backend->ops->linear(backend, end->post_norm ? rows->branch : rows->residual, in, end->out);
    if (end->post_norm) {
        backend->ops->add_normalized(backend, rows->residual, rows->branch, end->post_norm, end->scale);
    }
}

// Runs what follows a layer's mixer.
static void finish_layer(const struct decoder_stack *stack, struct backend *backend,
                         const struct decoder_activations *rows, size_t index) {
    const struct backend_ops *ops = backend->ops;
    const struct decoder_layer *layer = &stack->layers[index];
    end_branch(backend, rows, rows->mixed[layer->type], &layer->mixer_end);
    ops->linear(backend, rows->mlp, rows->residual, layer->mlp_in);
    end_branch(backend, rows, rows->mlp, &layer->mlp_end);
    if (layer->input_gate) {
        struct layer_input input = stack->layer_input;
        input.layer = index;
        ops->linear(backend, rows->input_gates, rows->residual, layer->input_gate);
        ops->apply_layer_input(backend, rows->input_gates, input);
        end_branch(backend, rows, rows->input_gates, &layer->input_end);
    }
}

// After the last mixer that writes keys or a state, no token affects another, so only the read ones go on.
void decoder_stack_forward(const void *backbone, struct backend *backend, const struct pass *pass) {
    const struct decoder_stack *stack = backbone;
    const struct backend_ops *ops = backend->ops;
    const float scale = stack->config.scales_embedding ? sqrtf((float)stack->width) : 0;
    ops->embed(backend, stack->tokens.residual, (struct embedding){.tokens = stack->embedding, .scale = scale});
    if (stack->features) {
        ops->place_features(backend, stack->tokens.residual, stack->features);
    }
    if (stack->context_in) {
        ops->linear(backend, stack->context, stack->tokens.residual, stack->context_in);
    }
    for (size_t i = 0; i < stack->layer_count && !pass_abandoned(pass); i++) {
        const struct decoder_layer *layer = &stack->layers[i];
        const struct decoder_activations *rows = i < stack->first_sharing ? &stack->tokens : &stack->sharing;
        ops->linear(backend, rows->projected[layer->type], rows->residual, layer->mixer_in);
        ops->mix(backend, rows->mixed[layer->type], rows->projected[layer->type], layer->mixer);
        if (i + 1 == stack->first_sharing) {
            ops->gather(backend, stack->reads.residual, rows->residual);
            ops->gather(backend, stack->reads.mixed[layer->type], rows->mixed[layer->type]);
            rows = &stack->reads;
        }
        finish_layer(stack, backend, rows, i);
    }
}

// The mixers' multiply-adds run at about half the rate of the GEMMs', so they count twice.
double decoder_stack_work(const void *backbone, size_t first, size_t length) {
    const struct decoder_stack *stack = backbone;
    const size_t mean_keys = first + (length + 1) / 2;
    const size_t input_width = stack->config.layer_input_width;
    size_t per_token = stack->layer_count * input_width * stack->width;
    for (size_t i = 0; i < stack->first_sharing; i++) {
        const struct mixer_spec *mixer = &stack->config.mixers[stack->layers[i].type];
        const size_t later_outputs =
            i + 1 < stack->first_sharing ? mixer_outputs(mixer) + 3 * stack->mlp_width + 2 * input_width : 0;
        const size_t keys = mixer->window ? min_size(mixer->window, mean_keys) : mean_keys;
        const size_t mixing[MIXER_KINDS] = {
            [MIXER_ATTENTION] = 2 * keys, [MIXER_DELTA] = 3 * mixer->head_size, [MIXER_CONVOLUTION] = SHORT_TAPS};
        per_token +=
            (mixer_inputs(mixer) + later_outputs) * stack->width + 2 * mixing[mixer->kind] * mixer_outputs(mixer);
    }
    return (double)per_token * (double)length;
}
