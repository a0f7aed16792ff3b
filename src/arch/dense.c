// The dense decoders: Llama, Qwen2, Qwen3, and the text models of Gemma 3 and Gemma 4. They are one network, in which
// each layer is full or sliding-window attention followed by an MLP. This file turns each one's config.json into the
// settings of decoder_stack.h. The defaults are those of Transformers' config classes.
#include <math.h>

#include "arch/decoder_stack.h"
#include "base/numbers.h"

// Far above any published model, and low enough that no size derived from them overflows.
enum {
    MAX_WIDTH = 32768,
    MAX_MLP_WIDTH = 1 << 17,
    MAX_HEAD_SIZE = 1024,
    MAX_VOCABULARY = 1 << 22,
    MAX_POSITIONS = 1 << 24,
    MAX_LOGIT_CAP = 1 << 20,
    GEMMA_PERIOD = 6, // every sixth layer is full attention
};

// A Gemma's whole checkpoint keeps its text model's config under "text_config".
enum form { LLAMA, QWEN2, QWEN3, GEMMA3, GEMMA4, GEMMA4_UNIFIED, FORMS };

static const char *const model_types[] = {
    "llama",  "qwen2",  "qwen3",          "gemma3_text", "gemma4_text", "gemma4_unified_text", // by enum form
    "gemma3", "gemma4", "gemma4_unified", NULL,                                                // whole checkpoints
};

// A 0 stands for a value that follows from the others.
static const struct defaults {
    int64_t vocabulary_size, width, mlp_width, layers, heads, key_heads, head_size, positions, window;
} defaults[FORMS] = {
    [LLAMA] = {32000, 4096, 11008, 32, 32, 0, 0, 2048, 0},
    [QWEN2] = {151936, 4096, 22016, 32, 32, 0, 0, 32768, 4096},
    [QWEN3] = {151936, 4096, 22016, 32, 32, 0, 128, 32768, 4096},
    [GEMMA3] = {262208, 2304, 9216, 26, 8, 4, 256, 131072, 4096},
    [GEMMA4] = {262144, 2304, 9216, 30, 8, 4, 256, 131072, 512},
    [GEMMA4_UNIFIED] = {262144, 2304, 9216, 30, 8, 4, 256, 262144, 1024},
};

static const char *const layer_type_names[LAYER_TYPES] = {"full_attention", "sliding_attention"};

static enum layer_type type_of(const struct decoder_config *own, size_t layer) {
    return own->layer_is_full[layer] ? LAYER_FULL : LAYER_LOCAL;
}

static void read_sizes(struct backbone_config *config, struct settings_scope scope, const struct defaults *usual) {
    struct decoder_config *own = config->own;
    config->width = settings_size(scope, "hidden_size", usual->width, 1, MAX_WIDTH);
    config->mlp_width = settings_size(scope, "intermediate_size", usual->mlp_width, 1, MAX_MLP_WIDTH);
    config->layer_count = settings_size(scope, "num_hidden_layers", usual->layers, 1, BACKBONE_MAX_LAYERS);
    config->vocabulary_size = settings_size(scope, "vocab_size", usual->vocabulary_size, 1, MAX_VOCABULARY);
    config->max_positions = settings_size(scope, "max_position_embeddings", usual->positions, 1, MAX_POSITIONS);
    config->norm_epsilon = (float)settings_positive(scope, "rms_norm_eps", 1e-6);

    struct mixer_spec mixer = {
        .kind = MIXER_ATTENTION, .epsilon = config->norm_epsilon, .is_ungated = true, .head_norm = own->norm};
    mixer.heads = settings_size(scope, "num_attention_heads", usual->heads, 1, DECODER_MAX_HEADS);
    mixer.key_heads = decoder_read_key_heads(scope, "num_key_value_heads",
                                             usual->key_heads ? (size_t)usual->key_heads : mixer.heads, mixer.heads);
    const int64_t head_size = usual->head_size ? usual->head_size : (int64_t)(config->width / mixer.heads);
    mixer.head_size = settings_size(scope, "head_dim", head_size, 2, MAX_HEAD_SIZE);
    own->mixers[LAYER_FULL] = own->mixers[LAYER_LOCAL] = mixer;
}

