// LFM2.5, zero-shot. The model is asked to fill in a JSON schema, and an option's score is the log-probability of its
// name as the answer. The schema comes before the state, so questions share little. The result is uncalibrated.
#include "models/common/candidate_readout.h"
#include "models/common/files.h"
#include "json/print.h"

static void write_description(struct bytes *out, const struct question *question) {
    bytes_append(out, STR("{\"instructions\": "));
    json_print_python(out, question->instructions);
    bytes_append(out, STR(", \"criteria\": {"));
    for (size_t i = 0; i < question->option_count; i++) {
        bytes_append(out, i ? STR(", ") : STR(""));
        json_print_string(out, question->options[i].name);
        bytes_append(out, STR(": "));
        json_print_python(out, question->options[i].description);
    }
    bytes_append(out, STR("}}"));
}

// The heading ends with a special token, where any tokenizer splits.
static void write_heading(struct writer *writer, const struct question *question) {
    struct bytes *text = &writer->prompt.text;
    struct bytes description = {0};
    write_description(&description, question);
    writer_add_control(writer,
                       "<|startoftext|><|im_start|>system\nExtract the attributes from the text. Return only a JSON "
                       "object matching this schema. Use the exact allowed values. No explanation or markdown.\n"
                       "{\"type\": \"object\", \"properties\": {\"answer\": {\"type\": \"string\", \"description\": ");
    json_print_string(text, bytes_str(&description));
    text->failed |= description.failed;
    bytes_free(&description);
    writer_add(writer, ", \"enum\": [");
    for (size_t i = 0; i < question->option_count; i++) {
        writer_add(writer, i ? ", " : "");
        json_print_string(text, question->options[i].name);
    }
    writer_add_control(writer,
                       "]}}, \"required\": [\"answer\"], \"additionalProperties\": false}<|im_end|>\n<|im_start|>");
}

// Each of the name's tokens is predicted at the token before it.
static void write_branches(struct branch_builder *builder, const struct question *question) {
    struct writer *writer = &builder->writer;
    for (size_t option = 0; option < question->option_count; option++) {
        writer_add(writer, "  \"answer\": ");
        branch_encode(builder);
        json_print_string(&writer->prompt.text, question->options[option].name);
        writer_add(writer, "\n");
        const struct tokens name = branch_encode(builder);
        for (size_t i = 0; i < name.count; i++) {
            branch_pick(builder, name.count - i, (uint32_t)name.ids[i]);
        }
        branch_end(builder);
    }
}

static const float *read_logits(double *logits, const float *readouts, const struct decoder *decoder,
                                const struct question *question, const struct segment *branches) {
    (void)decoder;
    for (size_t option = 0; option < question->option_count; option++) {
        for (size_t i = 0; i < branches[option].pick_count; i++) {
            logits[option] += *readouts++;
        }
    }
    return readouts;
}

static const struct candidate_style style = {
    .common = {.opening = "",
               .before_state = "user\n",
               .after_state = "<|im_end|>\n<|im_start|>assistant\n{\n",
               .max_len = 32768,
               .has_plain_tokenizer = true,
               .counts_shared_once = true,
               .write_heading = write_heading},
    .takes_only_choices = true,
    .write_branches = write_branches,
    .read_logits = read_logits,
};

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return files_have_model_type(matches, source, (const char *const[]){"lfm2", NULL}, error);
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    layout->net.backbone.ops = &lfm2_backbone;
    if (!candidates_open(layout, origin.source, &style, options, settings)) {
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
    .prepare = candidates_prepare,
    .finish = candidates_finish,
};
