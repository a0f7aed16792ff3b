// A request becomes a tree: the image, below it each question, and below that each option.
#include <math.h>

#include "base/numbers.h"
#include "models/common/extras.h"
#include "models/common/image_text.h"
#include "models/common/python_repr.h"
#include "models/common/python_text.h"
#include "models/omnijev/omnijev.h"

// Each token of an option is read over the whole vocabulary, so their sum has a limit of its own.
enum { OPTION_CHARACTERS = 200, MAX_OPTION_TOKENS = 1 << 16, MARKERS = 2, CORNERS = 4 };

static bool write_region(struct writer *writer, const struct json *region) {
    const struct json *box = json_get(region, "box");
    double corners[CORNERS];
    bool valid = json_is(box, JSON_ARRAY) && box->count == CORNERS && region->count == 1;
    for (size_t i = 0; valid && i < CORNERS; i++) {
        valid = json_number(&corners[i], &box->items[i]) && fabs(corners[i]) <= 1e9;
    }
    if (!valid) {
        return FAIL(writer->prompt.error, ERROR_INVALID,
                    "A region must be {\"box\": [x1, y1, x2, y2]}, from 0 to 1000");
    }
    bytes_printf(&writer->prompt.text, "region [%ld,%ld,%ld,%ld]", lrint(corners[0]), lrint(corners[1]),
                 lrint(corners[2]), lrint(corners[3]));
    return true;
}

static bool write_option(struct writer *writer, const struct question *question, size_t index) {
    const struct question_option *option = &question->options[index];
    const bool is_noul = question->kind == QUESTION_NOUL;
    const struct json *region = json_get_set(is_noul ? question->fields : option->description, "region");
    if (region && !is_noul && option->description->count > 1) {
        error_set(writer->prompt.error, ERROR_INVALID, "A description with a \"region\" may hold no other key");
        return question_blame(question, "criteria", writer->prompt.error);
    }
    if (region) {
        return write_region(writer, region) ||
               question_blame(question, is_noul ? "region" : "criteria", writer->prompt.error);
    }
    if (question->kind == QUESTION_CHOICE) {
        bytes_append(&writer->prompt.text, option->name);
        writer_add(writer, prompt_has_text(option->description) ? ": " : "");
    }
    if (!is_noul && option->description) {
        python_append_str(&writer->prompt.text, option->description);
    }
    return true;
}

static bool encode_options(struct omnijev_question *asked, struct answer *answer, struct writer *writer,
                           const struct question *question) {
    struct bytes *text = &writer->prompt.text;
    size_t cut_count = 0;
    for (size_t i = 0; i < asked->option_count; i++) {
        if (!write_option(writer, question, i)) {
            return false;
        }
        const size_t kept = python_first(bytes_str(text), OPTION_CHARACTERS).size;
        if (kept < text->size && !writer->window.truncate) {
            return FAIL(writer->prompt.error, ERROR_TOO_MANY_TOKENS,
                        "Option \"%.*s\" of question \"%.*s\" has more than the %d characters that this model reads. "
                        "Shorten it, or run onepass with --truncate to cut it.",
                        STR_SHOWN(question->options[i].name), STR_SHOWN(question->id), OPTION_CHARACTERS);
        }
        cut_count += kept < text->size;
        text->size = kept;
        asked->options[i] = writer_encode(writer);
    }
    return !writer->failed &&
           (cut_count == 0 ||
            extras_add_number(&answer->extras, writer->prompt.arena, "options_cut", (double)cut_count) ||
            FAIL_MEMORY(writer->prompt.error));
}

// The authors' noul has no criteria, so those that are given go below the instructions.
static struct tokens encode_question(struct writer *writer, const struct question *question) {
    prompt_add_value(&writer->prompt, question->instructions);
    if (question->kind == QUESTION_NOUL) {
        writer_add_described(writer, question);
    }
    python_rstrip_from(&writer->prompt.text, 0);
    writer_add_control(writer, QWEN_THINKS);
    return writer_encode(writer);
}

