// Guesses how long a client waits for an answer, so that the engine can refuse at once what the client would abandon
// half done. The guess is the client's Request-Timeout header, or else the shorter of two times: the official SDKs'
// default timeout, if one of them sent the request, and a timeout that the client's earlier hang-ups have shown.
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "base/str.h"

// Clients are told apart by a hash of their address and their User-Agent. Two that share a slot displace each other.
enum { PATIENCE_SLOTS = 1024 };

struct hang_ups {
    uint64_t client;
    unsigned count;      // of the latest hang-ups that look like one timeout
    double wait_seconds; // before the last of those
    double time;         // of the last of those
    double timeout;      // 0 if none has been seen
    double timeout_time; // when it was last seen
};

struct patience {
    pthread_mutex_t lock;
    struct hang_ups slots[PATIENCE_SLOTS];
};

uint64_t patience_client(const char *address, struct str user_agent);

// Reads a Request-Timeout header, and returns false unless it is a positive decimal number of seconds.
bool patience_parse(double *seconds, struct str header);

// Returns the seconds for which a client that has sent no Request-Timeout is expected to wait, or 0 if that is unknown.
double patience_guess(struct patience *patience, uint64_t client, bool is_sdk, double now);

void patience_note_hang_up(struct patience *patience, uint64_t client, double wait_seconds, double now);
void patience_note_answer(struct patience *patience, uint64_t client, double wait_seconds);
