// JEMM: an adapter on Qwen3.8-27B that picks one of 32 labelled candidates, with up to four images before the state.
// Its authors build the prompt with Python's str(), and put each question and candidate on one line.
#include "models/common/extras.h"
#include "models/common/files.h"
#include "models/common/label_readout.h"
#include "template/python_text.h"
#include "json/build.h"
#include "json/print.h"

#define CONFIG_FILE "decision_config.json"
#define ADAPTER_CONFIG "adapter_config.json"
#define LABELS "ABCDEFGHIJKLMNOPQRSTUVWXYZ012345"
#define CLOSING "\n\nAnswer with exactly one candidate label." QWEN_ANSWERS

enum { MAX_IMAGES = 4, SHOWN_DEFAULT = 24, MAX_TOOL_VALUES = 4096 };

struct jemm {
    double temperature;
    double image_temperature;
    struct option_list list; // for more candidates than labels
};

static void write_state(struct writer *writer, const struct json *state) {
    if (state->type == JSON_STRING) {
        bytes_append(&writer->prompt.text, python_strip(json_string(state)));
    } else {
        json_print_compact(&writer->prompt.text, state);
    }
}

// Writes str(value) on one line, or nothing for NULL. Returns the number of bytes.
static size_t write_flat(struct bytes *out, const struct json *value) {
    const size_t start = out->size;
    if (value) {
        python_append_str(out, value);
    }
    python_flatten(out, start);
    return out->size - start;
}

static bool lists(const struct json *list, struct str name) {
    for (size_t i = 0; json_is(list, JSON_ARRAY) && i < list->count; i++) {
        if (list->items[i].type == JSON_STRING && str_equal(json_string(&list->items[i]), name)) {
            return true;
        }
    }
    return false;
}

static void write_parameter(struct bytes *out, const struct json_member *entry, const struct json *parameters) {
    const struct json *preset = json_get_set(&entry->value, "default");
    bytes_append(out, entry->name);
    if (entry->value.type == JSON_OBJECT && lists(json_get(parameters, "required"), entry->name)) {
        bytes_append_char(out, '*');
    }
    if (prompt_has_text(preset)) {
        bytes_append_char(out, '=');
        const size_t start = out->size;
        const size_t size = write_flat(out, preset);
        out->size =
            out->failed ? start : start + python_first((struct str){out->data + start, size}, SHOWN_DEFAULT).size;
    }
}

// Writes a tool as "weather — Fetch city weather | params: city*, units=metric".
static void write_tool(struct bytes *out, const struct json *tool) {
    write_flat(out, json_get(tool, "name"));
    const size_t name_end = out->size;
    bytes_append(out, STR(" \u2014 "));
    out->size = write_flat(out, json_get(tool, "description")) > 0 ? out->size : name_end;
    const struct json *parameters = json_get(tool, "parameters");
    const struct json *properties = json_get(parameters, "properties");
    const struct json *entries = json_is(properties, JSON_OBJECT) ? properties : parameters;
    for (size_t i = 0, written = 0; json_is(entries, JSON_OBJECT) && i < entries->count; i++) {
        const struct json_member *entry = &entries->members[i];
        if (entry->value.type == JSON_OBJECT ||
            !(str_is(entry->name, "properties") || str_is(entry->name, "required") || str_is(entry->name, "type"))) {
            bytes_append(out, written++ ? STR(", ") : STR(" | params: "));
            write_parameter(out, entry, parameters);
        }
    }
}

// Returns a tool's schema, which is JSON inside the description's text, or NULL for any other candidate.
static const struct json *find_tool(const struct json *candidate, struct arena *arena) {
    struct error ignored;
    const struct str text = json_string(json_get(candidate, "description"));
    const struct json_rules rules = {.max_values = MAX_TOOL_VALUES, .python_output = true};
    const bool may_be_tool = json_get(json_get(candidate, "action"), "tool_name") && text.size > 0;
    const struct json *tool = may_be_tool ? json_parse(text, rules, arena, &ignored) : NULL;
    return json_get(tool, "name") ? tool : NULL;
}

