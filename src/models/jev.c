// JEV: an adapter with one output for each answer, in 24 slots. The text models have those outputs in a head of their
// own. JEV-27B-VL has them in its adapted output matrix, with a bias for each.
#include <math.h>

#include "models/common/files.h"
#include "models/common/image_text.h"
#include "models/common/prepared_images.h"
#include "models/template/model.h"

#define VL_HEAD_FILE "adapter_vllm/decision_head.json"
#define JUDGE_FILE "judge_config.json"
#define HEAD_FILE "head.safetensors"

enum { NOUL_SLOT = 0, SCORE_SLOT = 2, CHOICE_SLOT = 8, SLOTS = 24 };

extern const struct str jev_template;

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
    *placement =
        (struct image_placement){image_text_replace(request, texts, decision->arena), {indexes, request->spot_count}};
    return true;
}

static const struct template_style vl_style = {.decoder.max_len = 16384,
                                               .source = &jev_template,
                                               .long_scores_are_choices = true,
                                               .prints_state_first = true,
                                               .place_images = place_images};

static const struct template_style text_style = {
    .decoder = {.max_len = 16384, .takes_any_split = true}, .source = &jev_template, .prints_state_first = true};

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

static enum question_kind kind_of_slot(size_t slot) {
    return slot < SCORE_SLOT ? QUESTION_NOUL : slot < CHOICE_SLOT ? QUESTION_SCORE : QUESTION_CHOICE;
}

// Opens what both forms have. `head` is set to the config that describes the slots.
static struct template_model *open_common(struct settings_scope *head, struct layout *layout, struct origin origin,
                                          bool is_vl, struct layout_options options, struct settings *settings) {
    struct settings_scope calibration;
    if (!files_read_config(head, origin.source, is_vl ? VL_HEAD_FILE : JUDGE_FILE, settings) ||
        !files_read_config(&calibration, origin.source, "calibration.json", settings)) {
        return NULL;
    }
    const struct settings_scope slots = settings_child(*head, "slots");
    const struct settings_scope ranges = settings_child(slots, "ranges");
    settings_choice(slots, "template_version", (const char *const[]){"bare-v1", NULL});
    check_range(ranges, QUESTION_NOUL, NOUL_SLOT, SCORE_SLOT);
    check_range(ranges, QUESTION_SCORE, SCORE_SLOT, CHOICE_SLOT);
    check_range(ranges, QUESTION_CHOICE, CHOICE_SLOT, SLOTS);
    struct template_model *model =
        template_model_open(layout, origin.source, is_vl ? &vl_style : &text_style, options, settings);
    if (!model) {
        return NULL;
    }
    const struct settings_scope per_kind = settings_child(calibration, "per_kind");
    for (enum question_kind kind = QUESTION_CHOICE; kind <= QUESTION_NOUL; kind++) {
        model->temperatures[kind] = settings_positive(per_kind, question_kind_name(kind), SETTING_REQUIRED);
    }
    const bool has_bos = str_starts_with(model->decoder.model_type, "gemma");
    template_add_constant(model, STR("bos"), value_string(has_bos ? STR("<bos>") : STR(""), FROM_TEMPLATE));
    template_add_constant(model, STR("is_vl"), value_boolean(is_vl));
    template_add_constant(model, STR("image_spot"), value_string(STR(IMAGE_SPOT), FROM_STATE));
    return model;
}

