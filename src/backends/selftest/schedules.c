// The table of prefill schedules, and the code that turns each into batches: it assigns KV blocks and state slots, and
// fills in every struct chunk. schedules.h explains the terms.
#include "backends/selftest/schedules.h"

#include "base/numbers.h"

enum { MAIN_END = 197, BRANCH_END = 135, LEAF_END = 129, BORDER_END = 67, SHORT_END = 5, NAN_END = 127 };

struct path path_of(enum path_name name) {
    static const struct path paths[] = {
        [PATH_MAIN] = {.length = MAIN_END},         [PATH_BRANCH] = {BRANCH_END, 70, PATH_MAIN},
        [PATH_LEAF] = {LEAF_END, 100, PATH_BRANCH}, [PATH_BORDER] = {BORDER_END, 64, PATH_MAIN},
        [PATH_SHORT] = {.length = SHORT_END},       [PATH_NAN] = {.length = NAN_END},
    };
    return paths[name];
}

#define ROOT(pass, path, end)                                                                                          \
    { (pass), NO_PARENT, PATH_##path, (end) }
#define CHILD(pass, parent, path, end)                                                                                 \
    { (pass), (parent), PATH_##path, (end) }
#define OTHER_BITS(when) "a path gives other bits " when

static const struct schedule table[] = {
    {"",
     {ROOT(0, MAIN, MAIN_END), ROOT(0, BRANCH, BRANCH_END), ROOT(0, LEAF, LEAF_END), ROOT(0, BORDER, BORDER_END),
      ROOT(0, SHORT, SHORT_END)}},
    {"",
     {ROOT(0, NAN, 126), CHILD(1, 0, NAN, NAN_END), CHILD(1, 0, NAN, NAN_END), CHILD(1, 0, NAN, NAN_END),
      CHILD(1, 0, NAN, NAN_END), CHILD(1, 0, NAN, NAN_END), CHILD(1, 0, NAN, NAN_END), CHILD(1, 0, NAN, NAN_END),
      CHILD(1, 0, NAN, NAN_END), CHILD(1, 0, NAN, NAN_END), CHILD(1, 0, NAN, NAN_END), CHILD(1, 0, NAN, NAN_END),
      CHILD(1, 0, NAN, NAN_END), CHILD(1, 0, NAN, NAN_END)}},
    {OTHER_BITS("when it is cut at 1, 2 and 3"),
     {ROOT(0, MAIN, 1), CHILD(1, 0, MAIN, 2), CHILD(2, 1, MAIN, 3), CHILD(3, 2, MAIN, 66)}},
    {OTHER_BITS("when it is cut at 64, 128 and 192"),
     {ROOT(0, MAIN, 64), CHILD(1, 0, MAIN, 128), CHILD(2, 1, MAIN, 192), CHILD(3, 2, MAIN, MAIN_END)}},
    {OTHER_BITS("when it is cut at each token from 62 to 67"),
     {ROOT(0, MAIN, 62), CHILD(1, 0, MAIN, 63), CHILD(2, 1, MAIN, 64), CHILD(3, 2, MAIN, 65), CHILD(4, 3, MAIN, 66),
      CHILD(5, 4, MAIN, 67), CHILD(6, 5, MAIN, 80)}},
    {OTHER_BITS("when it is cut three times inside one chunk"),
     {ROOT(0, MAIN, 73), CHILD(1, 0, MAIN, 96), CHILD(2, 1, MAIN, 113), CHILD(3, 2, MAIN, 140)}},
    {OTHER_BITS("in a tree of depth 3 inside one batch"),
     {ROOT(0, MAIN, 64), CHILD(0, 0, MAIN, 70), CHILD(0, 1, BRANCH, 100), CHILD(0, 2, LEAF, LEAF_END),
      CHILD(0, 2, BRANCH, BRANCH_END), CHILD(0, 1, MAIN, 127), CHILD(0, 5, MAIN, 131),
      CHILD(0, 0, BORDER, BORDER_END)}},
    {OTHER_BITS("in trees that replay saved rows and then rows of the batch"),
     {ROOT(0, MAIN, 66), ROOT(0, SHORT, 2), CHILD(1, 0, MAIN, 70), CHILD(1, 2, BRANCH, 100), CHILD(1, 2, MAIN, 129),
      CHILD(1, 3, LEAF, LEAF_END), CHILD(1, 1, SHORT, 3), CHILD(1, 6, SHORT, SHORT_END),
      CHILD(2, 3, BRANCH, BRANCH_END), CHILD(2, 3, LEAF, 101)}},
    {OTHER_BITS("beside trees of NaN"),
     {ROOT(0, NAN, 9), ROOT(0, MAIN, 70), CHILD(0, 1, NAN, 80), CHILD(0, 1, BRANCH, 90), ROOT(0, NAN, 64),
      ROOT(0, SHORT, SHORT_END), CHILD(1, 1, NAN, 75), CHILD(1, 1, MAIN, 100), CHILD(1, 0, NAN, 11)}},
    {OTHER_BITS("when it resumes at 61 or 125, and runs on into the next chunk"),
     {ROOT(0, MAIN, 61), CHILD(1, 0, MAIN, 125), CHILD(2, 1, MAIN, 150)}},
    {OTHER_BITS("in a tree that resumes at 61, and branches at 63 and 64"),
     {ROOT(0, MAIN, 61), CHILD(1, 0, MAIN, 63), CHILD(1, 1, BORDER, BORDER_END), CHILD(1, 1, MAIN, 64),
      CHILD(1, 3, MAIN, 127), CHILD(2, 4, MAIN, 128), CHILD(2, 3, BORDER, BORDER_END)}},
    {OTHER_BITS("when it is alone"), {ROOT(0, SHORT, SHORT_END), ROOT(1, BORDER, BORDER_END)}},
};

size_t schedule_count(void) {
    return COUNT_OF(table);
}

// Each schedule starts at a different KV block and state slot, so that stale data there cannot pass for its own.
struct schedule_cursor schedule_start(size_t schedule) {
    return (struct schedule_cursor){
        .schedule = table[schedule], .blocks_taken = (uint32_t)schedule, .slots_taken = (uint32_t)schedule};
}

// Returns the node that computes `token` of this node's path: the node itself, or one of its ancestors.
static size_t owner_of(const struct schedule_cursor *cursor, size_t node, uint32_t token) {
    while (token < cursor->placements[node].start) {
        node = (size_t)cursor->schedule.nodes[node].parent;
    }
    return node;
}

static void find_sources(struct chunk *chunk, const struct schedule_cursor *cursor, size_t node) {
    for (uint32_t place = 0; place < CHUNK_WINDOW; place++) {
        const uint32_t shifted = chunk->index * CHUNK_TOKENS + place;
        if (shifted < CHUNK_HISTORY || place >= CHUNK_HISTORY + chunk->lead + chunk->count) {
            chunk->sources[place] = CHUNK_NONE;
            continue;
        }
        const uint32_t token = shifted - CHUNK_HISTORY;
        const size_t owner = owner_of(cursor, node, token);
        const struct placement *placed = &cursor->placements[owner];
        if (owner >= cursor->first_node) {
            chunk->sources[place] = (int32_t)(placed->first_token + token - placed->start);
            continue;
        }
        // The newest ancestor comes last and so wins. Its snapshot holds all of the saved places.
        chunk->sources[place] = CHUNK_SAVED;
        chunk->tail_in = placed->slot;
        if (place >= CHUNK_HISTORY) {
            chunk->block_in = (int32_t)placed->block_table[chunk->index];
        }
    }
}

// A node with children needs a snapshot. The first nodes of NaN also save one, to poison the state slots.
static bool is_saved(const struct schedule *schedule, size_t node) {
    bool has_child = false;
    for (size_t i = node + 1; i < MAX_NODES && schedule->nodes[i].end; i++) {
        has_child |= schedule->nodes[i].parent == (int32_t)node;
    }
    return has_child || (schedule->nodes[node].path == PATH_NAN && node < SCHEDULE_STATE_SLOTS);
}

static void add_chunks(struct batch *batch, struct schedule_cursor *cursor, size_t index, int32_t state_in) {
    const struct tree_node *node = &cursor->schedule.nodes[index];
    struct placement *placed = &cursor->placements[index];
    for (uint32_t token = placed->start; token < node->end; state_in = CHUNK_CARRIED) {
        const uint32_t lead = token % CHUNK_TOKENS;
        const uint32_t count = (uint32_t)min_size(CHUNK_TOKENS - lead, node->end - token);
        struct chunk *chunk = &batch->chunks[batch->size.chunks++];
        *chunk = (struct chunk){.index = token / CHUNK_TOKENS,
                                .lead = lead,
                                .count = count,
                                .first_token = batch->size.tokens,
                                .first_block = batch->size.blocks,
                                .block_in = CHUNK_NONE,
                                .state_in = state_in,
                                .tail_in = CHUNK_NONE,
                                .save = token + count == node->end ? placed->slot : CHUNK_NONE};
        // KV blocks are taken out of order, so that a path's blocks are not adjacent.
        placed->block_table[chunk->index] = cursor->blocks_taken++ * 7 % SCHEDULE_KV_BLOCKS;
        find_sources(chunk, cursor, index);
        for (uint32_t i = 0; i < count; i++) {
            batch->positions[batch->size.tokens++] = (int32_t)token++;
        }
    }
    for (size_t i = 0; i < divide_up(node->end, CHUNK_TOKENS); i++) {
        batch->block_table[batch->size.blocks++] = placed->block_table[i];
    }
}

static void add_node(struct batch *batch, struct schedule_cursor *cursor, size_t index) {
    const int32_t parent = cursor->schedule.nodes[index].parent;
    struct placement *placed = &cursor->placements[index];
    *placed = parent == NO_PARENT ? (struct placement){.slot = CHUNK_NONE} : cursor->placements[parent];
    const int32_t state_in = placed->slot;
    placed->start = parent == NO_PARENT ? 0 : cursor->schedule.nodes[parent].end;
    placed->first_token = batch->size.tokens;
    placed->slot =
        is_saved(&cursor->schedule, index) ? (int32_t)(cursor->slots_taken++ % SCHEDULE_STATE_SLOTS) : CHUNK_NONE;
    if (parent < (int32_t)cursor->first_node) {
        batch->tree_starts[batch->size.trees++] = batch->size.chunks;
    }
    add_chunks(batch, cursor, index, state_in);
    batch->tree_starts[batch->size.trees] = batch->size.chunks;
}

bool schedule_next_pass(struct batch *batch, struct schedule_cursor *cursor) {
    const struct tree_node *nodes = cursor->schedule.nodes;
    batch_clear(batch);
    cursor->first_node = cursor->end_node;
    while (cursor->end_node < MAX_NODES && nodes[cursor->end_node].end &&
           nodes[cursor->end_node].pass == nodes[cursor->first_node].pass) {
        add_node(batch, cursor, cursor->end_node++);
    }
    return batch->size.tokens > 0;
}
