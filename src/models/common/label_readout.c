#include "models/common/label_readout.h"

#include "base/numbers.h"
#include "models/common/image_text.h"
#include "models/common/softmax.h"

// A heading and the state, which one or more questions continue.
struct context {
    struct tokens heading;
    struct state_cut cut;      // of its first question. Another's differs only if both keep a prefix of the state
    size_t state_length;       // as much of the state as all of its questions keep
    const struct segment *end; // in the plan that is being made, or NULL
};

// A tournament goes from STAGE_GROUPS to STAGE_FINAL. Any other question has STAGE_ONLY.
enum stage { STAGE_ONLY, STAGE_GROUPS, STAGE_FINAL, STAGE_ANSWERED };

struct question_state {
    struct question_prompt prompt;
    struct tokens heading;
    struct context *context;
    struct state_cut cut;
    enum stage stage;
    size_t group_count;
    uint8_t winners[DECODER_MIN_LABELS];
    double yes_mass; // with is_per_option: the sum of the options' probabilities of "yes"
};

struct progress {
    const struct decoder *decoder;
    struct window window;
    bool is_chained;
    const struct layout *layout;
    // At most one of the two prefixes holds anything. Truncation never cuts them.
    struct image_prefix leading_images;
    struct image_prefix state_prefix; // up to the state's last image
    struct tokens state;              // the rest of the state
    struct turns turns;               // in that rest
    struct tokens after_state;        // as encoded after the whole state
    struct question_state *questions;
    struct context *contexts;
    size_t context_count;
};

static size_t image_length(const struct progress *progress) {
    return progress->leading_images.length + progress->state_prefix.length;
}

// Returns a group's first option, or the option count for group_count. Groups differ in size by one at most.
static size_t group_start(const struct question_state *item, const struct question *question, size_t group) {
    return group * question->option_count / item->group_count;
}

// Returns the number of prompts in the question's current stage.
static size_t prompt_count(const struct question_state *item, const struct question *question) {
    if (item->stage == STAGE_ONLY) {
        return item->prompt.is_per_option ? question->option_count : 1;
    }
    return item->stage == STAGE_GROUPS ? item->group_count : item->stage == STAGE_FINAL;
}

bool option_list_start(struct option_list *list, struct writer *writer, const struct question *question) {
    list->options = ARENA_NEW(writer->prompt.arena, struct tokens, question->option_count);
    writer->failed = writer->failed || !(list->options || FAIL_MEMORY(writer->prompt.error));
    return !writer->failed;
}

// ---- Tokens become a tree of segments: the opening and leading images, then each context, then the suffixes.

// A cached recurrent state is large, so only the first MARKED_CONTEXTS contexts are marked worth keeping. A context
// that adds no more than FEW_TOKENS to an image is not marked either.
enum { MARKED_CONTEXTS = 3, FEW_TOKENS = 64 };

struct planning {
    struct decision *decision;
    struct progress *progress;
    struct error *error;
    struct segment *segments;
    size_t count;
    const struct segment *opening; // its end, after any leading images; NULL if there is neither
    const struct segment *last_suffix;

    // These serve usage.input_tokens when the prompts' common prefix counts once.
    const struct segment *first_suffix;
    size_t common_length; // of the suffixes
    size_t suffix_count;
};

static struct segment *add_segment(struct planning *planning, const struct segment *parent, const int32_t *ids,
                                   size_t length) {
    struct segment *segment = &planning->segments[planning->count++];
    *segment = causal_segment(ids, length, parent);
    return segment;
}

static const struct segment *add_image_prefix(struct planning *planning, const struct segment *parent,
                                              const struct image_prefix *prefix) {
    struct segment *first = &planning->segments[planning->count];
    planning->count += image_segment_count(prefix);
    return image_write_segments(first, parent, prefix, planning->progress->layout);
}

// A final is not counted: it is shorter than its groups together, and a refusal then would waste their work.
static bool spend(struct planning *planning, const struct question_state *item, size_t tokens) {
    return item->stage == STAGE_FINAL || window_spend(&planning->progress->window, tokens, planning->error);
}

