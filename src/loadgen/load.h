// Generates closed-loop load: each client is a thread that sends its next request as soon as it has the last response.
#pragma once

#include "loadgen/inputs.h"

struct bench_sample {
    uint64_t input;
    uint64_t body_hash;
    double start_seconds; // since its round began
    double seconds;
    uint32_t round;
    uint16_t client;
    uint16_t status; // 0 if no response came
};

struct bench_schedule {
    double warm_up_seconds;
    size_t rounds;
    double round_seconds;
    size_t round_requests; // if not 0, a round ends after this many, and not by the clock
};

// The measurements at one level of concurrency. The caller sets `clients`.
struct bench_level {
    size_t clients;
    struct bytes samples; // an array of bench_sample, round by round
    size_t compared;      // bodies that were compared with the one that their request gets alone
    size_t equal;
};

static inline const struct bench_sample *bench_samples(size_t *count, const struct bench_level *level) {
    *count = level->samples.size / sizeof(struct bench_sample);
    return (const struct bench_sample *)level->samples.data;
}

// Runs the warm-up and the timed rounds. Inputs are numbered from `*next_input`, which is advanced.
bool bench_level_run(struct bench_level *level, uint64_t *next_input, const struct bench_target *target,
                     const struct bench_inputs *inputs, struct bench_schedule schedule, struct error *error);

// Sends up to `most` of the level's requests again, one at a time, and compares the bodies.
bool bench_level_compare(struct bench_level *level, struct bench_client *client, const struct bench_inputs *inputs,
                         size_t most, struct error *error);
