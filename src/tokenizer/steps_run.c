// Runs steps depth first: a piece goes all the way to the sink before the next is cut, so no list of pieces is kept.
#include "tokenizer/nfc.h"
#include "tokenizer/steps.h"

struct run {
    const struct steps *steps;
    piece_sink *sink;
    void *context;
    struct step_memory *memory;
    struct error *error;
};

static bool run_from(const struct run *run, size_t index, struct piece piece);

static bool replace(const struct run *run, const struct step *step, struct rewriter *rewriter) {
    const struct str text = rewriter->source.text;
    struct match match = {0, 0};
    while (pattern_find(&match, &step->pattern, text, match.end, &run->memory->matcher, run->error)) {
        if (match.start == text.size) {
            return true;
        }
        rewriter_drop(rewriter, match.start, match.end);
        rewriter_put(rewriter, step->text, match.end - 1);
    }
    return false;
}

static void prepend(const struct step *step, struct rewriter *rewriter) {
    const struct piece piece = rewriter->source;
    const bool present =
        piece.text.size >= step->text.size && memcmp(piece.text.data, step->text.data, step->text.size) == 0;
    if (!(step->unless_present && present) && !(step->only_at_start && piece_origin(piece, 0, 1).start > 0)) {
        rewriter_put(rewriter, step->text, 0);
    }
}

static bool rewrite(struct piece *piece, const struct run *run, size_t index) {
    const struct step *step = &run->steps->items[index];
    struct rewriter *rewriter = &run->memory->rewriters[index];
    rewriter->tracks_origins = run->memory->tracks_origins;
    rewriter_begin(rewriter, *piece);
    bool ok = true;
    if (step->kind == STEP_NFC) {
        ok = nfc_rewrite(rewriter) || FAIL_MEMORY(run->error);
    } else if (step->kind == STEP_REPLACE) {
        ok = replace(run, step, rewriter);
    } else {
        prepend(step, rewriter);
    }
    return ok && rewriter_finish(piece, rewriter, run->error);
}

static bool joins(enum split_behavior behavior, bool previous_is_match, bool is_match) {
    return (behavior == SPLIT_WITH_PREVIOUS && is_match && !previous_is_match) ||
           (behavior == SPLIT_WITH_NEXT && previous_is_match && !is_match) ||
           (behavior == SPLIT_CONTIGUOUS && previous_is_match == is_match);
}

// Walks the matches and the gaps between them, and cuts wherever two neighbours do not join.
static bool split(const struct run *run, size_t index, struct piece piece) {
    const struct step *step = &run->steps->items[index];
    struct match match = {0, 0};
    size_t start = 0;
    bool previous_is_match = false;
    for (size_t at = 0; at < piece.text.size;) {
        if (at == match.end &&
            !pattern_find(&match, &step->pattern, piece.text, at, &run->memory->matcher, run->error)) {
            return false;
        }
        const bool is_match = (at == match.start) != step->invert;
        if (!joins(step->behavior, previous_is_match, is_match)) {
            if (!run_from(run, index + 1, piece_slice(piece, start, at))) {
                return false;
            }
            start = at;
        }
        at = at == match.start ? match.end : match.start;
        start = is_match && step->behavior == SPLIT_REMOVED ? at : start;
        previous_is_match = is_match;
    }
    return run_from(run, index + 1, piece_slice(piece, start, piece.text.size));
}

// The commonest split, as the last step.
static bool scan_words(const struct run *run, word_scanner *scanner, struct piece piece) {
    for (size_t at = 0; at < piece.text.size;) {
        const size_t end = scanner(piece.text, at);
        if (!run->sink(run->context, piece_slice(piece, at, end))) {
            return false;
        }
        at = end;
    }
    return true;
}

static bool run_from(const struct run *run, size_t index, struct piece piece) {
    for (; piece.text.size && index < run->steps->count; index++) {
        const struct step *step = &run->steps->items[index];
        if (step->kind == STEP_SPLIT) {
            const bool plain =
                step->pattern.scanner && step->behavior == SPLIT_ISOLATED && index + 1 == run->steps->count;
            return plain ? scan_words(run, step->pattern.scanner, piece) : split(run, index, piece);
        }
        if (!rewrite(&piece, run, index)) {
            return false;
        }
    }
    return piece.text.size == 0 || run->sink(run->context, piece);
}

bool steps_run(const struct steps *steps, struct piece piece, piece_sink *sink, void *context,
               struct step_memory *memory, struct error *error) {
    return run_from(&(struct run){steps, sink, context, memory, error}, 0, piece);
}

void step_memory_free(struct step_memory *memory, const struct steps *steps) {
    matcher_free(&memory->matcher);
    for (size_t i = 0; i < steps->count; i++) {
        rewriter_free(&memory->rewriters[i]);
    }
}
