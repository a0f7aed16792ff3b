// What the preparation of calls may take. The limits of one request hold for a batch's states together, and all calls
// of a session share a budget of host memory.
#pragma once

#include <pthread.h>

#include "runtime/images.h"

// The sums over the parts of one body. They start zeroed.
struct body_totals {
    size_t tokens;
    size_t picks;
    size_t word_labels;
    size_t bytes; // of the parts' arenas
    struct image_totals images;
};

// Adds a prepared part, and fails once the parts together pass a limit.
bool body_totals_add(struct body_totals *totals, const struct decision *decision, const struct call_images *images,
                     const struct layout *layout, struct error *error);

// Adds a part's set and span answers to `*bytes`, and fails once the body's pass the limit. Before the model has run,
// only the sets count.
bool body_check_labels(size_t *bytes, const struct decision *decision, struct error *error);

// A call is charged an estimate while it is being prepared, and then what it really holds until it ends. Decoded images
// have a budget of their own, in the image store. Thread-safe.
struct preparation_budget {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t charged;
    size_t preparing_count;
};

void preparation_budget_init(struct preparation_budget *budget);

// Sets `*charge` for a body of this size. Waits while other preparations take the room, and heeds the thread's
// interrupt meanwhile. Fails with ERROR_OVERLOADED if queued calls take it.
bool preparation_begin(size_t *charge, struct preparation_budget *budget, size_t body_size, struct error *error);

// Replaces the estimate by what the call holds.
void preparation_end(size_t *charge, struct preparation_budget *budget, size_t held_bytes);

void preparation_refund(struct preparation_budget *budget, size_t charge);
