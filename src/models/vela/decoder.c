// The decoder's tree: the state's parts are a prefix, and each question is a block that continues it. A span's block
// repeats its target after the labels, so that each word is read knowing them.
#include "models/vela/decoder_head.h"

#include "base/numbers.h"
#include "models/common/files.h"
#include "json/print.h"

#define BROAD_FILE "broad_head.safetensors"

// The authors' budget was written for the encoder, and still counts its markers.
enum { BUDGET_FRAME = 3, LEAST_BUDGET = 64 };

struct decoder {
    struct decoder_head head;
    size_t longest_repeat; // a longer span target is read in windows
    size_t window;
    size_t stride;
    struct tokens context;
    struct tokens opens[ROLE_COUNT];
    struct tokens close;
    struct tokens text;
    struct tokens span_end;
};

static bool encode_frames(struct decoder *decoder, const struct layout *layout, struct settings *settings) {
    const struct {
        struct tokens *tokens;
        const char *text;
    } frames[] = {
        {&decoder->context, "Context:\n"},
        {&decoder->opens[ROLE_USER], "<segment role=\"user\">\n"},
        {&decoder->opens[ROLE_CONTEXT], "<segment role=\"context\">\n"},
        {&decoder->opens[ROLE_ANSWER], "<segment role=\"answer\">\n"},
        {&decoder->close, "\n</segment>\n"},
        {&decoder->text, "\n\nText:\n"},
        {&decoder->span_end, "\n\nMark every span of the target text that carries one of the labels.\nSpans:"},
    };
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(frames); i++) {
        ok = files_encode(frames[i].tokens, layout, frames[i].text, settings);
    }
    return ok;
}

static bool open_decoder(struct vela *vela, struct layout *layout, struct source *source, struct settings_scope config,
                         struct layout_options options) {
    struct settings *settings = config.settings;
    struct decoder *decoder = vela->own = ARENA_NEW(settings->arena, struct decoder, 1);
    bool *has_broad = &vela->calibration.has_broad_head;
    if (!(decoder || FAIL_MEMORY(settings->error)) ||
        (*has_broad && !source_has(has_broad, source, BROAD_FILE, settings->error))) {
        return false;
    }
    layout->imports[0] = (struct tensor_import){.file = *has_broad ? BROAD_FILE : NULL, .from = "", .to = ""};
    settings_record(settings, "span heads", BROAD_FILE, "%s", *has_broad ? "router, broad" : "router");
    struct net_spec *net = &layout->net;
    net->backbone = BACKBONE_QWEN35;
    qwen35_config_read(&net->qwen35, settings_child(config, "backbone_config"));
    decoder_head_open(&decoder->head, net, config, *has_broad);
    const struct settings_scope spans = settings_child(config, "span_layout");
    decoder->longest_repeat = settings_size(spans, "hybrid_rmax", 2048, 1, PATH_MAX_TOKENS);
    decoder->window = settings_size(spans, "window", 1800, 1, decoder->longest_repeat);
    decoder->stride = settings_size(spans, "stride", 1536, 1, decoder->window);
    const size_t max_len = settings_size(config, "max_length", 16384, 1, PATH_MAX_TOKENS);
    const bool ok =
        !settings->failed && window_open_decoder(&vela->window, options, net->qwen35.max_positions, config, max_len) &&
        files_open_tokenizer(layout, source, "tokenizer.json", (struct tokenizer_options){.tags_are_control = true},
                             net->qwen35.vocabulary_size, settings->error);
    net->max_path = vela->window.max_len;
    return ok && encode_frames(decoder, layout, settings);
}

static bool read_head(struct vela *vela, const struct weights *weights, struct arena *arena, struct error *error) {
    struct decoder *decoder = vela->own;
    return decoder_head_read_weights(&decoder->head, weights, arena, error);
}

static bool has_abstain(const struct question *question) {
    return question->kind == QUESTION_CHOICE || question->kind == QUESTION_NOUL;
}

static bool add_option(struct vela_run *run, const char *tag, struct str name, struct str description) {
    struct bytes *text = &run->prompt.text;
    bytes_printf(text, "\n<%s>\n{\"description\":", tag);
    json_print_string(text, description);
    bytes_append(text, STR(",\"key\":"));
    json_print_string(text, name);
    bytes_printf(text, "}\n</%s>", tag);
    return vela_add_text(run);
}

static bool add_heading(struct vela_run *run, const struct asked *asked) {
    const struct question *question = asked->question;
    struct bytes *text = &run->prompt.text;
    bytes_printf(text,
                 "\n\nTask type: %s\nTarget: ", has_abstain(question) ? "choice" : question_kind_name(question->kind));
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (asked->target.has[role]) {
            bytes_printf(text, "%s%s", role > asked->target.first ? ", " : "", role_names[role]);
        }
    }
    bytes_append(text, STR("\nQuestion:\n"));
    append_text_of(text, question->instructions);
    bytes_append(text, question->kind == QUESTION_SPAN ? STR("\nLabels:") : STR("\nOptions:"));
    return vela_add_text(run);
}

