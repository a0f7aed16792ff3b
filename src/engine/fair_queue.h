// The scheduler's queues, and how they share the devices' time. Each model has one queue for each size of call, and the
// sizes grow by a factor of four. Within a queue, calls are served in the order of arrival, so a call finishes before
// another of its size starts. The queues that hold jobs get equal time, so a short call never waits for the whole of a
// long one, and short calls cannot starve a long one. Every function needs the scheduler's lock.
#pragma once

#include "base/list.h"
#include "engine/cost_model.h"

enum { QUEUES_PER_MODEL = 8 };

struct fair_queue {
    size_t model;
    double max_work;       // of a call in this queue. A model's last queue also takes all larger calls
    double max_seconds;    // the time of that work, as predicted at warm-up
    double served_seconds; // the device time that the queue has had. Only differences between queues mean anything
    double last_pass_seconds;

    // The scheduler writes the members below.
    struct link jobs; // waiting or running, in the order of arrival
    size_t waiting_tokens;
    double backlog_seconds; // the predicted time of all those jobs
    double sliced_until;    // on a GPU, the queue's batches are kept small until this time
    uint64_t last_step;     // the last step that tried to build a batch from this queue
};

struct fair_queues {
    struct fair_queue *all; // [model_count, QUEUES_PER_MODEL]
    size_t count;
};

// Sets up one model's queues. The first takes calls of up to four times the time of a pass of 64 tokens.
void fair_queues_add_model(struct fair_queues queues, size_t model, const struct net *net,
                           const struct cost_model *cost);

// Returns the queue for a call with this much work in all.
struct fair_queue *fair_queues_find(struct fair_queues queues, size_t model, double work);

// Returns whether the calls of `queue` are so much shorter that they may interrupt a pass of `other`.
bool fair_queue_is_shorter(const struct fair_queue *queue, const struct fair_queue *other);

// Call this before a job enters a queue. An empty queue has saved up no time, and starts level with the others.
void fair_queues_activate(struct fair_queues queues, struct fair_queue *queue);

// Call this whenever a pass of `running` starts or goes on. A shorter queue then waits for at most as long as its own
// last pass took, however far `running` has fallen behind while other queues had the device.
void fair_queues_limit_leads(struct fair_queues queues, const struct fair_queue *running);

// Returns the queue that has had the least time, among those that have waiting tokens and that `step` has not tried; or
// NULL. Unless `paused` is NULL, only shorter queues than that one count. `urgent`, which may be NULL, goes first.
struct fair_queue *fair_queues_next(struct fair_queues queues, uint64_t step, const struct fair_queue *urgent,
                                    const struct fair_queue *paused);

// Returns how long a new call of `own_seconds` in `queue` would wait for other calls, before its start and after it.
double fair_queues_wait(struct fair_queues queues, const struct fair_queue *queue, double own_seconds);
