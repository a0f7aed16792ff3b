// JEMM: an adapter on Qwen3.8-27B that picks one of 32 labelled candidates, with up to four images before the state.
#include "models/common/extras.h"
#include "models/common/files.h"
#include "models/template/model.h"

#define CONFIG_FILE "decision_config.json"
#define ADAPTER_CONFIG "adapter_config.json"
#define LABELS "ABCDEFGHIJKLMNOPQRSTUVWXYZ012345"

enum { MAX_IMAGES = 4 };

extern const struct str jemm_template;

// The model's `own` is its temperature for images.
static bool adjust(struct question_form *form, const struct template_model *model, const struct request *request,
                   const struct question *question, struct error *error) {
    (void)question, (void)error;
    form->temperature = request->image_count > 0 ? *(const double *)model->own : form->temperature;
    return true;
}

static bool place_images(struct image_placement *placement, const struct decision *decision, struct error *error) {
    if (placement->order.count <= MAX_IMAGES) {
        return true;
    }
    error_set(error, ERROR_INVALID, "This model takes at most %d images, not %zu", MAX_IMAGES, placement->order.count);
    return request_image_blame(&decision->request->images[MAX_IMAGES], error);
}

static const struct template_style style = {
    .decoder.max_len = 8192,
    .source = &jemm_template,
    .lists_true_first = true,
    .plays_tournaments = true,
    .adjust = adjust,
    .place_images = place_images,
};

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    double *image_temperature = settings_alloc(settings, sizeof *image_temperature);
    struct settings_scope config;
    if (!image_temperature || !files_read_config(&config, origin.source, CONFIG_FILE, settings)) {
        return false;
    }
    const double temperature = settings_positive(config, "temperature", SETTING_REQUIRED);
    *image_temperature = settings_positive(config, "mm_temperature", temperature);
    layout->adapter = "";
    const bool has_base =
        !settings->failed && base_model_open(layout, origin, ADAPTER_CONFIG, &qwen38_27b_base, settings);
    struct template_model *model =
        has_base ? template_model_open(layout, origin.source, &style, options, settings) : NULL;
    if (!model || !decoder_check_chat_tokens(layout, settings->error)) {
        return false;
    }
    for (const char *label = LABELS; *label; label++) {
        const int32_t token = tokenizer_id_of(layout->tokenizer, (struct str){label, 1});
        if (token < 0) {
            return FAIL(settings->error, ERROR_FILE, "tokenizer.json has no token for the label %c", *label);
        }
        template_add_label(model, layout, QUESTION_CHOICE, (struct str){label, 1}, token);
    }
    model->own = image_temperature;
    template_share_labels(model);
    template_set_temperature(model, temperature);
    return vision_open(layout, layout->base, "", options, settings);
}

static bool add_extras(struct decision *decision, const struct layout *layout, const struct route *route) {
    (void)layout;
    (void)route;
    bool ok = true;
    for (size_t i = 0; ok && i < decision->request->question_count; i++) {
        struct answer *answer = &decision->answers.items[i];
        ok = extras_add_number(&answer->extras, decision->arena, "confidence",
                               top_probability(answer->probabilities, decision->request->questions[i].option_count));
    }
    return ok;
}

// Other authors' adapters also have this config and a temperature, so rarer keys identify JEMM.
static bool recognise(bool *matches, struct source *source, struct error *error) {
    return files_have_setting(matches, source, CONFIG_FILE, "mm_temperature", NULL, error) &&
           (*matches || files_have_setting(matches, source, CONFIG_FILE, "threshold", NULL, error)) &&
           (!*matches || source_has(matches, source, ADAPTER_CONFIG, error));
}

static const struct known_model known_models[] = {
    {"jemm", "MaestroYan/JEMM", "76e3c209e8441fa658221c7ba2725bad2f811176",
     .description = "JEMM, for text, tools and up to four images, on Qwen3.8-27B", .megabytes = 467,
     .licence = APACHE_LICENCE, .base = &qwen38_27b_base},
    {0},
};

const struct family jemm_family = {
    .name = "jemm",
    .description = "A JEMM adapter",
    .own_files = {CONFIG_FILE},
    .known_models = known_models,
    .recognise = recognise,
    .open = open_model,
    .prepare = template_prepare,
    .finish = template_finish,
    .add_extras = add_extras,
};
