// The input of one forward pass: the segments of many requests, packed end to end with no padding.
#pragma once

#include "types/chunk.h"
#include "types/image.h"
#include "types/plan.h"

struct batch_size {
    uint32_t tokens;
    uint32_t segments;
    uint32_t reads;
    uint32_t picks;
    uint32_t chunks; // chunks, trees and blocks are a decoder's
    uint32_t trees;
    uint32_t blocks;
    uint32_t image_tokens; // for a vision encoder; as a capacity, the largest image
    uint32_t ranges;
};

// A network's pool of image features is allocated in blocks of this many tokens.
enum { FEATURE_BLOCK_TOKENS = 64, FEATURE_NONE = -1 };

// Room for one segment of the largest size, or for many small ones.
#define BATCH_CAPACITY                                                                                                 \
    ((struct batch_size){SEGMENT_MAX_TOKENS, 1024, 2 * SEGMENT_MAX_READS, SEGMENT_MAX_PICKS, 192, 192, 65536, 4096,    \
                         SEGMENT_MAX_TOKENS})

struct batch {
    struct batch_size size;
    int32_t *ids;              // [tokens]
    int32_t *positions;        // [tokens]
    int32_t *tags;             // [tokens]
    int32_t *spans;            // [tokens] in segments: the token's span, counted from 1, or 0 if it is in none
    uint32_t *segment_starts;  // [segments + 1]
    uint32_t *reads;           // [reads] indexes of the batch's tokens
    struct pick *picks;        // [picks]
    struct read_range *ranges; // [ranges] of the batch's tokens

    // A decoder's batch has chunks in place of segments, in token order. A tree is a run of chunks that must be
    // computed in order; different trees are independent.
    struct chunk *chunks;  // [chunks]
    uint32_t *tree_starts; // [trees + 1]
    uint32_t *block_table; // [blocks] the chunks' lists, which may overlap

    // A decoder's token has three positions: its own, and that plus its row and plus its column in its image.
    struct grid_place *places; // [tokens]; zero for text
    int32_t *features;         // [tokens] the feature-pool row that replaces the embedding, or FEATURE_NONE

    // A vision encoder's batch is one image and no tokens. It has one pick, and `picks` is not read. The image is
    // borrowed until the pass ends. Token t goes to block block_table[t / 64] of the feature pool.
    const struct image *image;
};

// Allocates room for a batch of up to `capacity`, and leaves it empty.
bool batch_init(struct batch *batch, struct batch_size capacity);
void batch_free(struct batch *batch);

void batch_clear(struct batch *batch);
bool batch_has_room(const struct batch *batch, const struct segment *segment, struct batch_size capacity);
void batch_append(struct batch *batch, const struct segment *segment);

// Turns the batch into a vision encoder's.
void batch_set_image(struct batch *batch, const struct image *image, const uint32_t *blocks);
