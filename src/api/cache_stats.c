// The prefix cache's figures, summed over models and devices.
#include "api/session.h"
#include "base/numbers.h"

static void add_stats(onepass_cache_stats *sum, const struct kv_cache_stats *stats, const struct net_dry_run *dry_run) {
    sum->capacity_bytes += memory_of_pools(stats->cache_limit, dry_run);
    sum->used_bytes += memory_of_pools(stats->cached, dry_run);
    sum->working_bytes += memory_of_pools(stats->working, dry_run);
    sum->entries += stats->entries;
    sum->hits += stats->counts.hits;
    sum->misses += stats->counts.misses;
    sum->evictions += stats->evictions;
    sum->reused_tokens += stats->counts.reused_tokens;
    sum->images += stats->images;
    sum->encoded_images += stats->counts.encoded_images;
    sum->computed_tokens += stats->counts.computed_tokens;
}

void onepass_get_cache_stats(onepass *session, onepass_cache_stats *stats) {
    onepass_cache_stats sum = {.size = stats->size};
    for (size_t device = 0; device < session->devices.count; device++) {
        for (size_t model = 0; model < session->registry.network_count; model++) {
            const struct kv_cache_stats part = engine_cache_stats(session->engine, device, model);
            add_stats(&sum, &part, &session->plans[device][model].dry_run);
        }
    }
    memcpy(stats, &sum, min_size(stats->size, sizeof sum));
}

void onepass_reset_cache(onepass *session) {
    engine_cache_reset(session->engine);
    image_store_clear(&session->images);
}