// A span's block stops after its labels: the rest differs from pass to pass.
static bool write_block(struct vela_run *run, struct asked *asked) {
    const struct question *question = asked->question;
    const bool is_span = question->kind == QUESTION_SPAN;
    // The router's head knows this label by one name and one description.
    const bool is_renamed = is_span && !asked->is_broad && asks_for_unsupported(question) &&
                            !str_is(question->options[0].name, "unsupported");
    bool ok = add_heading(run, asked);
    asked->option_starts[0] = (uint32_t)run->id_count;
    struct bytes description = {0};
    for (size_t i = 0; ok && i < question->option_count; i++) {
        bytes_clear(&description);
        const struct str name = vela_option(&description, question, i);
        run->prompt.text.failed |= description.failed;
        ok = is_renamed ? add_option(run, "label", STR("unsupported"), run->vela->calibration.unsupported_description)
                        : add_option(run, is_span ? "label" : "option", name, bytes_str(&description));
        asked->option_starts[i + 1] = (uint32_t)run->id_count;
    }
    bytes_free(&description);
    if (!ok || is_span) {
        return ok;
    }
    if (has_abstain(question) && !add_option(run, "option", STR("[ABS]"), STR("None of the shown options applies."))) {
        return false;
    }
    bytes_printf(&run->prompt.text, "\n\nSelect %s supported by the context and instructions.\nDecision:",
                 question->kind == QUESTION_SET ? "every option" : "the single option best");
    return vela_add_text(run);
}

// The prefix, less the parts' own tokens.
static size_t prefix_frame(const struct vela_run *run) {
    const struct decoder *decoder = run->vela->own;
    size_t length = decoder->context.count;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        length += run->state.parts[role].is_present ? decoder->opens[role].count + decoder->close.count : 0;
    }
    return length;
}

static size_t repeat_frame(const struct decoder *decoder, const struct asked *span) {
    return decoder->text.count + decoder->opens[span->target.first].count + decoder->close.count;
}

static size_t span_block_length(const struct decoder *decoder, const struct vela_pass *pass) {
    const struct asked *span = pass->span;
    return span->block.count + repeat_frame(decoder, span) + pass->slices[span->target.first].count +
           decoder->span_end.count;
}

// The authors' budget holds all of a row's blocks at once. Returns whether the row then fits.
static bool fit_as_trained(struct vela_pass *pass, const struct vela_run *run) {
    const struct decoder *decoder = run->vela->own;
    const size_t max_len = run->window.max_len;
    size_t cost = BUDGET_FRAME + vela_part_count(run);
    for (size_t i = 0; pass->has_plain && i < run->plain_count; i++) {
        const struct question *question = run->plain[i]->question;
        cost += run->plain[i]->block.count + 1 + question->option_count + has_abstain(question);
    }
    size_t overhead = prefix_frame(run);
    const struct asked *span = pass->span;
    if (span) {
        const size_t target = pass->slices[span->target.first].count;
        cost += span->block.count - span->option_starts[0] + span->question->option_count;
        overhead += span->option_starts[0] + decoder->span_end.count;
        if (target <= decoder->longest_repeat) {
            overhead += repeat_frame(decoder, span);
            overhead += min_size(target, (max_size(max_len, overhead) - overhead) / 2);
        }
    }
    size_t excess;
    vela_fit(pass, &excess, run, cost, max_size(max_len, overhead + LEAST_BUDGET) - overhead);
    return excess == 0;
}

// Blocks are branches, so only the longest has to fit beside the state.
static bool add_checked(struct vela_run *run, struct vela_pass pass, bool is_fitted) {
    struct vela_pass longest = {.dropped = vela_state_length(&pass) + pass.dropped, .span = pass.span};
    size_t length = pass.span ? span_block_length(run->vela->own, &pass) : 0;
    for (size_t i = 0; pass.has_plain && i < run->plain_count; i++) {
        longest.span = run->plain[i]->block.count > length ? run->plain[i] : longest.span;
        length = max_size(length, run->plain[i]->block.count);
    }
    length += prefix_frame(run);
    return is_fitted && length + vela_state_length(&pass) <= run->window.max_len
               ? vela_add_pass(run, pass)
               : vela_refuse_length(run, &longest, length);
}

// Windows start and end at words where they can.
static bool add_windows(struct vela_run *run, struct vela_pass row) {
    const struct decoder *decoder = run->vela->own;
    const enum role role = row.span->target.first;
    const struct words *words = &run->state.parts[role].words;
    const size_t length = row.slices[role].count;
    for (size_t first = words->count ? words->items[0].token : 0, end = 0; end < length;) {
        end = min_size(first + decoder->window, length);
        const size_t inside = words_from_token(words, end);
        if (end < length && inside > 0 && words->items[inside - 1].token > first) {
            end = words->items[inside - 1].token;
        }
        struct vela_pass window = row;
        window.has_plain = false;
        window.is_window = true;
        window.slices[role] = (struct slice){first, end - first};
        const bool is_fitted = !run->window.truncate || fit_as_trained(&window, run);
        if (!add_checked(run, window, is_fitted)) {
            return false;
        }
        const size_t next = words_from_token(words, first + decoder->stride);
        first = next < words->count ? min_size(words->items[next].token, end) : end;
    }
    return true;
}

