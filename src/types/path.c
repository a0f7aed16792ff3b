#include "types/path.h"

#include <string.h>

#include "base/numbers.h"

static void clear_sources(int32_t *sources, size_t first) {
    for (size_t i = first; i < CHUNK_WINDOW; i++) {
        sources[i] = CHUNK_NONE;
    }
}

struct path_place path_start(void) {
    struct path_place place = {.state_in = CHUNK_NONE, .tail_in = CHUNK_NONE, .block_in = CHUNK_NONE};
    clear_sources(place.sources, 0);
    return place;
}

struct path_place path_resume(uint32_t position, int32_t state, int32_t block) {
    struct path_place place = path_start();
    if (position == 0) {
        return place;
    }
    const size_t lead = position % CHUNK_TOKENS;
    place.position = position;
    place.state_in = state;
    place.tail_in = state;
    place.block_in = lead > 0 ? block : CHUNK_NONE;
    for (size_t i = position < CHUNK_TOKENS ? CHUNK_HISTORY : 0; i < CHUNK_HISTORY + lead; i++) {
        place.sources[i] = CHUNK_SAVED;
    }
    return place;
}

struct batch_size path_size(uint32_t position, uint32_t count) {
    const uint32_t blocks = (uint32_t)divide_up((size_t)position + count, CHUNK_TOKENS);
    return (struct batch_size){
        .tokens = count, .chunks = blocks - position / CHUNK_TOKENS, .trees = 1, .blocks = blocks};
}

// Takes as many of the tokens as the place's chunk has room for, and returns their number.
static uint32_t append_chunk(struct batch *batch, struct path_place *place, const int32_t *ids, uint32_t count,
                             uint32_t first_block) {
    const uint32_t lead = place->position % CHUNK_TOKENS;
    struct chunk *chunk = &batch->chunks[batch->size.chunks++];
    *chunk = (struct chunk){
        .index = place->position / CHUNK_TOKENS,
        .lead = lead,
        .count = (uint32_t)min_size(count, CHUNK_TOKENS - lead),
        .first_token = batch->size.tokens,
        .first_block = first_block,
        .block_in = place->block_in,
        .state_in = place->state_in,
        .tail_in = place->tail_in,
        .save = CHUNK_NONE,
    };
    for (size_t i = 0; i < chunk->count; i++) {
        const uint32_t row = batch->size.tokens++;
        batch->ids[row] = ids[i];
        batch->positions[row] = (int32_t)place->position++;
        batch->tags[row] = 0;
        batch->places[row] = (struct grid_place){0};
        batch->features[row] = FEATURE_NONE;
        place->sources[CHUNK_HISTORY + lead + i] = (int32_t)row;
    }
    memcpy(chunk->sources, place->sources, sizeof chunk->sources);
    if (lead + chunk->count == CHUNK_TOKENS) {
        memcpy(place->sources, chunk->sources + CHUNK_TOKENS, CHUNK_HISTORY * sizeof *place->sources);
        clear_sources(place->sources, CHUNK_HISTORY);
        place->state_in = CHUNK_CARRIED;
        place->tail_in = CHUNK_NONE;
        place->block_in = CHUNK_NONE;
    }
    return chunk->count;
}

void path_append(struct batch *batch, struct path_place *place, const int32_t *ids, uint32_t count,
                 const uint32_t *blocks, int32_t save) {
    const uint32_t first_block = batch->size.blocks;
    const uint32_t page_count = path_size(place->position, count).blocks;
    memcpy(batch->block_table + first_block, blocks, page_count * sizeof *blocks);
    batch->size.blocks += page_count;
    for (uint32_t done = 0; done < count;) {
        done += append_chunk(batch, place, ids + done, count - done, first_block);
    }
    batch->chunks[batch->size.chunks - 1].save = save;
    batch->size.trees += !place->in_batch;
    batch->tree_starts[batch->size.trees] = batch->size.chunks;
    place->in_batch = true;
    place->state_in = save;
}

void path_pick(struct batch *batch, uint32_t token, uint32_t table_row) {
    if (batch->size.reads == 0 || batch->reads[batch->size.reads - 1] != token) {
        batch->reads[batch->size.reads++] = token;
    }
    batch->picks[batch->size.picks++] = (struct pick){batch->size.reads - 1, table_row};
}
