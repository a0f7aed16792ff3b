// A head that gives vectors: several projections of each read row, and the row itself. Or log-probabilities; or both.
#pragma once

#include "arch/backbone.h"
#include "arch/vocabulary_sum.h"

struct projection {
    struct linear *hidden; // may be NULL
    struct buffer *hidden_rows;
    struct linear *outputs; // all of them, side by side
    struct buffer *output_rows;
};

struct vector_head {
    struct buffer *input;    // the backbone's last stream
    struct norm *final_norm; // NULL after a head's own layers
    bool reads_ranges;
    struct buffer *rows;
    struct projection projections[HEAD_MAX_PROJECTIONS];
    size_t projection_count;
    struct vocabulary_sum vocabulary;
    uint32_t first_token;
};

// Returns the number of pieces and tokens that a row has.
size_t vector_head_load(struct vector_head *head, struct loader *loader, const struct head_spec *spec,
                        const struct backbone_end *end);

void vector_head_forward(const struct vector_head *head, struct backend *backend);
