#include "server/http/metrics.h"

#include "json/print.h"

// In seconds: from a GPU's short answer to the default deadline.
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

// Only answers are timed: a flood of quick refusals would hide how slow they have become.
void metrics_count(struct metrics *metrics, const struct record *record) {
    const onepass_response *response = record->response;
    pthread_mutex_lock(&metrics->lock);
    add(&metrics->requests, record->route, record->status, 1);
    if (record->error_type) {
        add(&metrics->errors, record->error_type, 0, 1);
    }
    if (response && record->status == 200) {
        add(&metrics->answers, response->model, 0, 1);
        add(&metrics->questions, response->model, 0, response->question_count);
        add(&metrics->input_tokens, response->model, 0, response->input_tokens);
        observe(metrics->routes, MAX_TIMED_ROUTES, record->route, record->seconds);
        const struct stages stages = stages_of(response);
        observe(metrics->stages, TIMED_STAGES, "read", record->read_seconds);
        for (size_t i = 0; i < STAGE_COUNT; i++) {
            observe(metrics->stages, TIMED_STAGES, stage_names[i], stages.seconds[i]);
        }
        observe(metrics->stages, TIMED_STAGES, "write", record->write_seconds);
    }
    pthread_mutex_unlock(&metrics->lock);
}

static void print_heading(struct bytes *out, const char *name, const char *type, const char *help) {
    bytes_printf(out, "# HELP onepass_%s %s\n# TYPE onepass_%s %s\n", name, help, name, type);
}

static void print_sample(struct bytes *out, double value) {
    bytes_append_char(out, ' ');
    json_print_number(out, value, 15);
    bytes_append_char(out, '\n');
}

// A model's name is its folder's, which may hold anything.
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

static void print_times(struct bytes *out, const char *name, const char *label, const char *help,
                        const struct time_histogram *histograms, size_t count) {
    print_heading(out, name, "histogram", help);
    for (const struct time_histogram *each = histograms; each < histograms + count && each->label; each++) {
        uint64_t total = 0;
        for (size_t bucket = 0; bucket <= TIME_BUCKETS; bucket++) {
            total += each->buckets[bucket];
            bytes_printf(out, "onepass_%s_bucket{%s=\"%s\",le=\"", name, label, each->label);
            if (bucket < TIME_BUCKETS) {
                json_print_number(out, time_bounds[bucket], 6);
            }
            bytes_printf(out, "%s\"} %" PRIu64 "\n", bucket < TIME_BUCKETS ? "" : "+Inf", total);
        }
        bytes_printf(out, "onepass_%s_sum{%s=\"%s\"}", name, label, each->label);
        print_sample(out, each->sum);
        bytes_printf(out, "onepass_%s_count{%s=\"%s\"} %" PRIu64 "\n", name, label, each->label, total);
    }
}

void metrics_print(struct bytes *out, struct metrics *metrics) {
    pthread_mutex_lock(&metrics->lock);
    print_counter(out, "requests_total", "route", "Requests. 499 is a client that left.", &metrics->requests);
    print_counter(out, "errors_total", "type", "Requests that got no answer.", &metrics->errors);
    print_counter(out, "answers_total", "model", "Requests that a model answered.", &metrics->answers);
    print_counter(out, "questions_total", "model", "Questions answered.", &metrics->questions);
    print_counter(out, "input_tokens_total", "model", "Tokens, as responses count them.", &metrics->input_tokens);
    print_times(out, "request_duration_seconds", "route",
                "From an answered request's first byte to its response's last.", metrics->routes, MAX_TIMED_ROUTES);
    print_times(out, "stage_duration_seconds", "stage", "The same, by stage.", metrics->stages, TIMED_STAGES);
    pthread_mutex_unlock(&metrics->lock);
}

void metrics_print_value(struct bytes *out, const char *name, const char *help, double value) {
    const char *last_word = strrchr(name, '_');
    print_heading(out, name, last_word && strcmp(last_word, "_total") == 0 ? "counter" : "gauge", help);
    bytes_printf(out, "onepass_%s", name);
    print_sample(out, value);
}

void metrics_print_sizes(struct bytes *out, const char *name, const char *help, const onepass_sizes *sizes) {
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
