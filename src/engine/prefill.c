#include "engine/prefill.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "engine/prefix_tree.h"
#include "types/path.h"

// Snapshots for the prefix cache are optional, so they leave this many recurrent states free for forks and pauses.
enum { STATES_KEPT_FREE = 2 };

// A position in a path from which the prefill can go on. It holds a reference to the recurrent state at that position,
// and to the KV block there if that block is not full.
struct resume_point {
    struct path_place place;
    int32_t state;
    int32_t partial_block;
};

// What one device's caches save a prefill.
struct cache_hit {
    uint32_t tokens;
    uint32_t blocks;
    double work;
};

// A prefill's use of one image of its tree.
struct image_use {
    struct vision_entry *entry; // with a reference, or NULL
    double work;                // of encoding the image; 0 once it is scheduled or known to be unnecessary
};

// One bit for each image of a tree.
typedef uint64_t image_set;
_Static_assert(PLAN_MAX_IMAGES <= 64, "an image_set has a bit for each image");

struct prefill {
    struct arena arena;
    const struct net *net;
    struct prefix_tree tree;
    float *logits; // [tree.size.picks, net_pick_size]
    uint32_t tokens_left;
    double token_work_left;
    struct cache_hit expected; // zero once the prefill has started
    struct image_use *images;  // [tree.image_count]
    const struct input_image *needed_image;

    struct kv_cache *cache; // NULL before the prefill starts, and after it ends
    bool has_reservation;
    bool had_hit;
    size_t edge; // the index of the current edge
    bool is_inside_edge;
    size_t next_pick;
    size_t next_lookup;
    const struct prefix_lookup *lookup; // of the current edge, or NULL
    size_t next_snapshot;               // an index in the lookup's snapshots
    uint32_t cached_length;             // of the longest prefix of the current path that needs no further snapshot
    struct resume_point here;
    struct resume_point forks[KV_CACHE_MAX_FORKS]; // the open ones, as a stack
    size_t fork_count;
    uint32_t *block_table; // the full KV blocks of the current path, each with a reference
    size_t block_count;
    struct link unpublished; // the prefix-cache entries that this prefill has added
};

static struct resume_point resume_at(uint32_t position, int32_t state, int32_t partial_block) {
    return (struct resume_point){path_resume(position, state, partial_block), state, partial_block};
}

static void retain(struct kv_cache *cache, const struct resume_point *point) {
    block_pool_retain(&cache->states, point->state);
    block_pool_retain(&cache->blocks, point->partial_block);
}

static void release(struct kv_cache *cache, const struct resume_point *point) {
    block_pool_release(&cache->states, point->state);
    block_pool_release(&cache->blocks, point->partial_block);
}

static void truncate_block_table(struct prefill *prefill, size_t count) {
    while (prefill->block_count > count) {
        block_pool_release(&prefill->cache->blocks, (int32_t)prefill->block_table[--prefill->block_count]);
    }
}

struct prefill *prefill_create(const struct plan *plan, const struct net *net, struct batch_size capacity,
                               struct error *error) {
    struct prefill *prefill = calloc(1, sizeof *prefill);
    if (!(prefill || FAIL_MEMORY(error)) ||
        !prefix_tree_build(&prefill->tree, plan, net, capacity, &prefill->arena, error)) {
        prefill_destroy(prefill);
        return NULL;
    }
    const struct prefix_tree *tree = &prefill->tree;
    prefill->net = net;
    prefill->here = resume_at(0, CHUNK_NONE, CHUNK_NONE);
    prefill->tokens_left = tree->size.tokens;
    prefill->token_work_left = tree->work;
    list_init(&prefill->unpublished);
    prefill->logits = ARENA_NEW(&prefill->arena, float, net_pick_size(net) * tree->size.picks);
    prefill->block_table = ARENA_NEW(&prefill->arena, uint32_t, divide_up(tree->longest_path, CHUNK_TOKENS));
    prefill->images = ARENA_NEW(&prefill->arena, struct image_use, tree->image_count);
    if (!((prefill->logits && prefill->block_table && prefill->images) || FAIL_MEMORY(error))) {
        prefill_destroy(prefill);
        return NULL;
    }
    for (size_t i = 0; i < tree->image_count; i++) {
        prefill->images[i].work = net_image_work(net, tree->images[i].image);
    }
    return prefill;
}

void prefill_destroy(struct prefill *prefill) {
    if (prefill) {
        arena_free(&prefill->arena);
        free(prefill);
    }
}

