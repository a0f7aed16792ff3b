// D3 and pplx-decider: fully fine-tuned Qwen3.5 models, with a trained readout row for each option's code. Their
// full-attention layers are usually bidirectional, so questions share no work except their images' features.
#include "base/numbers.h"
#include "models/common/extras.h"
#include "models/common/files.h"
#include "models/template/model.h"

#define CONFIG_FILE "decision_config.json"
#define READOUT_FILE "readout.safetensors"

enum { CODES = QUESTION_MAX_OPTIONS, MAX_LEN = 32768, MIN_IMAGE_PIXELS = 256 * 256, MAX_IMAGE_PIXELS = 1280 * 1280 };

extern const struct str d3_template;

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct template_style *style = settings_alloc(settings, sizeof *style);
    struct settings_scope config;
    if (!style || !files_read_config(&config, origin.source, CONFIG_FILE, settings)) {
        return false;
    }
    const bool is_d3 = settings_has(config, "format_id") ||
                       settings_choice(config, "prompt", (const char *const[]){"pplx", "d3", NULL});
    if (settings_has(config, "format_id")) {
        settings_choice(config, "format_id", (const char *const[]){"d3-code-readout-v1", NULL});
    }
    settings_require_size(config, "format_version", 1, 1);
    settings_choice(config, "pooling", (const char *const[]){"last", NULL});
    layout->net.sees_whole_path =
        settings_choice(config, "attention_mode", (const char *const[]){"causal", "noncausal_full_attention", NULL});
    const double temperature = settings_positive(config, "temperature", 1);
    style->source = &d3_template;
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
    layout->imports[0] = (struct tensor_import){.file = READOUT_FILE, .from = "", .to = "readout."};
    layout->net.head.table = "readout.weight";
    layout->net.head.table_rows = CODES;
    return true;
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

// As in Transformers, a config with codes and no other format's name is pplx-decider's. Its later protocol, which asks
// all questions in one prompt, is not.
static bool recognise_pplx(bool *matches, struct source *source, struct error *error) {
    static const char *const other_formats[] = {"format_id", "protocol", "protocol_version"};
    bool is_other = false;
    bool ok = files_have_setting(matches, source, CONFIG_FILE, "codes", NULL, error);
    for (size_t i = 0; ok && *matches && !is_other && i < COUNT_OF(other_formats); i++) {
        ok = files_have_setting(&is_other, source, CONFIG_FILE, other_formats[i], NULL, error);
    }
    *matches &= !is_other;
    return ok;
}

const struct family pplx_family = {
    .name = "pplx",
    .description = "A pplx-decider checkpoint",
    .own_files = {CONFIG_FILE, READOUT_FILE},
    .known_models = (const struct known_model[]){{0}},
    .recognise = recognise_pplx,
    .open = open_model,
    .prepare = template_prepare,
    .finish = template_finish,
};
