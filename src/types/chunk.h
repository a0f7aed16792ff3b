// How a decoder's tokens see the tokens before them.
//
// A path is a prompt from its first token on. It is cut into chunks at the multiples of 64 of the token's index in the
// path, wherever a batch or a branch happens to begin, so the sums that give a token's result are always the same.
// A `struct chunk` is the part of one such chunk that a batch computes: `count` tokens, after `lead` earlier tokens.
//
// What outlives a pass is in two pools that every layer has, numbered alike in all layers and managed by the engine:
//   - a KV block holds the keys and values of one chunk of one path, from its first token on;
//   - a state holds a recurrent layer's snapshot: its matrix at the start of a chunk, and the tail, which is its
//     inputs from 3 tokens before that start up to the snapshot's position.
#pragma once

#include <stdint.h>

enum {
    CHUNK_TOKENS = 64,
    CHUNK_HISTORY = 3, // what the convolution needs from before a token
    CHUNK_WINDOW = CHUNK_HISTORY + CHUNK_TOKENS,
};

// Special values for the index of a state, a block or a token.
enum {
    CHUNK_NONE = -1,    // as state_in or a source: zeros, before the path's start
    CHUNK_CARRIED = -2, // state_in: the state that the chunk before it in the batch, which is complete, ended with
    CHUNK_SAVED = -3,   // a source: the same window place of tail_in, or of block_in
};

struct chunk {
    uint32_t index;       // of the chunk in its path
    uint32_t lead;        // tokens of the chunk before the first new one, 0 to 63
    uint32_t count;       // new tokens, at least 1; lead + count <= 64
    uint32_t first_token; // in the batch; the new tokens are consecutive

    // For window place i, which is token i - 3 of the chunk: its batch index, CHUNK_SAVED or CHUNK_NONE. Saved
    // places come before those in the batch. Places from 3 + lead + count on are CHUNK_NONE.
    // So a batch that resumes from a snapshot 1 or 2 tokens before a chunk's end cannot run on into the next chunk.
    int32_t sources[CHUNK_WINDOW];

    // Attention. batch.block_table[first_block + i] is the KV block of the path's chunk i, for i <= index.
    // The last of those blocks is this chunk's own, and no other chunk of the batch writes it.
    // The layer fills that block's first lead + count tokens before any chunk attends.
    // The keys and values of saved tokens are copied from block_in, which is another block.
    // This batch never writes block_in.
    uint32_t first_block;
    int32_t block_in;
    // 0 if a token sees the path up to itself. Otherwise every token sees the whole path, which has this length. All of
    // the path's chunks are then in this batch, and the list of blocks covers them all.
    uint32_t path_length;

    // Recurrence. The layer starts from state_in, replays the lead, and gives results for the new tokens.
    // state_in may be the `save` of an earlier chunk of the same tree. tail_in is never a `save` of this batch.
    int32_t state_in;
    int32_t tail_in;
    // The state that gets a snapshot after the last token, or CHUNK_NONE. A complete chunk saves the matrix after it,
    // with its last 3 inputs at places 0 to 2 of the tail. An incomplete one saves state_in's, with the whole window.
    int32_t save;
};

// Returns the last of the path's blocks that the chunk's tokens see.
static inline uint32_t chunk_last_block(const struct chunk *chunk) {
    return chunk->path_length ? (chunk->path_length - 1) / CHUNK_TOKENS : chunk->index;
}