static bool plan_context(struct planning *planning, const struct question_state *item) {
    struct context *context = item->context;
    if (context->end) {
        return true;
    }
    const struct segment *parent = planning->opening;
    if (context->heading.count > 0) {
        parent = add_segment(planning, parent, context->heading.ids, context->heading.count);
    }
    const struct progress *progress = planning->progress;
    parent = add_image_prefix(planning, parent, &progress->state_prefix);
    struct tokens kept;
    if (!truncation_keep(&kept, progress->state, context->cut, planning->decision->arena)) {
        return FAIL_MEMORY(planning->error);
    }
    struct segment *state = add_segment(planning, parent, kept.ids, context->state_length);
    state->worth_keeping = context < progress->contexts + MARKED_CONTEXTS &&
                           (image_length(progress) == 0 || context->state_length > FEW_TOKENS);
    context->end = state;
    return spend(planning, item, context->heading.count + progress->state_prefix.length + context->state_length);
}

enum { MAX_PARTS = 3 * DECODER_MAX_LABELS + 4 };

struct part {
    const int32_t *ids;
    size_t count;
};

// The parts of a suffix, before they are joined.
struct suffix {
    struct part parts[MAX_PARTS];
    size_t part_count;
    size_t length;
    size_t label_count;
};

static void add_part(struct suffix *suffix, const int32_t *ids, size_t count) {
    suffix->parts[suffix->part_count++] = (struct part){ids, count};
    suffix->length += count;
}

static void list_options(struct suffix *suffix, const struct decoder *decoder, const struct question_state *item,
                         const struct question *question, size_t group) {
    const struct option_list *list = &item->prompt.list;
    const bool is_final = item->stage == STAGE_FINAL;
    const size_t start = group_start(item, question, group);
    suffix->label_count = is_final ? item->group_count : group_start(item, question, group + 1) - start;
    add_part(suffix, list->before.ids, list->before.count);
    for (size_t i = 0; i < suffix->label_count; i++) {
        const struct tokens *lead = i == 0 ? &list->first_lead : &list->lead;
        const struct tokens *option = &list->options[is_final ? item->winners[i] : start + i];
        add_part(suffix, lead->ids, lead->count);
        add_part(suffix, &decoder->outputs[decoder->first_label + i], 1);
        add_part(suffix, option->ids, option->count);
    }
    add_part(suffix, list->after.ids, list->after.count);
}

static void gather_suffix(struct suffix *suffix, const struct progress *progress, const struct question_state *item,
                          const struct question *question, size_t index) {
    suffix->part_count = 0;
    suffix->length = 0;
    const size_t shared = item->context->state_length;
    add_part(suffix, progress->state.ids + shared, item->cut.length - shared);
    // The state's last characters may have joined what follows it.
    const struct tokens *after_state = item->cut.loses_end ? &progress->decoder->after_state : &progress->after_state;
    add_part(suffix, after_state->ids, after_state->count);
    if (item->prompt.list.options) {
        list_options(suffix, progress->decoder, item, question, index);
    } else {
        add_part(suffix, item->prompt.suffixes[index].ids, item->prompt.suffixes[index].count);
        suffix->label_count = item->prompt.is_per_option ? 2 : question->option_count;
    }
}

static void count_usage(struct planning *planning, const struct question_state *item, const struct segment *suffix) {
    const struct progress *progress = planning->progress;
    const bool is_first = planning->suffix_count++ == 0;
    const bool shares = progress->is_chained || (progress->decoder->style->counts_shared_once &&
                                                 image_length(progress) == 0 && progress->context_count == 1);
    size_t *total = &planning->decision->answers.input_tokens;
    *total += suffix->length;
    if (is_first || !shares) {
        *total += progress->decoder->opening.count + image_length(progress) + item->context->heading.count +
                  item->context->state_length;
    }
    if (is_first) {
        planning->first_suffix = suffix;
        planning->common_length = shares && !progress->is_chained ? suffix->length : 0;
    }
    const size_t most = min_size(planning->common_length, suffix->length);
    size_t common = 0;
    while (common < most && suffix->ids[common] == planning->first_suffix->ids[common]) {
        common++;
    }
    planning->common_length = common;
}