// The authors show a blank line for a choice's option without a description. Here it is the option's name.
static void write_candidate(struct writer *writer, const struct question *question, size_t index) {
    struct bytes *out = &writer->prompt.text;
    const struct question_option *option = &question->options[index];
    const struct json *value = option->description;
    const struct json *text = json_is(value, JSON_OBJECT) ? json_get(value, "description") : value;
    const struct json *tool = question->kind == QUESTION_CHOICE ? find_tool(value, writer->prompt.arena) : NULL;
    const struct json name = json_of_string(option->name);
    writer_add(writer, ") ");
    if (tool) {
        write_tool(out, tool);
    } else if (question->kind == QUESTION_CHOICE || prompt_has_text(text)) {
        write_flat(out, value ? text : &name);
    } else if (question->kind == QUESTION_SCORE) {
        bytes_printf(out, "level %zu", index);
    } else {
        writer_add(writer, index == 0 ? "no" : "yes");
    }
}

static void write_question(struct question_prompt *out, struct writer *writer, const struct question *question) {
    const struct jemm *jemm = writer->decoder->own;
    out->temperature = writer->request->image_count > 0 ? jemm->image_temperature : jemm->temperature;
    out->says_yes_first = question->kind == QUESTION_NOUL;
    writer_add(writer, ": ");
    write_flat(&writer->prompt.text,
               question->instructions ? question->instructions : json_get(question->fields, "instructions"));
    writer_add(writer, "\n\nCandidates:");
    if (question->option_count <= writer->decoder->label_count) {
        for (size_t i = 0; i < question->option_count; i++) {
            writer_add(writer, "\n");
            writer_add(writer, writer->decoder->labels[i]);
            write_candidate(writer, question, out->says_yes_first ? 1 - i : i);
        }
        writer_add_control(writer, CLOSING);
        out->suffixes[0] = writer_encode(writer);
        return;
    }
    out->list = jemm->list;
    writer_add(writer, "\n");
    out->list.before = writer_encode(writer);
    const bool has_room = option_list_start(&out->list, writer, question);
    for (size_t i = 0; has_room && i < question->option_count; i++) {
        write_candidate(writer, question, i);
        out->list.options[i] = writer_encode(writer);
    }
}

static bool place_images(struct image_placement *placement, const struct decision *decision, struct error *error) {
    if (placement->order.count <= MAX_IMAGES) {
        return true;
    }
    error_set(error, ERROR_INVALID, "This model takes at most %d images, not %zu", MAX_IMAGES, placement->order.count);
    return request_image_blame(&decision->request->images[MAX_IMAGES], error);
}

static const struct decoder_style style = {
    .opening = "<|im_start|>system\nChoose the best available candidate for the question using only the supplied "
               "state. Return exactly one candidate label.<|im_end|>\n<|im_start|>user\n",
    .before_state = "State:\n",
    .after_state = "\n\nQuestion",
    .max_len = 8192,
    .write_state = write_state,
    .write_question = write_question,
    .place_images = place_images,
};

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct jemm *jemm = ARENA_NEW(settings->arena, struct jemm, 1);
    struct settings_scope config;
    if (!(jemm || FAIL_MEMORY(settings->error)) || !files_read_config(&config, origin.source, CONFIG_FILE, settings)) {
        return false;
    }
    jemm->temperature = settings_positive(config, "temperature", SETTING_REQUIRED);
    jemm->image_temperature = settings_positive(config, "mm_temperature", jemm->temperature);
    layout->adapter = "";
    const bool has_base =
        !settings->failed && base_model_open(layout, origin, ADAPTER_CONFIG, &qwen38_27b_base, settings);
    struct decoder *decoder = has_base ? decoder_open(layout, origin.source, &style, options, settings) : NULL;
    if (!decoder) {
        return false;
    }
    decoder->own = jemm;
    return decoder_check_chat_tokens(layout, settings->error) &&
           decoder_add_characters(decoder, layout, LABELS, settings) &&
           files_encode(&jemm->list.lead, layout, "\n", settings) &&
           files_encode(&jemm->list.after, layout, CLOSING, settings) &&
           vision_open(layout, layout->base, "", options, settings);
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
    .prepare = label_readout_prepare,
    .finish = label_readout_finish,
    .add_extras = add_extras,
};
