// LFM2.5, zero-shot. The model is asked to fill in a JSON schema, and an option's score is the log-probability of its
// name as the answer. The schema comes before the state, so questions share little. The result is uncalibrated.
#include "models/common/files.h"
#include "models/template/model.h"

extern const struct str lfm2_template;

static bool take_only_choices(struct question_form *form, const struct template_model *model,
                              const struct request *request, const struct question *question, struct error *error) {
    (void)form, (void)model, (void)request;
    if (question->kind == QUESTION_CHOICE) {
        return true;
    }
    error_set(error, ERROR_INVALID, "This model answers only \"choice\" questions, not \"%s\"",
              question_kind_name(question->kind));
    return question_blame_kind(question, error);
}

static const struct template_style style = {
    .decoder = {.max_len = 32768, .has_plain_tokenizer = true},
    .source = &lfm2_template,
    .readout = READ_LIKELIHOOD,
    .usage = USAGE_SHARED_ONCE,
    .adjust = take_only_choices,
};

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return files_have_model_type(matches, source, (const char *const[]){"lfm2", NULL}, error);
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    if (!template_model_open(layout, origin.source, &style, options, settings)) {
        return false;
    }
    layout->net.head = (struct head_spec){.log_probabilities = true};
    return files_require_tokens(layout, (const char *const[]){"<|startoftext|>", "<|im_start|>", "<|im_end|>", NULL},
                                settings->error);
}

#define ZERO_SHOT ", zero-shot, for choices only. Its probabilities are uncalibrated"

static const struct known_model known_models[] = {
    {"lfm2.5-350m", "LiquidAI/LFM2.5-350M", "9e6c6ccf47cd318696e137d381a7ded8fe4df09f",
     .description = "Stock LFM2.5-350M" ZERO_SHOT, .megabytes = 709, .licence = "LFM Open 1.0"},
    {0},
};

const struct family lfm2_family = {
    .name = "lfm2",
    .description = "A stock LFM2 chat model" ZERO_SHOT,
    .is_zero_shot = true,
    .known_models = known_models,
    .recognise = recognise,
    .open = open_model,
    .prepare = template_prepare,
    .finish = template_finish,
};
