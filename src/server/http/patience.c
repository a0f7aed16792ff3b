#include "server/http/patience.h"

#include <math.h>

#include "base/hash.h"

static const double sdk_timeout = 10;

// A timeout shows as several hang-ups that come after equal waits, but at different times. A client that is killed
// closes all its connections at once, and a person who gives up does so after a different wait each time.
enum { HANG_UPS_PER_TIMEOUT = 3 };
static const double wait_tolerance = 0.05; // as a share of the wait
static const double min_spacing = 0.1;     // as a share of the wait
static const double min_timeout = 0.5;

// The guess doubles in this time, so that a client which has raised its timeout gets the whole queue back.
static const double doubling_seconds = 120;

enum { MAX_HEADER_SIZE = 24 };

uint64_t patience_client(const char *address, struct str user_agent) {
    return hash_mix(hash_text(str_of(address)) + 3 * hash_text(user_agent));
}

bool patience_parse(double *seconds, struct str header) {
    double digits = 0;
    double divisor = 1;
    bool is_in_fraction = false;
    for (size_t i = 0; i < header.size; i++) {
        const char symbol = header.data[i];
        if (symbol == '.' && !is_in_fraction) {
            is_in_fraction = true;
        } else if (symbol >= '0' && symbol <= '9' && i < MAX_HEADER_SIZE) {
            digits = 10 * digits + (symbol - '0');
            divisor *= is_in_fraction ? 10 : 1;
        } else {
            return false;
        }
    }
    *seconds = digits / divisor;
    return digits > 0;
}

static struct hang_ups *slot_of(struct patience *patience, uint64_t client) {
    return &patience->slots[client % PATIENCE_SLOTS];
}

double patience_guess(struct patience *patience, uint64_t client, bool is_sdk, double now) {
    pthread_mutex_lock(&patience->lock);
    const struct hang_ups seen = *slot_of(patience, client);
    pthread_mutex_unlock(&patience->lock);
    const double learned = seen.client == client && seen.timeout > 0
                               ? seen.timeout * exp2((now - seen.timeout_time) / doubling_seconds)
                               : INFINITY;
    const double guess = fmin(learned, is_sdk ? sdk_timeout : INFINITY);
    return guess < INFINITY ? guess : 0;
}

void patience_note_hang_up(struct patience *patience, uint64_t client, double wait_seconds, double now) {
    if (wait_seconds < min_timeout * (1 - wait_tolerance)) {
        return;
    }
    pthread_mutex_lock(&patience->lock);
    struct hang_ups *seen = slot_of(patience, client);
    if (seen->client != client) {
        *seen = (struct hang_ups){.client = client};
    }
    if (fabs(wait_seconds - seen->wait_seconds) > wait_seconds * wait_tolerance) {
        seen->count = 0;
    }
    if (seen->count == 0 || now - seen->time >= wait_seconds * min_spacing) {
        seen->count++;
        seen->wait_seconds = wait_seconds;
        seen->time = now;
    }
    if (seen->count >= HANG_UPS_PER_TIMEOUT) {
        seen->timeout = wait_seconds;
        seen->timeout_time = now;
    }
    pthread_mutex_unlock(&patience->lock);
}

// A client that has waited for longer than its supposed timeout has disproved it.
void patience_note_answer(struct patience *patience, uint64_t client, double wait_seconds) {
    if (wait_seconds < min_timeout) {
        return;
    }
    pthread_mutex_lock(&patience->lock);
    struct hang_ups *seen = slot_of(patience, client);
    const double supposed = seen->timeout > 0 ? seen->timeout : seen->wait_seconds;
    if (seen->client == client && wait_seconds > supposed * (1 + 2 * wait_tolerance)) {
        *seen = (struct hang_ups){0};
    }
    pthread_mutex_unlock(&patience->lock);
}
