// Cua-S1: two adapters on Qwen3.5-4B, for text and for screenshots, that pick one of up to 26 lettered actions. A noul
// and a score are worded as choices, and a wider choice runs as a tournament.
#include "models/common/files.h"
#include "models/common/image_text.h"
#include "models/common/label_readout.h"
#include "json/print.h"

#define TEXT "text"
#define MULTIMODAL "multimodal"
#define CONFIG_FILE "/adapter_config.json"

enum { LETTERS = 26 };

static void write_heading(struct writer *writer, const struct question *question) {
    if (prompt_has_text(question->instructions)) {
        writer_add(writer, "Goal: ");
        prompt_add_value(&writer->prompt, question->instructions);
        writer_add(writer, "\n\n");
    }
    writer_add(writer, "App: Cua Driver\nTask family: closed-candidate decision\n\n");
    writer_add(writer, writer->request->image_count > 0 ? "The current screenshot is attached" : "Accessibility tree");
}

// The authors send no state with a screenshot. If a request has one, it follows as in a text prompt.
static void write_state(struct writer *writer, const struct json *state) {
    if (writer->request->image_count > 0) {
        writer_add(writer, prompt_has_text(state) ? ".\n\nAccessibility tree:\n" : ".");
    } else {
        writer_add(writer, ":\n");
    }
    prompt_add_value(&writer->prompt, state);
}

// A state that holds only image keys counts as empty, so every way of sending an image gives the authors' prompt.
static bool place_images(struct image_placement *placement, const struct decision *decision, struct error *error) {
    static const struct json nothing = {.type = JSON_STRING, .text = ""};
    const struct request *bare = image_text_removed(decision->request, decision->arena);
    struct request *text = ARENA_NEW(decision->arena, struct request, 1);
    if (!bare || !text || !placement->text) {
        return FAIL_MEMORY(error);
    }
    *text = *placement->text;
    text->state = image_text_says_anything(bare->state) ? text->state : &nothing;
    placement->text = text;
    return true;
}

// A choice's option is its description, or its name if it has none.
static void write_label(struct writer *writer, const struct question *question, size_t index) {
    const struct json *description = question->options[index].description;
    if (question->kind == QUESTION_CHOICE && description) {
        prompt_add_value(&writer->prompt, description);
    } else {
        writer_add_option(writer, question, index);
    }
}

static void write_question(struct question_prompt *out, struct writer *writer, const struct question *question) {
    out->list = *(const struct option_list *)writer->decoder->own;
    if (!option_list_start(&out->list, writer, question)) {
        return;
    }
    struct bytes *text = &writer->prompt.text;
    struct bytes label = {0};
    for (size_t i = 0; i < question->option_count; i++) {
        write_label(writer, question, i);
        bytes_clear(&label);
        json_print_string(&label, bytes_str(text));
        const bool failed = text->failed || label.failed;
        bytes_clear(text);
        text->failed = failed;
        writer_add(writer, ". Decision ");
        bytes_append(text, bytes_str(&label));
        writer_add(writer, " -> select");
        out->list.options[i] = writer_encode(writer);
    }
    bytes_free(&label);
}

static const struct decoder_style style = {
    .opening = "<|im_start|>system\nYou are a one-pass computer-use decision model. You are shown the current state of "
               "a screen and a fixed, closed list of candidate (element, action) options, each given a single letter. "
               "Choose exactly one option: the single best next action to take. Answer with ONLY that option's letter "
               "-- no words, no punctuation, no explanation.<|im_end|>\n<|im_start|>user\n",
    .before_state = "",
    .after_state = "\n\nOptions:\n",
    .max_len = 16384,
    .write_heading = write_heading,
    .write_state = write_state,
    .write_question = write_question,
    .place_images = place_images,
};

// The prompt ends with an open <think>, as in training.
#define CLOSING "\n\nAnswer with a single letter." QWEN_THINKS

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct option_list *list = ARENA_NEW(settings->arena, struct option_list, 1);
    const bool is_text = strcmp(origin.variant.name, TEXT) == 0;
    if (!(list || FAIL_MEMORY(settings->error)) ||
        !base_model_open(layout, origin, is_text ? TEXT CONFIG_FILE : MULTIMODAL CONFIG_FILE, &qwen35_4b_base,
                         settings)) {
        return false;
    }
    layout->adapter = origin.variant.name;
    layout->why_text_only = ", since it has no " MULTIMODAL " adapter";
    struct decoder *decoder = decoder_open(layout, origin.source, &style, options, settings);
    if (!decoder) {
        return false;
    }
    decoder->own = list;
    return decoder_check_chat_tokens(layout, settings->error) &&
           decoder_add_labels(decoder, layout, LETTERS, settings) &&
           files_encode(&list->lead, layout, "\n", settings) && files_encode(&list->after, layout, CLOSING, settings) &&
           ((is_text && !options.text_only) || vision_open(layout, layout->base, "", options, settings));
}

static bool find_variants(struct variants *variants, struct origin origin, struct error *error) {
    bool has_text = false;
    bool has_multimodal = false;
    if (!source_has(&has_text, origin.source, TEXT CONFIG_FILE, error) ||
        (!origin.text_only && !source_has(&has_multimodal, origin.source, MULTIMODAL CONFIG_FILE, error))) {
        return false;
    }
    if (has_text || !has_multimodal) {
        variants->items[variants->count++] = (struct variant){.name = TEXT};
    }
    if (has_multimodal) {
        variants->items[variants->count++] = (struct variant){.name = MULTIMODAL};
    }
    return true;
}

// The two adapters were trained separately, and neither can replace the other.
static bool route(struct route *route, const struct variants *variants, const struct request *request,
                  struct error *error) {
    route->variant = request->image_count > 0 ? variants->count - 1 : 0;
    if (request->image_count > 0 || strcmp(variants->items[0].name, TEXT) == 0) {
        return true;
    }
    error_set(error, ERROR_INVALID, "This model has only its " MULTIMODAL " adapter: send a screenshot");
    error_at_name(error, STR("state"));
    return false;
}

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return source_has(matches, source, TEXT CONFIG_FILE, error) &&
           (*matches || source_has(matches, source, MULTIMODAL CONFIG_FILE, error));
}

static const struct known_model known_models[] = {
    {"cua-s1-4b", "cua-ai/cua-s1-4b-0.2", "16818868b0cc7813808aae4e87b417657046ab79",
     .description = "Cua-S1 0.2, for choosing the next action from a screenshot or from text, on Qwen3.5-4B",
     .megabytes = 187, .licence = APACHE_LICENCE, .base = &qwen35_4b_base},
    {0},
};

const struct family cua_s1_family = {
    .name = "cua-s1",
    .description = "Cua-S1 adapters",
    .known_models = known_models,
    .recognise = recognise,
    .find_variants = find_variants,
    .route = route,
    .open = open_model,
    .prepare = label_readout_prepare,
    .finish = label_readout_finish,
};
