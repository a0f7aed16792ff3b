// A request becomes the tree of candidates.h.
#include "base/numbers.h"
#include "models/common/decoder/candidates.h"
#include "models/common/image_text.h"

// Each question starts with these segments. They are empty where it continues an earlier question's.
enum { SLOT_HEADING, SLOT_STATE, SLOT_AFTER_STATE, SLOT_COUNT };

enum { MARKED_HEADINGS = 3 }; // a snapshot is large

struct tree {
    struct decision *decision;
    const struct candidate_style *style;
    struct branching branching;
    const struct segment *opening; // its end, after any images
    size_t opening_length;
    struct tokens state;
    struct turns turns;
    struct tokens after_state;         // as encoded after the whole state
    const struct segment *whole_state; // its end, once a question with no heading has laid it out
    const struct segment **branches;   // each question's first
};

static bool encode_state(struct tree *tree) {
    struct writer *writer = &tree->branching.writer;
    if (!writer_encode_state(&tree->state, &tree->turns, writer)) {
        return false;
    }
    tree->after_state = tokens_take_end(&tree->state, writer->decoder->after_state.count);
    return true;
}

static struct segment segment_of(struct tokens tokens, const struct segment *parent) {
    return causal_segment(tokens.ids, tokens.count, parent);
}

// Returns the tokens that the slots hold.
static size_t fill_slots(struct segment *slots, struct tree *tree, size_t question, struct tokens heading,
                         struct tokens state, bool loses_end) {
    const bool is_shared = state.count == tree->state.count && heading.count == 0;
    struct tokens after_state = loses_end ? tree->branching.writer.decoder->after_state : tree->after_state;
    const struct segment *parent = tree->opening;
    if (is_shared && tree->whole_state) {
        state.count = after_state.count = 0;
        parent = tree->whole_state;
    } else if (is_shared) {
        tree->whole_state = &slots[SLOT_AFTER_STATE];
    }
    slots[SLOT_HEADING] = segment_of(heading, parent);
    slots[SLOT_STATE] = segment_of(state, &slots[SLOT_HEADING]);
    slots[SLOT_AFTER_STATE] = segment_of(after_state, &slots[SLOT_STATE]);
    slots[SLOT_HEADING].worth_keeping = heading.count > 0 && question < MARKED_HEADINGS;
    slots[SLOT_STATE].worth_keeping = is_shared && state.count > 0;
    return heading.count + state.count + after_state.count;
}

static bool add_question(struct tree *tree, size_t index, struct error *error) {
    struct branching *branching = &tree->branching;
    struct writer *writer = &branching->writer;
    const struct question *question = &writer->request->questions[index];
    const struct decoder_style *frame = &tree->style->frame;
    if (tree->style->takes_only_choices && question->kind != QUESTION_CHOICE) {
        error_set(error, ERROR_INVALID, "This model answers only \"choice\" questions, not \"%s\"",
                  question_kind_name(question->kind));
        return question_blame_kind(question, error);
    }
    const struct tokens heading = writer_encode_heading(writer, question);
    struct segment *slots = branching->next;
    branching->next += SLOT_COUNT;
    branching->parent = &slots[SLOT_AFTER_STATE];
    tree->style->put_branches(branching, question);
    if (writer->failed) {
        return false;
    }
    const struct segment *first = tree->branches[index] = branching->parent + 1;
    const size_t stem = first > slots + SLOT_COUNT ? branching->parent->length : 0;
    size_t longest = 0;
    size_t total = 0;
    for (const struct segment *branch = first; branch < branching->next; branch++) {
        longest = max_size(longest, branch->length);
        total += branch->length;
    }
    const size_t trunk = tree->opening_length + heading.count + writer->decoder->after_state.count + stem;
    const bool at_least = tree->state.stopped_early || trunk + longest > window_counted(&writer->window);
    if (!window_check(&writer->window, question, (struct row_need){tree->state.count, trunk + longest, at_least},
                      error)) {
        return false;
    }
    const struct state_cut cut = truncation_fit(&writer->window, tree->state.count, tree->turns, trunk + longest);
    struct tokens kept;
    if (!truncation_keep(&kept, tree->state, cut, tree->decision->arena)) {
        return FAIL_MEMORY(error);
    }
    const size_t laid = fill_slots(slots, tree, index, heading, kept, cut.loses_end);
    struct answers *answers = &tree->decision->answers;
    truncation_report(&answers->items[index], cut);
    answers->input_tokens +=
        total + (frame->counts_shared_once ? laid + stem : (size_t)(branching->next - first) * (trunk + kept.count));
    return window_spend(&writer->window, laid - heading.count, error);
}

static bool grow(struct tree *tree, const struct layout *layout, struct error *error) {
    struct decision *decision = tree->decision;
    const struct request *request = decision->request;
    struct writer *writer = &tree->branching.writer;
    struct pictured images = {0};
    if (!window_follow_request(&writer->window, request, error) ||
        (request->image_count > 0 &&
         !vision_line_up(&images, decision, layout, (struct image_order){NULL, request->image_count}, error))) {
        return false;
    }
    size_t count = 1 + pictured_segment_count(&images);
    for (size_t i = 0; i < request->question_count; i++) {
        count += SLOT_COUNT + 1 + request->questions[i].option_count;
    }
    struct segment *segments = ARENA_NEW(decision->arena, struct segment, count);
    decision->progress = tree->branches = ARENA_NEW(decision->arena, const struct segment *, request->question_count);
    writer->request = request->image_count > 0 ? image_text_numbered(request, decision->arena) : request;
    if (!segments || !tree->branches || !writer->request) {
        return FAIL_MEMORY(error);
    }
    segments[0] = segment_of(writer->decoder->opening, NULL);
    tree->opening = pictured_write_segments(segments + 1, segments, &images, layout);
    tree->opening_length = segments[0].length + images.length;
    tree->branching.next = segments + 1 + pictured_segment_count(&images);
    writer->window.image_tokens = images.length;
    decision->answers.input_tokens = tree->style->frame.counts_shared_once ? tree->opening_length : 0;
    bool ok = encode_state(tree);
    for (size_t i = 0; ok && i < request->question_count; i++) {
        ok = add_question(tree, i, error);
    }
    decision->plan = (struct plan){segments, (size_t)(tree->branching.next - segments)};
    return ok;
}

bool candidates_prepare(struct decision *decision, const struct layout *layout, struct error *error) {
    const struct decoder *decoder = layout->details;
    struct tree tree = {
        .decision = decision,
        .style = ((const struct candidate_model *)decoder->own)->style,
        .branching.writer = writer_start(decision, decoder, error),
    };
    const bool ok = grow(&tree, layout, error);
    bytes_free(&tree.branching.writer.prompt.text);
    bytes_free(&tree.branching.ids);
    bytes_free(&tree.branching.reads);
    bytes_free(&tree.branching.picks);
    return ok;
}
