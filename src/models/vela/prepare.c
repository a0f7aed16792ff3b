// Turns a request into the state's parts and the questions' blocks of tokens, then into passes, then into segments.
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "models/vela/vela.h"

// ---- Fitting a pass into the window, and building its segments

size_t vela_state_length(const struct vela_pass *pass) {
    return pass->slices[ROLE_USER].count + pass->slices[ROLE_CONTEXT].count + pass->slices[ROLE_ANSWER].count;
}

size_t vela_part_count(const struct vela_run *run) {
    const struct state_part *parts = run->state.parts;
    return (size_t)parts[ROLE_USER].is_present + parts[ROLE_CONTEXT].is_present + parts[ROLE_ANSWER].is_present;
}

static bool is_read(const struct vela_run *run, const struct vela_pass *pass, enum role role) {
    bool found = pass->span && pass->span->target.has[role];
    for (size_t i = 0; !found && pass->has_plain && i < run->plain_count; i++) {
        found = run->plain[i]->target.has[role];
    }
    return found;
}

// Cuts up to `excess` tokens from a part, leaving at least `least`. Returns how many were cut.
static size_t cut(struct vela_pass *pass, size_t *excess, const struct vela_run *run, enum role role, size_t least) {
    struct slice *slice = &pass->slices[role];
    const size_t count = min_size(*excess, max_size(slice->count, least) - least);
    const struct turns turns = {.end = max_size(run->state.parts[role].turns.end, slice->first) - slice->first};
    const struct state_cut made = truncation_cut(slice->count, turns, slice->count - count);
    *slice = (struct slice){slice->first + made.resume, made.length};
    pass->dropped += count;
    pass->loses_start |= made.loses_start;
    pass->loses_end |= made.loses_end;
    *excess -= count;
    return count;
}

bool vela_fit(struct vela_pass *pass, size_t *excess, const struct vela_run *run, size_t fixed, size_t limit) {
    *excess = max_size(fixed + vela_state_length(pass), limit) - limit;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (run->state.parts[role].is_present && !is_read(run, pass, role)) {
            cut(pass, excess, run, role, 1);
            break;
        }
    }
    size_t read_cut = 0;
    // Old turns go before another part is cut, down to half of the room. A span's own part may yet be read in windows.
    for (enum role role = 0; !pass->span && role < ROLE_COUNT; role++) {
        if (run->state.parts[role].turns.end > 0 && is_read(run, pass, role)) {
            read_cut += cut(pass, excess, run, role, (max_size(limit, fixed) - fixed) / 2 + 1);
        }
    }
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        read_cut += is_read(run, pass, role) ? cut(pass, excess, run, role, 1) : 0;
    }
    return read_cut > 0;
}

bool vela_refuse_length(const struct vela_run *run, const struct vela_pass *pass, size_t others) {
    const struct question *question = pass->has_plain ? run->plain[0]->question : pass->span->question;
    const size_t state = vela_state_length(pass) + pass->dropped;
    struct window whole = run->window;
    whole.truncate = false;
    if (!run->window.truncate &&
        !window_check(&whole, question, (struct sequence_size){state, others, false}, run->prompt.error)) {
        return false;
    }
    return FAIL(run->prompt.error, ERROR_TOO_MANY_TOKENS,
                "Question \"%.*s\" and those that share its row take %zu tokens, which leaves too few of max_len, %zu, "
                "for the state's %zu even with %s. Send fewer or shorter questions, or a shorter state.",
                STR_SHOWN(question->id), others, run->window.max_len, state, option_name("truncate"));
}

struct slice vela_words_of(const struct vela_run *run, const struct vela_pass *pass) {
    const enum role role = pass->span->target.first;
    const struct words *words = &run->state.parts[role].words;
    const size_t first = words_from_token(words, pass->slices[role].first);
    return (struct slice){first, words_from_token(words, pass->slices[role].first + pass->slices[role].count) - first};
}

static void note_dropped(struct vela_run *run, const struct vela_question *item, const struct vela_pass *pass) {
    truncation_report(
        &run->decision->answers.items[item - run->questions],
        (struct state_cut){.dropped = pass->dropped, .loses_start = pass->loses_start, .loses_end = pass->loses_end});
}