// The slots are the first outputs. The labels after the trained ones have no bias.
static bool open_vl(struct layout *layout, struct origin origin, struct layout_options options,
                    struct settings *settings) {
    struct settings_scope head;
    struct template_model *model = open_common(&head, layout, origin, true, options, settings);
    if (!model) {
        return false;
    }
    double ids[SLOTS] = {0};
    read_slots(ids, head, "verbalizer_ids");
    read_slots(model->biases, head, "bias");
    for (size_t i = 0; i < CHOICE_SLOT && !settings->failed; i++) {
        if (ids[i] >= 0 && ids[i] < (double)layout->net.head.table_rows && ids[i] == floor(ids[i])) {
            template_add_label(model, layout, kind_of_slot(i), STR(""), (int32_t)ids[i]);
        } else {
            settings_refuse(head, "verbalizer_ids", "but must be ids of the model's vocabulary");
        }
    }
    if (settings->failed || !template_add_letters(model, layout, QUESTION_CHOICE, MAX_LABELS, MAX_LABELS, settings)) {
        return false;
    }
    for (size_t i = CHOICE_SLOT; i < SLOTS; i++) {
        if (ids[i] != model->outputs[i]) {
            settings_refuse(head, "verbalizer_ids", "but must end with the tokenizer's ids of A to P");
        }
    }
    layout->adapter = "adapter_vllm";
    return !settings->failed && prepared_images_open(layout, origin.source, options, settings) &&
           vision_open(layout, origin.source, "", options, settings);
}

// A null "adapter_subfolder" means that the adapter is merged into the weights.
static bool open_text(struct layout *layout, struct origin origin, struct layout_options options,
                      struct settings *settings) {
    struct settings_scope head;
    struct template_model *model = open_common(&head, layout, origin, false, options, settings);
    if (!model) {
        return false;
    }
    const struct settings_scope slots = settings_child(head, "slots");
    const struct json *labels = json_get(slots.object, "verbalizers");
    for (uint32_t i = 0; i < SLOTS; i++) {
        if (!json_is(labels, JSON_ARRAY) || labels->count != SLOTS || labels->items[i].type != JSON_STRING) {
            settings_refuse(slots, "verbalizers", "but must be %d strings", SLOTS);
            return false;
        }
        template_add_label(model, layout, kind_of_slot(i), json_string(&labels->items[i]), (int32_t)i);
    }
    model->soft_cap = settings_has(head, "softcap") ? settings_positive(head, "softcap", SETTING_REQUIRED) : 0;
    layout->adapter =
        json_get(head.object, "adapter_subfolder") ? files_read_folder(head, "adapter_subfolder") : "adapter";
    layout->imports[0] = (struct tensor_import){.file = HEAD_FILE, .from = "", .to = "head."};
    layout->net.head =
        (struct head_spec){.table = "head.proj.weight", .table_bias = "head.proj.bias", .table_rows = SLOTS};
    layout->net.unused = output_matrix_prefixes;
    return !settings->failed;
}

static bool recognise_text(bool *matches, struct source *source, struct error *error) {
    return files_have_setting(matches, source, JUDGE_FILE, "slots", NULL, error);
}

// The sizes are computed from the tensors' shapes.
static const struct known_model text_models[] = {
    {"jev-9b", "autotrust/JEV-9B", "7ac669b8fb476ba926491e3d1c39f9330d68dbed", .description = "JEV-9B, on Qwen3.5-9B",
     .megabytes = 18070, .licence = APACHE_LICENCE},
    {"jev-27b", "autotrust/JEV-27B", "14b425269ed24452e0a5ad5a8f3e51d139647a88",
     .description = "JEV-27B, on Qwen3.8-27B", .megabytes = 54230, .licence = APACHE_LICENCE},
    {0},
};

const struct family jev_family = {
    .name = "jev",
    .description = "A JEV checkpoint",
    .own_files = {JUDGE_FILE, HEAD_FILE, "calibration.json"},
    .known_models = text_models,
    .recognise = recognise_text,
    .open = open_text,
    .prepare = template_prepare,
    .finish = template_finish,
};

static bool recognise_vl(bool *matches, struct source *source, struct error *error) {
    return source_has(matches, source, VL_HEAD_FILE, error);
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
    .recognise = recognise_vl,
    .open = open_vl,
    .prepare = template_prepare,
    .finish = template_finish,
};