// Without "layer_types", the layers from `first_sliding` on have the window, except every `period`-th if that is set.
static void read_layer_types(struct backbone_config *config, struct settings_scope scope, size_t first_sliding,
                             size_t period) {
    struct decoder_config *own = config->own;
    for (size_t i = 0; i < config->layer_count; i++) {
        own->layer_is_full[i] = i < first_sliding || (period && (i + 1) % period == 0);
    }
    if (settings_has(scope, "layer_types")) {
        settings_layer_types(own->layer_is_full, scope, config->layer_count, layer_type_names[LAYER_LOCAL]);
    }
    for (size_t i = 0; i < config->layer_count; i++) {
        if (!own->layer_is_full[i] && own->mixers[LAYER_LOCAL].window == 0) {
            settings_refuse(scope, "sliding_window", "and it must be set and in use, since layer %zu has a window", i);
        }
    }
}

// Returns 0 if the window is null.
static size_t read_window(struct settings_scope scope, enum form form) {
    return json_is(json_get(scope.object, "sliding_window"), JSON_NULL)
               ? 0
               : settings_size(scope, "sliding_window", defaults[form].window, 1, MAX_POSITIONS);
}

static bool is_filled(struct settings_scope scope) {
    return scope.object && scope.object->count > 0;
}

// `theta` and `scaling` are the objects that may hold those settings. An older config has its theta under `old_key`.
static struct rope read_rope(const struct backbone_config *config, struct settings_scope scope,
                             struct settings_scope theta, struct settings_scope scaling, const char *old_key,
                             double fallback) {
    struct rope rotation = {.theta = settings_has(theta, "rope_theta")
                                         ? settings_positive(theta, "rope_theta", fallback)
                                         : settings_positive(scope, old_key, fallback)};
    rope_read_any_scaling(&rotation, scaling, config->max_positions);
    if (settings_has(scope, "partial_rotary_factor") && settings_positive(scope, "partial_rotary_factor", 1) != 1) {
        settings_refuse(scope, "partial_rotary_factor", "which onepass cannot run (supported: 1)");
    }
    if (rotation.original_positions > 0 && settings_has(scope, "original_max_position_embeddings")) {
        settings_refuse(scope, "original_max_position_embeddings", "but must stand with the other settings of RoPE");
    }
    return rotation;
}

static void read_llama_or_qwen(struct backbone_config *config, struct settings_scope scope, enum form form) {
    struct decoder_config *own = config->own;
    settings_choice(scope, "hidden_act", (const char *const[]){"silu", "swish", NULL});
    own->activation = ACTIVATION_SILU;
    own->has_head_norms = form == QWEN3;
    own->has_out_bias = form != QWEN2 && settings_flag(scope, "attention_bias", false);
    own->has_qkv_bias = form == QWEN2 || own->has_out_bias;
    own->has_mlp_bias = form == LLAMA && settings_flag(scope, "mlp_bias", false);

    size_t first_sliding = config->layer_count;
    if (form != LLAMA && settings_flag(scope, "use_sliding_window", false)) {
        own->mixers[LAYER_LOCAL].window = read_window(scope, form);
    }
    if (own->mixers[LAYER_LOCAL].window > 0) {
        first_sliding = settings_size(scope, "max_window_layers", 28, 0, MAX_POSITIONS);
    }
    read_layer_types(config, scope, first_sliding, 0);

    // As in Transformers, rope_scaling replaces rope_parameters.
    const struct settings_scope scaling = settings_child(scope, "rope_scaling");
    const struct settings_scope rope = is_filled(scaling) ? scaling : settings_child(scope, "rope_parameters");
    for (enum layer_type type = 0; type < LAYER_TYPES; type++) {
        if (settings_has(rope, layer_type_names[type])) {
            settings_refuse(rope, layer_type_names[type], "but this model has one RoPE for all layers");
        }
    }
    own->ropes[LAYER_FULL] = own->ropes[LAYER_LOCAL] = read_rope(config, scope, rope, rope, "rope_theta", 10000);
}

