// Valen's preview: an adapter, the top of a vision encoder and a pointer head for Qwen3.5-2B, all in one training
// checkpoint. The candidates are listed after the state, and the last token points at one.
#include "models/common/candidate_readout.h"
#include "models/common/files.h"
#include "template/python_text.h"

#define CHECKPOINT "checkpoint.pt"
#define USER_TURN "<|im_start|>user\n"
#define BASE_KEY "base_model_name_or_path"

enum { MIN_IMAGE_PIXELS = 256 * 256, MAX_IMAGE_PIXELS = 1024 * 1024 };

static void write_state(struct writer *writer, const struct json *state) {
    if (state->type == JSON_STRING) {
        bytes_append(&writer->prompt.text, python_strip(json_string(state)));
    } else {
        prompt_add_value(&writer->prompt, state);
    }
}

// Appends a fixed text, and encodes all that was written.
static void encode(struct branch_builder *builder, const char *text) {
    writer_add_control(&builder->writer, text);
    branch_encode(builder);
}

static void write_candidate(struct writer *writer, const struct question *question, size_t index) {
    const struct str usual_side =
        index ? STR("True / 是：满足问题中的条件。") : STR("False / 否：不满足问题中的条件。");
    const struct question_option *option = &question->options[index];
    if (question->kind != QUESTION_SCORE) {
        bytes_append(&writer->prompt.text, option->name);
        writer_add(writer, ": ");
    }
    if (option->description) {
        prompt_add_value(&writer->prompt, option->description);
    } else {
        bytes_append(&writer->prompt.text, question->kind == QUESTION_NOUL ? usual_side : option->name);
    }
}

// A noul lists "true" first. A noul with criteria is worded as a choice, since training had none.
static void write_branch(struct branch_builder *builder, const struct question *question, size_t first, size_t count) {
    struct writer *writer = &builder->writer;
    const bool is_noul = question->kind == QUESTION_NOUL;
    const bool has_sides = is_noul && (question->options[0].description || question->options[1].description);
    encode(builder, USER_TURN);
    bytes_printf(&writer->prompt.text,
                 "Task: %s\nQuestion: ", question_kind_name(has_sides ? QUESTION_CHOICE : question->kind));
    prompt_add_value(&writer->prompt, question->instructions);
    encode(builder, "\nCandidates:\n");
    for (size_t i = first; i < first + count; i++) {
        write_candidate(writer, question, is_noul ? 1 - i : i);
        branch_encode(builder);
        branch_pick(builder, 0, POINTER_KEY);
        encode(builder, "\n");
    }
    encode(builder, "Decision:");
    branch_pick(builder, 0, POINTER_QUERY);
    branch_end(builder);
}

static void write_branches(struct branch_builder *builder, const struct question *question) {
    const size_t count = question->kind == QUESTION_SCORE ? 1 : question->option_count;
    for (size_t first = 0; first < question->option_count; first += count) {
        write_branch(builder, question, first, count);
    }
}

static const float *read_logits(double *logits, const float *readouts, const struct decoder *decoder,
                                const struct question *question, const struct segment *branches) {
    readouts = pointer_read_logits(logits, readouts, decoder, question, branches);
    if (question->kind == QUESTION_NOUL) {
        const double yes = logits[0];
        logits[0] = logits[1];
        logits[1] = yes;
    }
    return readouts;
}

static const struct candidate_style style = {
    .common = {.opening = USER_TURN,
               .before_state = "",
               .after_state = "<|im_end|>\n",
               .max_len = 8192,
               .counts_shared_once = true,
               .write_state = write_state},
    .write_branches = write_branches,
    .read_logits = read_logits,
};

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return files_have_setting(matches, source, "config.json", "projection_dim", NULL, error) &&
           (!*matches || source_has(matches, source, CHECKPOINT, error));
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct settings_scope config;
    if (!files_read_config(&config, origin.source, "config.json", settings)) {
        return false;
    }
    settings_choice(config, "stage", (const char *const[]){"vision_top", NULL});
    const size_t width = settings_size(config, "projection_dim", PIECE_VALUES, 1, PIECE_VALUES);
    layout->bare_adapter = (struct bare_adapter){
        .tensors = {.file = CHECKPOINT, .from = "weights.backbone.language_model.", .to = ""},
        .rank = settings_size(config, "lora_rank", 32, 1, MATRIX_MAX_RANK),
        .alpha = settings_positive(config, "lora_alpha", 64),
    };
    origin.is_known |= !settings_has(config, BASE_KEY); // the published config names no hub id
    const struct base_keys keys = {BASE_KEY, "revision"};
    const bool has_base = !settings->failed && base_model_open_named(layout, origin, config, keys, &qwen35_2b_base);
    struct candidate_model *model = has_base ? candidates_open(layout, origin.source, &style, options, settings) : NULL;
    if (!model || !decoder_check_chat_tokens(layout, settings->error) ||
        !vision_open(layout, layout->base, "", options, settings)) {
        return false;
    }
    pointer_declare(layout, model, (struct head_linear){"head.candidate", width, false},
                    (struct head_linear){"head.decision", width, false});
    layout->imports[0] = (struct tensor_import){.file = CHECKPOINT, .from = "weights.head.", .to = "head."};
    if (layout->net.images == IMAGES_VISION_ENCODER) {
        layout->imports[1] =
            (struct tensor_import){.file = CHECKPOINT, .from = "weights.backbone.visual.", .to = "model.visual."};
        layout->image_rule = (struct image_rule){MIN_IMAGE_PIXELS, MAX_IMAGE_PIXELS};
    }
    return true;
}

static const struct known_model known_models[] = {
    {"valen", "Valen-Team/Valen-Preview-0923", "81b9c6396ded3a45a92ae8079af85f988aa40501",
     .description = "Valen Preview 0923 on Qwen3.5-2B, for text and images", .megabytes = 1160,
     .licence = APACHE_LICENCE, .base = &qwen35_2b_base},
    {0},
};

const struct family valen_family = {
    .name = "valen",
    .description = "A Valen preview checkpoint",
    .own_files = {CHECKPOINT},
    .known_models = known_models,
    .recognise = recognise,
    .open = open_model,
    .prepare = candidates_prepare,
    .finish = candidates_finish,
};
