// Decider: a fully fine-tuned Qwen3.5, as the decider-ai package serves it. There is no chat template:
//     Context:\n{state}\n\nQuestion: {instructions}\nOptions:\n(A) {option}\n(B) {option}\nAnswer: (
#include <math.h>
#include <stdio.h>

#include "base/numbers.h"
#include "models/common/extras.h"
#include "models/common/files.h"
#include "models/common/image_text.h"
#include "models/common/label_readout.h"
#include "template/python_text.h"
#include "json/print.h"

// A prompt with n options has the temperature max(least, base + slope ln n).
struct temperature {
    double base;
    double slope;
    double least;
};

struct decider {
    struct temperature temperatures[QUESTION_NOUL + 1];
    bool isolates_levels;
    struct tokens lead; // "\n("
};

// ---- The package writes a state as Python's JSON, with the items of long arrays numbered.

enum { ANNOTATED_ITEMS = 8 }; // an array this long has its items numbered

static void write_annotated(struct bytes *out, const struct json *value);

static void write_members(struct bytes *out, const struct json *object, bool follows_index) {
    for (size_t i = 0; i < object->count; i++) {
        if (!follows_index || !str_is(object->members[i].name, "_index")) {
            bytes_append(out, i > 0 || follows_index ? STR(", ") : STR(""));
            json_print_string(out, object->members[i].name);
            bytes_append(out, STR(": "));
            write_annotated(out, &object->members[i].value);
        }
    }
}

static void write_numbered(struct bytes *out, const struct json *item, size_t index) {
    const struct json *own_index = json_get(item, "_index");
    bytes_append(out, STR("{\"_index\": "));
    if (own_index) {
        write_annotated(out, own_index);
    } else {
        bytes_printf(out, "%zu", index);
    }
    if (item->type == JSON_OBJECT) {
        write_members(out, item, true);
    } else {
        bytes_append(out, STR(", \"value\": "));
        write_annotated(out, item);
    }
    bytes_append_char(out, '}');
}

static void write_annotated(struct bytes *out, const struct json *value) {
    if (value->type == JSON_OBJECT) {
        bytes_append_char(out, '{');
        write_members(out, value, false);
        bytes_append_char(out, '}');
    } else if (value->type == JSON_ARRAY) {
        bytes_append_char(out, '[');
        for (size_t i = 0; i < value->count; i++) {
            bytes_append(out, i > 0 ? STR(", ") : STR(""));
            if (value->count >= ANNOTATED_ITEMS) {
                write_numbered(out, &value->items[i], i);
            } else {
                write_annotated(out, &value->items[i]);
            }
        }
        bytes_append_char(out, ']');
    } else {
        json_print_python(out, value);
    }
}

static void write_state(struct writer *writer, const struct json *state) {
    if (state->type == JSON_STRING) {
        prompt_add_value(&writer->prompt, state);
    } else {
        write_annotated(&writer->prompt.text, state);
    }
}

// ---- Questions and images, as the package words them

enum { NARROW_OPTIONS = 10 }; // a longer list is assembled from ids, so that each label stays one token

// Writes "Question" or "Answer", with a number if several questions share the prompt.
static void write_cue(struct writer *writer, const char *cue, const struct question *question) {
    writer_add(writer, cue);
    if (writer->is_chained && writer->request->question_count > 1) {
        bytes_printf(&writer->prompt.text, " %zu", (size_t)(question - writer->request->questions) + 1);
    }
    writer_add(writer, ": ");
}

// The package also reads the instructions from "question", prints a null, and has a default sentence for a noul.
static void write_instructions(struct writer *writer, const struct question *question) {
    const struct json *text = json_get(question->fields, "instructions");
    text = text ? text : json_get(question->fields, "question");
    write_cue(writer, "\n\nQuestion", question);
    if (prompt_has_text(text) && !(question->kind == QUESTION_NOUL && text->type == JSON_NULL)) {
        prompt_add_value(&writer->prompt, text);
    } else {
        writer_add(writer, "Which answer fits the context?");
    }
}

static struct tokens encode_with_answer_cue(struct writer *writer, const struct question *question) {
    write_cue(writer, "\nAnswer", question);
    writer_add(writer, "(");
    return writer_encode(writer);
}

static struct str skip_character(struct str text, char character) {
    return text.size > 0 && text.data[0] == character ? (struct str){text.data + 1, text.size - 1} : text;
}

