// Runs the head that a family declares, from the backbone's last stream to the logits.
#pragma once

#include "arch/vector_head.h"

// One of the two is set.
struct head_operation {
    struct norm *norm;
    struct linear *linear;
};

struct head {
    size_t width;
    struct encoder_buffers buffers; // the backbone's
    struct norm *token_norm;        // the backbone's final norm, if the head works on every token
    struct table *tag_table;
    struct encoder_stack stack;
    struct encoder_layer layers[HEAD_MAX_LAYERS];

    struct head_operation operations[HEAD_MAX_STEPS + 1];
    size_t operation_count;
    struct buffer *spare; // a linear step cannot work in place
    struct table *table;
    struct table *table_bias;
    size_t table_rows; // or pieces: what picks choose from

    bool uses_vectors; // in place of the operations and the table
    struct vector_head vectors;
};

// Whether the backbone must finish every token, and not only the read rows.
bool head_needs_tokens(const struct head_spec *spec);

void head_load(struct head *head, struct loader *loader, const struct head_spec *spec, const struct backbone_end *end);

void head_forward(const struct head *head, struct backend *backend, const struct pass *pass);

// The multiply-adds of one segment.
double head_work(const struct head *head, size_t length);
