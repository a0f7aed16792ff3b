#include "loadgen/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"

enum { STATUS_COUNT = 1000 };

struct summary {
    size_t requests;
    size_t by_status[STATUS_COUNT];
    double p50, p95, p99, slowest; // milliseconds; NAN if nothing was answered
    size_t rounds;
    double round_rates[BENCH_MAX_ROUNDS]; // answers a second
    double rate, least_rate, most_rate;
};

static int compare_doubles(const void *left, const void *right) {
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

// Uses the nearest rank, so the result is always a measured value.
static double percentile(const double *sorted, size_t count, size_t percent) {
    return count ? sorted[max_size(divide_up(count * percent, 100), 1) - 1] : NAN;
}

static void summarize_rates(struct summary *summary, const struct bench_sample *samples) {
    for (size_t i = 0; i < summary->requests; summary->rounds++) {
        double answered = 0;
        double seconds = 0;
        for (const uint32_t round = samples[i].round; i < summary->requests && samples[i].round == round; i++) {
            answered += samples[i].status == 200;
            seconds = fmax(seconds, samples[i].start_seconds + samples[i].seconds);
        }
        summary->round_rates[summary->rounds] = answered / seconds;
    }
    double sorted[BENCH_MAX_ROUNDS];
    memcpy(sorted, summary->round_rates, sizeof sorted);
    qsort(sorted, summary->rounds, sizeof *sorted, compare_doubles);
    summary->least_rate = percentile(sorted, summary->rounds, 0);
    summary->rate = percentile(sorted, summary->rounds, 50);
    summary->most_rate = percentile(sorted, summary->rounds, 100);
}

static bool summarize(struct summary *summary, const struct bench_level *level) {
    *summary = (struct summary){0};
    const struct bench_sample *samples = bench_samples(&summary->requests, level);
    double *times = calloc(summary->requests + 1, sizeof *times);
    if (!times) {
        return false;
    }
    size_t answered = 0;
    for (size_t i = 0; i < summary->requests; i++) {
        summary->by_status[samples[i].status % STATUS_COUNT]++;
        if (samples[i].status == 200) {
            times[answered++] = samples[i].seconds * 1000;
        }
    }
    qsort(times, answered, sizeof *times, compare_doubles);
    summary->p50 = percentile(times, answered, 50);
    summary->p95 = percentile(times, answered, 95);
    summary->p99 = percentile(times, answered, 99);
    summary->slowest = percentile(times, answered, 100);
    free(times);
    summarize_rates(summary, samples);
    return true;
}

// Prints `"529":3,"no_response":1` or `529: 3, no response: 1`.
static void print_errors(struct bytes *out, const struct summary *summary, bool json) {
    const char *separator = "";
    for (size_t status = 0; status < STATUS_COUNT; status++) {
        const size_t count = summary->by_status[status];
        if (status == 200 || count == 0) {
            continue;
        }
        if (status == 0) {
            bytes_printf(out, json ? "\"no_response\":%zu" : "no response: %zu", count);
        } else {
            bytes_printf(out, json ? "%s\"%zu\":%zu" : "%s%zu: %zu", separator, status, count);
        }
        separator = json ? "," : ", ";
    }
}

void bench_print_table_head(struct bytes *out) {
    bytes_printf(out, "%7s %9s %10s %10s %10s %11s %7s %15s  %s\n", "clients", "requests", "p50 ms", "p95 ms", "p99 ms",
                 "requests/s", "spread", "same as alone", "errors");
}

void bench_print_table_line(struct bytes *out, const struct bench_level *level) {
    struct summary summary;
    if (!summarize(&summary, level)) {
        out->failed = true;
        return;
    }
    struct bytes same = {0};
    bytes_printf(&same, "%zu of %zu", level->equal, level->compared);
    const double spread = summary.rate > 0 ? 100 * (summary.most_rate - summary.least_rate) / summary.rate : 0;
    bytes_printf(out, "%7zu %9zu %10.3f %10.3f %10.3f %11.2f %6.1f%% %15s  ", level->clients, summary.requests,
                 summary.p50, summary.p95, summary.p99, summary.rate, spread, bytes_str(&same).data);
    bytes_free(&same);
    print_errors(out, &summary, false);
    bytes_append(out, summary.by_status[200] == summary.requests ? STR("0\n") : STR("\n"));
}

static void print_figure(struct bytes *out, const char *prefix, double value) {
    bytes_printf(out, isfinite(value) ? "%s%.6g" : "%snull", prefix, value);
}

void bench_print_json(struct bytes *out, const struct bench_level *level) {
    struct summary summary;
    if (!summarize(&summary, level)) {
        out->failed = true;
        return;
    }
    bytes_printf(out, "{\"clients\":%zu,\"requests\":%zu", level->clients, summary.requests);
    print_figure(out, ",\"p50_ms\":", summary.p50);
    print_figure(out, ",\"p95_ms\":", summary.p95);
    print_figure(out, ",\"p99_ms\":", summary.p99);
    print_figure(out, ",\"max_ms\":", summary.slowest);
    print_figure(out, ",\"rate\":", summary.rate);
    bytes_append(out, STR(",\"round_rates\":["));
    for (size_t i = 0; i < summary.rounds; i++) {
        print_figure(out, i ? "," : "", summary.round_rates[i]);
    }
    bytes_printf(out, "],\"compared\":%zu,\"same_as_alone\":%zu,\"errors\":{", level->compared, level->equal);
    print_errors(out, &summary, true);
    bytes_append(out, STR("}}"));
}

void bench_print_samples_head(struct bytes *out) {
    bytes_append(out, STR("clients,round,client,input,start_ms,latency_ms,status\n"));
}

void bench_print_samples(struct bytes *out, const struct bench_level *level) {
    size_t count;
    const struct bench_sample *samples = bench_samples(&count, level);
    for (size_t i = 0; i < count; i++) {
        const struct bench_sample *sample = &samples[i];
        bytes_printf(out, "%zu,%u,%u,%" PRIu64 ",%.4f,%.4f,%u\n", level->clients, sample->round, sample->client,
                     sample->input, sample->start_seconds * 1000, sample->seconds * 1000, sample->status);
    }
}
