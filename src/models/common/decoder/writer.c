// What a model writes its questions with.
#include "models/common/decoder/decoder.h"

struct writer writer_start(const struct decision *decision, const struct decoder *decoder, struct error *error) {
    return (struct writer){
        .prompt = {.vocabulary = &decoder->vocabulary, .arena = decision->arena, .error = error},
        .decoder = decoder,
        .request = decision->request,
        .window = decoder->window,
    };
}

struct tokens writer_encode(struct writer *writer) {
    struct tokens tokens = {0};
    writer->failed = writer->failed || !prompt_encode(&tokens, &writer->prompt, window_counted(&writer->window)) ||
                     !window_spend(&writer->window, tokens.count, writer->prompt.error);
    prompt_clear(&writer->prompt);
    return writer->failed ? (struct tokens){0} : tokens;
}

struct tokens writer_encode_heading(struct writer *writer, const struct question *question) {
    if (!writer->decoder->style->write_heading) {
        return (struct tokens){0};
    }
    writer->decoder->style->write_heading(writer, question);
    return writer_encode(writer);
}

// Writes the text again, with an image's marker for each IMAGE_SPOT.
static void mark_images(struct prompt *prompt) {
    struct bytes text = prompt->text;
    prompt->text = (struct bytes){.failed = text.failed};
    struct str rest = bytes_str(&text);
    for (const char *spot; (spot = memchr(rest.data, *IMAGE_SPOT, rest.size));) {
        const size_t before = (size_t)(spot - rest.data);
        bytes_append(&prompt->text, (struct str){rest.data, before});
        prompt_add_control(prompt, STR(VISION_MARKER));
        rest = (struct str){spot + 1, rest.size - before - 1};
    }
    bytes_append(&prompt->text, rest);
    bytes_free(&text);
}

static void write_state(void *context, const struct json *state) {
    struct writer *writer = context;
    const struct decoder_style *style = writer->decoder->style;
    writer_add(writer, style->before_state);
    for (size_t i = 0; writer->has_image_spots && i < writer->request->spot_count; i++) {
        writer_add(writer, writer->request->spots[i].place == IMAGE_BEFORE_STATE ? IMAGE_SPOT : "");
    }
    if (style->write_state) {
        style->write_state(writer, state);
    } else {
        prompt_add_value(&writer->prompt, state);
    }
    if (writer->has_image_spots) {
        mark_images(&writer->prompt);
    }
    writer_add_control(writer, style->after_state);
}

bool writer_encode_state(struct tokens *out, struct turns *turns, struct writer *writer) {
    return truncation_encode_state(out, turns, &writer->prompt, &writer->window, writer->request->state, write_state,
                                   writer);
}

bool writer_start_listing(struct listing *listing, struct writer *writer, const struct question *question) {
    listing->options = ARENA_NEW(writer->prompt.arena, struct tokens, question->option_count);
    writer->failed = writer->failed || !(listing->options || FAIL_MEMORY(writer->prompt.error));
    return !writer->failed;
}

void writer_add_option(struct writer *writer, const struct question *question, size_t index) {
    const struct question_option *option = &question->options[index];
    if (question->kind == QUESTION_NOUL) {
        writer_add(writer, index == 0 ? "no" : "yes");
    } else {
        bytes_append(&writer->prompt.text, option->name);
    }
    if (prompt_has_text(option->description) || (question->kind == QUESTION_SCORE && option->description)) {
        writer_add(writer, ": ");
        prompt_add_value(&writer->prompt, option->description);
    }
}

void writer_add_described(struct writer *writer, const struct question *question) {
    for (size_t i = 0; i < question->option_count; i++) {
        const struct question_option *option = &question->options[question->kind == QUESTION_NOUL ? 1 - i : i];
        if (prompt_has_text(option->description)) {
            writer_add(writer, "\n");
            bytes_append(&writer->prompt.text, option->name);
            writer_add(writer, ": ");
            prompt_add_value(&writer->prompt, option->description);
        }
    }
}
