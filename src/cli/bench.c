// onepass bench: measures any System One server with the load generator of loadgen/.
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/descriptors.h"
#include "base/numbers.h"
#include "base/os.h"
#include "cli/cli.h"
#include "dataset/saving.h"
#include "loadgen/loadgen.h"
#include "types/request.h"

enum { MAX_LEVELS = 32, MAX_CLIENTS = 4096, MAX_TOKENS = 1 << 20, OTHER_DESCRIPTORS = 64, DEFAULT_TOKENS = 128 };

enum { MAX_ROUNDS = 1000, STATUS_COUNT = 1000 };

struct client_counts {
    size_t items[MAX_LEVELS];
    size_t count;
};

// A flag that was not given is zero or NULL, unless run() sets its default.
struct bench_flags {
    const char *url;
    const char *api_key;
    double timeout_seconds;
    struct client_counts clients;
    struct bench_schedule schedule;
    unsigned verify;
    const char *model;
    unsigned questions, tokens;
    const char *requests_path;
    bool repeat, no_warm_up, as_json;
    const char *samples_path;
};

struct bench {
    struct bench_flags flags;
    struct bench_target target;
    struct bench_client lone_client;
    struct bench_inputs inputs;
    uint64_t next_input;
    FILE *samples_file;
    struct bytes out;
};

static bool take_clients(void *target, const char *value, struct error *error) {
    struct client_counts *clients = target;
    clients->count = 0;
    for (const char *item = value; clients->count < MAX_LEVELS && *item >= '1' && *item <= '9';) {
        char *end;
        const size_t count = clients->items[clients->count++] = strtoul(item, &end, 10);
        if (count > MAX_CLIENTS || (*end && *end != ',')) {
            break;
        }
        if (!*end) {
            return true;
        }
        item = end + 1;
    }
    return FAIL(error, ERROR_USAGE, "\"%s\" is not a list of up to %d numbers from 1 to %d, such as 1,4,16,64", value,
                MAX_LEVELS, MAX_CLIENTS);
}

static bool settle_flags(struct bench_flags *flags, struct error *error) {
    if (!flags->url) {
        return FAIL(error, ERROR_USAGE, "give the server's URL, such as http://127.0.0.1:8080");
    }
    if (flags->requests_path && (flags->model || flags->questions || flags->tokens)) {
        return FAIL(error, ERROR_USAGE, "--requests are sent as they are: leave out --model, --questions and --tokens");
    }
    if (flags->schedule.rounds > MAX_ROUNDS || flags->questions > REQUEST_MAX_QUESTIONS || flags->tokens > MAX_TOKENS) {
        return FAIL(error, ERROR_USAGE, "the limits are %d --rounds, %d --questions and %d --tokens", MAX_ROUNDS,
                    REQUEST_MAX_QUESTIONS, MAX_TOKENS);
    }
    flags->model = flags->model ? flags->model : "jev-latest";
    flags->questions = flags->questions ? flags->questions : 1;
    flags->tokens = flags->tokens ? flags->tokens : DEFAULT_TOKENS;
    flags->timeout_seconds = fmin(fmax(flags->timeout_seconds, 1e-3), 1e6);
    flags->schedule.warm_up_seconds = flags->no_warm_up ? 0 : fmin(flags->schedule.round_seconds, 1);
    return true;
}

static bool make_inputs(struct bench *bench, struct error *error) {
    const struct bench_flags *flags = &bench->flags;
    if (flags->requests_path) {
        return bench_inputs_read(&bench->inputs, flags->requests_path, error);
    }
    // Each run has a new seed, or a second run would be answered from the server's cache.
    struct bench_shape shape = {flags->model, flags->questions, flags->tokens, 0};
    if (!os_random(&shape.seed)) {
        return FAIL(error, ERROR_INTERNAL, "cannot draw a seed: %s", strerror(errno));
    }
    if (!bench_inputs_generate(&bench->inputs, shape, &bench->lone_client, error)) {
        return false;
    }
    if (bench->inputs.tokens_per_question == 0) {
        say("the server reports no usage.input_tokens, so the state has %zu words", bench->inputs.word_count);
    } else if (bench->inputs.tokens_per_question != flags->tokens) {
        say("the nearest that the server takes to %u tokens a question is %g", flags->tokens,
            bench->inputs.tokens_per_question);
    }
    return true;
}