static bool plan_suffix(struct planning *planning, const struct question_state *item, const struct question *question,
                        size_t index) {
    const struct progress *progress = planning->progress;
    struct suffix suffix;
    gather_suffix(&suffix, progress, item, question, index);
    if (!spend(planning, item, suffix.length)) {
        return false;
    }
    int32_t *ids = ARENA_NEW(planning->decision->arena, int32_t, suffix.length);
    uint32_t *last = ARENA_NEW(planning->decision->arena, uint32_t, 1);
    if (!ids || !last) {
        return FAIL_MEMORY(planning->error);
    }
    int32_t *place = ids;
    for (size_t i = 0; i < suffix.part_count; i++) {
        place = copy_ids(place, suffix.parts[i].ids, suffix.parts[i].count);
    }
    const bool follows = progress->is_chained && planning->last_suffix;
    struct segment *segment =
        add_segment(planning, follows ? planning->last_suffix : item->context->end, ids, suffix.length);
    *last = segment->length - 1;
    segment->reads = last;
    segment->read_count = 1;
    segment->picks = &progress->decoder->picks[item->prompt.first_output];
    segment->pick_count = (uint32_t)suffix.label_count;
    planning->last_suffix = segment;
    count_usage(planning, item, segment);
    return true;
}

// Plans the current stage of every question, and counts its tokens.
static bool plan_stage(struct decision *decision, struct error *error) {
    struct progress *progress = decision->progress;
    const struct request *request = decision->request;
    size_t suffix_count = 0;
    for (size_t i = 0; i < request->question_count; i++) {
        suffix_count += prompt_count(&progress->questions[i], &request->questions[i]);
        progress->questions[i].context->end = NULL;
    }
    decision->has_rounds = true;
    decision->plan = (struct plan){0};
    if (suffix_count == 0) {
        return true;
    }
    struct planning planning = {.decision = decision, .progress = progress, .error = error};
    const size_t context_segments = (2 + image_segment_count(&progress->state_prefix)) * progress->context_count;
    planning.segments = ARENA_NEW(decision->arena, struct segment,
                                  1 + image_segment_count(&progress->leading_images) + context_segments + suffix_count);
    if (!planning.segments) {
        return FAIL_MEMORY(error);
    }
    const struct tokens *opening = &progress->decoder->opening;
    if (opening->count > 0) {
        add_segment(&planning, NULL, opening->ids, opening->count)->worth_keeping = true;
        planning.opening = planning.segments;
    }
    planning.opening = add_image_prefix(&planning, planning.opening, &progress->leading_images);
    for (size_t i = 0; i < request->question_count; i++) {
        const struct question_state *item = &progress->questions[i];
        for (size_t index = 0; index < prompt_count(item, &request->questions[i]); index++) {
            if (!plan_context(&planning, item) || !plan_suffix(&planning, item, &request->questions[i], index)) {
                return false;
            }
        }
    }
    decision->answers.input_tokens -= (suffix_count - 1) * planning.common_length;
    decision->plan = (struct plan){planning.segments, planning.count};
    return true;
}

// ---- A request becomes tokens. Every prompt that it could need is checked against the window before the first runs.

// find_context searches only this many, which is enough for headings that depend on the question's kind. The engine's
// prefix tree finds any other repeats.
enum { CONTEXTS_SEARCHED = 8 };

static bool place_images(struct image_placement *placement, const struct decision *decision, struct error *error) {
    struct progress *progress = decision->progress;
    const struct request *request = decision->request;
    const struct decoder_style *style = progress->decoder->style;
    *placement = (struct image_placement){.text = request, .order.count = request->image_count};
    if (request->image_count == 0) {
        return true;
    }
    placement->text = image_text_numbered(request, decision->arena);
    return (!style->place_images || style->place_images(placement, decision, error)) &&
           (placement->text || FAIL_MEMORY(error)) &&
           (placement->is_in_state ||
            image_prefix_make(&progress->leading_images, decision, progress->layout, placement->order, error));
}