// Gemma 3's older configs have the full layers' scaling in rope_scaling. Gemma 4 rotates a quarter of a full layer's
// pairs.
static void read_gemma_ropes(struct backbone_config *config, struct settings_scope scope, enum form form) {
    struct decoder_config *own = config->own;
    const struct settings_scope parameters = settings_child(scope, "rope_parameters");
    const struct settings_scope full = settings_child(parameters, layer_type_names[LAYER_FULL]);
    const struct settings_scope local = settings_child(parameters, layer_type_names[LAYER_LOCAL]);
    const struct settings_scope scaling = settings_child(scope, "rope_scaling");
    if (is_filled(parameters) && (form == GEMMA3 ? !full.object && !local.object : !full.object || !local.object)) {
        settings_refuse(scope, "rope_parameters", "but must hold full_attention and sliding_attention");
    }
    if (is_filled(scaling) && (form != GEMMA3 || is_filled(parameters))) {
        settings_refuse(scope, "rope_scaling", "but must be given under rope_parameters.full_attention");
    }
    const struct settings_scope of_full = is_filled(scaling) ? scaling : full;
    own->ropes[LAYER_FULL] = read_rope(config, scope, of_full, of_full, "rope_theta", 1e6);
    own->ropes[LAYER_LOCAL] = read_rope(config, scope, local, local, "rope_local_base_freq", 10000);
    if (form != GEMMA3 && !is_filled(parameters)) {
        own->ropes[LAYER_FULL] = (struct rope){.theta = 1e6, .kind = ROPE_LINEAR, .factor = 1, .rotated_share = 0.25};
    }
}

static void read_gemma(struct backbone_config *config, struct settings_scope scope, enum form form) {
    struct decoder_config *own = config->own;
    settings_choice(scope, "hidden_activation", (const char *const[]){"gelu_pytorch_tanh", "gelu_new", NULL});
    own->activation = ACTIVATION_GELU_TANH;
    own->has_head_norms = own->scales_embedding = own->has_post_norms = true;
    own->has_qkv_bias = own->has_out_bias = settings_flag(scope, "attention_bias", false);
    if (settings_has(scope, "final_logit_softcapping")) {
        const double cap = settings_positive(scope, "final_logit_softcapping", 1);
        if (cap < 1.0 / MAX_LOGIT_CAP || cap > MAX_LOGIT_CAP) {
            settings_refuse(scope, "final_logit_softcapping", "but must be from 1/%d to %d", MAX_LOGIT_CAP,
                            MAX_LOGIT_CAP);
        }
        own->logit_cap = (float)fmin(cap, MAX_LOGIT_CAP);
    }
    // No published Gemma 3 or 4 sets this, and Transformers reads it without applying it.
    if (settings_has(scope, "attn_logit_softcapping")) {
        settings_refuse(scope, "attn_logit_softcapping", "which onepass cannot run (supported: null)");
    }
    own->mixers[LAYER_LOCAL].window = read_window(scope, form);
    const size_t period =
        form == GEMMA3 ? settings_size(scope, "sliding_window_pattern", GEMMA_PERIOD, 1, MAX_POSITIONS) : GEMMA_PERIOD;
    read_layer_types(config, scope, 0, period);
    read_gemma_ropes(config, scope, form);
}

static void read_gemma3(struct decoder_config *own, struct settings_scope scope) {
    settings_require_flag(scope, "use_bidirectional_attention", false);
    const double divisor = settings_positive(scope, "query_pre_attn_scalar", 256);
    if (divisor < 1 || divisor > MAX_POSITIONS) {
        settings_refuse(scope, "query_pre_attn_scalar", "but must be a number from 1 to %d", MAX_POSITIONS);
        return;
    }
    own->mixers[LAYER_FULL].score_scale = own->mixers[LAYER_LOCAL].score_scale = (float)(1 / sqrt(divisor));
}

// Returns a layer's object in "per_layer_config", whose keys are layers' numbers, perhaps with leading zeros.
static struct settings_scope find_layer_config(struct settings_scope all, size_t layer) {
    for (int digits = 1; digits <= 3; digits++) {
        const char *key = arena_printf(all.settings->arena, "%0*zu", digits, layer);
        if (key && settings_has(all, key)) {
            return settings_child(all, key);
        }
    }
    return (struct settings_scope){all.settings, NULL, all.file, all.path};
}

