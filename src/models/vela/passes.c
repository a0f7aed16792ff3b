// What a pass may hold, and the writing of its segments.
#include "models/vela/vela.h"

#include "base/numbers.h"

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

// Down to `least` tokens at most.
static size_t cut(struct vela_pass *pass, size_t *excess, const struct vela_run *run, enum role role, size_t least) {
    struct slice *slice = &pass->slices[role];
    const size_t count = min_size(*excess, max_size(slice->count, least) - least);
    const struct turns turns = {0, max_size(run->state.parts[role].turns.end, slice->first) - slice->first};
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
        !window_check(&whole, question, (struct row_need){state, others, false}, run->prompt.error)) {
        return false;
    }
    return FAIL(run->prompt.error, ERROR_TOO_MANY_TOKENS,
                "Question \"%.*s\" and those that share its row take %zu tokens, which leaves too few of max_len, %zu, "
                "for the state's %zu even with --truncate. Send fewer or shorter questions, or a shorter state.",
                STR_SHOWN(question->id), others, run->window.max_len, state);
}

struct slice vela_words_of(const struct vela_run *run, const struct vela_pass *pass) {
    const enum role role = pass->span->target.first;
    const struct words *words = &run->state.parts[role].words;
    const size_t first = words_from_token(words, pass->slices[role].first);
    return (struct slice){first, words_from_token(words, pass->slices[role].first + pass->slices[role].count) - first};
}

static void note_dropped(struct vela_run *run, const struct asked *asked, const struct vela_pass *pass) {
    truncation_report(
        &run->decision->answers.items[asked - run->questions],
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
        // A window that was cut leaves words unread, and they take room too.
        run->word_labels += (covered - pass.span->word_count) * pass.span->question->option_count;
        pass.span->word_count = covered;
        note_dropped(run, pass.span, &pass);
    }
    run->passes[run->pass_count++] = pass;
    return run->word_labels <= VELA_MAX_WORD_LABELS ||
           FAIL(error, ERROR_TOO_MANY_TOKENS,
                "The span questions' words times their labels come to more than %d, the limit for one request. Send "
                "the state in pieces, or fewer labels at a time.",
                VELA_MAX_WORD_LABELS);
}

bool vela_start_segment(struct draft *draft, struct vela_run *run, size_t length, size_t reads, size_t picks) {
    struct error *error = run->prompt.error;
    if (!window_spend(&run->window, length, error)) {
        return false;
    }
    run->pieces += picks;
    if (run->pieces > VELA_MAX_PIECES) {
        return FAIL(error, ERROR_TOO_MANY_TOKENS,
                    "The request's words, options and labels need more than %d vectors from the model, the limit for "
                    "one request. Send the state in pieces, or fewer questions at a time.",
                    VELA_MAX_PIECES);
    }
    struct arena *arena = run->decision->arena;
    const bool is_causal = run->vela->form == &vela_decoder;
    *draft = (struct draft){
        .segment = &run->segments[run->decision->plan.segment_count++],
        .ids = ARENA_NEW(arena, int32_t, length),
        .reads = is_causal ? ARENA_NEW(arena, uint32_t, reads) : NULL,
        .ranges = is_causal ? NULL : ARENA_NEW(arena, struct read_range, reads),
        .picks = ARENA_NEW(arena, struct pick, picks),
    };
    *draft->segment = (struct segment){
        .ids = draft->ids, .causal = is_causal, .reads = draft->reads, .ranges = draft->ranges, .picks = draft->picks};
    return (draft->ids && (draft->reads || draft->ranges) && draft->picks) || FAIL_MEMORY(error);
}

void draft_add_ids(struct draft *draft, const int32_t *ids, size_t count) {
    row_put(draft->ids + draft->segment->length, ids, count);
    draft->segment->length += (uint32_t)count;
}

uint32_t draft_add_read(struct draft *draft, size_t first, size_t count) {
    struct segment *segment = draft->segment;
    if (draft->reads) {
        draft->reads[segment->read_count] = (uint32_t)first;
        return segment->read_count++;
    }
    draft->ranges[segment->range_count] = (struct read_range){(uint32_t)first, (uint32_t)count};
    return segment->range_count++;
}

void draft_add_picks(struct draft *draft, uint32_t read, uint32_t first_piece, size_t count) {
    for (uint32_t i = 0; i < count; i++) {
        draft->picks[draft->segment->pick_count++] = (struct pick){read, first_piece + i};
    }
}

// Words that share a token share its pieces.
void draft_add_words(struct draft *draft, const struct vela_run *run, const struct vela_pass *pass, size_t start,
                     uint32_t first_piece, size_t count) {
    const enum role role = pass->span->target.first;
    const struct slice held = vela_words_of(run, pass);
    const struct word *words = run->state.parts[role].words.items + held.first;
    for (size_t i = 0; i < held.count; i++) {
        if (i == 0 || words[i].token != words[i - 1].token) {
            const size_t position = start + words[i].token - pass->slices[role].first;
            draft_add_picks(draft, draft_add_read(draft, position, 1), first_piece, count);
        }
    }
}