// ---- Estimates for the scheduler

// Returns the cached prefix that lets the lookup's edge skip tokens, or NULL.
static const struct prefix_entry *find_prefix(const struct kv_cache *cache, const struct prefix_lookup *lookup) {
    const struct prefix_entry *entry = prefix_cache_find(&cache->prefixes, &lookup->key);
    return entry && entry->length > lookup->edge->start ? entry : NULL;
}

// Returns the images of the edge that lie wholly inside a cached prefix.
static image_set images_in_prefix(const struct prefix_tree *tree, const struct tree_edge *edge,
                                  const struct prefix_entry *entry) {
    image_set images = 0;
    for (size_t i = 0; i < entry->image_count; i++) {
        const uint32_t start = entry->images[i].start;
        const size_t index =
            start >= edge->start ? image_index_of(tree->ids[edge->offset + start - edge->start]) : tree->image_count;
        if (index < tree->image_count && start + tree->images[index].tokens <= entry->length) {
            images |= (image_set)1 << index;
        }
    }
    return images;
}

static struct cache_hit find_hit(const struct prefill *prefill, const struct kv_cache *cache) {
    const struct prefix_tree *tree = &prefill->tree;
    struct cache_hit hit = {0};
    image_set skipped = 0;
    for (size_t i = 0; i < tree->lookup_count; i++) {
        const struct tree_edge *edge = tree->lookups[i].edge;
        const struct prefix_entry *entry = find_prefix(cache, &tree->lookups[i]);
        if (entry) {
            hit.tokens += entry->length - edge->start;
            hit.blocks += entry->length / CHUNK_TOKENS - edge->start / CHUNK_TOKENS;
            hit.work += net_work(prefill->net, edge->start, entry->length - edge->start);
            skipped |= images_in_prefix(tree, edge, entry);
        }
    }
    for (size_t i = 0; i < tree->image_count; i++) {
        if (skipped >> i & 1 || vision_cache_find(&cache->images, &tree->images[i].identity)) {
            hit.work += prefill->images[i].work;
        }
    }
    return hit;
}

uint32_t prefill_tokens_left(const struct prefill *prefill) {
    return prefill->tokens_left;
}

double prefill_token_work_left(const struct prefill *prefill) {
    return prefill->token_work_left;
}

double prefill_expected_work(const struct prefill *prefill) {
    double image_work = 0;
    for (size_t i = 0; i < prefill->tree.image_count; i++) {
        image_work += prefill->images[i].work;
    }
    return prefill->token_work_left + image_work - prefill->expected.work;
}

double prefill_cached_work(const struct prefill *prefill, const struct kv_cache *cache) {
    return find_hit(prefill, cache).work;
}

void prefill_expect_hit(struct prefill *prefill, const struct kv_cache *cache) {
    const struct cache_hit hit = find_hit(prefill, cache);
    prefill->expected = hit.work > prefill->expected.work ? hit : prefill->expected;
}

double prefill_shared_work(const struct prefill *prefill, const struct prefill *running) {
    const struct prefix_lookup *theirs = &running->tree.lookups[0];
    if (prefill->tree.lookup_count == 0 || theirs->snapshot_count == 0 || theirs->edge->start > 0) {
        return 0;
    }
    const uint32_t length = theirs->snapshots[theirs->snapshot_count - 1];
    const bool is_shared = prefix_cache_can_hold(&running->cache->prefixes, length) &&
                           prefix_keys_match(&theirs->key, &prefill->tree.lookups[0].key, length);
    return is_shared ? net_work(prefill->net, 0, length) : 0;
}

bool prefill_likely_fits(const struct prefill *prefill, const struct batch_budget *budget) {
    return budget->batch->size.tokens + (prefill->tokens_left - prefill->expected.tokens) <= budget->limit.tokens &&
           budget->work + prefill_expected_work(prefill) <= budget->max_work;
}

bool prefill_can_interrupt(const struct prefill *prefill, const struct kv_cache *cache, struct batch_size room) {
    const struct prefix_tree *tree = &prefill->tree;
    for (size_t i = 0; i < tree->image_count; i++) {
        const struct vision_entry *entry = prefill->images[i].entry;
        entry = entry ? entry : vision_cache_find(&cache->images, &tree->images[i].identity);
        if (entry ? entry->is_encoding : tree->images[i].tokens > room.image_tokens) {
            return false;
        }
    }
    return (tree->is_bidirectional ? tree->longest_path : CHUNK_TOKENS) <= room.tokens;
}

