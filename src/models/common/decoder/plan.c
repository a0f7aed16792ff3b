// Tokens become a tree of segments: the opening and any leading images, below them each heading and the state, and
// below those the endings.
#include "base/numbers.h"
#include "models/common/decoder/progress.h"

// A snapshot is large, so a request with many headings does not mark the state below each, nor any a few words that
// follow a marked image.
enum { MARKED_CONTEXTS = 3, FEW_TOKENS = 64 };

struct planning {
    struct decision *decision;
    struct progress *progress;
    struct error *error;
    struct segment *segments;
    size_t count;
    const struct segment *opening; // its end, after any leading images; NULL if there is neither
    const struct segment *last_ending;

    // For usage.input_tokens where what all prompts share counts once.
    const struct segment *first_ending;
    size_t common_length; // of the endings
    size_t ending_count;
};

static struct segment *add_segment(struct planning *planning, const struct segment *parent, const int32_t *ids,
                                   size_t length) {
    struct segment *segment = &planning->segments[planning->count++];
    *segment = causal_segment(ids, length, parent);
    return segment;
}

static const struct segment *add_pictured(struct planning *planning, const struct segment *parent,
                                          const struct pictured *pictured) {
    struct segment *first = &planning->segments[planning->count];
    planning->count += pictured_segment_count(pictured);
    return pictured_write_segments(first, parent, pictured, planning->progress->layout);
}

// Finals are not counted: they run where a refusal would waste the groups, and are shorter than those together.
static bool spend(struct planning *planning, const struct asked *asked, size_t tokens) {
    return asked->stage == STAGE_FINAL || window_spend(&planning->progress->window, tokens, planning->error);
}

static bool plan_context(struct planning *planning, const struct asked *asked) {
    struct context *context = asked->context;
    if (context->end) {
        return true;
    }
    const struct segment *parent = planning->opening;
    if (context->heading.count > 0) {
        parent = add_segment(planning, parent, context->heading.ids, context->heading.count);
    }
    const struct progress *progress = planning->progress;
    parent = add_pictured(planning, parent, &progress->state_front);
    struct tokens kept;
    if (!truncation_keep(&kept, progress->state, context->cut, planning->decision->arena)) {
        return FAIL_MEMORY(planning->error);
    }
    struct segment *state = add_segment(planning, parent, kept.ids, context->state_length);
    state->worth_keeping = context < progress->contexts + MARKED_CONTEXTS &&
                           (pictured_length(progress) == 0 || context->state_length > FEW_TOKENS);
    context->end = state;
    return spend(planning, asked, context->heading.count + progress->state_front.length + context->state_length);
}

enum { MAX_PARTS = 3 * DECODER_MAX_LABELS + 4 };

struct part {
    const int32_t *ids;
    size_t count;
};

// An ending before it is put together.
struct ending {
    struct part parts[MAX_PARTS];
    size_t part_count;
    size_t length;
    size_t label_count;
};

static void add_part(struct ending *ending, const int32_t *ids, size_t count) {
    ending->parts[ending->part_count++] = (struct part){ids, count};
    ending->length += count;
}

static void list_options(struct ending *ending, const struct decoder *decoder, const struct asked *asked,
                         const struct question *question, size_t group) {
    const struct listing *listing = &asked->question_prompt.listing;
    const bool is_final = asked->stage == STAGE_FINAL;
    const size_t start = group_start(asked, question, group);
    ending->label_count = is_final ? asked->group_count : group_start(asked, question, group + 1) - start;
    add_part(ending, listing->before.ids, listing->before.count);
    for (size_t i = 0; i < ending->label_count; i++) {
        const struct tokens *lead = i == 0 ? &listing->first_lead : &listing->lead;
        const struct tokens *option = &listing->options[is_final ? asked->winners[i] : start + i];
        add_part(ending, lead->ids, lead->count);
        add_part(ending, &decoder->outputs[decoder->first_label + i], 1);
        add_part(ending, option->ids, option->count);
    }
    add_part(ending, listing->after.ids, listing->after.count);
}

