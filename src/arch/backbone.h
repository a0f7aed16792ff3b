// A backbone is a network up to its final norm, which the head applies. Each backbone is one file that reads its
// config, finds its tensors and runs its forward pass, behind a table of functions. To add one, write that file (most
// of it is usually encoder_stack.h or decoder_stack.h) and declare its table at the end of this one. A decoder is
// also listed in decoder_backbone_for().
#pragma once

#include "arch/settings.h"
#include "backends/backend.h"

struct backbone_output;
struct loader;
struct net_spec;

enum { BACKBONE_MAX_LAYERS = 256 };

// What a backbone read from config.json. The two private configs lie in the settings' arena.
struct backbone_config {
    const struct backbone_ops *ops;
    size_t width;
    size_t mlp_width;
    size_t layer_count;
    size_t vocabulary_size;
    size_t max_positions;
    size_t token_types; // the rows of its table of token types, or 0 if it has none
    float norm_epsilon;
    bool norm_bias;
    void *own;    // the settings that only this backbone has
    void *vision; // its vision encoder's settings, or NULL
};

// A vision encoder turns an image's pixels into one vector of the backbone's width for each of the image's tokens.
struct vision_ops {
    size_t config_size;
    size_t size;
    const char *tensor_infix; // the names of all its tensors contain this text
    void (*read_config)(struct backbone_config *config, struct settings_scope model,
                        struct settings_scope preprocessor);
    // Returns the buffer in which `forward` leaves the features.
    const struct buffer *(*load)(void *encoder, struct loader *loader, const struct backbone_config *config);
    forward_function *forward;
    double (*work)(const void *encoder, size_t tokens);
};

struct backbone_ops {
    size_t config_size; // of config->own, which `read_config` gets zeroed
    size_t size;        // of the struct that `load` gets zeroed, and `forward` and `work` read
    bool is_decoder;
    const char *const *model_types;  // a decoder's, in config.json. Ends with NULL
    const struct vision_ops *vision; // NULL if the backbone reads only text
    // Prefixes of tensors that are never read, without and with the vision encoder. Each list ends with NULL, or is
    // NULL.
    const char *const *skipped;
    const char *const *skipped_with_vision;

    void (*read_config)(struct backbone_config *config, struct settings_scope scope);
    // Copies whatever it needs later, since the spec may be freed after loading.
    struct backbone_output (*load)(void *backbone, struct loader *loader, const struct net_spec *spec);
    forward_function *forward;
    double (*work)(const void *backbone, size_t first, size_t length); // see net_work
};

// Reads a backbone's config. A fault, such as a setting that onepass cannot run, is left in the scope's settings.
static inline void backbone_read_config(struct backbone_config *config, const struct backbone_ops *ops,
                                        struct settings_scope scope) {
    *config = (struct backbone_config){.ops = ops, .own = settings_alloc(scope.settings, ops->config_size)};
    if (config->own) {
        ops->read_config(config, scope);
    }
}

// Reads the config of the backbone's vision encoder from the roots of config.json and preprocessor_config.json. The
// limits on an image's size are left to the caller.
static inline void vision_read_config(struct backbone_config *config, struct settings_scope model,
                                      struct settings_scope preprocessor) {
    config->vision = settings_alloc(model.settings, config->ops->vision->config_size);
    if (config->vision) {
        config->ops->vision->read_config(config, model, preprocessor);
    }
}

// Returns the decoder that runs a config's "model_type", or NULL.
const struct backbone_ops *decoder_backbone_for(struct str model_type);

// Returns the key by which a config's object declares a mixture of experts, or NULL.
const char *decoder_experts_key(const struct json *config);

extern const struct backbone_ops modernbert_backbone, bert_backbone, qwen35_backbone, lfm2_backbone;
extern const struct backbone_ops dense_backbone; // Llama, Qwen2, Qwen3, Gemma 3 and Gemma 4
extern const struct vision_ops qwen_vision_encoder;
