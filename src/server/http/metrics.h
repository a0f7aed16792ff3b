// The counts and the times of a server's requests, and Prometheus's text format.
#pragma once

#include <pthread.h>

#include "server/http/record.h"
#include "server/http/stages.h"

enum { TIME_BUCKETS = 18, MAX_SERIES = 256, TIMED_STAGES = STAGE_COUNT + 2, MAX_TIMED_ROUTES = 8 };

struct time_histogram {
    const char *label; // NULL until it is used
    uint64_t buckets[TIME_BUCKETS + 1];
    double sum;
};

// Labels come from the server's own tables and never from a client, so there are few.
struct counter {
    struct series {
        const char *label;
        int status; // a second label, or 0
        uint64_t value;
    } series[MAX_SERIES];
    size_t count;
};

struct metrics {
    pthread_mutex_t lock;
    struct counter requests; // by route and status
    struct counter errors;   // by type
    struct counter answers;  // these three by model
    struct counter questions;
    struct counter input_tokens;
    struct time_histogram routes[MAX_TIMED_ROUTES];
    struct time_histogram stages[TIMED_STAGES];
};

void metrics_count(struct metrics *metrics, const struct record *record);
void metrics_print(struct bytes *out, struct metrics *metrics);

// For figures that are kept elsewhere. Names are without "onepass_", and one that ends in "_total" is a counter.
void metrics_print_value(struct bytes *out, const char *name, const char *help, double value);
void metrics_print_sizes(struct bytes *out, const char *name, const char *help, const onepass_sizes *sizes);