static bool add_passes(struct vela_run *run, struct vela_pass row) {
    const struct decoder *decoder = run->vela->own;
    struct asked *span = row.span;
    const bool is_windowed = span && row.slices[span->target.first].count > decoder->longest_repeat;
    struct vela_pass whole = row;
    // A row that is only counted loses nothing by a cut.
    const bool is_cut = run->window.truncate || (is_windowed && !row.has_plain);
    const bool is_fitted = !is_cut || fit_as_trained(&whole, run);
    if (!is_windowed) {
        return add_checked(run, whole, is_fitted);
    }
    // The authors' usage counts the span's block in the whole row too, though only the windows are read.
    run->decision->answers.input_tokens += span->block.count + decoder->span_end.count +
                                           (row.has_plain ? 0 : prefix_frame(run) + vela_state_length(&whole));
    whole.span = NULL;
    return (!row.has_plain || add_checked(run, whole, is_fitted)) && add_windows(run, row);
}

static void add_tokens(struct draft *draft, struct tokens tokens) {
    draft_add_ids(draft, tokens.ids, tokens.count);
}

// Returns where the part's own tokens start.
static size_t add_part(struct draft *draft, const struct vela_run *run, const struct vela_pass *pass, enum role role) {
    const struct decoder *decoder = run->vela->own;
    add_tokens(draft, decoder->opens[role]);
    const size_t start = draft->segment->length;
    draft_add_ids(draft, run->state.parts[role].tokens.ids + pass->slices[role].first, pass->slices[role].count);
    add_tokens(draft, decoder->close);
    return start;
}

static bool add_question(struct vela_run *run, const struct asked *asked, const struct segment *prefix) {
    const size_t reads = asked->question->option_count + 1;
    struct draft draft;
    if (!vela_start_segment(&draft, run, asked->block.count, reads, reads * PAIR_PIECES)) {
        return false;
    }
    draft.segment->parent = prefix;
    add_tokens(&draft, asked->block);
    for (size_t i = 1; i < reads; i++) {
        draft_add_picks(&draft, draft_add_read(&draft, asked->option_starts[i] - 1, 1), PIECE_CANDIDATE, PAIR_PIECES);
    }
    draft_add_picks(&draft, draft_add_read(&draft, asked->block.count - 1, 1), PIECE_QUERY, PAIR_PIECES);
    return true;
}

static bool add_span(struct vela_run *run, const struct vela_pass *pass, const struct segment *prefix) {
    const struct decoder *decoder = run->vela->own;
    const struct asked *span = pass->span;
    const size_t label_tokens = span->block.count - span->option_starts[0];
    const size_t words = vela_words_of(run, pass).count;
    struct draft draft;
    if (!vela_start_segment(&draft, run, span_block_length(decoder, pass), label_tokens + words,
                            label_tokens * decoder->head.row_pieces + words * PAIR_PIECES)) {
        return false;
    }
    draft.segment->parent = prefix;
    add_tokens(&draft, span->block);
    for (size_t token = span->option_starts[0]; token < span->block.count; token++) {
        draft_add_picks(&draft, draft_add_read(&draft, token, 1), decoder->head.first_row_piece,
                        decoder->head.row_pieces);
    }
    add_tokens(&draft, decoder->text);
    const size_t start = add_part(&draft, run, pass, span->target.first);
    draft_add_words(&draft, run, pass, start, PIECE_WORD + (span->is_broad ? PAIR_PIECES : 0), PAIR_PIECES);
    add_tokens(&draft, decoder->span_end);
    return true;
}

static bool add_segments(struct vela_run *run, const struct vela_pass *pass) {
    const struct decoder *decoder = run->vela->own;
    struct draft prefix;
    if (!vela_start_segment(&prefix, run, prefix_frame(run) + vela_state_length(pass), 0, 0)) {
        return false;
    }
    prefix.segment->worth_keeping = !pass->is_window;
    add_tokens(&prefix, decoder->context);
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (run->state.parts[role].is_present) {
            add_part(&prefix, run, pass, role);
        }
    }
    bool ok = true;
    for (size_t i = 0; ok && pass->has_plain && i < run->plain_count; i++) {
        ok = add_question(run, run->plain[i], prefix.segment);
    }
    return ok && (!pass->span || add_span(run, pass, prefix.segment));
}

static const float *read_pass(struct vela_run *run, const struct vela_pass *pass, const float *readouts) {
    const struct decoder *decoder = run->vela->own;
    for (size_t i = 0; pass->has_plain && i < run->plain_count; i++) {
        readouts = decoder_head_read_question(run->plain[i], &decoder->head, readouts);
    }
    return pass->span ? decoder_head_read_span(run, pass, &decoder->head, readouts) : readouts;
}

const struct vela_form vela_decoder = {open_decoder, read_head, write_block, add_passes, add_segments, read_pass};
