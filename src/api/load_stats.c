// How busy the engine is, and has been.
#include "api/session.h"
#include "base/numbers.h"

_Static_assert(ONEPASS_SIZE_BUCKETS == HISTOGRAM_BUCKETS, "the buckets are copied as they are");

static onepass_sizes sizes_of(const struct size_histogram *histogram) {
    onepass_sizes sizes = {.sum = histogram->sum};
    memcpy(sizes.buckets, histogram->buckets, sizeof sizes.buckets);
    return sizes;
}

void onepass_get_load_stats(onepass *session, onepass_load_stats *stats) {
    const struct scheduler_stats load = engine_load(session->engine);
    const onepass_load_stats all = {
        .size = stats->size,
        .queued_requests = load.jobs,
        .queued_tokens = load.waiting_tokens,
        .queued_seconds = load.seconds,
        .devices = session->devices.count,
        .busy_seconds = load.busy_seconds,
        .pass_tokens = sizes_of(&load.batch_tokens),
        .pass_requests = sizes_of(&load.batch_jobs),
    };
    memcpy(stats, &all, min_size(stats->size, sizeof all));
}

bool onepass_is_full(onepass *session) {
    return engine_is_full(session->engine, session->deadline_seconds);
}
