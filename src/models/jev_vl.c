// JEV-27B-VL: an adapter on Qwen3.8-27B, with a token and a bias for each answer. There is no chat template:
//     [kind] {kind}\n[state] {state}\n[question] {question}\n[options]\n{lines}\n[decision]:
#include <math.h>

#include "models/common/files.h"
#include "models/common/image_text.h"
#include "models/common/label_readout.h"
#include "models/common/prepared_images.h"
#include "template/python_text.h"

#define HEAD_FILE "adapter_vllm/decision_head.json"

// The slots of the authors' head are the first outputs. Labels after the trained ones have no bias.
enum { NOUL_SLOT = 0, SCORE_SLOT = 2, CHOICE_SLOT = 8, SLOTS = 24, TRAINED_LEVELS = CHOICE_SLOT - SCORE_SLOT };

struct jev {
    double temperatures[QUESTION_NOUL + 1];
};

// A score with more levels than the head has is worded as a choice.
static enum question_kind prompt_kind(const struct question *question) {
    return question->kind == QUESTION_SCORE && question->option_count > TRAINED_LEVELS ? QUESTION_CHOICE
                                                                                       : question->kind;
}

static void write_heading(struct writer *writer, const struct question *question) {
    writer_add(writer, "[kind] ");
    writer_add(writer, question_kind_name(prompt_kind(question)));
    writer_add(writer, "\n[state]");
}

// An array holds the parts of one text.
static void write_state(struct writer *writer, const struct json *state) {
    if (!json_is(state, JSON_ARRAY)) {
        prompt_add_value(&writer->prompt, state);
        return;
    }
    for (const struct json *item = state->items; item < state->items + state->count; item++) {
        if (str_is(json_string(json_get(item, "type")), "text")) {
            bytes_append(&writer->prompt.text, json_string(json_get(item, "text")));
        } else {
            prompt_add_value(&writer->prompt, item);
        }
    }
}

// The lines of a noul and a score are fixed, so their descriptions go below the instructions.
static void write_described_question(struct writer *writer, const struct question *question) {
    struct bytes *text = &writer->prompt.text;
    const size_t start = text->size;
    prompt_add_value(&writer->prompt, question->instructions);
    writer_add_described(writer, question);
    python_rstrip_from(text, start);
    python_lstrip_from(text, start);
}

static void write_question(struct question_prompt *out, struct writer *writer, const struct question *question) {
    const struct jev *jev = writer->decoder->own;
    const enum question_kind kind = prompt_kind(question);
    writer_add(writer, " ");
    if (kind == QUESTION_CHOICE || writer->request->dialect == DIALECT_SINGLE_QUESTION) {
        prompt_add_value(&writer->prompt, question->instructions);
    } else {
        write_described_question(writer, question);
    }
    writer_add(writer, "\n[options]");
    for (size_t i = 0; i < question->option_count; i++) {
        writer_add(writer, "\n");
        if (kind == QUESTION_CHOICE) {
            writer_add(writer, writer->decoder->labels[i]);
            writer_add(writer, ") ");
            writer_add_option(writer, question, i);
        } else {
            bytes_append(&writer->prompt.text, question->options[i].name);
        }
    }
    writer_add(writer, "\n[decision]:");
    out->suffixes[0] = writer_encode(writer);
    out->first_output = kind == QUESTION_CHOICE ? CHOICE_SLOT : kind == QUESTION_SCORE ? SCORE_SLOT : NOUL_SLOT;
    out->temperature = jev->temperatures[kind];
}

// Each image stands where it was put.
static bool place_images(struct image_placement *placement, const struct decision *decision, struct error *error) {
    const struct request *request = decision->request;
    struct str *texts = ARENA_NEW(decision->arena, struct str, request->spot_count);
    size_t *indexes = ARENA_NEW(decision->arena, size_t, request->spot_count);
    if (!texts || !indexes) {
        return FAIL_MEMORY(error);
    }
    for (size_t i = 0; i < request->spot_count; i++) {
        if (request->spots[i].place == IMAGE_IN_QUESTION) {
            return image_text_refuse_in_question(request, &request->spots[i], error);
        }
        texts[i] = STR(IMAGE_SPOT);
        indexes[i] = request->spots[i].image;
    }
    *placement = (struct image_placement){
        image_text_replace(request, texts, decision->arena), {indexes, request->spot_count}, true};
    return true;
}

static const struct decoder_style style = {
    .opening = "",
    .before_state = " ",
    .after_state = "\n[question]",
    .max_len = 16384,
    .write_heading = write_heading,
    .write_state = write_state,
    .write_question = write_question,
    .place_images = place_images,
};

