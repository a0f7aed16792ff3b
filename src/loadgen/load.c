// Runs the rounds of closed-loop load, and keeps a sample of each request.
#include "loadgen/loadgen.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "base/option_names.h"

struct round {
    const struct bench_inputs *inputs;
    uint32_t number;
    pthread_rwlock_t gate; // held until every client's thread exists
    double start;
    double seconds;
    _Atomic uint64_t next_input;
    uint64_t end_input;
};

struct worker {
    struct round *round;
    uint16_t number;
    pthread_t thread;
    struct bench_client client;
    struct bench_scratch scratch;
    struct bytes samples;
};

static void *send_requests(void *argument) {
    struct worker *worker = argument;
    struct round *round = worker->round;
    pthread_rwlock_rdlock(&round->gate);
    pthread_rwlock_unlock(&round->gate);
    struct bench_sample sample = {.round = round->number, .client = worker->number};
    while ((sample.input = round->next_input++) < round->end_input) {
        const struct str body = bench_input(&worker->scratch, round->inputs, sample.input);
        struct error error;
        const double start = clock_now();
        sample.status = (uint16_t)bench_client_post(&worker->client, body, &error);
        const double end = clock_now();
        sample.start_seconds = start - round->start;
        sample.seconds = end - start;
        sample.body_hash = hash_text(bytes_str(&worker->client.response));
        bytes_append(&worker->samples, (struct str){(const char *)&sample, sizeof sample});
        if (end - round->start >= round->seconds ||
            (sample.status == 0 && !bench_client_connect(&worker->client, &error))) {
            break;
        }
    }
    return NULL;
}

static bool run_round(struct round *round, struct worker *workers, size_t count, struct error *error) {
    for (size_t i = 0; i < count; i++) {
        workers[i].round = round;
        bytes_clear(&workers[i].samples);
        if (!bench_client_connect(&workers[i].client, error)) {
            return false;
        }
    }
    pthread_rwlock_wrlock(&round->gate);
    size_t started = 0;
    while (started < count && pthread_create(&workers[started].thread, NULL, send_requests, &workers[started]) == 0) {
        started++;
    }
    if (started < count) {
        round->end_input = 0;
    }
    round->start = clock_now();
    pthread_rwlock_unlock(&round->gate);
    for (size_t i = 0; i < started; i++) {
        pthread_join(workers[i].thread, NULL);
    }
    round->next_input = min_size(round->next_input, round->end_input);
    return started == count ||
           FAIL(error, ERROR_MEMORY, "cannot start %zu threads: lower %s", count, option_name("clients"));
}

static bool run_rounds(struct bench_level *level, struct round *round, struct worker *workers,
                       struct bench_schedule schedule, struct error *error) {
    round->seconds = schedule.warm_up_seconds;
    round->end_input = UINT64_MAX;
    if (round->seconds > 0 && !run_round(round, workers, level->clients, error)) {
        return false;
    }
    round->seconds = schedule.round_requests ? INFINITY : schedule.round_seconds;
    for (; round->number < schedule.rounds; round->number++) {
        round->end_input = schedule.round_requests ? round->next_input + schedule.round_requests : UINT64_MAX;
        if (!run_round(round, workers, level->clients, error)) {
            return false;
        }
        for (size_t i = 0; i < level->clients; i++) {
            bytes_append(&level->samples, bytes_str(&workers[i].samples));
            if (workers[i].samples.failed || level->samples.failed) {
                return FAIL_MEMORY(error);
            }
        }
    }
    return true;
}

bool bench_level_run(struct bench_level *level, uint64_t *next_input, const struct bench_target *target,
                     const struct bench_inputs *inputs, struct bench_schedule schedule, struct error *error) {
    struct worker *workers = calloc(level->clients, sizeof *workers);
    if (!workers) {
        return FAIL_MEMORY(error);
    }
    for (size_t i = 0; i < level->clients; i++) {
        workers[i] = (struct worker){.number = (uint16_t)i, .client = {.target = target}};
    }
    struct round round = {.inputs = inputs, .next_input = *next_input};
    pthread_rwlock_init(&round.gate, NULL);
    const bool ran = run_rounds(level, &round, workers, schedule, error);
    pthread_rwlock_destroy(&round.gate);
    *next_input = round.next_input;
    for (size_t i = 0; i < level->clients; i++) {
        bench_client_close(&workers[i].client);
        bench_scratch_free(&workers[i].scratch);
        bytes_free(&workers[i].samples);
    }
    free(workers);
    return ran;
}

struct lone_answer {
    int status; // 0 until the request is sent
    uint64_t body_hash;
};

// A recurring input is sent once, and compared with all its samples. Fresh inputs are picked at even intervals.
bool bench_level_compare(struct bench_level *level, struct bench_client *client, const struct bench_inputs *inputs,
                         size_t most, struct error *error) {
    size_t count;
    const struct bench_sample *samples = bench_samples(&count, level);
    if (most == 0 || count == 0) {
        return true;
    }
    struct lone_answer *known = calloc(max_size(inputs->distinct_count, 1), sizeof *known);
    bool going = known ? bench_client_connect(client, error) : FAIL_MEMORY(error);
    struct bench_scratch scratch = {0};
    const size_t picks = inputs->distinct_count ? count : min_size(count, most);
    for (size_t i = 0; going && i < picks; i++) {
        const struct bench_sample *sample = &samples[i * count / picks];
        struct lone_answer fresh = {0};
        struct lone_answer *lone = inputs->distinct_count ? &known[sample->input % inputs->distinct_count] : &fresh;
        if (sample->status == 200 && !lone->status && most) {
            most--;
            lone->status = bench_client_post(client, bench_input(&scratch, inputs, sample->input), error);
            lone->body_hash = hash_text(bytes_str(&client->response));
            going = lone->status != 0;
        }
        if (sample->status == 200 && lone->status) {
            level->compared++;
            level->equal += lone->status == 200 && lone->body_hash == sample->body_hash;
        }
    }
    bench_scratch_free(&scratch);
    free(known);
    return going;
}
