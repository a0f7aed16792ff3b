// A request becomes tokens. Whether every prompt that it could come to will fit is settled before the first one runs.
#include "base/numbers.h"
#include "models/common/decoder/progress.h"
#include "models/common/image_text.h"

// Headings are sought among this many, which is enough where they depend only on the kind. Whatever else is repeated,
// the engine finds.
enum { CONTEXTS_SOUGHT = 8 };

static bool arrange_images(struct arrangement *arrangement, const struct decision *decision, struct error *error) {
    struct progress *progress = decision->progress;
    const struct request *request = decision->request;
    const struct decoder_style *style = progress->decoder->style;
    *arrangement = (struct arrangement){.text = request, .order.count = request->image_count};
    if (request->image_count == 0) {
        return true;
    }
    arrangement->text = image_text_numbered(request, decision->arena);
    return (!style->arrange_images || style->arrange_images(arrangement, decision, error)) &&
           (arrangement->text || FAIL_MEMORY(error)) &&
           (arrangement->is_in_state ||
            vision_line_up(&progress->leading_images, decision, progress->layout, arrangement->order, error));
}

static bool encode_state(const struct decision *decision, const struct arrangement *arrangement,
                         struct writer *writer) {
    struct progress *progress = decision->progress;
    writer->has_image_spots = arrangement->is_in_state;
    if (!writer_encode_state(&progress->state, &progress->turns, writer)) {
        return false;
    }
    if (arrangement->is_in_state && !vision_take_front(&progress->state_front, &progress->state, decision,
                                                       progress->layout, arrangement->order, writer->prompt.error)) {
        return false;
    }
    const size_t front = progress->state_front.id_count;
    progress->turns =
        (struct turns){max_size(progress->turns.start, front) - front, max_size(progress->turns.end, front) - front};
    progress->after_state = tokens_take_end(&progress->state, progress->decoder->after_state.count);
    return true;
}

// Whether the cut keeps the state's first tokens and no others.
static bool is_prefix(struct state_cut cut) {
    return cut.head == cut.resume || cut.head == cut.length;
}

static struct context *find_context(struct progress *progress, struct tokens heading, struct state_cut cut) {
    for (size_t i = 0; i < min_size(progress->context_count, CONTEXTS_SOUGHT); i++) {
        const struct tokens *known = &progress->contexts[i].heading;
        const struct state_cut known_cut = progress->contexts[i].cut;
        if ((known_cut.length == cut.length || (is_prefix(known_cut) && is_prefix(cut))) &&
            known->count == heading.count &&
            (heading.count == 0 || memcmp(known->ids, heading.ids, heading.count * sizeof *heading.ids) == 0)) {
            return &progress->contexts[i];
        }
    }
    struct context *context = &progress->contexts[progress->context_count++];
    *context = (struct context){.heading = heading, .cut = cut, .state_length = SIZE_MAX};
    return context;
}

static size_t listing_frame(const struct listing *listing, size_t count) {
    return listing->before.count + listing->first_lead.count + (count - 1) * listing->lead.count + count +
           listing->after.count;
}

// The most tokens that may follow the state: in a group, or in a final of each group's longest option.
static size_t longest_ending(const struct asked *asked, const struct question *question) {
    const struct question_prompt *question_prompt = &asked->question_prompt;
    size_t longest = 0;
    if (!question_prompt->listing.options) {
        for (size_t i = 0; i < prompt_count(asked, question); i++) {
            longest = max_size(longest, question_prompt->endings[i].count);
        }
        return longest;
    }
    size_t final = listing_frame(&question_prompt->listing, asked->group_count);
    for (size_t group = 0; group < asked->group_count; group++) {
        const size_t start = group_start(asked, question, group);
        const size_t end = group_start(asked, question, group + 1);
        size_t length = listing_frame(&question_prompt->listing, end - start);
        size_t longest_option = 0;
        for (size_t i = start; i < end; i++) {
            length += question_prompt->listing.options[i].count;
            longest_option = max_size(longest_option, question_prompt->listing.options[i].count);
        }
        longest = max_size(longest, length);
        final += longest_option;
    }
    return max_size(longest, final);
}

