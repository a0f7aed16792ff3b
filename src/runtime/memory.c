#include "runtime/memory.h"

#include "arch/weight_cache.h"
#include "base/numbers.h"
#include "engine/kv_cache.h"

// The default cache also takes at most half of what the models leave free.
static const size_t default_cache_bytes = (size_t)4 << 30;

// A lookup scans every cache entry, and each entry has a recurrent state. Only very small models reach these limits.
enum { MAX_CACHE_ENTRIES = 1024, MAX_CACHE_KV_BLOCKS = 1 << 16 };

// Image features get an eighth of the cache. They take about a third of the memory of their tokens' keys.
enum { FEATURE_SHARE = 8 };

// KV blocks and recurrent states each get half of what the features leave. On every published model, that gives a state
// for each 2,000 to 3,500 tokens.
static struct net_pools split_cache(size_t bytes, const struct net_dry_run *dry_run) {
    const size_t feature_blocks =
        dry_run->feature_block_bytes ? min_size(bytes / FEATURE_SHARE / dry_run->feature_block_bytes, MAX_CACHE_ENTRIES)
                                     : 0;
    bytes -= feature_blocks * dry_run->feature_block_bytes;
    const size_t state_bytes = max_size(dry_run->state_bytes, 1);
    const size_t states = min_size(max_size(bytes / 2 / state_bytes, 1), MAX_CACHE_ENTRIES);
    const size_t kv_blocks =
        bytes > state_bytes ? (bytes - states * state_bytes) / max_size(dry_run->kv_block_bytes, 1) : 0;
    return (struct net_pools){min_size(kv_blocks, MAX_CACHE_KV_BLOCKS), kv_blocks > 0 ? states : 0, feature_blocks};
}

bool memory_plan(struct memory_plan *plans, size_t *needed, struct model *const *models, size_t model_count,
                 struct backend *backend, size_t available, uint64_t cache_bytes, struct error *error) {
    struct weight_cache weight_cache = {0};
    bool ok = true;
    size_t decoders = 0;
    *needed = 0;
    for (size_t i = 0; ok && i < model_count; i++) {
        struct memory_plan *plan = &plans[i];
        const struct net_spec *spec = &models[i]->layout.net;
        *plan = (struct memory_plan){0};
        ok = net_dry_run(&plan->dry_run, model_net_source(models[i], &weight_cache), backend, error);
        if (net_spec_is_decoder(spec)) {
            plan->working = kv_cache_working_pools(spec->max_path, spec->images != IMAGES_NONE, backend->capacity);
            decoders++;
        }
        *needed +=
            plan->dry_run.weight_bytes + plan->dry_run.buffer_bytes + memory_of_pools(plan->working, &plan->dry_run);
    }
    weight_cache_free(&weight_cache);
    if (!ok) {
        return false;
    }
    if (cache_bytes == 0) {
        cache_bytes = min_size(default_cache_bytes, available > *needed ? (available - *needed) / 2 : 0);
    }
    for (size_t i = 0; decoders > 0 && cache_bytes != ONEPASS_CACHE_OFF && i < model_count; i++) {
        if (net_spec_is_decoder(&models[i]->layout.net)) {
            plans[i].cache = split_cache(cache_bytes / decoders, &plans[i].dry_run);
            if (models[i]->layout.net.sees_whole_path) {
                plans[i].cache.kv_blocks = plans[i].cache.states = 0;
            }
            *needed += memory_of_pools(plans[i].cache, &plans[i].dry_run);
        }
    }
    return true;
}
