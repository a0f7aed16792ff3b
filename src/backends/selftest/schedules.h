// Prefill schedules for testing mixers. A path is a test prompt. A schedule cuts some paths into the nodes of a prefix
// tree and spreads those over passes, as chunked prefill and prefix caching would. The batches are built here from the
// rules in types/chunk.h, independently of the engine.
#pragma once

#include "types/batch.h"

enum path_name { PATH_MAIN, PATH_BRANCH, PATH_LEAF, PATH_BORDER, PATH_SHORT, PATH_NAN, PATH_COUNT };

// A path shares its first `shared` tokens with the path `base`, and the rest are its own.
struct path {
    uint32_t length;
    uint32_t shared;
    enum path_name base;
};

struct path path_of(enum path_name name);

enum { MAX_NODES = 16, MAX_PATH_CHUNKS = 4, NO_PARENT = -1 };

// A path's tokens from the parent node's end to `end`. Nodes are listed pass by pass, and within a pass tree by tree.
struct tree_node {
    uint32_t pass;
    int32_t parent; // an earlier node of the schedule
    enum path_name path;
    uint32_t end; // 0 ends the list
};

struct schedule {
    const char *fault; // the message if this schedule changes a path's bits
    struct tree_node nodes[MAX_NODES];
};

// Schedule 0 runs every path but PATH_NAN whole, in one pass. Schedule 1 fills the KV cache and the state slots with
// NaN. The last schedule also leaves its paths whole.
enum { SCHEDULE_WHOLE };
size_t schedule_count(void);

enum { SCHEDULE_KV_BLOCKS = 15, SCHEDULE_STATE_SLOTS = 6 }; // the KV blocks and state slots that a schedule may use

// A node's first token in its path, its first token in the batch, its state slot and its path's block table.
struct placement {
    uint32_t start;
    uint32_t first_token;
    int32_t slot;
    uint32_t block_table[MAX_PATH_CHUNKS];
};

// The progress through one schedule.
struct schedule_cursor {
    struct schedule schedule;
    struct placement placements[MAX_NODES];
    size_t first_node; // the latest pass has the nodes from here to end_node
    size_t end_node;
    uint32_t blocks_taken;
    uint32_t slots_taken;
};

struct schedule_cursor schedule_start(size_t schedule);

// Builds the batch of the schedule's next pass. Returns false if no pass is left.
bool schedule_next_pass(struct batch *batch, struct schedule_cursor *cursor);
