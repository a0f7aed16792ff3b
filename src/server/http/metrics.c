#include "server/http/metrics.h"

#include <stdlib.h>

#include "base/os.h"
#include "json/print.h"

// The buckets' bounds, in seconds, reach from a GPU's short answer to the default deadline.
static const double time_bounds[TIME_BUCKETS] = {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
                                                 0.1,    0.25,    0.5,    1,     2.5,    5,     10,   30,    60};

static void add(struct counter *counter, const char *label, int status, uint64_t amount) {
    struct series *series = counter->series;
    while (series < counter->series + counter->count &&
           (series->status != status || strcmp(series->label, label) != 0)) {
        series++;
    }
    if (series == counter->series + MAX_SERIES) {
        return;
    }
    if (series == counter->series + counter->count) {
        *series = (struct series){label, status, 0};
        counter->count++;
    }
    series->value += amount;
}

static void observe(struct time_histogram *histograms, size_t count, const char *label, double seconds) {
    for (struct time_histogram *histogram = histograms; histogram < histograms + count; histogram++) {
        if (histogram->label && strcmp(histogram->label, label) != 0) {
            continue;
        }
        size_t bucket = 0;
        while (bucket < TIME_BUCKETS && seconds > time_bounds[bucket]) {
            bucket++;
        }
        histogram->label = label;
        histogram->buckets[bucket]++;
        histogram->sum += seconds;
        return;
    }
}

// Returns NULL when out of memory.
static struct model_metrics *find_model(struct metrics *metrics, const char *name) {
    struct model_metrics **link = &metrics->models;
    while (*link && strcmp((*link)->name, name) != 0) {
        link = &(*link)->next;
    }
    if (!*link && (*link = calloc(1, sizeof **link + strlen(name) + 1))) {
        memcpy((*link)->name, name, strlen(name) + 1);
    }
    return *link;
}

// Only answers are timed: a flood of quick refusals would hide how slow they have become.
void metrics_count(struct metrics *metrics, const struct record *record) {
    const onepass_response *response = record->response;
    pthread_mutex_lock(&metrics->lock);
    add(&metrics->requests, record->route, record->status, 1);
    if (record->error_type) {
        add(&metrics->errors, record->error_type, 0, 1);
    }
    struct model_metrics *model = response && record->status == 200 ? find_model(metrics, response->model) : NULL;
    if (model) {
        add(&metrics->answers, model->name, 0, 1);
        add(&metrics->questions, model->name, 0, response->question_count);
        if (response->model_info && response->model_info->questions) {
            add(&metrics->reviews, model->name, 0, response->review_count);
        }
        add(&metrics->input_tokens, model->name, 0, response->input_tokens);
        observe(model->routes, MAX_TIMED_ROUTES, record->route, record->seconds);
        const struct stages stages = stages_of(response);
        observe(model->stages, TIMED_STAGES, "read", record->read_seconds);
        for (size_t i = 0; i < STAGE_COUNT; i++) {
            observe(model->stages, TIMED_STAGES, stage_names[i], stages.seconds[i]);
        }
        observe(model->stages, TIMED_STAGES, "write", record->write_seconds);
    }
    pthread_mutex_unlock(&metrics->lock);
}

void metrics_count_reload(struct metrics *metrics, bool has_succeeded) {
    pthread_mutex_lock(&metrics->lock);
    ++*(has_succeeded ? &metrics->reloads : &metrics->failed_reloads);
    pthread_mutex_unlock(&metrics->lock);
}

void metrics_destroy(struct metrics *metrics) {
    while (metrics->models) {
        struct model_metrics *model = metrics->models;
        metrics->models = model->next;
        free(model);
    }
    pthread_mutex_destroy(&metrics->lock);
}

static void print_heading(struct bytes *out, const char *name, const char *type, const char *help) {
    bytes_printf(out, "# HELP onepass_%s %s\n# TYPE onepass_%s %s\n", name, help, name, type);
}

static void print_sample(struct bytes *out, double value) {
    bytes_append_char(out, ' ');
    json_print_number(out, value, 15);
    bytes_append_char(out, '\n');
}

// A model's name may be its folder's, which can hold anything.
static void print_label_value(struct bytes *out, const char *value) {
    for (; *value; value++) {
        if (*value == '"' || *value == '\\' || *value == '\n') {
            bytes_append_char(out, '\\');
        }
        bytes_append(out, *value == '\n' ? STR("n") : (struct str){value, 1});
    }
}

