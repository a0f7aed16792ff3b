// Vela 2.0. One form is an encoder that reads all questions in one sequence, and the other a decoder that reads each as
// a branch of the state. They share the request, the windows' bookkeeping and the answers.
#pragma once

#include "models/common/prompt.h"
#include "models/common/window.h"
#include "models/vela/calibration.h"
#include "models/vela/state.h"

// In one request. A piece takes a kilobyte, and a word and a label together take a small MLP on the host.
enum { VELA_MAX_WINDOWS = 128, VELA_MAX_PIECES = 1 << 18, VELA_MAX_WORD_LABELS = 1 << 22 };

// One question.
struct asked {
    const struct question *question;
    struct target target;
    double threshold; // its own, or NaN
    bool is_broad;    // a decoder's second span head reads it

    // Its text and its options' as tokens. Option i is [option_starts[i], option_starts[i + 1]).
    struct tokens block;
    uint32_t *option_starts;

    // Sums over the passes, or a set's maxima. A span has [words, labels] of them, and a count for each word.
    double *logits;
    uint8_t *pass_counts;
    size_t word_count; // that its answer covers
};

// A run of one part's tokens.
struct slice {
    size_t first;
    size_t count;
};

// One sequence, or one tree: some of each part, the questions that are no spans or none of them, and at most one span.
struct vela_pass {
    struct slice slices[ROLE_COUNT];
    bool has_plain;
    struct asked *span;
    bool is_window;
    size_t dropped;   // tokens that vela_fit cut
    bool loses_start; // these two as in struct state_cut
    bool loses_end;
};

// A request on its way.
struct vela_run {
    const struct vela *vela;
    struct decision *decision;
    struct prompt prompt;
    struct window window;
    struct state state;
    struct asked *questions;
    struct asked **plain; // those that are no spans
    size_t plain_count;

    struct vela_pass *passes;
    size_t pass_count;
    size_t window_count;
    size_t word_labels;
    size_t pieces;
    struct segment *segments;

    int32_t *ids; // of the block that is being written
    size_t id_count;
    size_t id_capacity;
};

// A segment that is being written.
struct draft {
    struct segment *segment;
    int32_t *ids;
    uint32_t *reads; // or
    struct read_range *ranges;
    struct pick *picks;
};

// Faults go to run->prompt.error.
struct vela_form {
    bool (*open)(struct vela *vela, struct layout *layout, struct source *source, struct settings_scope config,
                 struct layout_options options);
    bool (*read_weights)(struct vela *vela, const struct weights *weights, struct arena *arena, struct error *error);

    // Adds the question's ids to the run's, and sets its option_starts.
    bool (*write_block)(struct vela_run *run, struct asked *asked);
    // `row` holds each part whole. Adds it, cut, or adds its windows.
    bool (*add_passes)(struct vela_run *run, struct vela_pass row);
    bool (*add_segments)(struct vela_run *run, const struct vela_pass *pass);
    // Returns the readouts after the pass's own, or NULL when out of memory.
    const float *(*read_pass)(struct vela_run *run, const struct vela_pass *pass, const float *readouts);
};

extern const struct vela_form vela_encoder, vela_decoder;

// The layout's details.
struct vela {
    const struct vela_form *form;
    void *own; // the form's
    struct vocabulary vocabulary;
    struct window window;
    struct vela_calibration calibration;
};

// prepare.c

bool vela_prepare(struct decision *decision, const struct layout *layout, struct error *error);

// An option's name as the model saw it in training. Its description is written to `description`, which must be empty,
// and the name may borrow from there.
struct str vela_option(struct bytes *description, const struct question *question, size_t index);

// These add to the block that is being written: ids, or the prompt's text encoded.
bool vela_add_ids(struct vela_run *run, const int32_t *ids, size_t count);
bool vela_add_text(struct vela_run *run);

// passes.c

// The authors' rule, which keeps the start of each part, except that a conversation keeps its newest turns.
// `fixed` is the cost of all but the parts. Returns whether a part that the pass's questions read was cut, and sets
// `excess` to what still does not fit.
bool vela_fit(struct vela_pass *pass, size_t *excess, const struct vela_run *run, size_t fixed, size_t limit);

// The tokens of the pass's slices, and how many parts there are.
size_t vela_state_length(const struct vela_pass *pass);
size_t vela_part_count(const struct vela_run *run);

// For a pass that needs `others` tokens beside its state and is too long. Returns false.
bool vela_refuse_length(const struct vela_run *run, const struct vela_pass *pass, size_t others);

bool vela_add_pass(struct vela_run *run, struct vela_pass pass);

// The words of the pass's span question whose first tokens it holds.
struct slice vela_words_of(const struct vela_run *run, const struct vela_pass *pass);

// Adds a segment to the plan, with room for so much.
bool vela_start_segment(struct draft *draft, struct vela_run *run, size_t length, size_t reads, size_t picks);

void draft_add_ids(struct draft *draft, const int32_t *ids, size_t count);

// Returns the read's index. Only an encoder's may be of more than one token.
uint32_t draft_add_read(struct draft *draft, size_t first, size_t count);
void draft_add_picks(struct draft *draft, uint32_t read, uint32_t first_piece, size_t count);

// Reads the words' first tokens, where the target's slice starts at `start`. Each word gets `count` pieces.
void draft_add_words(struct draft *draft, const struct vela_run *run, const struct vela_pass *pass, size_t start,
                     uint32_t first_piece, size_t count);

// answers.c

void vela_add_option_logits(struct asked *asked, const double *logits);

// The sums of a word's labels, to which the caller adds one pass's logits.
double *vela_word_logits(struct asked *asked, size_t word);

bool vela_finish(struct decision *decision, const struct layout *layout, const float *readouts, struct error *error);
