// The load generator of `bench`. Each client is a thread with one keep-alive connection (connection.c), and sends its
// next request as soon as it has the last response (load.c). A request is a file's line or is generated, and can be
// made again from its number (inputs.c).
#pragma once

#include <netdb.h>

#include "client/client.h"

struct bench_target {
    const char *url;
    struct addrinfo *addresses;
    struct bytes head; // of every request, up to its Content-Length's value
    double timeout_seconds;
};

// `url` is a base URL, or ends in /v1/systemone. `api_key` may be NULL. Close the target even if this fails.
bool bench_target_open(struct bench_target *target, const char *url, const char *api_key, double timeout_seconds,
                       struct error *error);
void bench_target_close(struct bench_target *target);

// A client is ready once its target is set.
struct bench_client {
    const struct bench_target *target;
    bool connected;
    int socket;
    struct bytes head;
    struct bytes response; // the last response's body
    bool complete;
};

// Connects, unless the last connection is still open.
bool bench_client_connect(struct bench_client *client, struct error *error);

// Returns the status, or 0 if no response came. Connects first if the last response ended the connection.
int bench_client_post(struct bench_client *client, struct str body, struct error *error);

void bench_client_close(struct bench_client *client);

struct bench_inputs {
    size_t distinct_count; // input n is input n % distinct_count; 0 if all differ
    struct str *lines;     // NULL if generated

    uint64_t seed;
    struct bytes before_words;
    size_t word_count;
    size_t filler_count;
    struct bytes after_words;
    double tokens_per_question; // as the server counts them; 0 if it reports none

    struct arena arena;
};

struct bench_shape {
    const char *model;
    size_t questions;
    size_t tokens; // for each question
    uint64_t seed;
};

// Both functions take a zeroed struct, which must be freed even if they fail.
bool bench_inputs_read(struct bench_inputs *inputs, const char *path, struct error *error);

// Probes the server to find the longest state that stays within the shape's tokens.
bool bench_inputs_generate(struct bench_inputs *inputs, struct bench_shape shape, struct bench_client *client,
                           struct error *error);

// One client's buffers for making bodies.
struct bench_scratch {
    struct bytes body;
    struct bytes words;
};

// Returns the body of input `number`, or an empty text when out of memory.
struct str bench_input(struct bench_scratch *scratch, const struct bench_inputs *inputs, uint64_t number);

void bench_scratch_free(struct bench_scratch *scratch);
void bench_inputs_free(struct bench_inputs *inputs);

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
    unsigned rounds;
    double round_seconds;
    unsigned round_requests; // if not 0, a round ends after this many, and not by the clock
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