static void print_counter(struct bytes *out, const char *name, const char *label, const char *help,
                          const struct counter *counter) {
    print_heading(out, name, "counter", help);
    for (const struct series *series = counter->series; series < counter->series + counter->count; series++) {
        bytes_printf(out, "onepass_%s{%s=\"", name, label);
        print_label_value(out, series->label);
        if (series->status) {
            bytes_printf(out, "\",status=\"%d", series->status);
        }
        bytes_printf(out, "\"} %" PRIu64 "\n", series->value);
    }
}

// Prints a series up to its second label, and leaves the braces open.
static void open_series(struct bytes *out, const char *name, const char *suffix, const char *label, const char *value,
                        const char *model) {
    bytes_printf(out, "onepass_%s%s{%s=\"%s\",model=\"", name, suffix, label, value);
    print_label_value(out, model);
    bytes_append_char(out, '"');
}

static void print_times(struct bytes *out, const char *name, const char *label, const char *model,
                        const struct time_histogram *histograms, size_t count) {
    for (const struct time_histogram *each = histograms; each < histograms + count && each->label; each++) {
        uint64_t total = 0;
        for (size_t bucket = 0; bucket <= TIME_BUCKETS; bucket++) {
            total += each->buckets[bucket];
            open_series(out, name, "_bucket", label, each->label, model);
            bytes_append(out, STR(",le=\""));
            if (bucket < TIME_BUCKETS) {
                json_print_number(out, time_bounds[bucket], 6);
            }
            bytes_printf(out, "%s\"} %" PRIu64 "\n", bucket < TIME_BUCKETS ? "" : "+Inf", total);
        }
        open_series(out, name, "_sum", label, each->label, model);
        bytes_append_char(out, '}');
        print_sample(out, each->sum);
        open_series(out, name, "_count", label, each->label, model);
        bytes_printf(out, "} %" PRIu64 "\n", total);
    }
}

// `name` lacks "onepass_". A name that ends in "_total" is a counter, and any other a gauge.
static void print_value(struct bytes *out, const char *name, const char *help, double value) {
    const char *last_word = strrchr(name, '_');
    print_heading(out, name, last_word && strcmp(last_word, "_total") == 0 ? "counter" : "gauge", help);
    bytes_printf(out, "onepass_%s", name);
    print_sample(out, value);
}

static void print_counted(struct bytes *out, struct metrics *metrics) {
    pthread_mutex_lock(&metrics->lock);
    print_value(out, "reloads_total", "Reloads that replaced the models.", (double)metrics->reloads);
    print_value(out, "failed_reloads_total", "Reloads that kept the old models.", (double)metrics->failed_reloads);
    print_counter(out, "requests_total", "route", "Requests. 499 is a client that left.", &metrics->requests);
    print_counter(out, "errors_total", "type", "Requests that got no answer.", &metrics->errors);
    print_counter(out, "answers_total", "model", "Requests that a model answered.", &metrics->answers);
    print_counter(out, "questions_total", "model", "Questions answered.", &metrics->questions);
    print_counter(out, "reviews_total", "model", "Answers that were marked for review.", &metrics->reviews);
    print_counter(out, "input_tokens_total", "model", "Tokens, as responses count them.", &metrics->input_tokens);
    print_heading(out, "request_duration_seconds", "histogram",
                  "From an answered request's first byte to its response's last.");
    for (const struct model_metrics *model = metrics->models; model; model = model->next) {
        print_times(out, "request_duration_seconds", "route", model->name, model->routes, MAX_TIMED_ROUTES);
    }
    print_heading(out, "stage_duration_seconds", "histogram", "The same, by stage.");
    for (const struct model_metrics *model = metrics->models; model; model = model->next) {
        print_times(out, "stage_duration_seconds", "stage", model->name, model->stages, TIMED_STAGES);
    }
    pthread_mutex_unlock(&metrics->lock);
}

static void print_models(struct bytes *out, const onepass *session) {
    print_heading(out, "model_info", "gauge", "The weights behind each served name.");
    const onepass_model *model;
    for (size_t i = 0; (model = onepass_model_at(session, i)); i++) {
        open_series(out, "model_info", "", "fingerprint", model->fingerprint, model->name);
        bytes_printf(out, ",revision=\"%s\"} 1\n", model->revision ? model->revision : "");
    }
}

