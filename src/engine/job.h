// A job is one request inside the engine. Its owner fills in a plan, submits it and waits for it to end. A request
// that takes several rounds, such as a tournament over many options, is one job with one plan after another.
#pragma once

#include <pthread.h>

#include "base/error.h"
#include "base/list.h"
#include "types/plan.h"

struct job {
    // The owner sets these, after job_init.
    size_t model;
    struct plan plan;
    double deadline;       // on clock_now()
    double hang_up_time;   // when the client is expected to stop waiting, or 0 if that is unknown. It ends no job
    struct job *next_part; // the next job of the same call, with the same two times; or NULL
    // Gets the readouts of `plan`, all finite, and replaces `plan` with the next one, or with an empty one to end the
    // job. It runs on a device's worker, without the scheduler's lock, and delays that device's next batch. So an
    // owner with slow work to do on the last plan's readouts ends the job, and then reads `readouts` itself.
    bool (*advance)(void *context, struct plan *plan, const float *readouts, struct error *error);
    void (*on_end)(void *context); // may be NULL
    void *context;

    // The owner may read these once the job has ended.
    struct error error;      // ERROR_NONE on success
    float *readouts;         // of the last plan
    bool came_behind_others; // other jobs were in the engine when this one was admitted
    double start_time;       // of the job's first batch; 0 if it had none
    double end_time;

    // Only job.c uses these.
    pthread_mutex_t mutex;
    pthread_cond_t has_ended;
    bool ended;

    // Only the scheduler writes these, under its lock.
    struct {
        bool is_admitted;    // and has not ended
        bool is_best_effort; // the job is predicted to miss its deadline even on an idle engine
        bool is_advancing;   // a worker is in `advance`, or is preparing the next plan
        bool may_pin_images; // the job is past its first plan on a decoder
        double due_time;     // a little before `deadline` or `hang_up_time`. Admission keeps the job on time for it
        struct fair_queue *queue;
        struct link due_link;     // in the list of all admitted jobs
        struct link queue_link;   // in the list of `queue`
        struct link running_link; // in the list of `replica`
        struct link handoff_link; // in a thread's own list of jobs to advance or announce
        size_t running_entries;   // in batches that have not completed
        uint64_t last_counted;    // the number of the last batch whose statistics counted the job
        size_t waiting_tokens;    // of the current plan, not yet scheduled
        double work_left;         // of the current plan, not yet completed
        size_t next_segment;      // encoders only
        size_t next_readout;      // encoders only
        struct prefill *prefill;  // decoders only
        struct replica *replica;  // where the prefill has started, or NULL
    } sched;
};

void job_init(struct job *job);
void job_destroy(struct job *job);

// Tells the owner that the job has ended, with the outcome in `error`. The caller must not touch the job afterwards.
void job_announce_end(struct job *job);

// Waits until the job has ended or `time` has come, and returns whether the job has ended.
bool job_wait(struct job *job, double time);