static void draft_ending(struct ending *ending, const struct progress *progress, const struct asked *asked,
                         const struct question *question, size_t index) {
    ending->part_count = 0;
    ending->length = 0;
    const size_t shared = asked->context->state_length;
    add_part(ending, progress->state.ids + shared, asked->cut.length - shared);
    // The state's last characters may have joined what follows it.
    const struct tokens *after_state = asked->cut.loses_end ? &progress->decoder->after_state : &progress->after_state;
    add_part(ending, after_state->ids, after_state->count);
    if (asked->question_prompt.listing.options) {
        list_options(ending, progress->decoder, asked, question, index);
    } else {
        add_part(ending, asked->question_prompt.endings[index].ids, asked->question_prompt.endings[index].count);
        ending->label_count = asked->question_prompt.is_one_by_one ? 2 : question->option_count;
    }
}

static void count_usage(struct planning *planning, const struct asked *asked, const struct segment *ending) {
    const struct progress *progress = planning->progress;
    const bool is_first = planning->ending_count++ == 0;
    const bool shares = progress->is_chained || (progress->decoder->style->counts_shared_once &&
                                                 pictured_length(progress) == 0 && progress->context_count == 1);
    size_t *total = &planning->decision->answers.input_tokens;
    *total += ending->length;
    if (is_first || !shares) {
        *total += progress->decoder->opening.count + pictured_length(progress) + asked->context->heading.count +
                  asked->context->state_length;
    }
    if (is_first) {
        planning->first_ending = ending;
        planning->common_length = shares && !progress->is_chained ? ending->length : 0;
    }
    const size_t most = min_size(planning->common_length, ending->length);
    size_t common = 0;
    while (common < most && ending->ids[common] == planning->first_ending->ids[common]) {
        common++;
    }
    planning->common_length = common;
}

static bool plan_ending(struct planning *planning, const struct asked *asked, const struct question *question,
                        size_t index) {
    const struct progress *progress = planning->progress;
    struct ending ending;
    draft_ending(&ending, progress, asked, question, index);
    if (!spend(planning, asked, ending.length)) {
        return false;
    }
    int32_t *ids = ARENA_NEW(planning->decision->arena, int32_t, ending.length);
    uint32_t *last = ARENA_NEW(planning->decision->arena, uint32_t, 1);
    if (!ids || !last) {
        return FAIL_MEMORY(planning->error);
    }
    int32_t *place = ids;
    for (size_t i = 0; i < ending.part_count; i++) {
        place = row_put(place, ending.parts[i].ids, ending.parts[i].count);
    }
    const bool follows = progress->is_chained && planning->last_ending;
    struct segment *segment =
        add_segment(planning, follows ? planning->last_ending : asked->context->end, ids, ending.length);
    *last = segment->length - 1;
    segment->reads = last;
    segment->read_count = 1;
    segment->picks = &progress->decoder->picks[asked->question_prompt.first_output];
    segment->pick_count = (uint32_t)ending.label_count;
    planning->last_ending = segment;
    count_usage(planning, asked, segment);
    return true;
}

bool decoder_plan(struct decision *decision, struct error *error) {
    struct progress *progress = decision->progress;
    const struct request *request = decision->request;
    size_t ending_count = 0;
    for (size_t i = 0; i < request->question_count; i++) {
        ending_count += prompt_count(&progress->questions[i], &request->questions[i]);
        progress->questions[i].context->end = NULL;
    }
    decision->has_rounds = true;
    decision->plan = (struct plan){0};
    if (ending_count == 0) {
        return true;
    }
    struct planning planning = {.decision = decision, .progress = progress, .error = error};
    const size_t context_segments = (2 + pictured_segment_count(&progress->state_front)) * progress->context_count;
    planning.segments =
        ARENA_NEW(decision->arena, struct segment,
                  1 + pictured_segment_count(&progress->leading_images) + context_segments + ending_count);
    if (!planning.segments) {
        return FAIL_MEMORY(error);
    }
    const struct tokens *opening = &progress->decoder->opening;
    if (opening->count > 0) {
        add_segment(&planning, NULL, opening->ids, opening->count)->worth_keeping = true;
        planning.opening = planning.segments;
    }
    planning.opening = add_pictured(&planning, planning.opening, &progress->leading_images);
    for (size_t i = 0; i < request->question_count; i++) {
        const struct asked *asked = &progress->questions[i];
        for (size_t index = 0; index < prompt_count(asked, &request->questions[i]); index++) {
            if (!plan_context(&planning, asked) || !plan_ending(&planning, asked, &request->questions[i], index)) {
                return false;
            }
        }
    }
    decision->answers.input_tokens -= (ending_count - 1) * planning.common_length;
    decision->plan = (struct plan){planning.segments, planning.count};
    return true;
}
