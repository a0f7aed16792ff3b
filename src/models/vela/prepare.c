// A request becomes parts and blocks of tokens, then passes, then segments.
#include "models/vela/vela.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"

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
        row_put(run->ids + run->id_count, ids, count);
    }
    run->id_count += count;
    return true;
}

bool vela_add_text(struct vela_run *run) {
    struct tokens tokens;
    return prompt_encode(&tokens, &run->prompt, window_counted(&run->window)) &&
           vela_add_ids(run, tokens.ids, tokens.count);
}

static bool read_threshold(struct asked *asked, struct error *error) {
    const struct question *question = asked->question;
    const struct json *value = question_has_labels(question) ? json_get_set(question->fields, "threshold") : NULL;
    asked->threshold = NAN;
    if (value && !(json_number(&asked->threshold, value) && asked->threshold >= 0 && asked->threshold <= 1)) {
        error_set(error, ERROR_INVALID, "threshold must be a number from 0 to 1");
        return question_blame(question, "threshold", error);
    }
    return true;
}

static bool choose_head(struct asked *asked, const struct vela_calibration *calibration, struct error *error) {
    const struct json *head = json_get_set(asked->question->fields, "head");
    asked->is_broad = head ? str_is(json_string(head), "broad")
                           : calibration->has_broad_head && !suits_router_head(calibration, asked->question);
    if (head && (asked->is_broad ? !calibration->has_broad_head : !str_is(json_string(head), "router"))) {
        error_set(error, ERROR_INVALID, "head must be \"router\"%s",
                  calibration->has_broad_head ? " or \"broad\"" : ": this model has no other span head");
        error->code = "literal_error";
        return question_blame(asked->question, "head", error);
    }
    return true;
}

static bool read_questions(struct vela_run *run, struct error *error) {
    const struct request *request = run->decision->request;
    for (size_t i = 0; i < request->question_count; i++) {
        struct asked *asked = &run->questions[i];
        asked->question = &request->questions[i];
        const bool is_span = asked->question->kind == QUESTION_SPAN;
        if (!state_find_target(&asked->target, &run->state, asked->question, error) || !read_threshold(asked, error) ||
            (is_span && !choose_head(asked, &run->vela->calibration, error))) {
            return false;
        }
        if (!is_span) {
            run->plain[run->plain_count++] = asked;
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

static bool write_block(struct vela_run *run, struct asked *asked, struct error *error) {
    struct arena *arena = run->decision->arena;
    asked->option_starts = ARENA_NEW(arena, uint32_t, asked->question->option_count + 1);
    run->id_count = 0;
    if (!(asked->option_starts || FAIL_MEMORY(error)) || !run->vela->form->write_block(run, asked)) {
        return false;
    }
    asked->block = (struct tokens){.ids = ARENA_NEW(arena, int32_t, run->id_count), .count = run->id_count};
    if (!asked->block.ids) {
        return FAIL_MEMORY(error);
    }
    row_put(asked->block.ids, run->ids, run->id_count);
    return true;
}

// The first row has every question that is no span, and the first span. Each further span has a row of its own.
static bool add_rows(struct vela_run *run) {
    struct vela_pass row = {.has_plain = run->plain_count > 0};
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        row.slices[role].count = run->state.parts[role].tokens.count;
    }
    for (size_t i = 0; i < run->decision->request->question_count; i++) {
        if (run->questions[i].question->kind == QUESTION_SPAN) {
            row.span = &run->questions[i];
            if (!run->vela->form->add_passes(run, row)) {
                return false;
            }
            row.has_plain = false;
        }
    }
    return row.span || run->vela->form->add_passes(run, row);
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
    if (!ok || !add_rows(run)) {
        return false;
    }
    window->spent = 0; // the blocks are counted again, in each segment that has them
    run->segments = ARENA_NEW(decision->arena, struct segment, 2 * run->pass_count + run->plain_count);
    decision->plan = (struct plan){run->segments, 0};
    ok = run->segments || FAIL_MEMORY(error);
    for (size_t i = 0; ok && i < run->pass_count; i++) {
        ok = run->vela->form->add_segments(run, &run->passes[i]);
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
        .questions = ARENA_NEW(arena, struct asked, count),
        .plain = ARENA_NEW(arena, struct asked *, count),
        .passes = ARENA_NEW(arena, struct vela_pass, count + VELA_MAX_WINDOWS),
    };
    decision->progress = run;
    const bool ok = run->questions && run->plain && run->passes ? lay_out(run, error) : FAIL_MEMORY(error);
    bytes_free(&run->prompt.text);
    free(run->ids);
    return ok;
}
