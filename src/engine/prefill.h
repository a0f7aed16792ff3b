// The chunked prefill of one plan on a decoder. A prefill goes through the edges of the plan's prefix tree in order,
// and adds to each batch as many tokens as the scheduler's budget allows. On the way it skips prefixes that the prefix
// cache has, allocates KV blocks and recurrent states, and takes snapshots for the prefix cache. It pauses when it
// reaches an image that is not in the vision cache, so an image inside a cached prefix is never encoded.
//
// A prefill can run on any device until it starts, and then stays with that device's KV cache. Every function needs
// the scheduler's lock, except prefill_create, prefill_destroy and prefill_get_readouts.
#pragma once

#include "engine/kv_cache.h"

struct prefill;

// A batch that is being built, and how far it may grow. Its first 64 tokens may exceed `max_work` and `limit.tokens`.
struct batch_budget {
    struct batch *batch;
    struct batch_size limit;
    double max_work; // in multiply-adds, as net_work counts them
    double work;     // of the batch so far
};

// Builds the plan's prefix tree, under the conditions of prefix_tree_build. Returns NULL on failure.
struct prefill *prefill_create(const struct plan *plan, const struct net *net, struct batch_size capacity,
                               struct error *error);

// Takes NULL. A prefill that has started must have ended.
void prefill_destroy(struct prefill *prefill);

// Return the number and the work of the tokens that are neither scheduled nor skipped yet.
uint32_t prefill_tokens_left(const struct prefill *prefill);
double prefill_token_work_left(const struct prefill *prefill);

// Returns the work that is left for tokens and images, less the cache hit that prefill_expect_hit has found.
double prefill_expected_work(const struct prefill *prefill);

// Returns the work that this device's prefix cache and vision cache would save a prefill that has not started.
double prefill_cached_work(const struct prefill *prefill, const struct kv_cache *cache);

// Until the prefill starts, its estimates assume the best hit among the KV caches that are passed here.
void prefill_expect_hit(struct prefill *prefill, const struct kv_cache *cache);

// Returns the work of the prefix that `running` will add to the prefix cache, if `prefill` starts with it; or 0.
double prefill_shared_work(const struct prefill *prefill, const struct prefill *running);

// Returns whether all the expected tokens and work that are left fit in the budget.
bool prefill_likely_fits(const struct prefill *prefill, const struct batch_budget *budget);

// Returns whether the prefill can go on inside a paused pass that leaves this much room. It cannot if a part that is
// never split is too large, or if the paused pass is still encoding one of its images.
bool prefill_can_interrupt(const struct prefill *prefill, const struct kv_cache *cache, struct batch_size room);

// Starts the prefill on a device. Returns false if it gets no reservation there, unless it needs none because all of
// it is sure to fit in this batch. prefill_add_to_batch must follow at once.
bool prefill_start(struct prefill *prefill, struct kv_cache *cache, const struct batch_budget *budget);

// Adds as many tokens as fit, and returns the index of the first pick that they bring. Call it at most once for each
// batch. An empty batch gets at least one token, unless the prefill needs an image.
size_t prefill_add_to_batch(struct prefill *prefill, struct batch_budget *budget);

// Returns whether the prefill has paused until an image is encoded.
bool prefill_needs_image(const struct prefill *prefill);

// Fills an empty batch with the image that the prefill needs, and returns the entry that its features will go to.
// Returns NULL if another job has scheduled the image since, or when out of memory, which leaves the image needed.
struct vision_entry *prefill_add_image_to_batch(struct prefill *prefill, struct batch *batch);

bool prefill_uses_image(const struct prefill *prefill, const struct vision_entry *entry);

// Stores a finished batch's logits for `count` picks, from the one that prefill_add_to_batch returned.
void prefill_set_logits(struct prefill *prefill, size_t first_pick, size_t count, const float *logits);

// Copies all the logits out, in the order of the plan's picks.
void prefill_get_readouts(const struct prefill *prefill, float *readouts);

// Releases all that the prefill holds on its device. Its snapshots and image features are published to the caches if
// it succeeded, and dropped otherwise. `pinned_by` is the job if that has another plan, and otherwise NULL.
void prefill_end(struct prefill *prefill, bool succeeded, const void *pinned_by);
