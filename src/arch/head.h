// Runs the head that a family declares, from the backbone's last hidden states to logits or vectors.
#pragma once

#include "arch/encoder_stack.h"

// What a loaded backbone leaves for the head.
struct backbone_output {
    size_t max_length;
    struct norm_spec norm;          // the final norm, which the head applies
    struct matrix_part output;      // a decoder's output matrix, unless the head brings its own table
    float logit_cap;                // the soft cap on that matrix's logits, or 0
    struct feature_pool *features;  // where a decoder finds its images' features
    struct encoder_buffers buffers; // a decoder has only the residuals, and its result is in that of the reads
};

// Log-probabilities over a whole vocabulary. The logits are summed a slice at a time, and never all held.
enum { VOCABULARY_SLICE = 8192, VOCABULARY_MAX_SLICES = 128 };

struct vocabulary_sum {
    size_t size; // 0 where the head has no log-probabilities
    struct linear *slices[VOCABULARY_MAX_SLICES];
    struct buffer *logits; // of one slice
    struct buffer *log_sums;
    struct table *table;
};

struct projection {
    struct linear *hidden; // may be NULL
    struct buffer *hidden_rows;
    struct linear *outputs; // all of them, side by side
    struct buffer *output_rows;
};

// Gives several projections of each read token and its hidden state, or log-probabilities, or both. Its buffers are
// FP16 on a GPU even after a BF16 decoder, since normed values are small and need the precision.
struct vector_head {
    struct buffer *input;    // the backbone's last residual
    struct norm *final_norm; // NULL after a head's own layers
    bool reads_ranges;
    struct buffer *rows;
    struct projection projections[HEAD_MAX_PROJECTIONS];
    size_t projection_count;
    bool copies_out;
    struct vocabulary_sum vocabulary;
    uint32_t first_token;
};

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
    float logit_cap;
    size_t table_rows; // or pieces: what picks choose from

    bool uses_vectors; // in place of the operations and the table
    struct vector_head vectors;
};

// Returns whether the backbone must finish every token, and not only the read ones.
bool head_needs_tokens(const struct head_spec *spec);

void head_load(struct head *head, struct loader *loader, const struct net_spec *net, const struct backbone_output *end);

void head_forward(const struct head *head, struct backend *backend, const struct pass *pass);

// Returns the multiply-adds of one segment.
double head_work(const struct head *head, size_t length);
