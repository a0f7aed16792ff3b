#include "engine/prefix_tree.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/numbers.h"
#include "types/path.h"

enum {
    // A fork writes a recurrent state and splits a KV block in two, which pays if it saves this many tokens.
    FORK_MIN_SAVING = 32,
    // A prefix this long also gets a snapshot shortly before its end, since the last tokens of a text that grows
    // often change. It gets a few evenly spaced snapshots too, for a text that is edited further up.
    LONG_PREFIX_TOKENS = 512,
    MIN_SNAPSHOT_STRIDE = 2048,
    MAX_SPACED_SNAPSHOTS = 3,
};

#define NO_OFFSET UINT32_MAX

// A node of the radix tree, which exists only while the prefix tree is built.
struct node {
    const int32_t *ids; // [end - start] part of a segment's ids, or all of an image's
    uint32_t start;     // indexes in the path
    uint32_t end;
    uint32_t next_position; // the RoPE position of the token after the node. It is less than `end` after an image
    bool is_breakpoint;
    struct node *parent;
    struct node *first_child; // the child with the most descendants
    struct node *next_sibling;
    uint32_t child_count;
    uint32_t linked_count; // of the children
    uint32_t descendants;
    uint32_t offset; // where the node's tokens first appear in the tree's `ids`, or NO_OFFSET
};

struct builder {
    struct prefix_tree *tree;
    const struct plan *plan;
    struct arena *arena; // the tree's
    struct arena scratch;
    struct node *nodes; // the first is the root, which has no tokens
    size_t node_count;
    struct node **children; // a hash table by parent and first id, since a node may have a thousand children
    size_t children_mask;
    struct node **segment_ends; // for each segment of the plan, the node that holds its last token
    struct node **edge_ends;    // for each edge of the tree, the node that holds its last token
};

// ---- 1. Images

static const struct input_image *find_image(const struct prefix_tree *tree, const struct image *image) {
    const struct image_identity identity = image_identity_of(image);
    for (size_t i = 0; i < tree->image_count; i++) {
        if (memcmp(&tree->images[i].identity, &identity, sizeof identity) == 0) {
            return &tree->images[i];
        }
    }
    return NULL;
}

static bool list_images(struct prefix_tree *tree, const struct plan *plan, struct arena *arena, struct error *error) {
    size_t tokens = 0;
    for (size_t i = 0; i < plan->segment_count; i++) {
        const struct segment *segment = &plan->segments[i];
        if (!segment->image || find_image(tree, segment->image)) {
            continue;
        }
        tokens += segment->length;
        if (tree->image_count == PLAN_MAX_IMAGES || tokens > PLAN_MAX_IMAGE_TOKENS) {
            return FAIL(error, ERROR_INTERNAL, "a plan has over %d images or %d of their tokens", PLAN_MAX_IMAGES,
                        PLAN_MAX_IMAGE_TOKENS);
        }
        tree->feature_blocks += divide_up(segment->length, FEATURE_BLOCK_TOKENS);
        tree->images = tree->images ? tree->images : ARENA_NEW(arena, struct input_image, PLAN_MAX_IMAGES);
        int32_t *ids = ARENA_NEW(arena, int32_t, segment->length);
        if (!tree->images || !ids) {
            return FAIL_MEMORY(error);
        }
        for (uint32_t token = 0; token < segment->length; token++) {
            ids[token] = -1 - (int32_t)(tree->image_count * IMAGE_MAX_TOKENS + token);
        }
        tree->images[tree->image_count++] = (struct input_image){image_identity_of(segment->image), segment->image,
                                                                 segment->ids[0], segment->length, ids};
    }
    return true;
}

// ---- 2. The radix tree

// Returns the hash table's cell for the child that starts with `id`. The cell is NULL if there is no such child.
static struct node **find_child(const struct builder *builder, const struct node *parent, int32_t id) {
    for (size_t i = hash_mix(hash_mix((uintptr_t)parent) ^ (uint32_t)id);; i++) {
        struct node **cell = &builder->children[i & builder->children_mask];
        if (!*cell || ((*cell)->parent == parent && (*cell)->ids[0] == id)) {
            return cell;
        }
    }
}

static struct node *add_node(struct builder *builder, struct node *parent, const int32_t *ids, uint32_t length) {
    const uint32_t start = parent ? parent->end : 0;
    struct node *node = &builder->nodes[builder->node_count++];
    *node = (struct node){.ids = ids,
                          .start = start,
                          .end = start + length,
                          .next_position = parent ? parent->next_position + length : 0,
                          .parent = parent,
                          .offset = NO_OFFSET};
    return node;
}

