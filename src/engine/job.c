#include "engine/job.h"

#include "base/clock.h"
#include "base/large_block.h"
#include "engine/prefill.h"

void job_init(struct job *job) {
    *job = (struct job){0};
    pthread_mutex_init(&job->mutex, NULL);
    clock_condition_init(&job->has_ended);
    list_init(&job->sched.due_link);
    list_init(&job->sched.handoff_link);
    list_init(&job->sched.queue_link);
    list_init(&job->sched.running_link);
}

void job_destroy(struct job *job) {
    prefill_destroy(job->sched.prefill);
    large_block_free(job->readouts);
    pthread_cond_destroy(&job->has_ended);
    pthread_mutex_destroy(&job->mutex);
}

// on_end runs under the job's mutex, so a thread that sees `ended` knows that on_end has returned.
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