// ---- Starting

// Checks every limit of a batch except its tokens and its work. Each of `more.chunks` writes a KV block of its own.
static bool buffers_fit(const struct batch_budget *budget, const struct kv_cache *cache, struct batch_size more) {
    const struct batch_size size = budget->batch->size;
    const struct batch_size limit = budget->limit;
    return more.reads <= limit.reads - size.reads && more.picks <= limit.picks - size.picks &&
           more.chunks <= limit.chunks - size.chunks && more.trees <= limit.trees - size.trees &&
           more.blocks <= limit.blocks - size.blocks && more.chunks <= cache->blocks.free_count;
}

// The cheap checks come before the prefix-cache lookup, because thousands of jobs may be waiting.
static bool surely_fits(const struct prefill *prefill, const struct kv_cache *cache,
                        const struct batch_budget *budget) {
    if (prefill->tree.image_count > 0 || !prefill_likely_fits(prefill, budget) ||
        prefill->tree.fork_count > cache->states.free_count) {
        return false;
    }
    const struct cache_hit hit = find_hit(prefill, cache);
    struct batch_size size = prefill->tree.size;
    size.chunks -= hit.blocks;
    return hit.tokens >= prefill->expected.tokens && buffers_fit(budget, cache, size);
}

bool prefill_start(struct prefill *prefill, struct kv_cache *cache, const struct batch_budget *budget) {
    struct net_pools reservation = kv_cache_reservation(prefill->tree.longest_path, prefill->tree.max_open_forks);
    reservation.feature_blocks = prefill->tree.feature_blocks;
    prefill->has_reservation = kv_cache_reserve(cache, reservation, prefill);
    if (!prefill->has_reservation && !surely_fits(prefill, cache, budget)) {
        return false;
    }
    prefill->cache = cache;
    prefill->expected = (struct cache_hit){0};
    return true;
}

// ---- Images

static void drop_image_work(struct prefill *prefill, image_set images) {
    for (size_t i = 0; i < prefill->tree.image_count; i++) {
        prefill->images[i].work = images >> i & 1 ? 0 : prefill->images[i].work;
    }
}

// Takes a reference to an image's features. Returns false, and makes the image the needed one, if there are none.
static bool retain_image(struct prefill *prefill, size_t index) {
    struct vision_cache *cache = &prefill->cache->images;
    struct image_use *use = &prefill->images[index];
    if (!use->entry && (use->entry = vision_cache_find(cache, &prefill->tree.images[index].identity))) {
        vision_cache_retain(cache, use->entry);
        use->work = 0;
    }
    prefill->needed_image = use->entry ? NULL : &prefill->tree.images[index];
    return use->entry != NULL;
}

bool prefill_needs_image(const struct prefill *prefill) {
    return prefill->needed_image != NULL;
}

struct vision_entry *prefill_add_image_to_batch(struct prefill *prefill, struct batch *batch) {
    const struct input_image *image = prefill->needed_image;
    const size_t index = (size_t)(image - prefill->tree.images);
    struct vision_entry *entry = retain_image(prefill, index)
                                     ? NULL
                                     : vision_cache_add(&prefill->cache->images, &image->identity, image->tokens);
    if (entry) {
        prefill->images[index] = (struct image_use){.entry = entry};
        prefill->needed_image = NULL;
        batch_set_image(batch, image->image, entry->blocks);
        kv_cache_add_counts(prefill->cache, (struct cache_counts){.encoded_images = 1});
    }
    return entry;
}

bool prefill_uses_image(const struct prefill *prefill, const struct vision_entry *entry) {
    for (size_t i = 0; i < prefill->tree.image_count; i++) {
        if (prefill->images[i].entry == entry) {
            return true;
        }
    }
    return false;
}

// Gives each image token of the batch, from `first_token` on, its padding id, its place in the image and its features.
static void resolve_image_tokens(const struct prefill *prefill, struct batch *batch, uint32_t first_token) {
    for (size_t i = first_token; prefill->tree.image_count > 0 && i < batch->size.tokens; i++) {
        const int32_t id = batch->ids[i];
        if (id < 0) {
            const struct input_image *image = &prefill->tree.images[image_index_of(id)];
            const uint32_t token = image_token_of(id);
            const uint32_t block = prefill->images[image_index_of(id)].entry->blocks[token / FEATURE_BLOCK_TOKENS];
            batch->ids[i] = image->padding_id;
            batch->places[i] = image_token_place(image->image, token);
            batch->features[i] = (int32_t)(block * FEATURE_BLOCK_TOKENS + token % FEATURE_BLOCK_TOKENS);
        }
    }
}

