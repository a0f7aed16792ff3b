#include "models/common/candidate_readout.h"

#include <math.h>

#include "base/numbers.h"
#include "models/common/image_text.h"
#include "models/common/softmax.h"
#include "models/common/vectors.h"

struct tokens branch_encode(struct branch_builder *builder) {
    const struct tokens tokens = writer_encode(&builder->writer);
    if (tokens.count > 0) {
        bytes_append(&builder->ids, (struct str){(const char *)tokens.ids, tokens.count * sizeof *tokens.ids});
    }
    return tokens;
}

void branch_pick(struct branch_builder *builder, size_t back, uint32_t table_row) {
    const uint32_t position = (uint32_t)(builder->ids.size / sizeof(int32_t) - 1 - back);
    const struct pick pick = {(uint32_t)(builder->reads.size / sizeof position), table_row};
    bytes_append(&builder->reads, (struct str){(const char *)&position, sizeof position});
    bytes_append(&builder->picks, (struct str){(const char *)&pick, sizeof pick});
}

// Moves the array into the request's arena.
static const void *keep_array(uint32_t *count, struct bytes *array, size_t item_size, struct writer *writer) {
    void *copy = array->failed ? NULL : arena_alloc(writer->prompt.arena, array->size / item_size, item_size);
    writer->failed = writer->failed || !(copy || FAIL_MEMORY(writer->prompt.error));
    *count = (uint32_t)(array->size / item_size);
    if (copy) {
        memcpy(copy, bytes_str(array).data, array->size);
    }
    bytes_clear(array);
    return copy;
}

void branch_end(struct branch_builder *builder) {
    struct segment *segment = builder->next++;
    *segment = causal_segment(NULL, 0, builder->parent);
    segment->ids = keep_array(&segment->length, &builder->ids, sizeof *segment->ids, &builder->writer);
    segment->reads = keep_array(&segment->read_count, &builder->reads, sizeof *segment->reads, &builder->writer);
    segment->picks = keep_array(&segment->pick_count, &builder->picks, sizeof *segment->picks, &builder->writer);
}

void branch_end_stem(struct branch_builder *builder) {
    branch_end(builder);
    builder->parent = builder->next - 1;
}

// Each question starts with these segments. They are empty if it shares an earlier question's.
enum { LEAD_HEADING, LEAD_STATE, LEAD_AFTER_STATE, LEAD_COUNT };

enum { MARKED_HEADINGS = 3 }; // only so many are worth keeping, since a cached recurrent state is large

struct tree {
    struct decision *decision;
    const struct candidate_style *style;
    struct branch_builder builder;
    const struct segment *opening; // its end, after any images
    size_t opening_length;
    struct tokens state;
    struct turns turns;
    struct tokens after_state;         // as encoded after the whole state
    const struct segment *whole_state; // its end, once a question with no heading has laid it out
    const struct segment **branches;   // each question's first
};

static bool encode_state(struct tree *tree) {
    struct writer *writer = &tree->builder.writer;
    if (!writer_encode_state(&tree->state, &tree->turns, writer)) {
        return false;
    }
    tree->after_state = tokens_take_end(&tree->state, writer->decoder->after_state.count);
    return true;
}

static struct segment segment_of(struct tokens tokens, const struct segment *parent) {
    return causal_segment(tokens.ids, tokens.count, parent);
}

// Fills a question's leading segments, and returns how many tokens they hold.
static size_t fill_lead(struct segment *lead, struct tree *tree, size_t question, struct tokens heading,
                        struct tokens state, bool loses_end) {
    const bool is_shared = state.count == tree->state.count && heading.count == 0;
    struct tokens after_state = loses_end ? tree->builder.writer.decoder->after_state : tree->after_state;
    const struct segment *parent = tree->opening;
    if (is_shared && tree->whole_state) {
        state.count = after_state.count = 0;
        parent = tree->whole_state;
    } else if (is_shared) {
        tree->whole_state = &lead[LEAD_AFTER_STATE];
    }
    lead[LEAD_HEADING] = segment_of(heading, parent);
    lead[LEAD_STATE] = segment_of(state, &lead[LEAD_HEADING]);
    lead[LEAD_AFTER_STATE] = segment_of(after_state, &lead[LEAD_STATE]);
    lead[LEAD_HEADING].worth_keeping = heading.count > 0 && question < MARKED_HEADINGS;
    lead[LEAD_STATE].worth_keeping = is_shared && state.count > 0;
    return heading.count + state.count + after_state.count;
}