static bool encode_state(const struct decision *decision, const struct image_placement *placement,
                         struct writer *writer) {
    struct progress *progress = decision->progress;
    writer->has_image_spots = placement->is_in_state;
    if (!writer_encode_state(&progress->state, &progress->turns, writer)) {
        return false;
    }
    if (placement->is_in_state && !image_prefix_take(&progress->state_prefix, &progress->state, decision,
                                                     progress->layout, placement->order, writer->prompt.error)) {
        return false;
    }
    const size_t front = progress->state_prefix.id_count;
    progress->turns.start = max_size(progress->turns.start, front) - front;
    progress->turns.end = max_size(progress->turns.end, front) - front;
    progress->after_state = tokens_take_end(&progress->state, progress->decoder->after_state.count);
    return true;
}

// Returns whether the cut keeps only the state's first tokens.
static bool is_prefix(struct state_cut cut) {
    return cut.head == cut.resume || cut.head == cut.length;
}

static struct context *find_context(struct progress *progress, struct tokens heading, struct state_cut cut) {
    for (size_t i = 0; i < min_size(progress->context_count, CONTEXTS_SEARCHED); i++) {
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

static size_t list_overhead(const struct option_list *list, size_t count) {
    return list->before.count + list->first_lead.count + (count - 1) * list->lead.count + count + list->after.count;
}

// Returns the most tokens that may follow the state: in a group, or in a final of each group's longest option.
static size_t longest_suffix(const struct question_state *item, const struct question *question) {
    const struct question_prompt *prompt = &item->prompt;
    size_t longest = 0;
    if (!prompt->list.options) {
        for (size_t i = 0; i < prompt_count(item, question); i++) {
            longest = max_size(longest, prompt->suffixes[i].count);
        }
        return longest;
    }
    size_t final = list_overhead(&prompt->list, item->group_count);
    for (size_t group = 0; group < item->group_count; group++) {
        const size_t start = group_start(item, question, group);
        const size_t end = group_start(item, question, group + 1);
        size_t length = list_overhead(&prompt->list, end - start);
        size_t longest_option = 0;
        for (size_t i = start; i < end; i++) {
            length += prompt->list.options[i].count;
            longest_option = max_size(longest_option, prompt->list.options[i].count);
        }
        longest = max_size(longest, length);
        final += longest_option;
    }
    return max_size(longest, final);
}

static bool write_question(struct question_state *item, struct progress *progress, struct writer *writer,
                           const struct question *question) {
    const struct decoder *decoder = progress->decoder;
    item->heading = writer_encode_heading(writer, question);
    item->prompt.first_output = decoder->first_label;
    item->prompt.temperature = 1;
    decoder->style->write_question(&item->prompt, writer, question);
    item->group_count = divide_up(question->option_count, decoder->label_count);
    item->stage = item->group_count > 1 ? STAGE_GROUPS : STAGE_ONLY;
    return !writer->failed;
}

// Cuts the state, if the user asked for that, to leave room for `others` tokens.
static void keep_state(struct decision *decision, size_t question, size_t others) {
    struct progress *progress = decision->progress;
    const struct window *window = &progress->window;
    struct question_state *item = &progress->questions[question];
    // A window that the user has narrowed does not set room aside.
    const struct decoder_style *style = progress->decoder->style;
    const size_t set_aside = window->truncate && window->max_len >= style->max_len ? style->question_room : 0;
    item->cut = truncation_fit(window, progress->state.count, progress->turns, max_size(others, set_aside));
    item->context = find_context(progress, item->heading, item->cut);
    item->context->state_length = min_size(item->context->state_length, item->cut.length);
    truncation_report(&decision->answers.items[question], item->cut);
}

static bool write_questions(struct decision *decision, struct writer *writer) {
    struct progress *progress = decision->progress;
    const struct request *request = writer->request;
    const size_t frame =
        progress->decoder->opening.count + image_length(progress) + progress->decoder->after_state.count;
    size_t others = frame;
    progress->window.image_tokens = image_length(progress);
    for (size_t i = 0; i < request->question_count; i++) {
        const struct question *question = &request->questions[i];
        struct question_state *item = &progress->questions[i];
        if (!write_question(item, progress, writer, question)) {
            return false;
        }
        others = (progress->is_chained ? others : frame) + item->heading.count;
        others += longest_suffix(item, question);
        const bool at_least = progress->state.stopped_early || others > window_counted(&progress->window);
        const struct sequence_size need = {progress->state.count, others, at_least};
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
    struct question_state *questions = ARENA_NEW(decision->arena, struct question_state, request->question_count);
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
    struct image_placement placement;
    if (!place_images(&placement, decision, error)) {
        return false;
    }
    struct writer writer = writer_start(decision, decoder, error);
    writer.request = placement.text;
    writer.window = progress->window;
    writer.is_chained = is_chained;
    const bool ok = encode_state(decision, &placement, &writer) && write_questions(decision, &writer);
    bytes_free(&writer.prompt.text);
    return ok && plan_stage(decision, error);
}

bool label_readout_prepare(struct decision *decision, const struct layout *layout, struct error *error) {
    return prepare(decision, layout, false, error);
}

bool label_readout_prepare_chained(struct decision *decision, const struct layout *layout, struct error *error) {
    return prepare(decision, layout, true, error);
}

// ---- Logits become probabilities. Each read_ function returns the next question's logits.

// Gives each option its share of the probabilities of "yes". Logarithms keep them from all underflowing.
static const float *read_per_option(double *values, const float *logits, struct question_state *item, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const double against = ((double)logits[2 * i] - logits[2 * i + 1]) / item->prompt.temperature;
        values[i] = -softplus(against);
        item->yes_mass += exp(values[i]);
    }
    softmax(values, count, 1);
    return logits + 2 * count;
}

static const float *read_labels(double *values, const float *logits, const double *biases,
                                const struct question_state *item, size_t count) {
    for (size_t i = 0; i < count; i++) {
        values[item->prompt.says_yes_first ? count - 1 - i : i] = logits[i] + biases[i];
    }
    softmax(values, count, item->prompt.temperature);
    return logits + count;
}

// Sets `values` to each option's logit less that of its group's winner, which is the first maximum.
static const float *read_groups(double *values, const float *logits, const double *biases, struct question_state *item,
                                const struct question *question) {
    for (size_t group = 0; group < item->group_count; group++) {
        const size_t start = group_start(item, question, group);
        const size_t end = group_start(item, question, group + 1);
        size_t winner = start;
        for (size_t i = start; i < end; i++) {
            values[i] = logits[i] + biases[i - start];
            winner = values[i] > values[winner] ? i : winner;
        }
        const double best = values[winner];
        for (size_t i = start; i < end; i++) {
            values[i] -= best;
        }
        item->winners[group] = (uint8_t)winner;
    }
    return logits + question->option_count;
}

// The winners keep their odds in the final, and every other option its odds against its winner.
static const float *read_final(double *values, const float *logits, const double *biases,
                               const struct question_state *item, const struct question *question) {
    for (size_t group = 0; group < item->group_count; group++) {
        for (size_t i = group_start(item, question, group); i < group_start(item, question, group + 1); i++) {
            values[i] += logits[group] + biases[group];
        }
    }
    softmax(values, question->option_count, item->prompt.temperature);
    return logits + item->group_count;
}

bool label_readout_finish(struct decision *decision, const struct layout *layout, const float *readouts,
                          struct error *error) {
    const struct decoder *decoder = layout->details;
    const struct progress *progress = decision->progress;
    for (size_t i = 0; i < decision->request->question_count; i++) {
        const struct question *question = &decision->request->questions[i];
        struct question_state *item = &progress->questions[i];
        const double *biases = &decoder->biases[item->prompt.first_output];
        double *values = decision->answers.items[i].probabilities;
        if (item->stage == STAGE_GROUPS) {
            readouts = read_groups(values, readouts, biases, item, question);
        } else if (item->stage == STAGE_FINAL) {
            readouts = read_final(values, readouts, biases, item, question);
        } else if (item->stage == STAGE_ONLY) {
            readouts = item->prompt.is_per_option ? read_per_option(values, readouts, item, question->option_count)
                                                  : read_labels(values, readouts, biases, item, question->option_count);
        }
        item->stage = item->stage == STAGE_GROUPS ? STAGE_FINAL : STAGE_ANSWERED;
    }
    return plan_stage(decision, error);
}

double label_readout_yes_mass(const struct decision *decision, size_t question) {
    const struct question_state *item = &((const struct progress *)decision->progress)->questions[question];
    return item->prompt.is_per_option ? item->yes_mass : NAN;
}