// ---- Moving through the tree

// Jumps to the end of a cached prefix. The KV blocks that the path has already are kept, since they hold the same bits
// as the entry's.
static void skip_prefix(struct prefill *prefill, const struct prefix_entry *entry) {
    struct kv_cache *cache = prefill->cache;
    const uint32_t start = prefill->here.place.position;
    const uint32_t length = entry->length;
    for (; prefill->block_count < length / CHUNK_TOKENS; prefill->block_count++) {
        prefill->block_table[prefill->block_count] = entry->blocks[prefill->block_count];
        block_pool_retain(&cache->blocks, (int32_t)entry->blocks[prefill->block_count]);
    }
    release(cache, &prefill->here);
    const int32_t partial_block = length % CHUNK_TOKENS ? (int32_t)entry->blocks[prefill->block_count] : CHUNK_NONE;
    prefill->here = resume_at(length, entry->state, partial_block);
    retain(cache, &prefill->here);
    // The edges of one tree must be contiguous in a batch, so this edge stays in the tree of an open fork.
    prefill->here.place.in_batch = prefill->fork_count > 0 && prefill->forks[prefill->fork_count - 1].place.in_batch;

    prefill->tokens_left -= length - start;
    prefill->token_work_left -= net_work(prefill->net, start, length - start);
    prefill->had_hit = true;
    kv_cache_add_counts(cache, (struct cache_counts){.reused_tokens = length - start});
}

static void enter_edge(struct prefill *prefill, const struct tree_edge *edge) {
    const struct prefix_tree *tree = &prefill->tree;
    truncate_block_table(prefill, edge->start / CHUNK_TOKENS);
    prefill->is_inside_edge = true;
    if (edge->start > 0) {
        prefill->here = prefill->forks[prefill->fork_count - 1];
        if (edge->closes_fork) {
            prefill->fork_count--;
        } else {
            retain(prefill->cache, &prefill->here);
        }
    }
    if (prefill->next_lookup == tree->lookup_count || tree->lookups[prefill->next_lookup].edge != edge) {
        return;
    }
    const struct prefix_lookup *lookup = &tree->lookups[prefill->next_lookup++];
    const struct prefix_entry *entry = find_prefix(prefill->cache, lookup);
    if (entry) {
        skip_prefix(prefill, entry);
        drop_image_work(prefill, images_in_prefix(tree, edge, entry));
        // A hit on a long prefix also counts as a use of the system prompt that it starts with.
        if (lookup->first_breakpoint < entry->length) {
            prefix_cache_touch(&prefill->cache->prefixes, &lookup->key, lookup->first_breakpoint);
        }
        prefix_cache_touch(&prefill->cache->prefixes, &lookup->key, entry->length);
    }
    prefill->lookup = lookup;
    prefill->next_snapshot = 0;
    prefill->cached_length = prefill->here.place.position;
}

static void leave_edge(struct prefill *prefill, const struct tree_edge *edge) {
    if (edge->ends_in_fork) {
        prefill->forks[prefill->fork_count++] = prefill->here;
    } else {
        release(prefill->cache, &prefill->here);
    }
    prefill->here = resume_at(0, CHUNK_NONE, CHUNK_NONE);
    prefill->is_inside_edge = false;
    prefill->lookup = NULL;
    prefill->edge++;
}

// Returns the length of the next prefix of the current edge to add to the prefix cache, or 0 if there is none.
static uint32_t next_snapshot(struct prefill *prefill) {
    const struct prefix_lookup *lookup = prefill->lookup;
    struct prefix_cache *prefixes = &prefill->cache->prefixes;
    if (!lookup || !prefill->has_reservation || prefill->cache->states.free_count <= STATES_KEPT_FREE) {
        return 0;
    }
    for (; prefill->next_snapshot < lookup->snapshot_count; prefill->next_snapshot++) {
        const uint32_t length = lookup->snapshots[prefill->next_snapshot];
        if (length <= prefill->here.place.position || length < prefill->cached_length + PREFIX_CACHE_MIN_TOKENS ||
            !prefix_cache_can_hold(prefixes, length)) {
            continue;
        }
        if (!prefix_cache_touch(prefixes, &lookup->key, length)) {
            return length;
        }
        prefill->cached_length = length; // another job is computing this entry
    }
    return 0;
}

