#include "engine/job.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/large_block.h"

void job_init(struct job *job) {
    *job = (struct job){0};
    pthread_mutex_init(&job->mutex, NULL);
    clock_condition_init(&job->has_ended);
    list_init(&job->by_arrival);
    list_init(&job->by_turn);
}

static void free_plan(struct job *job) {
    if (job->walk) {
        walk_free(job->walk);
    }
    free(job->walk);
    large_block_free(job->readouts);
    job->walk = NULL;
    job->readouts = NULL;
}

static bool begin_walk(struct job *job, const struct net *net, struct batch_size capacity) {
    job->walk = malloc(sizeof *job->walk);
    if (!job->walk) {
        return FAIL_MEMORY(&job->error);
    }
    if (!walk_init(job->walk, &job->plan, net, capacity, &job->error)) {
        return false;
    }
    job->waiting_tokens = job->walk->tokens_ahead;
    job->work_left = walk_expected_work(job->walk);
    return true;
}

static void begin_rows(struct job *job, const struct net *net) {
    job->next_segment = 0;
    job->next_readout = 0;
    for (size_t i = 0; i < job->plan.segment_count; i++) {
        job->waiting_tokens += job->plan.segments[i].length;
        job->work_left += net_work(net, 0, job->plan.segments[i].length);
    }
}

bool job_begin_plan(struct job *job, const struct net *net, struct batch_size capacity) {
    free_plan(job);
    job->waiting_tokens = 0;
    job->work_left = 0;
    size_t picks = 0;
    for (size_t i = 0; i < job->plan.segment_count; i++) {
        const struct segment *segment = &job->plan.segments[i];
        if (segment->parent && (segment->parent < job->plan.segments || segment->parent >= segment)) {
            return FAIL(&job->error, ERROR_INTERNAL, "a segment's parent does not come before it");
        }
        if (!net_accepts(net, segment, &job->error)) {
            return false;
        }
        picks += segment->pick_count;
    }
    job->readouts = large_block_take((picks * net_pick_size(net) + 1) * sizeof *job->readouts);
    if (!job->readouts) {
        return FAIL_MEMORY(&job->error);
    }
    if (net_is_decoder(net)) {
        return begin_walk(job, net, capacity);
    }
    begin_rows(job, net);
    return true;
}

void job_destroy(struct job *job) {
    free_plan(job);
    pthread_cond_destroy(&job->has_ended);
    pthread_mutex_destroy(&job->mutex);
}

// on_end runs under the job's mutex, so whoever sees `ended` knows that it has returned.
void job_announce_end(struct job *job) {
    pthread_mutex_lock(&job->mutex);
    job->end_time = clock_now();
    job->ended = true;
    if (job->on_end) {
        job->on_end(job->context);
    }
    pthread_cond_broadcast(&job->has_ended);
    pthread_mutex_unlock(&job->mutex);
}

bool job_wait(struct job *job, double time) {
    pthread_mutex_lock(&job->mutex);
    while (!job->ended && clock_wait_until(&job->has_ended, &job->mutex, time)) {
    }
    const bool ended = job->ended;
    pthread_mutex_unlock(&job->mutex);
    return ended;
}
