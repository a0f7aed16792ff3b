// D3 and pplx-decider: fully fine-tuned Qwen3.5 models, with a trained readout row for each option's code. Their
// full-attention layers are usually bidirectional, so questions share no work except their images' features.
#include "base/numbers.h"
#include "models/common/extras.h"
#include "models/common/files.h"
#include "models/template/model.h"

#define CONFIG_FILE "decision_config.json"
#define READOUT_FILE "readout.safetensors"
#define JOINT_FILE "joint_config.json"
#define MARKER "<|fim_suffix|>"

enum { CODES = QUESTION_MAX_OPTIONS, MAX_LEN = 32768, MIN_IMAGE_PIXELS = 256 * 256, MAX_IMAGE_PIXELS = 1280 * 1280 };

extern const struct str d3_template, pplx_joint_template;

// Adds the strings in a value of tokenizer_config.json, where a token is saved as its text or as an object.
static void add_special_tokens(struct bytes *tokens, const struct json *value) {
    value = json_get(value, "content") ? json_get(value, "content") : value;
    if (value->type == JSON_STRING && value->count > 0) {
        const struct value token = value_string(json_string(value), FROM_TEMPLATE);
        bytes_append(tokens, (struct str){(const char *)&token, sizeof token});
    }
    for (size_t i = 0; (value->type == JSON_ARRAY || value->type == JSON_OBJECT) && i < value->count; i++) {
        add_special_tokens(tokens, value->type == JSON_ARRAY ? &value->items[i] : &value->members[i].value);
    }
}

// Checks the protocol of pplx-decider v1.2, and tells the template which tokens the authors escape.
static bool open_joint(struct template_model *model, const struct layout *layout, struct settings_scope joint) {
    static const struct json marker = {JSON_STRING, sizeof MARKER - 1, .text = MARKER};
    static const char *const markers[] = {MARKER, NULL};
    settings_require_size(joint, "version", SETTING_REQUIRED, 3);
    settings_choice(joint, "template", (const char *const[]){"joint-question-inline-readout-v1", NULL});
    settings_choice(joint, "marker", markers);
    settings_require_size(joint, "readout_offset", 0, 0);
    if (settings_has(joint, "max_questions")) {
        settings_refuse(joint, "max_questions", "and onepass never splits a request's questions");
    }
    const struct json *config = model->decoder.tokenizer_config.object;
    struct bytes tokens = {0};
    add_special_tokens(&tokens, &marker);
    for (size_t i = 0; i < config->count; i++) {
        if (str_ends_with(config->members[i].name, "_token") ||
            str_ends_with(config->members[i].name, "_special_tokens")) {
            add_special_tokens(&tokens, &config->members[i].value);
        }
    }
    struct value *kept = settings_alloc(joint.settings, tokens.size);
    const bool ok = kept && (!tokens.failed || FAIL_MEMORY(joint.settings->error));
    if (ok) {
        template_add_constant(
            model, STR("special_tokens"),
            value_list(memcpy(kept, bytes_str(&tokens).data, tokens.size), tokens.size / sizeof *kept));
    }
    bytes_free(&tokens);
    model->is_joint = true;
    return ok && !joint.settings->failed && files_require_tokens(layout, markers, joint.settings->error);
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct template_style *style = settings_alloc(settings, sizeof *style);
    struct settings_scope config;
    struct settings_scope joint = {0};
    if (!style || !files_read_config(&config, origin.source, CONFIG_FILE, settings) ||
        (!settings_has(config, "format_id") &&
         !files_read_optional_config(&joint, origin.source, JOINT_FILE, settings))) {
        return false;
    }
    const bool is_d3 = settings_has(config, "format_id") ||
                       settings_choice(config, "prompt", (const char *const[]){"pplx", "d3", NULL});
    if (settings_has(config, "format_id")) {
        settings_choice(config, "format_id", (const char *const[]){"d3-code-readout-v1", NULL});
    }
    settings_size(config, "format_version", 1, 1, joint.object ? 2 : 1);
    settings_choice(config, "pooling", (const char *const[]){"last", NULL});
    layout->net.sees_whole_path =
        settings_choice(config, "attention_mode", (const char *const[]){"causal", "noncausal_full_attention", NULL});
    const double temperature = settings_positive(config, "temperature", 1);
    style->source = joint.object ? &pplx_joint_template : &d3_template;
    style->prints_state_first = joint.object;
    style->decoder.max_len = settings_size(config, "max_length", MAX_LEN, 1, UINT32_MAX);
    const struct json *codes = json_get(config.object, "codes");
    bool valid = json_is(codes, JSON_ARRAY) && codes->count == CODES;
    for (size_t i = 0; valid && i < CODES; i++) {
        valid = json_string(&codes->items[i]).size > 0;
    }
    if (!valid) {
        settings_refuse(config, "codes", "but must be %d strings", CODES);
        return false;
    }
    struct template_model *model = template_model_open(layout, origin.source, style, options, settings);
    if (!model || !decoder_check_chat_tokens(layout, settings->error) ||
        !vision_open(layout, origin.source, "", options, settings)) {
        return false;
    }
    for (int32_t row = 0; row < CODES; row++) {
        template_add_label(model, layout, QUESTION_CHOICE, json_string(&codes->items[row]), row);
    }
    template_share_labels(model);
    template_set_temperature(model, temperature);
    template_add_constant(model, STR("is_d3"), value_boolean(is_d3));
    layout->image_rule = is_d3 ? (struct image_rule){MIN_IMAGE_PIXELS, MAX_IMAGE_PIXELS} : layout->image_rule;
    if (joint.object) {
        layout->image_rule = (struct image_rule){
            MIN_IMAGE_PIXELS, settings_size(config, "max_pixels", MAX_IMAGE_PIXELS, MIN_IMAGE_PIXELS, INT32_MAX)};
    }
    layout->imports[0] = (struct tensor_import){.file = READOUT_FILE, .from = "", .to = "readout."};
    layout->net.head.table = "readout.weight";
    layout->net.head.table_rows = CODES;
    return !joint.object || open_joint(model, layout, joint);
}