// Consecutive tokens of one edge that go into a batch together. They become one `struct chunk` for each KV block.
struct prefill_chunk {
    uint32_t offset; // in the tree's `ids`
    struct batch_size size;
    double work;
};

// Returns the longest prefill chunk that fits, and that ends at `target` or at the end of a KV block. It may be empty.
static struct prefill_chunk size_chunk(const struct prefill *prefill, uint32_t offset, uint32_t target,
                                       const struct batch_budget *budget) {
    const struct prefix_tree *tree = &prefill->tree;
    const uint32_t start = prefill->here.place.position;
    const uint32_t batch_tokens = budget->batch->size.tokens;
    struct prefill_chunk best = {.offset = offset};
    while (start + best.size.tokens < target) {
        const uint32_t count = (uint32_t)min_size(target, round_up(start + best.size.tokens + 1, CHUNK_TOKENS)) - start;
        struct prefill_chunk longer = {offset, path_size(start, count), net_work(prefill->net, start, count)};
        longer.size.reads = best.size.reads;
        longer.size.picks = best.size.picks;
        for (size_t i = prefill->next_pick + best.size.picks;
             i < tree->size.picks && tree->picks[i].offset < offset + longer.size.tokens; i++) {
            longer.size.reads += i == 0 || tree->picks[i].offset != tree->picks[i - 1].offset;
            longer.size.picks++;
        }
        // A prefill without a reservation cannot pause, and an empty batch has to take something.
        const bool ignores_budget =
            !prefill->has_reservation || batch_tokens + (tree->is_bidirectional ? 0 : best.size.tokens) == 0;
        const bool is_within_budget =
            batch_tokens + longer.size.tokens <= budget->limit.tokens && budget->work + longer.work <= budget->max_work;
        if (!buffers_fit(budget, prefill->cache, longer.size) || !(is_within_budget || ignores_budget)) {
            return tree->is_bidirectional ? (struct prefill_chunk){0} : best;
        }
        best = longer;
    }
    return best;
}

// Afterwards `block_table` has all the KV blocks of the path so far: a partial last one is at index `block_count`.
static void append_chunk(struct prefill *prefill, struct batch_budget *budget, const struct prefill_chunk *chunk,
                         bool saves_state) {
    const struct prefix_tree *tree = &prefill->tree;
    struct kv_cache *cache = prefill->cache;
    struct batch *batch = budget->batch;
    struct resume_point *here = &prefill->here;
    const uint32_t first_token = batch->size.tokens;
    for (size_t i = 0; i < chunk->size.chunks; i++) {
        prefill->block_table[prefill->block_count++] = (uint32_t)block_pool_allocate(&cache->blocks);
    }
    release(cache, here);
    here->state = saves_state ? block_pool_allocate(&cache->states) : CHUNK_NONE;
    path_append(batch, &here->place, tree->ids + chunk->offset, chunk->size.tokens, prefill->block_table, here->state);
    memcpy(batch->positions + first_token, tree->positions + chunk->offset,
           chunk->size.tokens * sizeof *batch->positions);
    resolve_image_tokens(prefill, batch, first_token);
    for (size_t i = 1; tree->is_bidirectional && i <= chunk->size.chunks; i++) {
        batch->chunks[batch->size.chunks - i].path_length = chunk->size.tokens;
    }
    here->partial_block =
        here->place.position % CHUNK_TOKENS ? (int32_t)prefill->block_table[--prefill->block_count] : CHUNK_NONE;

    for (size_t i = 0; i < chunk->size.picks; i++) {
        const struct tree_pick pick = tree->picks[prefill->next_pick++];
        path_pick(batch, first_token + (pick.offset - chunk->offset), pick.table_row);
    }
    budget->work += chunk->work;
    prefill->token_work_left -= chunk->work;
    prefill->tokens_left -= chunk->size.tokens;
    kv_cache_add_counts(cache, (struct cache_counts){.computed_tokens = chunk->size.tokens});
}

