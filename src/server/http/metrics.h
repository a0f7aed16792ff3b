// Counts and times a server's requests, and prints GET /metrics in Prometheus's text format.
#pragma once

#include <pthread.h>

#include "server/http/reply.h"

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

// A model's figures outlast a reload, so they own its name.
struct model_metrics {
    struct model_metrics *next;
    struct time_histogram routes[MAX_TIMED_ROUTES];
    struct time_histogram stages[TIMED_STAGES];
    char name[];
};

struct metrics {
    pthread_mutex_t lock;
    struct counter requests; // by route and status
    struct counter errors;   // by type
    struct counter answers;  // these four by model
    struct counter questions;
    struct counter reviews;
    struct counter input_tokens;
    struct model_metrics *models;
    uint64_t reloads;
    uint64_t failed_reloads;
};

void metrics_count(struct metrics *metrics, const struct record *record);
void metrics_count_reload(struct metrics *metrics, bool has_succeeded);
void metrics_destroy(struct metrics *metrics);

// What the metrics page says of the server itself.
struct server_gauges {
    bool is_ready;
    size_t connections;
    uint64_t dropped_log_lines;
};

// Prints the whole page. `session` is NULL while the models load.
void metrics_print(struct bytes *out, struct metrics *metrics, struct server_gauges server, onepass *session);