// Transformers saves the full layers' head size and key heads layer by layer.
static void read_per_layer_config(struct backbone_config *config, struct settings_scope scope) {
    struct decoder_config *own = config->own;
    const struct settings_scope all = settings_child(scope, "per_layer_config");
    const struct mixer_spec usual = own->mixers[LAYER_FULL];
    bool is_known[LAYER_TYPES] = {0};
    bool is_valid = true;
    size_t found = 0;
    for (size_t i = 0; i < config->layer_count; i++) {
        const struct settings_scope layer = find_layer_config(all, i);
        const bool has_size = settings_has(layer, "head_dim");
        const bool has_heads = settings_has(layer, "num_key_value_heads");
        const size_t size = has_size ? settings_size(layer, "head_dim", 2, 2, MAX_HEAD_SIZE) : usual.head_size;
        const size_t heads =
            has_heads ? decoder_read_key_heads(layer, "num_key_value_heads", 1, usual.heads) : usual.key_heads;
        struct mixer_spec *mixer = &own->mixers[type_of(own, i)];
        is_valid &= !layer.object || layer.object->count == (size_t)has_size + has_heads;
        is_valid &= !is_known[type_of(own, i)] || (mixer->head_size == size && mixer->key_heads == heads);
        is_known[type_of(own, i)] = true;
        mixer->head_size = size;
        mixer->key_heads = heads;
        found += layer.object != NULL;
    }
    if (!is_valid || (all.object && found != all.object->count)) {
        settings_refuse(scope, "per_layer_config",
                        "but may only set head_dim and num_key_value_heads, alike for all layers of a type");
    }
}

static void read_kv_sharing(struct backbone_config *config, struct settings_scope scope) {
    struct decoder_config *own = config->own;
    own->sharing_layers = settings_size(scope, "num_kv_shared_layers", 0, 0, config->layer_count - 1);
    own->sharing_mlp_width = config->mlp_width * (settings_flag(scope, "use_double_wide_mlp", false) ? 2 : 1);
    bool has_source[LAYER_TYPES] = {0};
    for (size_t i = 0; i < config->layer_count; i++) {
        has_source[type_of(own, i)] |= i < config->layer_count - own->sharing_layers;
        if (!has_source[type_of(own, i)]) {
            settings_refuse(scope, "num_kv_shared_layers", "which leaves no %s layer with keys of its own",
                            layer_type_names[type_of(own, i)]);
        }
    }
}

static void read_gemma4(struct backbone_config *config, struct settings_scope scope, enum form form) {
    struct decoder_config *own = config->own;
    settings_choice(scope, "use_bidirectional_attention", (const char *const[]){"vision", NULL});
    own->layer_is_full[config->layer_count - 1] = true; // as Transformers forces it
    own->has_layer_scalars = true;
    own->keys_are_values = settings_flag(scope, "attention_k_eq_v", false);
    for (enum layer_type type = 0; type < LAYER_TYPES; type++) {
        own->mixers[type].score_scale = 1;
        own->mixers[type].normalizes_values = true;
    }
    struct mixer_spec *full = &own->mixers[LAYER_FULL];
    if (json_get(scope.object, "per_layer_config")) {
        read_per_layer_config(config, scope);
    } else {
        full->head_size = settings_size(scope, "global_head_dim", 512, 2, MAX_HEAD_SIZE);
        if (own->keys_are_values) {
            full->key_heads = decoder_read_key_heads(scope, "num_global_key_value_heads", full->key_heads, full->heads);
        }
    }
    read_kv_sharing(config, scope);
    if (form == GEMMA4) {
        own->layer_input_width = settings_size(scope, "hidden_size_per_layer_input", 256, 0, MAX_HEAD_SIZE);
    }
    if (own->layer_input_width > 0) {
        settings_require_size(scope, "vocab_size_per_layer_input", defaults[form].vocabulary_size,
                              config->vocabulary_size);
    }
}

static void read_config(struct backbone_config *config, struct settings_scope scope) {
    struct decoder_config *own = config->own;
    decoder_refuse_other_networks(scope);
    const size_t type = settings_choice(scope, "model_type", model_types);
    const bool is_whole = type >= FORMS;
    const enum form form = is_whole ? GEMMA3 + (type - FORMS) : type;
    own->ties_embedding = settings_flag(scope, "tie_word_embeddings", form >= GEMMA3);
    if (is_whole) {
        scope = settings_child(scope, "text_config");
        decoder_refuse_other_networks(scope);
        settings_choice(scope, "model_type", (const char *const[]){model_types[form], NULL});
    }
    own->norm = form == GEMMA3 ? NORM_RMS_PLUS_ONE : NORM_RMS;
    read_sizes(config, scope, &defaults[form]);
    (form < GEMMA3 ? read_llama_or_qwen : read_gemma)(config, scope, form);
    if (form == GEMMA3) {
        read_gemma3(own, scope);
        own->logit_cap = is_whole ? 0 : own->logit_cap; // Gemma3ForConditionalGeneration has no cap
    } else if (form > GEMMA3) {
        read_gemma4(config, scope, form);
    }
    for (enum layer_type layers = 0; layers < LAYER_TYPES; layers++) {
        own->mixers[layers].rotary_size = own->mixers[layers].head_size;
    }
}