struct summary {
    size_t requests;
    size_t by_status[STATUS_COUNT];
    double p50, p95, p99, slowest; // milliseconds; NAN if nothing was answered
    size_t rounds;
    double round_rates[MAX_ROUNDS]; // answers a second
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
    double sorted[MAX_ROUNDS];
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

static void print_table_head(struct bytes *out) {
    bytes_printf(out, "%7s %9s %10s %10s %10s %11s %7s %15s  %s\n", "clients", "requests", "p50 ms", "p95 ms", "p99 ms",
                 "requests/s", "spread", "same as alone", "errors");
}

static void print_table_line(struct bytes *out, const struct bench_level *level, const struct summary *summary) {
    const struct short_text same = short_text_of("%zu of %zu", level->equal, level->compared);
    const double spread = summary->rate > 0 ? 100 * (summary->most_rate - summary->least_rate) / summary->rate : 0;
    bytes_printf(out, "%7zu %9zu %10.3f %10.3f %10.3f %11.2f %6.1f%% %15s  ", level->clients, summary->requests,
                 summary->p50, summary->p95, summary->p99, summary->rate, spread, same.text);
    print_errors(out, summary, false);
    bytes_append(out, summary->by_status[200] == summary->requests ? STR("0\n") : STR("\n"));
}

static void print_figure(struct bytes *out, const char *prefix, double value) {
    bytes_printf(out, isfinite(value) ? "%s%.6g" : "%snull", prefix, value);
}

static void print_json(struct bytes *out, const struct bench_level *level, const struct summary *summary) {
    bytes_printf(out, "{\"clients\":%zu,\"requests\":%zu", level->clients, summary->requests);
    print_figure(out, ",\"p50_ms\":", summary->p50);
    print_figure(out, ",\"p95_ms\":", summary->p95);
    print_figure(out, ",\"p99_ms\":", summary->p99);
    print_figure(out, ",\"max_ms\":", summary->slowest);
    print_figure(out, ",\"rate\":", summary->rate);
    bytes_append(out, STR(",\"round_rates\":["));
    for (size_t i = 0; i < summary->rounds; i++) {
        print_figure(out, i ? "," : "", summary->round_rates[i]);
    }
    bytes_printf(out, "],\"compared\":%zu,\"same_as_alone\":%zu,\"errors\":{", level->compared, level->equal);
    print_errors(out, summary, true);
    bytes_append(out, STR("}}"));
}

static void print_samples(struct bytes *out, const struct bench_level *level) {
    size_t count;
    const struct bench_sample *samples = bench_samples(&count, level);
    for (size_t i = 0; i < count; i++) {
        const struct bench_sample *sample = &samples[i];
        bytes_printf(out, "%zu,%u,%u,%" PRIu64 ",%.4f,%.4f,%u\n", level->clients, sample->round, sample->client,
                     sample->input, sample->start_seconds * 1000, sample->seconds * 1000, sample->status);
    }
}

static void print_head(struct bytes *out, const struct bench_flags *flags, const struct bench_inputs *inputs) {
    const char *kind = flags->repeat ? "repeated" : flags->requests_path ? "file" : "fresh";
    if (flags->as_json) {
        print_string_after(out, "{\"url\":", str_of(flags->url));
        bytes_printf(out, ",\"inputs\":\"%s\",\"questions\":", kind);
        bytes_printf(out, inputs->lines ? "null" : "%u", flags->questions);
        bytes_printf(out, inputs->tokens_per_question > 0 ? ",\"tokens\":%.9g" : ",\"tokens\":null",
                     inputs->tokens_per_question);
        bytes_append(out, STR(",\"levels\":["));
        return;
    }
    bytes_printf(out, "%s inputs", kind);
    if (inputs->tokens_per_question > 0) {
        bytes_printf(out, ", %u x %g tokens", flags->questions, inputs->tokens_per_question);
    }
    const unsigned count = flags->schedule.round_requests;
    bytes_printf(out, count ? ", %u x %.0f requests\n" : ", %u x %g s\n", flags->schedule.rounds,
                 count ? count : flags->schedule.round_seconds);
    print_table_head(out);
}

static bool write_out(FILE *file, const char *name, struct bytes *text, struct error *error) {
    if (text->failed) {
        return FAIL_MEMORY(error);
    }
    const bool written = fwrite(bytes_str(text).data, 1, text->size, file) == text->size && fflush(file) == 0;
    bytes_clear(text);
    return written || FAIL(error, ERROR_FILE, "cannot write %s: %s", name, strerror(errno));
}

static bool save_samples(struct bench *bench, const struct bench_level *level, bool first, struct error *error) {
    struct bytes text = {0};
    if (first) {
        bytes_append(&text, STR("clients,round,client,input,start_ms,latency_ms,status\n"));
    }
    print_samples(&text, level);
    const bool saved = write_out(bench->samples_file, bench->flags.samples_path, &text, error);
    bytes_free(&text);
    return saved;
}

// The table is written line by line, and JSON only when it is complete.
static bool measure_level(struct bench *bench, size_t index, struct error *error) {
    const struct bench_flags *flags = &bench->flags;
    struct bench_level level = {.clients = flags->clients.items[index]};
    descriptors_allow(level.clients + OTHER_DESCRIPTORS);
    bool ok = (flags->as_json || write_out(stdout, "the output", &bench->out, error)) &&
              bench_level_run(&level, &bench->next_input, &bench->target, &bench->inputs, flags->schedule, error) &&
              (!bench->samples_file || save_samples(bench, &level, index == 0, error)) &&
              bench_level_compare(&level, &bench->lone_client, &bench->inputs, flags->verify, error);
    struct summary summary;
    ok = ok && (summarize(&summary, &level) || FAIL_MEMORY(error));
    if (ok && flags->as_json) {
        bytes_append(&bench->out, index ? STR(",") : STR(""));
        print_json(&bench->out, &level, &summary);
    } else if (ok) {
        print_table_line(&bench->out, &level, &summary);
    }
    bytes_free(&level.samples);
    return ok;
}

static bool measure(struct bench *bench, struct error *error) {
    struct bench_flags *flags = &bench->flags;
    bench->lone_client.target = &bench->target;
    struct output_files outputs = standard_output_files();
    if (!settle_flags(flags, error) || !output_files_add(&outputs, flags->samples_path, error) ||
        !output_files_check_input(&outputs, flags->requests_path, error) ||
        !bench_target_open(&bench->target, flags->url, flags->api_key, flags->timeout_seconds, error) ||
        !make_inputs(bench, error)) {
        return false;
    }
    if (flags->repeat) {
        bench->inputs.distinct_count = 1;
    }
    bench->samples_file = flags->samples_path ? fopen(flags->samples_path, "we") : NULL;
    if (flags->samples_path && !bench->samples_file) {
        return FAIL(error, ERROR_FILE, "cannot write %s: %s", flags->samples_path, strerror(errno));
    }
    print_head(&bench->out, flags, &bench->inputs);
    for (size_t i = 0; i < flags->clients.count; i++) {
        bench_client_close(&bench->lone_client); // an idle connection may hold one of the server's workers
        if (!measure_level(bench, i, error)) {
            return false;
        }
    }
    bytes_append(&bench->out, flags->as_json ? STR("]}\n") : STR(""));
    return write_out(stdout, "the output", &bench->out, error);
}

static void bench_free(struct bench *bench) {
    if (bench->samples_file) {
        fclose(bench->samples_file);
    }
    bench_client_close(&bench->lone_client);
    bench_target_close(&bench->target);
    bench_inputs_free(&bench->inputs);
    bytes_free(&bench->out);
}

static int run(struct arguments arguments) {
    struct bench bench = {.flags = {.timeout_seconds = 120, .clients = {{1, 4, 16, 64}, 4}, .verify = 200}};
    struct bench_flags *given = &bench.flags;
    given->schedule = (struct bench_schedule){.rounds = 5, .round_seconds = 2};
    const struct flag flags[] = {
        {"clients", "N,N,...", "clients at once, one row each (default: 1,4,16,64)", take_clients, &given->clients},
        {"rounds", "N", "timed rounds for each row (default: 5)", take_positive, &given->schedule.rounds},
        {"seconds", "SECONDS", "length of a round (default: 2)", take_seconds, &given->schedule.round_seconds},
        {"count", "N", "end a round after N requests instead", take_positive, &given->schedule.round_requests},
        {"no-warm-up", NULL, "leave out the untimed round, of up to a second", take_switch, &given->no_warm_up},
        {"questions", "N", "questions in a request (default: 1)", take_positive, &given->questions},
        {"tokens", "N", "input tokens for each, as the server counts (default: 128)", take_positive, &given->tokens},
        {"model", "NAME", "the requests' model (default: jev-latest)", take_text, &given->model},
        {"requests", "FILE", "send these JSON Lines in turn, not generated ones", take_text, &given->requests_path},
        {"repeat", NULL, "send the same request every time, not fresh ones", take_switch, &given->repeat},
        {"verify", "N", "requests of each row to send again alone (default: 200)", take_unsigned, &given->verify},
        {"api-key", "KEY", "send this bearer token", take_api_key, &given->api_key},
        {"timeout", "SECONDS", "for each response (default: 120)", take_seconds, &given->timeout_seconds},
        {"json", NULL, "print JSON, not a table", take_switch, &given->as_json},
        {"samples", "FILE", "save every timed request as CSV", take_text, &given->samples_path},
        {0},
    };
    const struct operands urls = parse_arguments(arguments, flags, 1);
    given->url = urls.count ? urls.items[0] : NULL;
    struct error error;
    const int exit_code = measure(&bench, &error) ? EXIT_OK : say_error(&error);
    bench_free(&bench);
    return exit_code;
}

const struct command bench_command = {
    .name = "bench",
    .operands = "URL",
    .summary = "Measure the latency and the rate of any System One server",
    .details =
        "URL is plain HTTP, such as http://127.0.0.1:8080. Each client keeps one connection, and sends its next\n"
        "request when it has the last response. Times are those of the answered requests of all rounds. The\n"
        "rate is the median round's, and the spread is the fastest round's less the slowest's.",
    .run = run,
};