// Inserts tokens below `node`, and returns the node that ends with the last of them. Adds at most two nodes.
static struct node *insert(struct builder *builder, struct node *node, const int32_t *ids, uint32_t length) {
    while (length > 0) {
        struct node **cell = find_child(builder, node, ids[0]);
        struct node *child = *cell;
        if (!child) {
            *cell = add_node(builder, node, ids, length);
            return *cell;
        }
        const uint32_t child_length = child->end - child->start;
        const size_t most = min_size(length, child_length);
        uint32_t same = 1;
        while (same < most && ids[same] == child->ids[same]) {
            same++;
        }
        if (same < child_length) { // split the child. It keeps its last tokens, so `segment_ends` stays right
            *cell = add_node(builder, node, child->ids, same);
            child->parent = *cell;
            child->ids += same;
            child->start += same;
            *find_child(builder, child->parent, child->ids[0]) = child;
        }
        node = *cell;
        ids += same;
        length -= same;
    }
    return node;
}

// Builds each node's list of children, from the leaves up: a node is linked to its parent after all its own children.
static void link_children(struct builder *builder) {
    for (size_t i = 1; i < builder->node_count; i++) {
        builder->nodes[i].parent->child_count++;
    }
    for (size_t i = 1; i < builder->node_count; i++) {
        struct node *node = &builder->nodes[i];
        for (bool is_complete = node->child_count == 0; is_complete && node->parent; node = node->parent) {
            struct node **link = &node->parent->first_child;
            if (*link && (*link)->descendants > node->descendants) {
                link = &(*link)->next_sibling;
            }
            node->next_sibling = *link;
            *link = node;
            node->parent->descendants += 1 + node->descendants;
            is_complete = ++node->parent->linked_count == node->parent->child_count;
        }
    }
}

static bool build_radix_tree(struct builder *builder) {
    const struct plan *plan = builder->plan;
    const size_t max_nodes = 2 * plan->segment_count + 1;
    size_t cells = 2;
    while (cells < 2 * max_nodes) {
        cells *= 2;
    }
    builder->children = ARENA_NEW(&builder->scratch, struct node *, cells);
    builder->children_mask = cells - 1;
    builder->nodes = ARENA_NEW(&builder->scratch, struct node, max_nodes);
    builder->segment_ends = ARENA_NEW(&builder->scratch, struct node *, plan->segment_count);
    if (!builder->children || !builder->nodes || !builder->segment_ends) {
        return false;
    }
    struct node *root = add_node(builder, NULL, NULL, 0);
    for (size_t i = 0; i < plan->segment_count; i++) {
        const struct segment *segment = &plan->segments[i];
        struct node *start = segment->parent ? builder->segment_ends[segment->parent - plan->segments] : root;
        const struct input_image *image = segment->image ? find_image(builder->tree, segment->image) : NULL;
        const int32_t *ids = image ? image->ids : segment->ids;
        struct node *end = builder->tree->is_bidirectional && segment->length > 0
                               ? add_node(builder, start, ids, segment->length)
                               : insert(builder, start, ids, segment->length);
        if (image) { // an image's node is never split, and takes as many positions as its longer side has tokens
            end->next_position =
                start->next_position + (uint32_t)max_size(image->identity.width, image->identity.height) / TOKEN_SIDE;
        }
        end->is_breakpoint |= segment->worth_keeping;
        builder->segment_ends[i] = end;
    }
    link_children(builder);
    return true;
}

// ---- 3. Edges

// A node that the depth-first search has yet to visit, and the edge that has reached it.
struct visit {
    struct node *node;
    uint32_t start;
    uint32_t open_forks; // before the edge starts
    bool closes_fork;
};

static bool fork_pays(const struct node *node, uint32_t edge_start) {
    return (size_t)(node->child_count - 1) * (path_resumable(node->end) - edge_start) >= FORK_MIN_SAVING;
}

// Returns whether to fork at a breakpoint, in place of a fork a few tokens later. A breakpoint gets a snapshot anyway,
// and the questions that follow a document usually start with the same few words.
static bool should_fork_at_breakpoint(const struct node *breakpoint, uint32_t edge_start) {
    if (!breakpoint->is_breakpoint || path_resumable(breakpoint->end) < edge_start + FORK_MIN_SAVING) {
        return false;
    }
    const struct node *node = breakpoint;
    while (node->child_count == 1 && node->end - breakpoint->end < FORK_MIN_SAVING) {
        node = node->first_child;
        if (node->is_breakpoint) {
            return false;
        }
    }
    return node->child_count > 1 && !fork_pays(node, path_resumable(breakpoint->end));
}