bool vela_add_pass(struct vela_run *run, struct vela_pass pass) {
    struct error *error = run->prompt.error;
    if (pass.is_window && ++run->window_count > VELA_MAX_WINDOWS) {
        return FAIL(error, ERROR_TOO_MANY_TOKENS,
                    "The request needs more than %d windows, the limit for one request. Send the state in pieces, or "
                    "fewer questions at a time.",
                    VELA_MAX_WINDOWS);
    }
    for (size_t i = 0; pass.has_plain && i < run->plain_count; i++) {
        note_dropped(run, run->plain[i], &pass);
    }
    if (pass.span) {
        const size_t all = run->state.parts[pass.span->target.first].words.count;
        const struct slice held = vela_words_of(run, &pass);
        const size_t covered = pass.is_window ? all : held.first + held.count;
        // A truncated window leaves words unread, and those still count towards the limit.
        run->decision->word_labels += (covered - pass.span->word_count) * pass.span->question->option_count;
        pass.span->word_count = covered;
        note_dropped(run, pass.span, &pass);
    }
    run->passes[run->pass_count++] = pass;
    return run->decision->word_labels <= REQUEST_MAX_WORD_LABELS ||
           FAIL(error, ERROR_TOO_MANY_TOKENS,
                "The span questions' words times their labels come to more than %d, the limit for one request. Send "
                "the state in pieces, or fewer labels at a time.",
                REQUEST_MAX_WORD_LABELS);
}

bool vela_start_segment(struct segment_builder *out, struct vela_run *run, size_t length, size_t reads, size_t picks) {
    struct error *error = run->prompt.error;
    if (!window_spend(&run->window, length, error)) {
        return false;
    }
    run->pieces += picks;
    if (run->pieces > REQUEST_MAX_PIECES) {
        return FAIL(error, ERROR_TOO_MANY_TOKENS,
                    "The request's words, options and labels need more than %d vectors from the model, the limit for "
                    "one request. Send the state in pieces, or fewer questions at a time.",
                    REQUEST_MAX_PIECES);
    }
    struct arena *arena = run->decision->arena;
    const bool is_causal = run->vela->ops == &vela_decoder;
    *out = (struct segment_builder){
        .segment = &run->segments[run->decision->plan.segment_count++],
        .ids = ARENA_NEW(arena, int32_t, length),
        .reads = is_causal ? ARENA_NEW(arena, uint32_t, reads) : NULL,
        .ranges = is_causal ? NULL : ARENA_NEW(arena, struct read_range, reads),
        .picks = ARENA_NEW(arena, struct pick, picks),
    };
    *out->segment = (struct segment){
        .ids = out->ids, .causal = is_causal, .reads = out->reads, .ranges = out->ranges, .picks = out->picks};
    return (out->ids && (out->reads || out->ranges) && out->picks) || FAIL_MEMORY(error);
}

void segment_add_ids(struct segment_builder *out, const int32_t *ids, size_t count) {
    copy_ids(out->ids + out->segment->length, ids, count);
    out->segment->length += (uint32_t)count;
}

uint32_t segment_add_read(struct segment_builder *out, size_t first, size_t count) {
    struct segment *segment = out->segment;
    if (out->reads) {
        out->reads[segment->read_count] = (uint32_t)first;
        return segment->read_count++;
    }
    out->ranges[segment->range_count] = (struct read_range){(uint32_t)first, (uint32_t)count};
    return segment->range_count++;
}

void segment_add_picks(struct segment_builder *out, uint32_t read, uint32_t first_piece, size_t count) {
    for (uint32_t i = 0; i < count; i++) {
        out->picks[out->segment->pick_count++] = (struct pick){read, first_piece + i};
    }
}

// Words that share a token share its pieces.
void segment_add_words(struct segment_builder *out, const struct vela_run *run, const struct vela_pass *pass,
                       size_t start, uint32_t first_piece, size_t count) {
    const enum role role = pass->span->target.first;
    const struct slice held = vela_words_of(run, pass);
    const struct word *words = run->state.parts[role].words.items + held.first;
    for (size_t i = 0; i < held.count; i++) {
        if (i == 0 || words[i].token != words[i - 1].token) {
            const size_t position = start + words[i].token - pass->slices[role].first;
            segment_add_picks(out, segment_add_read(out, position, 1), first_piece, count);
        }
    }
}

