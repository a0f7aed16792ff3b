// How a decoder's rows see what came before them.
//
// A path is a prompt from its first token on. It is cut into chunks at the multiples of 64 of the token's index in the
// path, wherever a batch or a branch happens to begin, so the sums that give a token's result are always the same.
// A `struct chunk` is the part of one such chunk that a batch computes: `count` rows, after `lead` earlier tokens.
//
// What outlives a pass is in two pools that every layer has, numbered alike in all layers and managed by the engine:
//   - a page holds the keys and values of one chunk of one path, from its first token on;
//   - a slot holds a recurrent layer's snapshot: the state at the start of a chunk, and the tail, which is the layer's
//     input rows from 3 tokens before that start up to the snapshot's place.
#pragma once

#include <stdint.h>

enum {
    CHUNK_TOKENS = 64,
    CHUNK_HISTORY = 3, // what the convolution needs from before a token
    CHUNK_WINDOW = CHUNK_HISTORY + CHUNK_TOKENS,
};

// In place of a slot, a page or a row.
enum {
    CHUNK_NONE = -1,    // as state_in or a source: zeros, before the path's start
    CHUNK_CARRIED = -2, // state_in: the state that the chunk before it in the batch, which is complete, ended with
    CHUNK_SAVED = -3,   // a source: the row at the same place of tail_in, or of block_in
};

struct chunk {
    uint32_t index;       // of the chunk in its path
    uint32_t lead;        // tokens of the chunk before the first own row, 0 to 63
    uint32_t count;       // own rows, at least 1; lead + count <= 64
    uint32_t first_token; // in the batch; the own rows follow one another

    // For window place i, which is token i - 3 of the chunk: its row in the batch, CHUNK_SAVED or CHUNK_NONE. Saved
    // places come before those in the batch. Places from 3 + lead + count on are CHUNK_NONE.
    // So a batch that resumes from a snapshot 1 or 2 tokens before a chunk's end cannot run on into the next chunk.
    int32_t sources[CHUNK_WINDOW];

    // Attention. batch.block_table[first_block + i] is the page of the path's chunk i, for i <= index. The last is this
    // chunk's own, and no other chunk of the batch writes it: the layer fills its first lead + count rows, before any
    // chunk attends. Rows that are saved are copied from block_in, which is another page, and which this batch does not
    // write.
    uint32_t first_block;
    int32_t block_in;
    // 0 where a token sees the path up to itself. Otherwise it sees this many tokens, the whole path: all of its chunks
    // are then in this batch, and the list of pages goes on to the last of them.
    uint32_t path_length;

    // Recurrence. The layer starts from state_in, replays the lead, and gives results for the own rows.
    // state_in may be the `save` of an earlier chunk of the same tree. tail_in is never a `save` of this batch.
    int32_t state_in;
    int32_t tail_in;
    // The slot for a snapshot after the last own row, or CHUNK_NONE. If the chunk is complete, that is the state after
    // it, with its last 3 rows at places 0 to 2 of the tail; if not, state_in's state, with all the window's places.
    int32_t save;
};

// The last of the path's pages that the chunk's tokens see.
static inline uint32_t chunk_last_block(const struct chunk *chunk) {
    return chunk->path_length ? (chunk->path_length - 1) / CHUNK_TOKENS : chunk->index;
}
