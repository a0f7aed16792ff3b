// Vela 2.0 comes as an encoder, which reads all questions in one sequence, and as a decoder, which reads each question
// as a branch of the state. prepare.c and answers.c serve both, and call encoder.c or decoder.c through `vela_ops`. A
// "plain" question is any but a span question. A text that is too long is read in sliding windows.
#pragma once

#include "models/common/prompt.h"
#include "models/common/window.h"
#include "models/vela/calibration.h"
#include "models/vela/state.h"

enum { VELA_MAX_WINDOWS = 128 }; // in one request

struct vela_question {
    const struct question *question;
    struct target target;
    double threshold; // its own, or NaN
    bool is_broad;    // a decoder's second span head reads it

    // The tokens of the question and its options. Option i is [option_starts[i], option_starts[i + 1]).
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

// One encoder sequence or decoder tree. It holds a slice of each part, all plain questions or none, and at most one
// span question.
struct vela_pass {
    struct slice slices[ROLE_COUNT];
    bool has_plain;
    struct vela_question *span;
    bool is_window;
    size_t dropped;   // tokens that vela_fit cut
    bool loses_start; // these two as in struct state_cut
    bool loses_end;
};

// The state of one request.
struct vela_run {
    const struct vela *vela;
    struct decision *decision;
    struct prompt prompt;
    struct window window;
    struct state state;
    struct vela_question *questions;
    struct vela_question **plain;
    size_t plain_count;

    struct vela_pass *passes;
    size_t pass_count;
    size_t window_count;
    size_t pieces;
    struct segment *segments;

    int32_t *ids; // of the block that is being written
    size_t id_count;
    size_t id_capacity;
};

// A segment that is being written.
struct segment_builder {
    struct segment *segment;
    int32_t *ids;
    uint32_t *reads; // a decoder has reads, and an encoder has ranges
    struct read_range *ranges;
    struct pick *picks;
};

// What differs between the encoder and the decoder. Errors go to run->prompt.error.
struct vela_ops {
    bool (*open)(struct vela *vela, struct layout *layout, struct source *source, struct settings_scope config,
                 struct layout_options options);
    bool (*read_weights)(struct vela *vela, const struct weights *weights, struct arena *arena, struct error *error);

    // Adds the question's ids to the run's, and sets its option_starts.
    bool (*write_block)(struct vela_run *run, struct vela_question *item);
    // Adds `uncut`, which holds each part whole, as one pass that fits or as several windows.
    bool (*add_passes)(struct vela_run *run, struct vela_pass uncut);
    bool (*add_segments)(struct vela_run *run, const struct vela_pass *pass);
    // Returns the readouts after the pass's own, or NULL when out of memory.
    const float *(*read_pass)(struct vela_run *run, const struct vela_pass *pass, const float *readouts);
};

extern const struct vela_ops vela_encoder, vela_decoder;

// What layout->details points to.
struct vela {
    const struct vela_ops *ops;
    void *own; // the encoder's or the decoder's own
    struct vocabulary vocabulary;
    struct window window;
    struct vela_calibration calibration;
};

// ---- prepare.c

bool vela_prepare(struct decision *decision, const struct layout *layout, struct error *error);

// Returns an option's name as in training, and writes its description to the empty `description`. The name may point
// into `description`.
struct str vela_option(struct bytes *description, const struct question *question, size_t index);

// These add to the block that is being written: ids, or the prompt's text encoded.
bool vela_add_ids(struct vela_run *run, const int32_t *ids, size_t count);
bool vela_add_text(struct vela_run *run);

// Cuts a pass to `limit` by the authors' rule, which keeps each part's start, or a conversation's newest turns. `fixed`
// counts the tokens outside the parts. Returns whether a part that the pass's questions read was cut, and sets `excess`
// to what still does not fit.
bool vela_fit(struct vela_pass *pass, size_t *excess, const struct vela_run *run, size_t fixed, size_t limit);

// These count the tokens of the pass's slices, and the state's parts.
size_t vela_state_length(const struct vela_pass *pass);
size_t vela_part_count(const struct vela_run *run);

// Refuses a pass that is too long with `others` tokens beside its state. Returns false.
bool vela_refuse_length(const struct vela_run *run, const struct vela_pass *pass, size_t others);

bool vela_add_pass(struct vela_run *run, struct vela_pass pass);

// Returns the words of the span question's target whose first tokens the pass holds.
struct slice vela_words_of(const struct vela_run *run, const struct vela_pass *pass);

// Adds a segment to the plan, with room for so many tokens, reads and picks.
bool vela_start_segment(struct segment_builder *out, struct vela_run *run, size_t length, size_t reads, size_t picks);

void segment_add_ids(struct segment_builder *out, const int32_t *ids, size_t count);

// Returns the read's index. Only an encoder's read may cover more than one token.
uint32_t segment_add_read(struct segment_builder *out, size_t first, size_t count);
void segment_add_picks(struct segment_builder *out, uint32_t read, uint32_t first_piece, size_t count);

// Reads the words' first tokens, where the target's slice starts at `start`. Each word gets `count` pieces.
void segment_add_words(struct segment_builder *out, const struct vela_run *run, const struct vela_pass *pass,
                       size_t start, uint32_t first_piece, size_t count);

// ---- answers.c

void vela_add_option_logits(struct vela_question *item, const double *logits);

// Returns a word's sums for each label, to which the caller adds one pass's logits.
double *vela_word_logits(struct vela_question *item, size_t word);

bool vela_finish(struct decision *decision, const struct layout *layout, const float *readouts, struct error *error);