// `start` tokens come before each question.
static bool encode_questions(struct decision *decision, struct writer *writer, size_t start) {
    struct error *error = writer->prompt.error;
    size_t option_tokens = 0;
    for (size_t i = 0; i < writer->request->question_count; i++) {
        const struct question *question = &writer->request->questions[i];
        struct omnijev_question *asked = (struct omnijev_question *)decision->progress + i;
        asked->text = encode_question(writer, question);
        asked->option_count = question->kind == QUESTION_NOUL ? 1 : question->option_count;
        asked->options = ARENA_NEW(decision->arena, struct tokens, asked->option_count);
        if (writer->failed || !(asked->options || FAIL_MEMORY(error)) ||
            !encode_options(asked, &decision->answers.items[i], writer, question)) {
            return false;
        }
        size_t longest = 0;
        for (size_t j = 0; j < asked->option_count; j++) {
            longest = max_size(longest, asked->options[j].count + MARKERS);
            option_tokens += asked->options[j].count + MARKERS;
        }
        const struct row_need need = {0, start + asked->text.count + longest, asked->text.stopped_early};
        if (!window_check(&writer->window, question, need, error)) {
            return false;
        }
        if (option_tokens > MAX_OPTION_TOKENS) {
            return FAIL(error, ERROR_TOO_MANY_TOKENS, "The options have more than %d tokens in all: send fewer at once",
                        MAX_OPTION_TOKENS);
        }
    }
    return true;
}

struct planning {
    const struct layout *layout;
    const struct omnijev *omnijev;
    struct arena *arena;
};

static void add_pick(struct segment *segment, struct pick *picks, size_t read, uint32_t table_row) {
    picks[segment->pick_count++] = (struct pick){(uint32_t)read, table_row};
}

// Picks a projection's whole output at the segment's last read.
static void pick_vector(struct segment *segment, struct pick *picks, const struct head_spec *head, size_t projection) {
    for (size_t i = 0; i < divide_up(head->projections[projection].outputs[0].width, PIECE_VALUES); i++) {
        add_pick(segment, picks, segment->read_count - 1, head_first_piece(head, projection, 0) + (uint32_t)i);
    }
}

static uint32_t word_row(const struct layout *layout, int32_t id) {
    return head_first_token(&layout->net.head, layout->net.qwen35.width) + (uint32_t)id;
}

static bool plan_option(struct segment *segment, const struct segment *parent, struct tokens words, bool is_level,
                        const struct planning *planning) {
    int32_t *ids = ARENA_NEW(planning->arena, int32_t, words.count + MARKERS);
    uint32_t *reads = ARENA_NEW(planning->arena, uint32_t, words.count + 1);
    struct pick *picks = ARENA_NEW(planning->arena, struct pick, words.count + MAX_HEAD_WIDTH / PIECE_VALUES);
    if (!ids || !reads || !picks) {
        return false;
    }
    ids[0] = planning->omnijev->option_start;
    *row_put(ids + 1, words.ids, words.count) = planning->omnijev->option_end;
    *segment = causal_segment(ids, words.count + MARKERS, parent);
    segment->reads = reads;
    segment->picks = picks;
    for (uint32_t i = 0; !is_level && i < words.count; i++) {
        reads[segment->read_count++] = i;
        add_pick(segment, picks, i, word_row(planning->layout, words.ids[i]));
    }
    reads[segment->read_count++] = segment->length - 1;
    pick_vector(segment, picks, &planning->layout->net.head, is_level ? PROJECTION_CUT : PROJECTION_OPTION);
    return true;
}

