// The decoder's heads. The network projects each read row; what joins several rows is computed here.
#pragma once

#include "models/vela/vela.h"

enum span_head { SPAN_ROUTER, SPAN_BROAD, SPAN_HEAD_COUNT };

// Each gives two pieces: one for a dot product, and one for an MLP.
enum { PIECE_CANDIDATE = 0, PIECE_QUERY = 2, PIECE_WORD = 4, PAIR_PIECES = 2 };

struct span_weights {
    const float *label_norm; // [width]
    const float *label_norm_bias;
    const float *slots;   // [slot_count, width] added to a label by its place in the question
    const float *queries; // [span_width, width]
    const float *mixers;  // [span_width, width]
    const float *mixer_bias;
    const float *scalar; // [span_width]
};

struct decoder_head {
    size_t width; // the network's
    size_t option_width;
    size_t span_width;
    size_t slot_count;
    size_t span_head_count;
    uint32_t first_row_piece; // a label is read from its rows as they are
    size_t row_pieces;

    const float *scalar; // [option_width]
    const float *set_bias;
    struct span_weights spans[SPAN_HEAD_COUNT];
};

// Declares the head in `net`. A fault is left in the config's settings.
void decoder_head_open(struct decoder_head *head, struct net_spec *net, struct settings_scope config, bool has_broad);

bool decoder_head_read_weights(struct decoder_head *head, const struct weights *weights, struct arena *arena,
                               struct error *error);

// A question's readouts are each option's pair and then the query's. A span's are the rows of its labels and then its
// words' pairs. These return what follows them, or NULL when out of memory.
const float *decoder_head_read_question(struct asked *asked, const struct decoder_head *head, const float *readouts);
const float *decoder_head_read_span(const struct vela_run *run, const struct vela_pass *pass,
                                    const struct decoder_head *head, const float *readouts);
