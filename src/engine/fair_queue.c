#include "engine/fair_queue.h"

#include <math.h>

// A call of the second queue is then long enough to use a device well without batch mates.
enum { SIZE_RATIO = 4 };

void fair_queues_add_model(struct fair_queues queues, size_t model, const struct net *net,
                           const struct cost_model *cost) {
    double seconds = cost_model_seconds(cost, net_work(net, 0, CHUNK_TOKENS));
    for (size_t i = 0; i < QUEUES_PER_MODEL; i++) {
        struct fair_queue *queue = &queues.all[model * QUEUES_PER_MODEL + i];
        seconds *= SIZE_RATIO;
        *queue =
            (struct fair_queue){.model = model, .max_work = cost_model_work(cost, seconds), .max_seconds = seconds};
        list_init(&queue->jobs);
    }
}

struct fair_queue *fair_queues_find(struct fair_queues queues, size_t model, double work) {
    struct fair_queue *queue = &queues.all[model * QUEUES_PER_MODEL];
    for (size_t i = 1; i < QUEUES_PER_MODEL && work > queue->max_work; i++) {
        queue++;
    }
    return queue;
}

bool fair_queue_is_shorter(const struct fair_queue *queue, const struct fair_queue *other) {
    return 2 * queue->max_seconds <= other->max_seconds;
}

void fair_queues_activate(struct fair_queues queues, struct fair_queue *queue) {
    if (!list_is_empty(&queue->jobs)) {
        return;
    }
    double least_of_active = INFINITY;
    double most = 0;
    for (const struct fair_queue *other = queues.all; other < queues.all + queues.count; other++) {
        least_of_active = list_is_empty(&other->jobs) ? least_of_active : fmin(least_of_active, other->served_seconds);
        most = fmax(most, other->served_seconds);
    }
    queue->served_seconds = fmax(queue->served_seconds, fmin(least_of_active, most));
}

void fair_queues_limit_leads(struct fair_queues queues, const struct fair_queue *running) {
    for (struct fair_queue *queue = queues.all; queue < queues.all + queues.count; queue++) {
        if (fair_queue_is_shorter(queue, running)) {
            queue->served_seconds = fmin(queue->served_seconds, running->served_seconds + queue->last_pass_seconds);
        }
    }
}

static bool goes_before(const struct fair_queue *queue, const struct fair_queue *other) {
    return queue->served_seconds != other->served_seconds ? queue->served_seconds < other->served_seconds
                                                          : fair_queue_is_shorter(queue, other);
}

struct fair_queue *fair_queues_next(struct fair_queues queues, uint64_t step, const struct fair_queue *urgent,
                                    const struct fair_queue *paused) {
    struct fair_queue *next = NULL;
    for (struct fair_queue *queue = queues.all; queue < queues.all + queues.count; queue++) {
        if (queue->waiting_tokens == 0 || queue->last_step == step ||
            (paused && !fair_queue_is_shorter(queue, paused))) {
            continue;
        }
        if (queue == urgent) {
            return queue;
        }
        next = !next || goes_before(queue, next) ? queue : next;
    }
    return next;
}

// Until the new call ends, each other queue gets as much time as the call's own queue does, or less if it runs empty.
double fair_queues_wait(struct fair_queues queues, const struct fair_queue *queue, double own_seconds) {
    double seconds = 0;
    for (const struct fair_queue *other = queues.all; other < queues.all + queues.count; other++) {
        seconds += fmin(other->backlog_seconds, queue->backlog_seconds + own_seconds);
    }
    return seconds;
}
