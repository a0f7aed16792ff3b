#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/http/answers/answers.h"

static void print_load(struct bytes *out, onepass *session) {
    onepass_load_stats load = {.size = sizeof load};
    onepass_get_load_stats(session, &load);
    metrics_print_value(out, "queue_requests", "Requests that wait or run.", (double)load.queued_requests);
    metrics_print_value(out, "queue_tokens", "Tokens that wait.", (double)load.queued_tokens);
    metrics_print_value(out, "queue_seconds", "The predicted time to answer all that is queued.", load.queued_seconds);
    metrics_print_value(out, "devices", "Devices that take from the queue.", (double)load.devices);
    metrics_print_value(out, "device_busy_seconds_total", "Time in passes, over all devices.", load.busy_seconds);
    metrics_print_sizes(out, "batch_tokens", "Tokens in a pass.", &load.pass_tokens);
    metrics_print_sizes(out, "batch_requests", "Requests that share a pass.", &load.pass_requests);
}

static void print_cache(struct bytes *out, onepass *session) {
    onepass_cache_stats cache = {.size = sizeof cache};
    onepass_get_cache_stats(session, &cache);
    metrics_print_value(out, "cache_capacity_bytes", "The size of the cache.", (double)cache.capacity_bytes);
    metrics_print_value(out, "cache_used_bytes", "What its entries take.", (double)cache.used_bytes);
    metrics_print_value(out, "cache_entries", "Cached prefixes.", (double)cache.entries);
    metrics_print_value(out, "cache_hits_total", "Requests that started from a cached prefix.", (double)cache.hits);
    metrics_print_value(out, "cache_misses_total", "Decoders' requests that did not.", (double)cache.misses);
    metrics_print_value(out, "cache_images", "Images whose features are cached.", (double)cache.images);
    metrics_print_value(out, "cache_encoded_images_total", "Images that went through a tower.",
                        (double)cache.encoded_images);
    metrics_print_value(out, "cache_evictions_total", "Entries dropped for room.", (double)cache.evictions);
    metrics_print_value(out, "cache_reused_tokens_total", "Tokens taken from the cache.", (double)cache.reused_tokens);
    metrics_print_value(out, "cache_computed_tokens_total", "Tokens run through a decoder.",
                        (double)cache.computed_tokens);
}

// Under the name that every Prometheus client gives it.
static void print_memory(struct bytes *out) {
    const size_t resident = os_resident_memory();
    if (resident) {
        bytes_printf(out,
                     "# HELP process_resident_memory_bytes Resident memory.\n"
                     "# TYPE process_resident_memory_bytes gauge\nprocess_resident_memory_bytes %zu\n",
                     resident);
    }
}

void answer_metrics(struct exchange *exchange, onepass *session) {
    struct service *service = exchange->service;
    struct bytes *out = &exchange->reply.body;
    bytes_append(out, STR("# HELP onepass_build_info The version.\n# TYPE onepass_build_info gauge\n"
                          "onepass_build_info{version=\"" ONEPASS_VERSION "\"} 1\n"));
    metrics_print_value(out, "ready", "1 while GET /ready gives 200.",
                        session && !service->stopping && !onepass_fatal_error(session));
    metrics_print_value(out, "connections", "Open connections.", (double)service->connection_count);
    metrics_print_value(out, "log_dropped_lines_total", "Lines that the log's reader had no room for.",
                        (double)service->log.dropped_lines);
    print_memory(out);
    metrics_print(out, &service->metrics);
    if (session) {
        print_load(out, session);
        print_cache(out, session);
    }
    exchange->reply.content_type = "text/plain; version=0.0.4; charset=utf-8";
    exchange->reply.status = 200;
}