static bool add_question(struct tree *tree, size_t index, struct error *error) {
    struct branch_builder *builder = &tree->builder;
    struct writer *writer = &builder->writer;
    const struct question *question = &writer->request->questions[index];
    const struct decoder_style *common = &tree->style->common;
    if (tree->style->takes_only_choices && question->kind != QUESTION_CHOICE) {
        error_set(error, ERROR_INVALID, "This model answers only \"choice\" questions, not \"%s\"",
                  question_kind_name(question->kind));
        return question_blame_kind(question, error);
    }
    const struct tokens heading = writer_encode_heading(writer, question);
    struct segment *lead = builder->next;
    builder->next += LEAD_COUNT;
    builder->parent = &lead[LEAD_AFTER_STATE];
    tree->style->write_branches(builder, question);
    if (writer->failed) {
        return false;
    }
    const struct segment *first = tree->branches[index] = builder->parent + 1;
    const size_t stem = first > lead + LEAD_COUNT ? builder->parent->length : 0;
    size_t longest = 0;
    size_t total = 0;
    for (const struct segment *branch = first; branch < builder->next; branch++) {
        longest = max_size(longest, branch->length);
        total += branch->length;
    }
    const size_t shared = tree->opening_length + heading.count + writer->decoder->after_state.count + stem;
    const bool at_least = tree->state.stopped_early || shared + longest > window_counted(&writer->window);
    if (!window_check(&writer->window, question, (struct sequence_size){tree->state.count, shared + longest, at_least},
                      error)) {
        return false;
    }
    const struct state_cut cut = truncation_fit(&writer->window, tree->state.count, tree->turns, shared + longest);
    struct tokens kept;
    if (!truncation_keep(&kept, tree->state, cut, tree->decision->arena)) {
        return FAIL_MEMORY(error);
    }
    const size_t laid = fill_lead(lead, tree, index, heading, kept, cut.loses_end);
    struct answers *answers = &tree->decision->answers;
    truncation_report(&answers->items[index], cut);
    answers->input_tokens +=
        total + (common->counts_shared_once ? laid + stem : (size_t)(builder->next - first) * (shared + kept.count));
    return window_spend(&writer->window, laid - heading.count, error);
}

static bool build_tree(struct tree *tree, const struct layout *layout, struct error *error) {
    struct decision *decision = tree->decision;
    const struct request *request = decision->request;
    struct writer *writer = &tree->builder.writer;
    struct image_prefix images = {0};
    if (!window_follow_request(&writer->window, request, error) ||
        (request->image_count > 0 &&
         !image_prefix_make(&images, decision, layout, (struct image_order){NULL, request->image_count}, error))) {
        return false;
    }
    size_t count = 1 + image_segment_count(&images);
    for (size_t i = 0; i < request->question_count; i++) {
        count += LEAD_COUNT + 1 + request->questions[i].option_count;
    }
    struct segment *segments = ARENA_NEW(decision->arena, struct segment, count);
    decision->progress = tree->branches = ARENA_NEW(decision->arena, const struct segment *, request->question_count);
    writer->request = request->image_count > 0 ? image_text_numbered(request, decision->arena) : request;
    if (!segments || !tree->branches || !writer->request) {
        return FAIL_MEMORY(error);
    }
    segments[0] = segment_of(writer->decoder->opening, NULL);
    tree->opening = image_write_segments(segments + 1, segments, &images, layout);
    tree->opening_length = segments[0].length + images.length;
    tree->builder.next = segments + 1 + image_segment_count(&images);
    writer->window.image_tokens = images.length;
    decision->answers.input_tokens = tree->style->common.counts_shared_once ? tree->opening_length : 0;
    bool ok = encode_state(tree);
    for (size_t i = 0; ok && i < request->question_count; i++) {
        ok = add_question(tree, i, error);
    }
    decision->plan = (struct plan){segments, (size_t)(tree->builder.next - segments)};
    return ok;
}

bool candidates_prepare(struct decision *decision, const struct layout *layout, struct error *error) {
    const struct decoder *decoder = layout->details;
    struct tree tree = {
        .decision = decision,
        .style = ((const struct candidate_model *)decoder->own)->style,
        .builder.writer = writer_start(decision, decoder, error),
    };
    const bool ok = build_tree(&tree, layout, error);
    bytes_free(&tree.builder.writer.prompt.text);
    bytes_free(&tree.builder.ids);
    bytes_free(&tree.builder.reads);
    bytes_free(&tree.builder.picks);
    return ok;
}

struct candidate_model *candidates_open(struct layout *layout, struct source *source,
                                        const struct candidate_style *style, struct layout_options options,
                                        struct settings *settings) {
    static const char *const unused[] = {"lm_head.", NULL};
    struct decoder *decoder = decoder_open(layout, source, &style->common, options, settings);
    struct candidate_model *model = decoder ? ARENA_NEW(settings->arena, struct candidate_model, 1) : NULL;
    if (!decoder || !(model || FAIL_MEMORY(settings->error))) {
        return NULL;
    }
    *model = (struct candidate_model){.style = style, .temperature = 1};
    decoder->own = model;
    layout->net.unused = unused;
    return model;
}

void pointer_declare(struct layout *layout, struct candidate_model *model, struct head_linear key,
                     struct head_linear query) {
    layout->net.head = (struct head_spec){.projections = {{.outputs = {key, query}}}, .projection_count = 1};
    model->pointer_width = key.width;
}

const float *pointer_read_logits(double *logits, const float *readouts, const struct decoder *decoder,
                                 const struct question *question, const struct segment *branches) {
    const size_t width = ((const struct candidate_model *)decoder->own)->pointer_width;
    for (const double *end = logits + question->option_count; logits < end; branches++) {
        const float *query = readouts + (size_t)(branches->pick_count - 1) * PIECE_VALUES;
        for (; readouts < query; readouts += PIECE_VALUES) {
            *logits++ = vector_dot(readouts, query, width) / sqrt((double)width);
        }
        readouts += PIECE_VALUES;
    }
    return readouts;
}

bool candidates_finish(struct decision *decision, const struct layout *layout, const float *readouts,
                       struct error *error) {
    (void)error;
    const struct decoder *decoder = layout->details;
    const struct candidate_model *model = decoder->own;
    const struct segment *const *branches = decision->progress;
    for (size_t i = 0; i < decision->request->question_count; i++) {
        const struct question *question = &decision->request->questions[i];
        double *values = decision->answers.items[i].probabilities;
        readouts = model->style->read_logits(values, readouts, decoder, question, branches[i]);
        softmax(values, question->option_count, model->temperature);
    }
    return true;
}