// Removes a match of ^\s*-?\d+\s*:\s*
static struct str without_level_number(struct str level) {
    const struct str number = skip_character(python_skip_spaces(level), '-');
    const struct str after_number = python_skip_digits(number);
    const struct str colon = python_skip_spaces(after_number);
    const struct str rest = skip_character(colon, ':');
    return after_number.size < number.size && rest.size < colon.size ? python_skip_spaces(rest) : level;
}

static void write_isolated_levels(struct question_prompt *out, struct writer *writer, const struct question *question) {
    out->is_per_option = true;
    for (size_t i = 0; i < question->option_count; i++) {
        const struct json *level = question->options[i].description;
        write_instructions(writer, question);
        writer_add(writer, "\nProposed answer: ");
        if (level->type == JSON_STRING) {
            bytes_append(&writer->prompt.text, without_level_number(json_string(level)));
        } else {
            prompt_add_value(&writer->prompt, level);
        }
        writer_add(writer, "\nDoes the proposed answer fit?\nOptions:\n(A) no\n(B) yes");
        out->suffixes[i] = encode_with_answer_cue(writer, question);
    }
}

static void write_options(struct question_prompt *out, struct writer *writer, const struct question *question) {
    const struct decider *decider = writer->decoder->own;
    struct option_list *list = &out->list;
    write_instructions(writer, question);
    writer_add(writer, "\nOptions:");
    if (question->option_count <= NARROW_OPTIONS) {
        for (size_t i = 0; i < question->option_count; i++) {
            writer_add(writer, (const char[]){'\n', '(', (char)('A' + i), ')', ' ', '\0'});
            writer_add_option(writer, question, i);
        }
        out->suffixes[0] = encode_with_answer_cue(writer, question);
    } else if (option_list_start(list, writer, question)) {
        list->before = writer_encode(writer);
        list->first_lead = list->lead = decider->lead;
        for (size_t i = 0; i < question->option_count; i++) {
            writer_add(writer, ") ");
            writer_add_option(writer, question, i);
            list->options[i] = writer_encode(writer);
        }
        list->after = encode_with_answer_cue(writer, question);
    }
}

static void write_question(struct question_prompt *out, struct writer *writer, const struct question *question) {
    const struct decider *decider = writer->decoder->own;
    if (question->kind == QUESTION_SCORE && decider->isolates_levels && !writer->is_chained &&
        !json_is(json_get(question->fields, "isolated"), JSON_FALSE)) {
        write_isolated_levels(out, writer, question);
    } else {
        write_options(out, writer, question);
    }
    const struct temperature *rule = &decider->temperatures[question->kind];
    const size_t count = out->is_per_option ? 2 : max_size(question->option_count, 2);
    out->temperature = fmax(rule->least, rule->base + rule->slope * log((double)count));
}

// An image comes first as often as the state names it. A key in a question stays text.
static bool place_images(struct image_placement *placement, const struct decision *decision, struct error *error) {
    const struct request *request = decision->request;
    struct str *texts = ARENA_NEW(decision->arena, struct str, request->spot_count);
    size_t *indexes = ARENA_NEW(decision->arena, size_t, request->spot_count);
    if (!texts || !indexes) {
        return FAIL_MEMORY(error);
    }
    size_t count = 0;
    size_t images_in_state = 0;
    for (; count < request->spot_count && request->spots[count].place != IMAGE_IN_QUESTION; count++) {
        indexes[count] = request->spots[count].image;
        images_in_state = max_size(images_in_state, indexes[count] + 1);
    }
    for (size_t i = 0; i < request->spot_count; i++) {
        const struct image_spot *spot = &request->spots[i];
        if (spot->image >= images_in_state) {
            return image_text_refuse_in_question(request, spot, error);
        }
        const char *words = count == 1 ? "the image" : arena_printf(decision->arena, "image %zu", i + 1);
        if (!words) {
            return FAIL_MEMORY(error);
        }
        texts[i] = i < count && spot->key.size > 0 ? str_of(words) : spot->key;
    }
    *placement = (struct image_placement){.text = image_text_replace(request, texts, decision->arena),
                                          .order = {indexes, count}};
    return true;
}

static const struct decoder_style style = {
    .opening = "",
    .before_state = "Context:\n",
    .after_state = "",
    .max_len = 36864,
    .question_room = 4096,
    .counts_shared_once = true,
    .write_state = write_state,
    .write_question = write_question,
    .place_images = place_images,
};

// `question` is NULL for a field of the request.
static bool check_flag(const struct json *fields, const char *name, const struct question *question,
                       struct error *error) {
    const struct json *value = json_get(fields, name);
    if (!value || value->type == JSON_TRUE || value->type == JSON_FALSE) {
        return true;
    }
    error_set(error, ERROR_INVALID, "Expected true or false, not %s", json_type_name(value));
    if (question) {
        return question_blame(question, name, error);
    }
    error_at_name(error, str_of(name));
    return false;
}