static void print_sizes(struct bytes *out, const char *name, const char *help, const onepass_sizes *sizes) {
    print_heading(out, name, "histogram", help);
    uint64_t total = 0;
    for (unsigned bucket = 0; bucket + 1 < ONEPASS_SIZE_BUCKETS; bucket++) {
        total += sizes->buckets[bucket];
        bytes_printf(out, "onepass_%s_bucket{le=\"%u\"} %" PRIu64 "\n", name, 1U << bucket, total);
    }
    total += sizes->buckets[ONEPASS_SIZE_BUCKETS - 1];
    bytes_printf(out, "onepass_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, total);
    bytes_printf(out, "onepass_%s_sum %" PRIu64 "\nonepass_%s_count %" PRIu64 "\n", name, sizes->sum, name, total);
}

static void print_load(struct bytes *out, onepass *session) {
    onepass_load_stats load = {.size = sizeof load};
    onepass_get_load_stats(session, &load);
    print_value(out, "queue_requests", "Requests that wait or run.", (double)load.queued_requests);
    print_value(out, "queue_tokens", "Tokens that wait.", (double)load.queued_tokens);
    print_value(out, "queue_seconds", "The predicted time to answer all that is queued.", load.queued_seconds);
    print_value(out, "devices", "Devices that take from the queue.", (double)load.devices);
    print_value(out, "device_busy_seconds_total", "Time in passes, over all devices.", load.busy_seconds);
    print_value(out, "nested_passes_total", "Passes that ran inside a paused one.", (double)load.nested_passes);
    print_sizes(out, "batch_tokens", "Tokens in a pass.", &load.pass_tokens);
    print_sizes(out, "batch_requests", "Requests that share a pass.", &load.pass_requests);
}

static void print_cache(struct bytes *out, onepass *session) {
    onepass_cache_stats cache = {.size = sizeof cache};
    onepass_get_cache_stats(session, &cache);
    print_value(out, "cache_capacity_bytes", "The size of the cache.", (double)cache.capacity_bytes);
    print_value(out, "cache_used_bytes", "What its entries take.", (double)cache.used_bytes);
    print_value(out, "cache_entries", "Cached prefixes.", (double)cache.entries);
    print_value(out, "cache_hits_total", "Requests that started from a cached prefix.", (double)cache.hits);
    print_value(out, "cache_misses_total", "Decoders' requests that did not.", (double)cache.misses);
    print_value(out, "cache_images", "Images whose features are cached.", (double)cache.images);
    print_value(out, "cache_encoded_images_total", "Images that went through a tower.", (double)cache.encoded_images);
    print_value(out, "cache_evictions_total", "Entries dropped for room.", (double)cache.evictions);
    print_value(out, "cache_reused_tokens_total", "Tokens taken from the cache.", (double)cache.reused_tokens);
    print_value(out, "cache_computed_tokens_total", "Tokens run through a decoder.", (double)cache.computed_tokens);
}

// Uses the name that every Prometheus client gives this figure.
static void print_memory(struct bytes *out) {
    const size_t resident = os_resident_memory();
    if (resident) {
        bytes_printf(out,
                     "# HELP process_resident_memory_bytes Resident memory.\n"
                     "# TYPE process_resident_memory_bytes gauge\nprocess_resident_memory_bytes %zu\n",
                     resident);
    }
}

void metrics_print(struct bytes *out, struct metrics *metrics, struct server_gauges server, onepass *session) {
    bytes_append(out, STR("# HELP onepass_build_info The version.\n# TYPE onepass_build_info gauge\n"
                          "onepass_build_info{version=\"" ONEPASS_VERSION "\"} 1\n"));
    print_value(out, "ready", "1 while GET /ready gives 200.", server.is_ready);
    print_value(out, "connections", "Open connections.", (double)server.connections);
    print_value(out, "log_dropped_lines_total", "Lines that the log's reader had no room for.",
                (double)server.dropped_log_lines);
    print_memory(out);
    print_counted(out, metrics);
    if (session) {
        print_models(out, session);
        print_load(out, session);
        print_cache(out, session);
    }
}