// Returns the stack's new size. The first child has the largest subtree, and is visited last.
static size_t push_children(struct visit *stack, size_t size, struct visit visit) {
    for (struct node *child = visit.node->first_child; child; child = child->next_sibling) {
        stack[size++] = (struct visit){child, visit.start, visit.open_forks, visit.closes_fork};
        visit.closes_fork = false;
    }
    return size;
}

// Copies an edge's tokens from the nodes, starting at its last node. A fork may lie inside a node. The rest of that
// node then starts the next edge, so the node's tokens are still contiguous in `ids`.
static void copy_tokens(struct prefix_tree *tree, const struct tree_edge *edge, struct node *node) {
    for (; node->end > edge->start; node = node->parent) {
        const size_t start = max_size(node->start, edge->start);
        const size_t end = min_size(node->end, edge->end);
        const size_t offset = edge->offset + start - edge->start;
        for (size_t i = 0; start + i < end; i++) {
            const size_t within = start + i - node->start;
            tree->ids[offset + i] = node->ids[within];
            tree->positions[offset + i] = (int32_t)(node->parent->next_position + (node->ids[0] < 0 ? 0 : within));
        }
        if (node->offset == NO_OFFSET) {
            node->offset = (uint32_t)offset;
        }
    }
}

static bool list_edges(struct builder *builder) {
    struct prefix_tree *tree = builder->tree;
    tree->edges = ARENA_NEW(builder->arena, struct tree_edge, builder->node_count);
    builder->edge_ends = ARENA_NEW(&builder->scratch, struct node *, builder->node_count);
    struct visit *stack = ARENA_NEW(&builder->scratch, struct visit, builder->node_count);
    if (!tree->edges || !builder->edge_ends || !stack) {
        return false;
    }
    size_t tokens = 0;
    for (size_t size = push_children(stack, 0, (struct visit){.node = builder->nodes}); size > 0;) {
        struct visit visit = stack[--size];
        struct node *node = visit.node;
        const bool is_leaf = node->child_count == 0;
        const uint32_t other_forks = visit.open_forks - visit.closes_fork;
        const bool forks = !is_leaf && !tree->is_bidirectional && other_forks < KV_CACHE_MAX_FORKS &&
                           (fork_pays(node, visit.start) || should_fork_at_breakpoint(node, visit.start));
        const uint32_t end = forks ? path_resumable(node->end) : node->end;
        if (is_leaf || forks) {
            builder->edge_ends[tree->edge_count] = node;
            tree->edges[tree->edge_count++] =
                (struct tree_edge){visit.start, end, (uint32_t)tokens, forks, visit.closes_fork};
            tokens += end - visit.start;
        }
        if (forks) {
            visit = (struct visit){node, end, other_forks + 1, true};
            tree->max_open_forks = max_size(tree->max_open_forks, visit.open_forks);
        }
        size = push_children(stack, size, visit);
    }
    tree->ids = tokens <= INT32_MAX ? ARENA_NEW(builder->arena, int32_t, tokens) : NULL;
    tree->positions = tree->ids ? ARENA_NEW(builder->arena, int32_t, tokens) : NULL;
    for (size_t i = 0; tree->positions && i < tree->edge_count; i++) {
        copy_tokens(tree, &tree->edges[i], builder->edge_ends[i]);
    }
    return tree->positions != NULL;
}

// ---- 4. Picks

struct located_readout {
    struct tree_pick pick;
    uint32_t index; // among the plan's readouts
};

static int compare_picks(const void *left, const void *right) {
    const struct tree_pick *a = left;
    const struct tree_pick *b = right;
    if (a->offset != b->offset) {
        return a->offset < b->offset ? -1 : 1;
    }
    return (a->table_row > b->table_row) - (a->table_row < b->table_row);
}

// Returns the offset in `ids` of the path's token `index`. `chain` has the nodes of the token's segment, last first.
static uint32_t offset_of(const struct node *const *chain, size_t count, uint32_t index) {
    size_t first = 0;
    while (count > 1) {
        const size_t half = count / 2;
        const bool is_further = chain[first + half - 1]->start > index;
        first += is_further ? half : 0;
        count = is_further ? count - half : half;
    }
    return chain[first]->offset + (index - chain[first]->start);
}

