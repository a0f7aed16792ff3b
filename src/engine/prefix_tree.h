// The prefix tree of one plan for a decoder. A plan's prompts usually share their first tokens, such as a system
// prompt and a document before many questions, and the tree lets a prefill compute those once. A "path" is one prompt,
// from the root to a leaf. Building the tree takes no lock, and the tree is read-only afterwards:
//
//   1. Give each token of each distinct image an id of its own, so that images merge like text.
//   2. Insert the plan's segments into a radix tree, which finds what paths share, down to single tokens.
//   3. Flatten the radix tree, depth first, into edges. An edge runs from the root or a fork to a leaf or a fork. A
//      fork costs a snapshot of the recurrent state, so a few shared tokens are repeated in each edge instead.
//   4. List the distinct logits that the plan picks, in the order in which their tokens are computed.
//   5. List what to look up in the prefix cache, and at which positions to take snapshots for it.
#pragma once

#include "engine/kv_cache.h"

// The prefix cache is consulted for the first edge and for edges with a cache breakpoint, up to this many edges. A
// breakpoint is the end of a segment that the model marked as `worth_keeping`.
enum { TREE_MAX_LOOKUPS = 8 };

// One distinct image, however often the plan contains it.
struct input_image {
    struct image_identity identity;
    const struct image *image; // borrowed from the plan
    int32_t padding_id;        // the token id that the network gets for each of the image's tokens
    uint32_t tokens;
    const int32_t *ids; // [tokens] -1 - (the image's index in the tree * IMAGE_MAX_TOKENS + the token's in the image)
};

// Decode a negative id of the tree into the index of its image, and the index of its token in that image.
static inline size_t image_index_of(int32_t id) {
    return (size_t)(-1 - id) / IMAGE_MAX_TOKENS;
}

static inline uint32_t image_token_of(int32_t id) {
    return (uint32_t)(-1 - id) % IMAGE_MAX_TOKENS;
}

struct tree_edge {
    uint32_t start; // an index in the path. An edge that starts above 0 starts at the innermost open fork
    uint32_t end;
    uint32_t offset; // of the edge's first token in the tree's `ids`
    bool ends_in_fork;
    bool closes_fork; // no later edge starts at the same fork
};

// What the prefix cache can do for one edge.
struct prefix_lookup {
    const struct tree_edge *edge;
    struct prefix_key key; // the path from the root, up to the edge's first token whose output is needed
    uint32_t *snapshots;   // the lengths of the prefixes that are worth caching, ascending
    size_t snapshot_count;
    uint32_t first_breakpoint; // the first of `snapshots` that the model asked for, or 0
};

struct tree_pick {
    uint32_t offset; // of the token in the tree's `ids`
    uint32_t table_row;
};

struct prefix_tree {
    bool is_bidirectional;      // tokens attend to later ones, so each edge is a whole path, never split or cached
    struct input_image *images; // in the order in which they first appear in the plan
    size_t image_count;
    size_t feature_blocks;   // that all the images take in the vision cache
    struct tree_edge *edges; // in the order of computation
    size_t edge_count;
    int32_t *ids;       // [size.tokens] the edges' tokens, one edge after another
    int32_t *positions; // [size.tokens] for RoPE. All tokens of an image have the position of its first
    struct prefix_lookup lookups[TREE_MAX_LOOKUPS]; // in the order of their edges
    size_t lookup_count;
    struct tree_pick *picks;   // [size.picks] sorted by offset
    uint32_t *pick_of_readout; // [readout_count] for each pick of the plan, its index in `picks`
    size_t readout_count;

    // The cost of the tree with no cache hit.
    double work;            // without the vision encoder's
    struct batch_size size; // an upper bound, if the whole tree goes into one batch
    size_t fork_count;
    size_t max_open_forks;
    size_t longest_path;
};

// Builds the tree in `arena`. The network must have accepted the plan's segments, and each segment's parent must come
// before it. The tree keeps no pointer into the plan, except to its images.
bool prefix_tree_build(struct prefix_tree *tree, const struct plan *plan, const struct net *net,
                       struct batch_size capacity, struct arena *arena, struct error *error);