static bool put_question(struct asked *asked, struct progress *progress, struct writer *writer,
                         const struct question *question) {
    const struct decoder *decoder = progress->decoder;
    asked->heading = writer_encode_heading(writer, question);
    asked->question_prompt.first_output = decoder->first_label;
    asked->question_prompt.temperature = 1;
    decoder->style->put_question(&asked->question_prompt, writer, question);
    asked->group_count = divide_up(question->option_count, decoder->label_count);
    asked->stage = asked->group_count > 1 ? STAGE_GROUPS : STAGE_ONLY;
    return !writer->failed;
}

// Cuts the state, if the user asked for that, to leave room for `others` tokens.
static void keep_state(struct decision *decision, size_t question, size_t others) {
    struct progress *progress = decision->progress;
    const struct window *window = &progress->window;
    struct asked *asked = &progress->questions[question];
    // A window that the user has narrowed does not set room aside.
    const struct decoder_style *style = progress->decoder->style;
    const size_t set_aside = window->truncate && window->max_len >= style->max_len ? style->question_room : 0;
    asked->cut = truncation_fit(window, progress->state.count, progress->turns, max_size(others, set_aside));
    asked->context = find_context(progress, asked->heading, asked->cut);
    asked->context->state_length = min_size(asked->context->state_length, asked->cut.length);
    truncation_report(&decision->answers.items[question], asked->cut);
}

static bool put_questions(struct decision *decision, struct writer *writer) {
    struct progress *progress = decision->progress;
    const struct request *request = writer->request;
    const size_t frame =
        progress->decoder->opening.count + pictured_length(progress) + progress->decoder->after_state.count;
    size_t others = frame;
    progress->window.image_tokens = pictured_length(progress);
    for (size_t i = 0; i < request->question_count; i++) {
        const struct question *question = &request->questions[i];
        struct asked *asked = &progress->questions[i];
        if (!put_question(asked, progress, writer, question)) {
            return false;
        }
        others = (progress->is_chained ? others : frame) + asked->heading.count;
        others += longest_ending(asked, question);
        const bool at_least = progress->state.stopped_early || others > window_counted(&progress->window);
        const struct row_need need = {progress->state.count, others, at_least};
        if (!window_check(&progress->window, question, need, writer->prompt.error)) {
            return false;
        }
        if (!progress->is_chained) {
            keep_state(decision, i, others);
        }
    }
    for (size_t i = 0; progress->is_chained && i < request->question_count; i++) {
        keep_state(decision, i, others);
    }
    return true;
}

static bool prepare(struct decision *decision, const struct layout *layout, bool is_chained, struct error *error) {
    const struct decoder *decoder = layout->details;
    const struct request *request = decision->request;
    struct progress *progress = ARENA_NEW(decision->arena, struct progress, 1);
    struct asked *questions = ARENA_NEW(decision->arena, struct asked, request->question_count);
    struct context *contexts = ARENA_NEW(decision->arena, struct context, request->question_count);
    if (!progress || !questions || !contexts) {
        return FAIL_MEMORY(error);
    }
    *progress =
        (struct progress){decoder, decoder->window, is_chained, layout, .questions = questions, .contexts = contexts};
    decision->progress = progress;
    if (request->dialect == DIALECT_STANDARD && !window_follow_request(&progress->window, request, error)) {
        return false;
    }
    struct arrangement arrangement;
    if (!arrange_images(&arrangement, decision, error)) {
        return false;
    }
    struct writer writer = writer_start(decision, decoder, error);
    writer.request = arrangement.text;
    writer.window = progress->window;
    writer.is_chained = is_chained;
    const bool ok = encode_state(decision, &arrangement, &writer) && put_questions(decision, &writer);
    bytes_free(&writer.prompt.text);
    return ok && decoder_plan(decision, error);
}

bool decoder_prepare(struct decision *decision, const struct layout *layout, struct error *error) {
    return prepare(decision, layout, false, error);
}

bool decoder_prepare_chained(struct decision *decision, const struct layout *layout, struct error *error) {
    return prepare(decision, layout, true, error);
}