// Writes the question's segment, and then its options'.
static bool plan_question(struct segment *segment, const struct segment *parent, const struct omnijev_question *asked,
                          bool is_score, const struct planning *planning) {
    uint32_t *last = ARENA_NEW(planning->arena, uint32_t, 1);
    struct pick *picks = ARENA_NEW(planning->arena, struct pick, asked->option_count + MAX_HEAD_WIDTH / PIECE_VALUES);
    if (!last || !picks) {
        return false;
    }
    *last = (uint32_t)asked->text.count - 1;
    *segment = causal_segment(asked->text.ids, asked->text.count, parent);
    segment->reads = last;
    segment->read_count = 1;
    segment->picks = picks;
    pick_vector(segment, picks, &planning->layout->net.head, is_score ? PROJECTION_POSITION : PROJECTION_QUESTION);
    for (size_t i = 0; i < asked->option_count; i++) {
        if (!is_score && asked->options[i].count > 0) {
            add_pick(segment, picks, 0, word_row(planning->layout, asked->options[i].ids[0]));
        }
        if (!plan_option(&segment[1 + i], segment, asked->options[i], is_score, planning)) {
            return false;
        }
    }
    return true;
}

// What all questions start with counts once, short of any one's last token; the rest counts in every option's row.
static size_t count_usage(const struct omnijev_question *asked, size_t count, size_t start) {
    size_t common = asked->text.count - 1;
    for (size_t i = 1; i < count; i++) {
        size_t same = 0;
        while (same < min_size(common, asked[i].text.count - 1) && asked[i].text.ids[same] == asked->text.ids[same]) {
            same++;
        }
        common = same;
    }
    size_t total = start + common;
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < asked[i].option_count; j++) {
            total += asked[i].text.count - common + asked[i].options[j].count + MARKERS;
        }
    }
    return total;
}

static bool plan(struct decision *decision, const struct layout *layout, const struct pictured *image) {
    const struct decoder *decoder = layout->details;
    const struct omnijev_question *asked = decision->progress;
    const struct request *request = decision->request;
    size_t count = 1 + pictured_segment_count(image);
    size_t total = count;
    for (size_t i = 0; i < request->question_count; i++) {
        total += 1 + asked[i].option_count;
    }
    struct segment *segments = ARENA_NEW(decision->arena, struct segment, total);
    if (!segments) {
        return false;
    }
    segments[0] = causal_segment(decoder->opening.ids, decoder->opening.count, NULL);
    const struct segment *shared = pictured_write_segments(segments + 1, segments, image, layout);
    const struct planning planning = {layout, decoder->own, decision->arena};
    for (size_t i = 0; i < request->question_count; count += 1 + asked[i++].option_count) {
        if (!plan_question(&segments[count], shared, &asked[i], request->questions[i].kind == QUESTION_SCORE,
                           &planning)) {
            return false;
        }
    }
    decision->plan = (struct plan){segments, total};
    decision->answers.input_tokens =
        count_usage(asked, request->question_count, decoder->opening.count + image->length);
    return true;
}

bool omnijev_prepare(struct decision *decision, const struct layout *layout, struct error *error) {
    const struct decoder *decoder = layout->details;
    const struct request *bare = image_text_removed(decision->request, decision->arena);
    const struct request *text = image_text_numbered(decision->request, decision->arena);
    decision->progress = ARENA_NEW(decision->arena, struct omnijev_question, decision->request->question_count);
    if (!bare || !text || !decision->progress) {
        return FAIL_MEMORY(error);
    }
    if (text->image_count != 1 || image_text_says_anything(bare->state)) {
        error_set(error, ERROR_INVALID, "This model's state is one image and no text: %s",
                  text->image_count != 1 ? "send exactly one" : "put the text in the instructions");
        error_at_name(error, STR("state"));
        return false;
    }
    struct pictured image;
    if (!vision_line_up(&image, decision, layout, (struct image_order){.count = 1}, error)) {
        return false;
    }
    struct writer writer = writer_start(decision, decoder, error);
    writer.request = text;
    writer.window.image_tokens = image.length;
    const bool ok = window_follow_request(&writer.window, text, error) &&
                    encode_questions(decision, &writer, decoder->opening.count + image.length);
    bytes_free(&writer.prompt.text);
    return ok && (plan(decision, layout, &image) || FAIL_MEMORY(error));
}