static void check_range(struct settings_scope ranges, enum question_kind kind, int64_t start, int64_t end) {
    const struct json *range = json_get(ranges.object, question_kind_name(kind));
    int64_t given[2] = {0};
    if (!json_is(range, JSON_ARRAY) || range->count != 2 || !json_integer(&given[0], &range->items[0]) ||
        !json_integer(&given[1], &range->items[1]) || given[0] != start || given[1] != end) {
        settings_refuse(ranges, question_kind_name(kind), "but must be [%d, %d]", (int)start, (int)end);
    }
}

// Fills `values` from an array of SLOTS finite numbers.
static void read_slots(double values[SLOTS], struct settings_scope head, const char *key) {
    const struct json *array = json_get(head.object, key);
    bool valid = json_is(array, JSON_ARRAY) && array->count == SLOTS;
    for (size_t i = 0; valid && i < SLOTS; i++) {
        valid = json_number(&values[i], &array->items[i]) && isfinite(values[i]);
    }
    if (!valid) {
        settings_refuse(head, key, "but must be %d numbers", SLOTS);
    }
}

static bool read_head(struct decoder *decoder, struct layout *layout, struct settings_scope head) {
    const struct settings_scope ranges = settings_child(settings_child(head, "slots"), "ranges");
    check_range(ranges, QUESTION_NOUL, NOUL_SLOT, SCORE_SLOT);
    check_range(ranges, QUESTION_SCORE, SCORE_SLOT, CHOICE_SLOT);
    check_range(ranges, QUESTION_CHOICE, CHOICE_SLOT, SLOTS);
    double ids[SLOTS] = {0};
    double biases[SLOTS] = {0};
    read_slots(ids, head, "verbalizer_ids");
    read_slots(biases, head, "bias");
    for (size_t i = 0; i < CHOICE_SLOT && !head.settings->failed; i++) {
        if (ids[i] >= 0 && ids[i] < (double)layout->net.head.table_rows && ids[i] == floor(ids[i])) {
            decoder_add_output(decoder, layout, (int32_t)ids[i], biases[i]);
        } else {
            settings_refuse(head, "verbalizer_ids", "but must be ids of the model's vocabulary");
        }
    }
    if (head.settings->failed || !decoder_add_labels(decoder, layout, DECODER_MAX_LABELS, head.settings)) {
        return false;
    }
    for (size_t i = CHOICE_SLOT; i < SLOTS; i++) {
        decoder->biases[i] = biases[i];
        if (ids[i] != decoder->outputs[i]) {
            settings_refuse(head, "verbalizer_ids", "but must end with the tokenizer's ids of A to P");
        }
    }
    return !head.settings->failed;
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct jev *jev = ARENA_NEW(settings->arena, struct jev, 1);
    struct settings_scope head;
    struct settings_scope calibration;
    if (!(jev || FAIL_MEMORY(settings->error)) || !files_read_config(&head, origin.source, HEAD_FILE, settings) ||
        !files_read_config(&calibration, origin.source, "calibration.json", settings)) {
        return false;
    }
    const struct settings_scope per_kind = settings_child(calibration, "per_kind");
    for (enum question_kind kind = QUESTION_CHOICE; kind <= QUESTION_NOUL; kind++) {
        jev->temperatures[kind] = settings_positive(per_kind, question_kind_name(kind), SETTING_REQUIRED);
    }
    layout->adapter = "adapter_vllm";
    struct decoder *decoder = settings->failed ? NULL : decoder_open(layout, origin.source, &style, options, settings);
    if (!decoder) {
        return false;
    }
    decoder->own = jev;
    return read_head(decoder, layout, head) && prepared_images_open(layout, origin.source, options, settings) &&
           vision_open(layout, origin.source, "", options, settings);
}

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return source_has(matches, source, HEAD_FILE, error);
}

// The size includes the base and the adapter, whose 451 MB are computed from its shapes in BF16.
static const struct known_model known_models[] = {
    {"jev-27b-vl", "autotrust/JEV-27B-VL", "f34b598d4ef4bcefd337bee8d8e7ddd3b7733ccc",
     .description = "JEV-27B-VL, for text and images, on Qwen3.8-27B", .megabytes = 56050, .licence = APACHE_LICENCE},
    {0},
};

const struct family jev_vl_family = {
    .name = "jev-vl",
    .description = "A JEV-VL checkpoint",
    .own_files = {"calibration.json"},
    .known_models = known_models,
    .dialect = DIALECT_SINGLE_QUESTION,
    .recognise = recognise,
    .open = open_model,
    .prepare = label_readout_prepare,
    .finish = label_readout_finish,
};
