// Appends stretches of a decoder's paths to a batch, as the chunks of chunk.h. The caller chooses pages and slots.
//
// A prompt with no past: `place = path_start(); path_append(batch, &place, ids, count, pages, CHUNK_NONE)`.
// A branch: give the shared stretch a slot to save to, and append each continuation from its own copy of the place.
#pragma once

#include "types/batch.h"

// Where a path goes on, and where the batch finds what came before.
struct path_place {
    uint32_t position; // of the next token in its path
    bool in_batch;     // it follows rows of this batch, so it continues the batch's last tree
    int32_t state_in;  // these four as in the next chunk, before it has rows of its own
    int32_t tail_in;
    int32_t block_in;
    int32_t sources[CHUNK_WINDOW];
};

struct path_place path_start(void);

// The last position, up to this one, from which a later batch can go on. A saved row is found only at its own place of
// the window, so the rows that the next chunk's convolution needs, which are a chunk's last 3, must not be saved ones.
static inline uint32_t path_resumable(uint32_t position) {
    const uint32_t lead = position % CHUNK_TOKENS;
    const uint32_t max_lead = CHUNK_TOKENS - CHUNK_HISTORY;
    return lead > max_lead ? position - (lead - max_lead) : position;
}

// After a snapshot that an earlier batch saved at a resumable position. `page` is the one that its last chunk wrote,
// and is not read if that chunk was complete.
struct path_place path_resume(uint32_t position, int32_t slot, int32_t page);

// What path_append adds to a batch's size, at most.
struct batch_size path_size(uint32_t position, uint32_t count);

// Appends `count` tokens, at least 1, for which there must be room. `pages` has a page for each chunk of the path up to
// the last token's: those from position / 64 on are written. `save` is the slot for a snapshot after the last token, or
// CHUNK_NONE. With one, `place` moves on to there, for the rest of this batch.
void path_append(struct batch *batch, struct path_place *place, const int32_t *ids, uint32_t count,
                 const uint32_t *pages, int32_t save);

// Adds a logit of one of the batch's rows. Picks of the same row that follow one another share a read.
void path_pick(struct batch *batch, uint32_t row, uint32_t table_row);