// ---- From the request to passes

struct str vela_option(struct bytes *description, const struct question *question, size_t index) {
    const struct question_option *option = &question->options[index];
    if (question->kind == QUESTION_NOUL && !option->description) {
        bytes_append(description, index ? STR("Yes. The statement or question is satisfied.")
                                        : STR("No. The statement or question is not satisfied."));
    }
    append_text_of(description, option->description);
    if (question->kind == QUESTION_SCORE) { // a level's text is its name
        const struct str level = bytes_str(description);
        description->size = 0;
        return level;
    }
    return question->kind != QUESTION_NOUL ? option->name : index ? STR("yes") : STR("no");
}

bool vela_add_ids(struct vela_run *run, const int32_t *ids, size_t count) {
    if (!window_spend(&run->window, count, run->prompt.error)) {
        return false;
    }
    if (run->id_count + count > run->id_capacity) {
        run->id_capacity = 2 * (run->id_count + count);
        int32_t *larger = realloc(run->ids, run->id_capacity * sizeof *larger);
        if (!larger) {
            return FAIL_MEMORY(run->prompt.error);
        }
        run->ids = larger;
    }
    if (count > 0) {
        copy_ids(run->ids + run->id_count, ids, count);
    }
    run->id_count += count;
    return true;
}

bool vela_add_text(struct vela_run *run) {
    struct tokens tokens;
    return prompt_encode(&tokens, &run->prompt, window_counted(&run->window)) &&
           vela_add_ids(run, tokens.ids, tokens.count);
}

static bool read_threshold(struct vela_question *item, struct error *error) {
    const struct question *question = item->question;
    const struct json *value = question_has_labels(question) ? json_get_set(question->fields, "threshold") : NULL;
    item->threshold = NAN;
    if (value && !(json_number(&item->threshold, value) && item->threshold >= 0 && item->threshold <= 1)) {
        error_set(error, ERROR_INVALID, "threshold must be a number from 0 to 1");
        return question_blame(question, "threshold", error);
    }
    return true;
}

static bool choose_head(struct vela_question *item, const struct vela_calibration *calibration, struct error *error) {
    const struct json *head = json_get_set(item->question->fields, "head");
    item->is_broad = head ? str_is(json_string(head), "broad")
                          : calibration->has_broad_head && !suits_router_head(calibration, item->question);
    if (head && (item->is_broad ? !calibration->has_broad_head : !str_is(json_string(head), "router"))) {
        error_set(error, ERROR_INVALID, "head must be \"router\"%s",
                  calibration->has_broad_head ? " or \"broad\"" : ": this model has no other span head");
        error->code = "literal_error";
        return question_blame(item->question, "head", error);
    }
    return true;
}

static bool read_questions(struct vela_run *run, struct error *error) {
    const struct request *request = run->decision->request;
    for (size_t i = 0; i < request->question_count; i++) {
        struct vela_question *item = &run->questions[i];
        item->question = &request->questions[i];
        const bool is_span = item->question->kind == QUESTION_SPAN;
        if (!state_find_target(&item->target, &run->state, item->question, error) || !read_threshold(item, error) ||
            (is_span && !choose_head(item, &run->vela->calibration, error))) {
            return false;
        }
        if (!is_span) {
            run->plain[run->plain_count++] = item;
        }
    }
    return true;
}

static bool encode_part(struct vela_run *run, enum role role, struct error *error) {
    struct state_part *part = &run->state.parts[role];
    struct encode_options options = {.enough = REQUEST_MAX_TOKENS};
    for (size_t i = 0; i < run->decision->request->question_count; i++) {
        options.ranges |= run->questions[i].question->kind == QUESTION_SPAN && run->questions[i].target.has[role];
    }
    struct arena *arena = run->decision->arena;
    if (!tokenizer_encode(&part->tokens, run->vela->vocabulary.tokenizer, part->text, options, arena, error)) {
        return false;
    }
    if (part->tokens.stopped_early) {
        return FAIL(error, ERROR_TOO_MANY_TOKENS,
                    "The state has more than %d tokens, the limit for one request. Send it in pieces.",
                    REQUEST_MAX_TOKENS);
    }
    if (part->turns_end > 0 && run->window.truncate) {
        const struct str rest = {part->text.data + part->turns_end, part->text.size - part->turns_end};
        struct tokens after;
        if (!tokenizer_encode(&after, run->vela->vocabulary.tokenizer, rest, (struct encode_options){0}, arena,
                              error)) {
            return false;
        }
        part->turns.end = part->tokens.count - min_size(after.count, part->tokens.count);
    }
    return !options.ranges || words_find(&part->words, part->text, part->tokens, arena) || FAIL_MEMORY(error);
}