// Adds the edge's next prefill chunk to the batch, or returns false if none fits. Every prefill chunk ends at a leaf
// or saves the recurrent state, so the prefill can pause after any of them.
static bool add_chunk(struct prefill *prefill, const struct tree_edge *edge, struct batch_budget *budget) {
    const int32_t *ids = prefill->tree.ids;
    const uint32_t offset = edge->offset + (prefill->here.place.position - edge->start);
    // All the edge's images are encoded first, so that the text before an image does not take a batch of its own.
    for (size_t i = offset; prefill->tree.image_count > 0 && i < edge->offset + (edge->end - edge->start); i++) {
        if (ids[i] < 0 && !retain_image(prefill, image_index_of(ids[i]))) {
            return false;
        }
    }
    const uint32_t snapshot = next_snapshot(prefill);
    const struct prefill_chunk chunk = size_chunk(prefill, offset, snapshot ? snapshot : edge->end, budget);
    const uint32_t end = prefill->here.place.position + chunk.size.tokens;
    const bool saves_state = end < edge->end || edge->ends_in_fork;
    if (chunk.size.tokens == 0 || (saves_state && prefill->cache->states.free_count == 0)) {
        return false;
    }
    append_chunk(prefill, budget, &chunk, saves_state);
    if (end == snapshot) {
        prefix_cache_add(&prefill->cache->prefixes, &prefill->unpublished, &prefill->lookup->key, snapshot,
                         prefill->block_table, prefill->here.state);
        prefill->cached_length = snapshot;
    }
    return true;
}

// Releases the prefill's KV blocks and recurrent states, and its reservation for them. It keeps its images.
static void release_kv(struct prefill *prefill) {
    release(prefill->cache, &prefill->here);
    prefill->here = resume_at(0, CHUNK_NONE, CHUNK_NONE);
    while (prefill->fork_count > 0) {
        release(prefill->cache, &prefill->forks[--prefill->fork_count]);
    }
    truncate_block_table(prefill, 0);
    if (prefill->has_reservation) {
        kv_cache_unreserve(prefill->cache,
                           kv_cache_reservation(prefill->tree.longest_path, prefill->tree.max_open_forks));
        prefill->has_reservation = false;
    }
}

// Makes a resume point refer to the KV cache alone, and not to tokens of the batch that has just been built.
static void detach_from_batch(struct resume_point *point) {
    *point = resume_at(point->place.position, point->state, point->partial_block);
}

size_t prefill_add_to_batch(struct prefill *prefill, struct batch_budget *budget) {
    const size_t first_pick = prefill->next_pick;
    while (prefill->edge < prefill->tree.edge_count) {
        const struct tree_edge *edge = &prefill->tree.edges[prefill->edge];
        if (!prefill->is_inside_edge) {
            enter_edge(prefill, edge);
        } else if (prefill->here.place.position == edge->end) {
            leave_edge(prefill, edge);
        } else if (!add_chunk(prefill, edge, budget)) {
            detach_from_batch(&prefill->here);
            for (size_t i = 0; i < prefill->fork_count; i++) {
                detach_from_batch(&prefill->forks[i]);
            }
            return first_pick;
        }
    }
    drop_image_work(prefill, ~(image_set)0);
    kv_cache_add_counts(prefill->cache, (struct cache_counts){.hits = prefill->had_hit, .misses = !prefill->had_hit});
    release_kv(prefill);
    return first_pick;
}

// ---- Results

void prefill_set_logits(struct prefill *prefill, size_t first_pick, size_t count, const float *logits) {
    const size_t size = net_pick_size(prefill->net);
    memcpy(prefill->logits + first_pick * size, logits, count * size * sizeof *logits);
}

void prefill_get_readouts(const struct prefill *prefill, float *readouts) {
    const size_t size = net_pick_size(prefill->net);
    for (size_t i = 0; i < prefill->tree.readout_count; i++) {
        memcpy(readouts + i * size, prefill->logits + prefill->tree.pick_of_readout[i] * size, size * sizeof *readouts);
    }
}

void prefill_end(struct prefill *prefill, bool succeeded, const void *pinned_by) {
    struct kv_cache *cache = prefill->cache;
    if (!cache) {
        return;
    }
    release_kv(prefill);
    for (struct image_use *use = prefill->images; use < prefill->images + prefill->tree.image_count; use++) {
        if (use->entry && succeeded) {
            vision_cache_publish(&cache->images, use->entry, pinned_by);
        }
        if (use->entry) {
            vision_cache_release(&cache->images, use->entry);
            use->entry = NULL;
        }
    }
    kv_cache_unreserve(cache, (struct net_pools){.feature_blocks = prefill->tree.feature_blocks});
    prefix_cache_publish(&cache->prefixes, &prefill->unpublished, succeeded);
    prefill->cache = NULL;
}