static bool list_picks(struct builder *builder) {
    struct prefix_tree *tree = builder->tree;
    struct located_readout *readouts = ARENA_NEW(&builder->scratch, struct located_readout, tree->readout_count);
    const struct node **chain = ARENA_NEW(&builder->scratch, const struct node *, builder->node_count);
    tree->picks = ARENA_NEW(builder->arena, struct tree_pick, tree->readout_count);
    tree->pick_of_readout = ARENA_NEW(builder->arena, uint32_t, tree->readout_count);
    if (!readouts || !chain || !tree->picks || !tree->pick_of_readout) {
        return false;
    }
    uint32_t index = 0;
    for (size_t i = 0; i < builder->plan->segment_count; i++) {
        const struct segment *segment = &builder->plan->segments[i];
        const uint32_t start = builder->segment_ends[i]->end - segment->length;
        size_t count = 0;
        for (const struct node *node = builder->segment_ends[i]; node->end > start; node = node->parent) {
            chain[count++] = node;
        }
        for (size_t j = 0; count > 0 && j < segment->pick_count; j++, index++) {
            const struct pick pick = segment->picks[j];
            const uint32_t offset = offset_of(chain, count, start + segment->reads[pick.read]);
            readouts[index] = (struct located_readout){{offset, pick.table_row}, index};
        }
    }
    qsort(readouts, tree->readout_count, sizeof *readouts, compare_picks);
    for (size_t i = 0; i < tree->readout_count; i++) {
        tree->size.reads += i == 0 || readouts[i].pick.offset != readouts[i - 1].pick.offset;
        if (i == 0 || compare_picks(&readouts[i], &readouts[i - 1]) != 0) {
            tree->picks[tree->size.picks++] = readouts[i].pick;
        }
        tree->pick_of_readout[readouts[i].index] = tree->size.picks - 1;
    }
    return true;
}

// ---- 5. Prefix-cache lookups

// Makes the key for the first `length` tokens of the path that ends with the node `end`. An image's ids mean something
// only within this tree, so the key has a hash of the image's identity in their place.
static bool make_key(struct prefix_key *key, const struct builder *builder, const struct node *end, uint32_t length) {
    size_t image_count = 0;
    for (const struct node *node = end; node->parent; node = node->parent) {
        image_count += node->ids[0] < 0;
    }
    int32_t *ids = ARENA_NEW(builder->arena, int32_t, end->end);
    struct prefix_image *images = ARENA_NEW(builder->arena, struct prefix_image, image_count);
    if (!ids || !images) {
        return false;
    }
    *key = (struct prefix_key){.ids = ids, .images = images, .image_count = image_count, .length = length};
    for (const struct node *node = end; node->parent; node = node->parent) {
        if (node->ids[0] >= 0) {
            memcpy(ids + node->start, node->ids, (node->end - node->start) * sizeof *ids);
            continue;
        }
        const struct image_identity *identity = &builder->tree->images[image_index_of(node->ids[0])].identity;
        const uint64_t hash = hash_text((struct str){(const char *)identity, sizeof *identity});
        for (size_t i = node->start; i < node->end; i++) {
            ids[i] = -1 - (int32_t)(hash & INT32_MAX);
        }
        images[--image_count] = (struct prefix_image){*identity, node->start};
    }
    return prefix_key_hash(key, builder->arena);
}

static bool is_breakpoint_in(const struct tree_edge *edge, const struct node *node) {
    return node->is_breakpoint && path_resumable(node->end) > edge->start;
}

// A snapshot inside an image is useless, because two images are equal or differ from their first token on.
static void add_snapshot_in_text(struct prefix_lookup *lookup, uint32_t length) {
    if (lookup->key.ids[length] >= 0) {
        lookup->snapshots[lookup->snapshot_count++] = length;
    }
}

