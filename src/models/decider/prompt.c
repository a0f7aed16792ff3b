// A request's questions and images as the package puts them, and Decider's own fields of a request.
#include <math.h>

#include "base/numbers.h"
#include "models/common/image_text.h"
#include "models/common/python_text.h"
#include "models/decider/decider.h"

enum { NARROW_OPTIONS = 10 }; // more are put together from ids, so that each label stays one token

// "Question" or "Answer", numbered where several questions share the prompt.
static void write_cue(struct writer *writer, const char *cue, const struct question *question) {
    writer_add(writer, cue);
    if (writer->is_chained && writer->request->question_count > 1) {
        bytes_printf(&writer->prompt.text, " %zu", (size_t)(question - writer->request->questions) + 1);
    }
    writer_add(writer, ": ");
}

// The package knows the instructions by a second name, prints a null, and has this sentence for a noul that lacks them.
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

// Less a match of ^\s*-?\d+\s*:\s*
static struct str without_level_number(struct str level) {
    const struct str number = skip_character(python_skip_spaces(level), '-');
    const struct str after_number = python_skip_digits(number);
    const struct str colon = python_skip_spaces(after_number);
    const struct str rest = skip_character(colon, ':');
    return after_number.size < number.size && rest.size < colon.size ? python_skip_spaces(rest) : level;
}

static void put_isolated_levels(struct question_prompt *question_prompt, struct writer *writer,
                                const struct question *question) {
    question_prompt->is_one_by_one = true;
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
        question_prompt->endings[i] = encode_with_answer_cue(writer, question);
    }
}

static void put_options(struct question_prompt *question_prompt, struct writer *writer,
                        const struct question *question) {
    const struct decider *decider = writer->decoder->own;
    struct listing *listing = &question_prompt->listing;
    write_instructions(writer, question);
    writer_add(writer, "\nOptions:");
    if (question->option_count <= NARROW_OPTIONS) {
        for (size_t i = 0; i < question->option_count; i++) {
            writer_add(writer, (const char[]){'\n', '(', (char)('A' + i), ')', ' ', '\0'});
            writer_add_option(writer, question, i);
        }
        question_prompt->endings[0] = encode_with_answer_cue(writer, question);
    } else if (writer_start_listing(listing, writer, question)) {
        listing->before = writer_encode(writer);
        listing->first_lead = listing->lead = decider->lead;
        for (size_t i = 0; i < question->option_count; i++) {
            writer_add(writer, ") ");
            writer_add_option(writer, question, i);
            listing->options[i] = writer_encode(writer);
        }
        listing->after = encode_with_answer_cue(writer, question);
    }
}

static void put_question(struct question_prompt *question_prompt, struct writer *writer,
                         const struct question *question) {
    const struct decider *decider = writer->decoder->own;
    if (question->kind == QUESTION_SCORE && decider->isolates_levels && !writer->is_chained &&
        !json_is(json_get(question->fields, "isolated"), JSON_FALSE)) {
        put_isolated_levels(question_prompt, writer, question);
    } else {
        put_options(question_prompt, writer, question);
    }
    const struct temperature *rule = &decider->temperatures[question->kind];
    const size_t count = question_prompt->is_one_by_one ? 2 : max_size(question->option_count, 2);
    question_prompt->temperature = fmax(rule->least, rule->base + rule->slope * log((double)count));
}

// An image comes first as often as the state names it. A key in a question stays text.
static bool arrange_images(struct arrangement *arrangement, const struct decision *decision, struct error *error) {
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
    *arrangement =
        (struct arrangement){.text = image_text_replace(request, texts, decision->arena), .order = {indexes, count}};
    return true;
}

const struct decoder_style decider_style = {
    .opening = "",
    .before_state = "Context:\n",
    .after_state = "",
    .max_len = 36864,
    .question_room = 4096,
    .counts_shared_once = true,
    .write_state = decider_write_state,
    .put_question = put_question,
    .arrange_images = arrange_images,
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

bool decider_prepare(struct decision *decision, const struct layout *layout, struct error *error) {
    const struct request *request = decision->request;
    for (size_t i = 0; i < request->question_count; i++) {
        const struct question *question = &request->questions[i];
        if (question->kind == QUESTION_SCORE && !check_flag(question->fields, "isolated", question, error)) {
            return false;
        }
    }
    const bool is_chained = json_is(json_get(request->fields, "independent"), JSON_FALSE);
    return check_flag(request->fields, "independent", NULL, error) &&
           (is_chained ? decoder_prepare_chained : decoder_prepare)(decision, layout, error);
}