static bool write_block(struct vela_run *run, struct vela_question *item, struct error *error) {
    struct arena *arena = run->decision->arena;
    item->option_starts = ARENA_NEW(arena, uint32_t, item->question->option_count + 1);
    run->id_count = 0;
    if (!(item->option_starts || FAIL_MEMORY(error)) || !run->vela->ops->write_block(run, item)) {
        return false;
    }
    item->block = (struct tokens){.ids = ARENA_NEW(arena, int32_t, run->id_count), .count = run->id_count};
    if (!item->block.ids) {
        return FAIL_MEMORY(error);
    }
    copy_ids(item->block.ids, run->ids, run->id_count);
    return true;
}

// The first pass has all plain questions and the first span question. Each further span question has its own pass.
static bool add_all_passes(struct vela_run *run) {
    struct vela_pass uncut = {.has_plain = run->plain_count > 0};
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        uncut.slices[role].count = run->state.parts[role].tokens.count;
    }
    for (size_t i = 0; i < run->decision->request->question_count; i++) {
        if (run->questions[i].question->kind == QUESTION_SPAN) {
            uncut.span = &run->questions[i];
            if (!run->vela->ops->add_passes(run, uncut)) {
                return false;
            }
            uncut.has_plain = false;
        }
    }
    return uncut.span || run->vela->ops->add_passes(run, uncut);
}

static bool lay_out(struct vela_run *run, struct error *error) {
    struct decision *decision = run->decision;
    const size_t count = decision->request->question_count;
    struct window *window = &run->window;
    bool ok = window_follow_request(window, decision->request, error) &&
              state_read(&run->state, decision->request->state, decision->arena, error) && read_questions(run, error);
    for (enum role role = 0; ok && role < ROLE_COUNT; role++) {
        ok = encode_part(run, role, error);
    }
    for (size_t i = 0; ok && i < count; i++) {
        ok = write_block(run, &run->questions[i], error);
    }
    if (!ok || !add_all_passes(run)) {
        return false;
    }
    window->spent = 0; // the blocks are counted again, in each segment that has them
    run->segments = ARENA_NEW(decision->arena, struct segment, 2 * run->pass_count + run->plain_count);
    decision->plan = (struct plan){run->segments, 0};
    ok = run->segments || FAIL_MEMORY(error);
    for (size_t i = 0; ok && i < run->pass_count; i++) {
        ok = run->vela->ops->add_segments(run, &run->passes[i]);
    }
    decision->answers.input_tokens += window->spent;
    return ok;
}

bool vela_prepare(struct decision *decision, const struct layout *layout, struct error *error) {
    const struct vela *vela = layout->details;
    struct arena *arena = decision->arena;
    const size_t count = decision->request->question_count;
    struct vela_run *run = ARENA_NEW(arena, struct vela_run, 1);
    if (!run) {
        return FAIL_MEMORY(error);
    }
    *run = (struct vela_run){
        .vela = vela,
        .decision = decision,
        .prompt = {.vocabulary = &vela->vocabulary, .arena = arena, .error = error},
        .window = vela->window,
        .questions = ARENA_NEW(arena, struct vela_question, count),
        .plain = ARENA_NEW(arena, struct vela_question *, count),
        .passes = ARENA_NEW(arena, struct vela_pass, count + VELA_MAX_WINDOWS),
    };
    decision->progress = run;
    const bool ok = run->questions && run->plain && run->passes ? lay_out(run, error) : FAIL_MEMORY(error);
    bytes_free(&run->prompt.text);
    free(run->ids);
    return ok;
}
