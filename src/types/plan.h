// What a request needs from a network: trees of token segments, and the logits to read from them. A plan's outputs are
// floats, segment after segment: one for each pick, or PIECE_VALUES if the head gives vectors.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct image;

// One logit: the head's output at a read token, times one row of the head's table. If the head gives vectors, a pick is
// one piece (PIECE_VALUES floats) of that token's vectors.
struct pick {
    uint32_t read;      // index into the segment's (or the batch's) reads; into its ranges, if it has those
    uint32_t table_row; // a token id where the table is a vocabulary; or the piece's number
};

enum { PIECE_VALUES = 256 };

struct read_range {
    uint32_t first;
    uint32_t count; // at least 1
};

// An encoder's segments are roots that see themselves whole, with positions counted from 0.
// A decoder's are causal, and each continues its parent: its path is its ancestors' tokens and then its own. The engine
// computes once whatever paths have in common, so a family need give a parent only to avoid repeating a long text, or
// to mark a place with `worth_keeping`. A decoder's segment may be empty if it has no reads.
struct segment {
    const int32_t *ids; // [length]
    uint32_t length;
    uint32_t tag;                 // each token's row in the head's tag table or the backbone's token types, if any
    uint32_t second_start;        // if above 0, the tokens from here on are a pair's second text, and have tag + 1
    const struct segment *parent; // the earlier segment of the same plan that this one continues, or NULL
    bool causal;
    bool worth_keeping; // other requests are likely to start with this path, as with a system text or a state
    // If set, the segment is this image's tokens and nothing else: its ids are the model's padding id.
    const struct image *image;
    // In an encoder's segment, span i is the tokens from span_bounds[i] up to span_bounds[i + 1]. All spans start at
    // one position, and the token after them continues the longest. See `isolates_spans` of attention_spec.
    const uint32_t *span_bounds; // [span_count + 1] in rising order, or NULL
    uint32_t span_count;

    const uint32_t *reads; // [read_count] the tokens that go through the head
    uint32_t read_count;
    // In place of reads, for a head that reads ranges. They may overlap, and there are no more than tokens.
    const struct read_range *ranges;
    uint32_t range_count;
    const struct pick *picks;
    uint32_t pick_count;
};

struct plan {
    const struct segment *segments;
    size_t segment_count;
};

// Limits of one segment. An encoder's must fit in a batch. A decoder's is prefilled in chunks, so only PATH_MAX_TOKENS
// applies.
enum { SEGMENT_MAX_TOKENS = 8192, SEGMENT_MAX_READS = 1024, SEGMENT_MAX_PICKS = 65536, PATH_MAX_TOKENS = 1 << 18 };
// Limits of a plan's distinct images.
enum { PLAN_MAX_IMAGES = 64, PLAN_MAX_IMAGE_TOKENS = 16384 };
enum { SEGMENT_MAX_PIECES = 2 * SEGMENT_MAX_TOKENS }; // picks of a head that gives vectors
