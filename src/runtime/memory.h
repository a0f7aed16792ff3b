// Plans a device's memory before anything is loaded: weights, buffers, and each decoder's KV blocks and recurrent
// states.
#pragma once

#include "onepass.h"
#include "runtime/model.h"

struct memory_plan {
    struct net_dry_run dry_run;
    struct net_pools working; // what running requests need, whatever the prefix cache's size
    struct net_pools cache;
};

// Fills one plan for each model. The decoders share `cache_bytes`, which is as in onepass_options, equally. The total
// in `needed` may exceed `available`, because only a cache of the default size shrinks to fit.
bool memory_plan(struct memory_plan *plans, size_t *needed, struct model *const *models, size_t model_count,
                 struct backend *backend, size_t available, uint64_t cache_bytes, struct error *error);

static inline size_t memory_of_pools(struct net_pools pools, const struct net_dry_run *dry_run) {
    return pools.kv_blocks * dry_run->kv_block_bytes + pools.states * dry_run->state_bytes +
           pools.feature_blocks * dry_run->feature_block_bytes;
}