// The prefixes of a text model, of a whole Gemma 4 and Gemma 3, and of one saved without its output matrix or under
// another head. An adapter may use a different one from its base model.
static const char *const prefixes[] = {
    "model.", "model.language_model.", "language_model.model.", "language_model.", "backbone.", "", NULL};

#define WITH_AND_WITHOUT_MODEL(prefix) "model." prefix, prefix
static const char *const skipped_prefixes[] = {
    WITH_AND_WITHOUT_MODEL("vision_tower."),
    WITH_AND_WITHOUT_MODEL("multi_modal_projector."),
    WITH_AND_WITHOUT_MODEL("vision_embedder."),
    WITH_AND_WITHOUT_MODEL("embed_vision."),
    WITH_AND_WITHOUT_MODEL("audio_tower."),
    WITH_AND_WITHOUT_MODEL("embed_audio."),
    NULL,
};

// Published checkpoints hold keys and values even for the layers that share another's.
static void find_keys_and_values(struct decoder_projection *projections, struct mixer_spec *mixer,
                                 struct decoder_place place) {
    static const char *const tensors[] = {"self_attn.k_proj.weight", "self_attn.k_proj.bias", "self_attn.v_proj.weight",
                                          "self_attn.v_proj.bias", "self_attn.k_norm.weight"};
    if (mixer->shares_kv) {
        for (size_t i = 0; i < COUNT_OF(tensors); i++) {
            decoder_ignore(place, tensors[i]);
        }
        return;
    }
    const struct decoder_config *config = &place.stack->config;
    const size_t rows = mixer->key_heads * mixer->head_size;
    const bool has_no_values = config->keys_are_values && config->layer_is_full[place.layer];
    decoder_append_rows(projections, place, "self_attn.k_proj", rows);
    decoder_append_rows(projections, place, has_no_values ? "self_attn.k_proj" : "self_attn.v_proj", rows);
    if (config->has_head_norms) {
        mixer->key_norm = decoder_find_vector(place, "self_attn.k_norm.weight", mixer->head_size);
    }
}

static void load_layer(struct decoder_place place, struct mixer_spec mixer) {
    const struct decoder_config *config = &place.stack->config;
    const struct decoder_names names = {
        .mixer_norm = "input_layernorm.weight",
        .mixer_out = "self_attn.o_proj",
        .mlp_norm = config->has_post_norms ? "pre_feedforward_layernorm.weight" : "post_attention_layernorm.weight",
        .gate = "mlp.gate_proj",
        .up = "mlp.up_proj",
        .down = "mlp.down_proj",
    };
    struct decoder_projection projections = {.has_bias = config->has_qkv_bias};
    decoder_append_rows(&projections, place, "self_attn.q_proj", mixer.heads * mixer.head_size);
    if (config->has_head_norms) {
        mixer.query_norm = decoder_find_vector(place, "self_attn.q_norm.weight", mixer.head_size);
    }
    find_keys_and_values(&projections, &mixer, place);
    decoder_ignore(place, "self_attn.rotary_emb.inv_freq"); // older Llamas saved what the config already gives
    decoder_load_layer(place, &projections, mixer, &names);
}

static struct backbone_output load(void *backbone, struct loader *loader, const struct net_spec *spec) {
    static const char fields[] = "num_attention_heads, num_key_value_heads and head_dim";
    static const struct decoder_format format = {
        .prefixes = prefixes,
        .final_norm = "norm.weight",
        .fields = {fields, fields},
        .load_layer = load_layer,
    };
    const struct decoder_config *own = spec->backbone.own;
    const size_t step = loader->backend->abilities.width_step;
    if (own->layer_input_width % step != 0) {
        LOADER_FAIL(loader, ERROR_FILE,
                    "hidden_size_per_layer_input is %zu, which %s cannot run (supported: multiples of %zu)",
                    own->layer_input_width, loader->backend->description, step);
    }
    return decoder_stack_load(backbone, loader, spec, &format);
}

const struct backbone_ops dense_backbone = {
    .config_size = sizeof(struct decoder_config),
    .size = sizeof(struct decoder_stack),
    .is_decoder = true,
    .model_types = model_types,
    .skipped = skipped_prefixes,
    .read_config = read_config,
    .load = load,
    .forward = decoder_stack_forward,
    .work = decoder_stack_work,
};