static bool add_extras(struct decision *decision, const struct layout *layout, const struct route *route) {
    (void)layout;
    (void)route;
    bool ok = true;
    for (size_t i = 0; ok && i < decision->request->question_count; i++) {
        const struct question *question = &decision->request->questions[i];
        struct answer *answer = &decision->answers.items[i];
        ok = question->kind == QUESTION_NOUL ||
             extras_add_number(&answer->extras, decision->arena, "confidence",
                               entropy_certainty(answer->probabilities, question->option_count));
    }
    return ok;
}

// Other authors use the same two file names with prompts of their own, so only the format_id tells.
static bool recognise(bool *matches, struct source *source, struct error *error) {
    return files_have_setting(matches, source, CONFIG_FILE, "format_id", "d3-", error);
}

// The sizes are computed from the tensors' shapes.
static const struct known_model known_models[] = {
    {"d3", "vllm-sr/d3", "cbff3a3cb0b074b6585fe9f747b9f9f5557a0e75",
     .description = "Decision 3.0, for text and images, on Qwen3.8-27B", .megabytes = 52200, .licence = APACHE_LICENCE},
    {"d3-flash", "vllm-sr/d3-flash", "521525effa79469d899a570726547dd7f00da3af",
     .description = "Decision 3.0 Flash, for text and images, 9B", .megabytes = 16800},
    {"d3-mini", "vllm-sr/d3-mini", "a475367de0d8133a3c1a2a0dc12303d89cfa2ab4",
     .description = "Decision 3.0 Mini, for text and images, 4B", .megabytes = 9080},
    {"d3-nano", "vllm-sr/d3-nano", "3aeb1c22a5632aac72353c36b3d0111c40e7dbf4",
     .description = "Decision 3.0 Nano, for text and images, 2B", .megabytes = 4430},
    {"d3-lite", "vllm-sr/d3-lite", "a8d25a91ef75552803f7009d25b7bd435991abd9",
     .description = "Decision 3.0 Lite, for text and images, 0.8B", .megabytes = 1710},
    {"d3-edge", "vllm-sr/d3-edge", "18d61df78684675463af9ae732872478845c5a79",
     .description = "Decision 3.0 Edge, for text and images, 0.6B", .megabytes = 1200},
    {0},
};

const struct family d3_family = {
    .name = "d3",
    .description = "A Decision 3.0 checkpoint",
    .own_files = {CONFIG_FILE, READOUT_FILE},
    .known_models = known_models,
    .recognise = recognise,
    .open = open_model,
    .prepare = template_prepare,
    .finish = template_finish,
    .add_extras = add_extras,
};

// As in Transformers, a config with codes and no other format's name is pplx-decider's. From v1.2 on,
// a further file names its protocol.
static bool recognise_pplx(bool *matches, struct source *source, struct error *error) {
    static const char *const other_formats[] = {"format_id", "protocol", "protocol_version"};
    bool is_other = false;
    bool ok = files_have_setting(matches, source, CONFIG_FILE, "codes", NULL, error);
    for (size_t i = 0; ok && *matches && !is_other && i < COUNT_OF(other_formats); i++) {
        ok = files_have_setting(&is_other, source, CONFIG_FILE, other_formats[i], NULL, error);
    }
    return ok && (!is_other || source_has(matches, source, JOINT_FILE, error));
}

static const struct known_model pplx_models[] = {
    {"pplx-decider-flash", "perplexity-ai/pplx-decider-flash-v1.2", "6d771ad7b5ecff5e93b8fc7b90d4c5ccc341954d",
     .description = "pplx-decider Flash v1.2, for text and images, on Qwen3.5-4B", .megabytes = 9080,
     .licence = APACHE_LICENCE},
    {"pplx-decider-27b", "perplexity-ai/pplx-decider-v1.1-27b", "14c9d90137962d300f3de95633f7b6535e80c5ce",
     .description = "pplx-decider v1.1, for text and images, on Qwen3.8-27B", .megabytes = 52173,
     .licence = APACHE_LICENCE},
    {"pplx-decider-27b-v1.2", "perplexity-ai/pplx-decider-v1.2", "cce0f3f80033e9d89d80831d5281fd72124aacce",
     .description = "pplx-decider v1.2, for text and images, on Qwen3.8-27B", .megabytes = 52173,
     .licence = APACHE_LICENCE},
    {0},
};

const struct family pplx_family = {
    .name = "pplx",
    .description = "A pplx-decider checkpoint",
    .own_files = {CONFIG_FILE, READOUT_FILE},
    .known_models = pplx_models,
    .recognise = recognise_pplx,
    .open = open_model,
    .prepare = template_prepare,
    .finish = template_finish,
};