static bool prepare(struct decision *decision, const struct layout *layout, struct error *error) {
    const struct request *request = decision->request;
    for (size_t i = 0; i < request->question_count; i++) {
        const struct question *question = &request->questions[i];
        if (question->kind == QUESTION_SCORE && !check_flag(question->fields, "isolated", question, error)) {
            return false;
        }
    }
    const bool is_chained = json_is(json_get(request->fields, "independent"), JSON_FALSE);
    return check_flag(request->fields, "independent", NULL, error) &&
           (is_chained ? label_readout_prepare_chained : label_readout_prepare)(decision, layout, error);
}

// ---- The extra fields of Decider's own server

// Adds each level's probability of "yes". The answer itself holds only their shares.
static bool add_fits(struct answer *answer, size_t count, double mass, struct arena *arena) {
    struct bytes json = {0};
    for (size_t i = 0; i < count; i++) {
        bytes_printf(&json, "%c\"%zu\":", i ? ',' : '{', i);
        json_print_number(&json, answer->probabilities[i] * mass, 9);
    }
    bytes_append_char(&json, '}');
    const bool ok = !json.failed && extras_add_json(&answer->extras, arena, "level_fit", bytes_str(&json)) &&
                    extras_add_number(&answer->extras, arena, "fit_mass", mass);
    bytes_free(&json);
    return ok;
}

static bool add_extras(struct decision *decision, const struct layout *layout, const struct route *route) {
    (void)layout;
    (void)route;
    struct arena *arena = decision->arena;
    bool ok = true;
    for (size_t i = 0; ok && i < decision->request->question_count; i++) {
        const struct question *question = &decision->request->questions[i];
        const double mass = label_readout_yes_mass(decision, i);
        struct answer *answer = &decision->answers.items[i];
        const size_t count = question->option_count;
        ok = question->kind == QUESTION_NOUL ||
             (extras_add_number(&answer->extras, arena, "p_max", top_probability(answer->probabilities, count)) &&
              extras_add_number(&answer->extras, arena, "certainty", entropy_certainty(answer->probabilities, count)) &&
              (isnan(mass) || answer->is_calibrated || add_fits(answer, count, mass, arena)));
    }
    return ok;
}

// ---- Files, settings and published models

#define CONFIG_FILE "decider_config.json"

enum { MAX_IMAGE_PIXELS = 768 * 768 };

// Refuses a member that is not among the `keys`, which end with NULL.
static void allow_only(struct settings_scope parent, const char *name, const char *const *keys, const char *problem) {
    const struct json *object = json_get(parent.object, name);
    size_t known = 0;
    for (; *keys; keys++) {
        known += json_get_set(object, *keys) != NULL;
    }
    if (json_is(object, JSON_OBJECT) && known != object->count) {
        settings_refuse(parent, name, "%s", problem);
    }
}

// Reads a number, or a string that spells one.
static double read_number(struct settings_scope scope, const char *key, double fallback, bool positive) {
    const struct json *value = json_get(scope.object, key);
    const double number = value ? files_number(value, scope.settings->arena) : fallback;
    if (!isfinite(number) || (positive && number <= 0)) {
        settings_refuse(scope, key, "but must be a number%s", positive ? " above 0" : "");
    }
    char name[64];
    snprintf(name, sizeof name, "%s%s", scope.path, key);
    settings_record(scope.settings, name, value ? scope.file : "default", "%.9g", number);
    return number;
}

static void read_temperatures(struct decider *decider, struct settings_scope config) {
    allow_only(config, "temperature_by_type", (const char *const[]){"choice", "noul", "score", NULL},
               "but may hold only numbers for \"choice\", \"noul\" and \"score\"");
    allow_only(config, "temperature_by_options", (const char *const[]){"a", "b", "min", NULL},
               "but may hold only the numbers \"a\", \"b\" and \"min\"");
    const double general = read_number(config, "temperature", 1, true);
    const struct settings_scope by_type = settings_child(config, "temperature_by_type");
    const struct settings_scope by_options = settings_child(config, "temperature_by_options");
    struct temperature rule = {0};
    if (by_options.object) {
        rule.base = read_number(by_options, "a", NAN, false);
        rule.slope = read_number(by_options, "b", NAN, false);
        rule.least = read_number(by_options, "min", 0.05, true);
        if (by_type.object && by_type.object->count > 0) {
            settings_refuse(config, "temperature_by_options", "and cannot stand beside temperature_by_type");
        }
    }
    for (enum question_kind kind = QUESTION_CHOICE; kind <= QUESTION_NOUL; kind++) {
        rule.base = by_options.object ? rule.base : settings_positive(by_type, question_kind_name(kind), general);
        decider->temperatures[kind] = rule;
    }
}

