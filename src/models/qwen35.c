// Any Qwen3.5 chat checkpoint as a zero-shot decision model. The model is asked for an option's label, with thinking
// off. The state comes first, so that all questions share it. The probabilities are uncalibrated.
#include "models/common/files.h"
#include "models/common/label_readout.h"

static void write_question(struct question_prompt *out, struct writer *writer, const struct question *question) {
    writer_add(writer, ": ");
    if (prompt_has_text(question->instructions)) {
        prompt_add_value(&writer->prompt, question->instructions);
    } else {
        writer_add(writer, "Which option fits the state?");
    }
    writer_add(writer, "\n\nOptions:");
    for (size_t i = 0; i < question->option_count; i++) {
        writer_add(writer, "\n");
        writer_add(writer, writer->decoder->labels[i]);
        writer_add(writer, ". ");
        writer_add_option(writer, question, i);
    }
    writer_add_control(writer, "\n\nAnswer with the label only." QWEN_ANSWERS);
    out->suffixes[0] = writer_encode(writer);
}

static const struct decoder_style style = {
    .opening = "<|im_start|>system\nRead the state and answer the question about it. Reply with the label of the one "
               "option that fits best.<|im_end|>\n<|im_start|>user\n",
    .before_state = "State:\n",
    .after_state = "\n\nQuestion",
    .max_len = 32768,
    .keeps_file_split = true,
    .write_question = write_question,
};

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct decoder *decoder = decoder_open(layout, origin.source, &style, options, settings);
    return decoder && decoder_check_chat_tokens(layout, settings->error) &&
           decoder_add_labels(decoder, layout, QUESTION_MAX_OPTIONS, settings) &&
           vision_open(layout, origin.source, "", options, settings);
}

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return files_have_model_type(matches, source, (const char *const[]){"qwen3_5", "qwen3_5_text", NULL}, error);
}

#define ZERO_SHOT ", zero-shot. Its probabilities are uncalibrated"

static const struct known_model known_models[] = {
    {"qwen3.5-0.8b", "Qwen/Qwen3.5-0.8B", "2fc06364715b967f1860aea9cf38778875588b17",
     .description = "Stock Qwen3.5-0.8B" ZERO_SHOT, .megabytes = 1750, .licence = APACHE_LICENCE},
    {"qwen3.5-2b", "Qwen/Qwen3.5-2B", "15852e8c16360a2fea060d615a32b45270f8a8fc",
     .description = "Stock Qwen3.5-2B" ZERO_SHOT, .megabytes = 4550, .licence = APACHE_LICENCE},
    {"qwen3.5-4b", "Qwen/Qwen3.5-4B", "851bf6e806efd8d0a36b00ddf55e13ccb7b8cd0a",
     .description = "Stock Qwen3.5-4B" ZERO_SHOT, .megabytes = 9320, .licence = APACHE_LICENCE},
    {"qwen3.5-9b", "Qwen/Qwen3.5-9B", "c202236235762e1c871ad0ccb60c8ee5ba337b9a",
     .description = "Stock Qwen3.5-9B" ZERO_SHOT, .megabytes = 19300, .licence = APACHE_LICENCE},
    {"qwen3.5-27b", "Qwen/Qwen3.5-27B", "fc05daec18b0a78c049392ed2e771dde82bdf654",
     .description = "Stock Qwen3.5-27B" ZERO_SHOT, .megabytes = 55600, .licence = APACHE_LICENCE},
    {0},
};

const struct family qwen35_family = {
    .name = "qwen3.5",
    .description = "A stock Qwen3.5 chat model" ZERO_SHOT,
    .is_zero_shot = true,
    .known_models = known_models,
    .recognise = recognise,
    .open = open_model,
    .prepare = label_readout_prepare,
    .finish = label_readout_finish,
};
