// The candidate readout: a decoder whose head gives each option its own score. A request's prompts form a tree:
//     opening and images -> heading -> state -> a question's stem -> its branches
// The optional stem is the text that a question's branches share. A family writes the stem and the branches, and turns
// their readouts into logits. This module does the rest.
#pragma once

#include "models/common/decoder.h"

// Builds one question's stem and branches. A family writes their text to `writer`.
struct branch_builder {
    struct writer writer;
    struct bytes ids; // these three arrays belong to the segment being built
    struct bytes reads;
    struct bytes picks;
    struct segment *next;
    const struct segment *parent;
};

struct candidate_style {
    struct decoder_style common; // without write_question. With counts_shared_once, usage counts each segment once
    bool takes_only_choices;

    void (*write_branches)(struct branch_builder *builder, const struct question *question);
    // Fills one question's logits, and returns the next question's readouts.
    const float *(*read_logits)(double *logits, const float *readouts, const struct decoder *decoder,
                                const struct question *question, const struct segment *branches);
};

// What decoder->own points to.
struct candidate_model {
    const struct candidate_style *style;
    double temperature;
    size_t pointer_width;
};

// Calls decoder_open. The caller then declares the head.
struct candidate_model *candidates_open(struct layout *layout, struct source *source,
                                        const struct candidate_style *style, struct layout_options options,
                                        struct settings *settings);

// Encodes the writer's text onto the segment, and returns those tokens.
struct tokens branch_encode(struct branch_builder *builder);

// Adds a pick at the token `back` places before the last, which must lie in the current segment.
void branch_pick(struct branch_builder *builder, size_t back, uint32_t table_row);

// These end the current segment. A stem comes before the branches, and has no picks.
void branch_end_stem(struct branch_builder *builder);
void branch_end(struct branch_builder *builder);

// A pointer head: an option's logit is the scaled product of its key and the query at its branch's end.
enum { POINTER_KEY, POINTER_QUERY };

void pointer_declare(struct layout *layout, struct candidate_model *model, struct head_linear key,
                     struct head_linear query);
const float *pointer_read_logits(double *logits, const float *readouts, const struct decoder *decoder,
                                 const struct question *question, const struct segment *branches);

// A family's `prepare` and `finish`.
bool candidates_prepare(struct decision *decision, const struct layout *layout, struct error *error);
bool candidates_finish(struct decision *decision, const struct layout *layout, const float *readouts,
                       struct error *error);
