// Segments of many requests, packed end to end with no padding.
#pragma once

#include "types/chunk.h"
#include "types/image.h"
#include "types/plan.h"

struct batch_size {
    uint32_t tokens;
    uint32_t segments;
    uint32_t reads;
    uint32_t picks;
    uint32_t chunks; // these three for a decoder
    uint32_t trees;
    uint32_t blocks;
    uint32_t image_tokens; // for a vision tower. As a capacity, the largest image
    uint32_t ranges;
};

// A network's pool of image features is handed out in pages of this many rows.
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
    uint32_t *segment_starts;  // [segments + 1]
    uint32_t *reads;           // [reads] token rows of the batch
    struct pick *picks;        // [picks]
    struct read_range *ranges; // [ranges] of the batch's token rows

    // A decoder's batch has chunks in place of segments, in the order of their rows, and each row is in one.
    // A tree is a run of chunks that must be taken in order; different trees need nothing of one another.
    struct chunk *chunks;  // [chunks]
    uint32_t *tree_starts; // [trees + 1]
    uint32_t *block_table; // [blocks] the chunks' lists, which may overlap

    // A decoder's token has three positions: its own, and that plus its row and plus its column in its image.
    struct grid_place *places; // [tokens]; zero for text
    int32_t *features;         // [tokens] the row of the feature pool that stands for the id, or FEATURE_NONE

    // A vision tower's batch is one image and no tokens. It has one pick, and `picks` is not read.
    // The image is borrowed until the pass is finished. Token t goes to page pages[t / 64] of the feature pool.
    const struct image *image;
};

// Allocates room for a batch of up to `capacity`, and leaves it empty.
bool batch_init(struct batch *batch, struct batch_size capacity);
void batch_free(struct batch *batch);

void batch_clear(struct batch *batch);
bool batch_has_room(const struct batch *batch, const struct segment *segment, struct batch_size capacity);
void batch_append(struct batch *batch, const struct segment *segment);

// Makes it a vision tower's batch.
void batch_set_image(struct batch *batch, const struct image *image, const uint32_t *pages);