static int compare_lengths(const void *left, const void *right) {
    const uint32_t a = *(const uint32_t *)left;
    const uint32_t b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static void list_snapshots(struct prefix_lookup *lookup, const struct node *end) {
    for (const struct node *node = end; node->parent; node = node->parent) {
        if (is_breakpoint_in(lookup->edge, node)) {
            lookup->first_breakpoint = (uint32_t)min_size(path_resumable(node->end), lookup->key.length);
            lookup->snapshots[lookup->snapshot_count++] = lookup->first_breakpoint;
        }
    }
    const uint32_t last_breakpoint = lookup->snapshot_count > 0 ? lookup->snapshots[0] : 0;
    if (last_breakpoint >= LONG_PREFIX_TOKENS) {
        const uint32_t near_end = (last_breakpoint - PREFIX_CACHE_MIN_TOKENS) / CHUNK_TOKENS * CHUNK_TOKENS;
        add_snapshot_in_text(lookup, near_end);
        uint32_t stride = MIN_SNAPSHOT_STRIDE;
        while (stride * (MAX_SPACED_SNAPSHOTS + 1) < near_end) {
            stride *= 2;
        }
        for (uint32_t length = stride; length + LONG_PREFIX_TOKENS <= near_end; length += stride) {
            add_snapshot_in_text(lookup, length);
        }
    }
    qsort(lookup->snapshots, lookup->snapshot_count, sizeof *lookup->snapshots, compare_lengths);
}

static bool list_lookups(struct builder *builder) {
    struct prefix_tree *tree = builder->tree;
    size_t pick = 0;
    for (size_t i = 0; i < tree->edge_count && tree->lookup_count < TREE_MAX_LOOKUPS; i++) {
        const struct tree_edge *edge = &tree->edges[i];
        const struct node *end = builder->edge_ends[i];
        // A cache hit may skip neither a token that a pick reads, nor the last token of a leaf.
        size_t skippable = edge->end - edge->start - !edge->ends_in_fork;
        while (pick < tree->size.picks && tree->picks[pick].offset < edge->offset) {
            pick++;
        }
        if (pick < tree->size.picks) {
            skippable = min_size(skippable, tree->picks[pick].offset - edge->offset);
        }
        size_t breakpoints = 0;
        for (const struct node *node = end; node->end > edge->start; node = node->parent) {
            breakpoints += is_breakpoint_in(edge, node);
        }
        if (skippable < PREFIX_CACHE_MIN_TOKENS || (i > 0 && breakpoints == 0)) {
            continue;
        }
        struct prefix_lookup *lookup = &tree->lookups[tree->lookup_count++];
        lookup->edge = edge;
        lookup->snapshots = ARENA_NEW(builder->arena, uint32_t, breakpoints + 1 + MAX_SPACED_SNAPSHOTS);
        if (!lookup->snapshots ||
            !make_key(&lookup->key, builder, end, path_resumable(edge->start + (uint32_t)skippable))) {
            return false;
        }
        list_snapshots(lookup, end);
    }
    return true;
}

// ---- The whole tree

static void sum_cost(struct prefix_tree *tree, const struct net *net) {
    for (size_t i = 0; i < tree->edge_count; i++) {
        const struct tree_edge *edge = &tree->edges[i];
        const struct batch_size size = path_size(edge->start, edge->end - edge->start);
        tree->size.tokens += size.tokens;
        tree->size.chunks += size.chunks;
        tree->size.trees += size.trees;
        tree->size.blocks = (uint32_t)min_size((size_t)tree->size.blocks + size.blocks, INT32_MAX);
        tree->work += net_work(net, edge->start, edge->end - edge->start);
        tree->fork_count += edge->ends_in_fork;
        tree->longest_path = max_size(tree->longest_path, edge->end);
    }
}

bool prefix_tree_build(struct prefix_tree *tree, const struct plan *plan, const struct net *net,
                       struct batch_size capacity, struct arena *arena, struct error *error) {
    *tree = (struct prefix_tree){.is_bidirectional = net_sees_whole_path(net)};
    for (size_t i = 0; i < plan->segment_count; i++) {
        tree->readout_count += plan->segments[i].pick_count;
    }
    if (tree->readout_count == 0 || tree->readout_count > INT32_MAX) {
        return FAIL(error, ERROR_INTERNAL, "a decoder's plan has %zu picks", tree->readout_count);
    }
    if (!list_images(tree, plan, arena, error)) {
        return false;
    }
    struct builder builder = {.tree = tree, .plan = plan, .arena = arena};
    const bool ok = build_radix_tree(&builder) && list_edges(&builder) && list_picks(&builder) &&
                    (tree->is_bidirectional || list_lookups(&builder));
    arena_free(&builder.scratch);
    if (!ok) {
        return FAIL_MEMORY(error);
    }
    sum_cost(tree, net);
    // A prefill never splits a KV block because of its picks, so the picks of any 64 tokens must fit in one batch.
    for (size_t i = capacity.picks; i < tree->size.picks; i++) {
        if (tree->picks[i].offset - tree->picks[i - capacity.picks].offset < CHUNK_TOKENS) {
            return FAIL(error, ERROR_INTERNAL, "a plan has over %u picks within %d tokens", capacity.picks,
                        CHUNK_TOKENS);
        }
    }
    return true;
}