// Returns the config's date, or NULL unless it has the form YYYY-MM-DD.
static const char *read_release_date(struct settings_scope config) {
    const struct str date = json_string(json_get(config.object, "release_date"));
    bool valid = date.size == sizeof "YYYY-MM-DD" - 1;
    for (size_t i = 0; valid && i < date.size; i++) {
        valid = i == 4 || i == 7 ? date.data[i] == '-' : date.data[i] >= '0' && date.data[i] <= '9';
    }
    return valid ? arena_copy(config.settings->arena, date) : NULL;
}

// The vision encoder has its own folder. The package scales images to at most 768 x 768 pixels.
static bool open_vision(struct layout *layout, struct source *source, struct layout_options options,
                        struct settings *settings) {
    if (!vision_open(layout, source, "vision/", options, settings)) {
        return false;
    }
    if (layout->net.images == IMAGES_VISION_ENCODER) {
        layout->imports[0] = (struct tensor_import){.file = "vision/visual.safetensors", .from = "", .to = ""};
        layout->image_rule.max_pixels = MAX_IMAGE_PIXELS;
    }
    return true;
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct decider *decider = ARENA_NEW(settings->arena, struct decider, 1);
    struct settings_scope config;
    if (!(decider || FAIL_MEMORY(settings->error)) ||
        !files_read_config(&config, origin.source, CONFIG_FILE, settings)) {
        return false;
    }
    settings_choice(config, "layout", (const char *const[]){"plain", NULL});
    if (settings_flag(config, "chat_template", false)) {
        settings_refuse(config, "chat_template", "and onepass runs only Decider's plain layout");
    }
    if (settings_flag(config, "schema_first", false)) {
        settings_refuse(config, "schema_first", "and onepass runs only the layout that puts the state first");
    }
    decider->isolates_levels = settings_flag(config, "isolated_levels", false);
    read_temperatures(decider, config);
    layout->release_date = read_release_date(config);
    struct decoder *decoder = settings->failed ? NULL : decoder_open(layout, origin.source, &style, options, settings);
    if (!decoder) {
        return false;
    }
    decoder->own = decider;
    return decoder_add_labels(decoder, layout, QUESTION_MAX_OPTIONS, settings) &&
           files_encode(&decider->lead, layout, "\n(", settings) &&
           (!settings_flag(config, "images", false) || open_vision(layout, origin.source, options, settings));
}

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return source_has(matches, source, CONFIG_FILE, error);
}

static const struct known_model known_models[] = {
    {"decider-0.8b", "Mapika/decider-0.8b", "a0a01d6f8135298f400a8c856b355793012ae971",
     .description = "Decider 0.8B v1, on Qwen3.5-0.8B", .megabytes = 1500, .licence = APACHE_LICENCE},
    {"decider-2b", "Mapika/decider-2b", "533964dae8be954c5b5e19fa4948e48408094c1e",
     .description = "Decider 2B v11, on Qwen3.5-2B", .megabytes = 3764, .licence = APACHE_LICENCE},
    {"decider-2b-v12", "Mapika/decider-2b", "7614a6c7ea5a047aa7d7bcfb1a0015469381c3e3",
     .description = "Decider 2B v12, for text and images, on Qwen3.5-2B", .megabytes = 4430, .licence = APACHE_LICENCE},
    {"decider-4b", "Mapika/decider-4b", "eb5fbdfc9448473ec25e399882912863afbdb70e",
     .description = "Decider 4B v2.1, on Qwen3.5-4B", .megabytes = 8400, .licence = APACHE_LICENCE},
    {"decider-4b-v3", "Mapika/decider-4b", "585473dec4fa93f0325c2bf02dda7273b61f44c1",
     .description = "Decider 4B v3, for text and images, on Qwen3.5-4B", .megabytes = 9070, .licence = APACHE_LICENCE},
    {0},
};

const struct family decider_family = {
    .name = "decider",
    .description = "A Decider checkpoint",
    .own_files = {CONFIG_FILE},
    .known_models = known_models,
    .own_keys = (const char *const[]){"independent", "isolated", "question", NULL},
    .recognise = recognise,
    .open = open_model,
    .prepare = prepare,
    .finish = label_readout_finish,
    .add_extras = add_extras,
};
