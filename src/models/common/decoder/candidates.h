// Decoders that give each option a score of its own, and have no labels. Their prompts are a tree:
//     opening and images, a question's heading, the state, a question's stem, its branches
// A model writes the stem and the branches, and turns their readouts into logits. The rest is done here.
#pragma once

#include "models/common/decoder/decoder.h"

// One question's stem and branches, while they are written. Text goes to `writer`.
struct branching {
    struct writer writer;
    struct bytes ids; // these three are of the segment at hand, as arrays
    struct bytes reads;
    struct bytes picks;
    struct segment *next;
    const struct segment *parent;
};

struct candidate_style {
    struct decoder_style frame; // without put_question. With counts_shared_once, usage counts each segment once
    bool takes_only_choices;

    void (*put_branches)(struct branching *branching, const struct question *question);
    // Returns the readouts after the question's own.
    const float *(*read_logits)(double *logits, const float *readouts, const struct decoder *decoder,
                                const struct question *question, const struct segment *branches);
};

// A decoder's `own`.
struct candidate_model {
    const struct candidate_style *style;
    double temperature;
    size_t pointer_width;
};

// As decoder_open. The caller then declares the head.
struct candidate_model *candidates_open(struct layout *layout, struct source *source,
                                        const struct candidate_style *style, struct layout_options options,
                                        struct settings *settings);

// Encodes the writer's text onto the segment, and returns those tokens.
struct tokens branch_encode(struct branching *branching);

// Picks at the token that has `back` others after it. That must be the segment's own.
void branch_pick(struct branching *branching, size_t back, uint32_t table_row);

// A stem comes first, if there is one, and has no picks.
void branch_end_stem(struct branching *branching);
void branch_end(struct branching *branching);

// A pointer head: an option's logit is the scaled product of its key and the query at its branch's end.
enum { POINTER_KEY, POINTER_QUERY };

void pointer_declare(struct layout *layout, struct candidate_model *model, struct head_linear key,
                     struct head_linear query);
const float *pointer_read_logits(double *logits, const float *readouts, const struct decoder *decoder,
                                 const struct question *question, const struct segment *branches);

// A family's two steps.
bool candidates_prepare(struct decision *decision, const struct layout *layout, struct error *error);
bool candidates_finish(struct decision *decision, const struct layout *layout, const float *readouts,
                       struct error *error);
