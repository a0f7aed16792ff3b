// Appends runs of a decoder's tokens to a batch, as the chunks of chunk.h. The caller chooses KV blocks and states.
//
// A new prompt: `place = path_start(); path_append(batch, &place, ids, count, blocks, CHUNK_NONE)`.
// A branch: save a state after the shared prefix, and append each continuation from its own copy of the place.
#pragma once

#include "types/batch.h"

// Where a path goes on, and where the batch finds what came before.
struct path_place {
    uint32_t position; // of the next token in its path
    bool in_batch;     // the path follows tokens of this batch, so it continues the batch's last tree
    int32_t state_in;  // this member and the next three are those of the next chunk
    int32_t tail_in;
    int32_t block_in;
    int32_t sources[CHUNK_WINDOW];
};

struct path_place path_start(void);

// Returns the last position, up to this one, from which a later batch can resume. A saved input is found only at its
// own window place, so a chunk's last 3 tokens, which the next chunk's convolution needs, must not be saved ones.
static inline uint32_t path_resumable(uint32_t position) {
    const uint32_t lead = position % CHUNK_TOKENS;
    const uint32_t max_lead = CHUNK_TOKENS - CHUNK_HISTORY;
    return lead > max_lead ? position - (lead - max_lead) : position;
}

// Resumes from a state that an earlier batch saved at a resumable position. `block` is the one that the last chunk
// wrote, and is not read if that chunk was complete.
struct path_place path_resume(uint32_t position, int32_t state, int32_t block);

// Returns the most that path_append adds to a batch's size.
struct batch_size path_size(uint32_t position, uint32_t count);

// Appends `count` tokens, at least 1, for which there must be room. `blocks` has a block for each chunk of the path;
// those from position / 64 on are written. `save` is the state that gets a snapshot after the last token, or
// CHUNK_NONE. With a state, `place` advances to that point for the rest of this batch.
void path_append(struct batch *batch, struct path_place *place, const int32_t *ids, uint32_t count,
                 const uint32_t *blocks, int32_t save);

// Asks for a logit at one of the batch's tokens. Consecutive picks of the same token share a read.
void path_pick(struct batch *batch, uint32_t token, uint32_t table_row);
