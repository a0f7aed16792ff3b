// The scheduler decides which jobs are admitted, and which of their tokens go into each batch. One scheduler serves
// all models and devices. It has no loop of its own: a device's worker asks for a batch whenever the device is free,
// and hands the logits back when the forward pass is done. A batch holds one model's tokens from any number of jobs,
// or one image. The scheduler never waits for a batch to fill, so a lone request pays nothing for batching.
// A CPU's pass may be paused for a batch of much shorter calls, which runs inside it.
//
// One lock guards the scheduler, its jobs and the KV caches, and the functions below take it themselves. A model's
// code, the building of a prefix tree and a job's on_end all run without it.
#pragma once

#include "engine/fair_queue.h"
#include "engine/job.h"
#include "engine/kv_cache.h"

struct scheduler;

enum { SCHEDULER_MAX_JOBS = 4096, SCHEDULER_DEFAULT_MAX_TOKENS = 1 << 24, HISTOGRAM_BUCKETS = 16 };

// Bucket i counts the sizes above 2^(i-1) and up to 2^i. The last bucket also counts all larger sizes.
struct size_histogram {
    uint64_t buckets[HISTOGRAM_BUCKETS];
    uint64_t sum;
};

struct scheduler_stats {
    size_t jobs; // waiting or running
    size_t waiting_tokens;
    double seconds; // the predicted time to finish all those jobs

    // Totals since the start.
    uint64_t batches;
    uint64_t nested_batches; // those that ran inside a paused one
    struct size_histogram batch_tokens;
    struct size_histogram batch_jobs;
    double busy_seconds; // summed over the devices
};

// The scheduler's record of a batch on a device. A worker provides the memory, and only the scheduler writes it.
struct scheduled_batch {
    struct link link;
    size_t device;
    struct batch *batch;
    struct scheduled_batch *paused; // the batch that this one interrupts, or NULL
    struct fair_queue *queue;       // of all its jobs
    size_t model;
    const struct cost_model *cost; // of that model on that device. The device's worker may read it without the lock
    double work;
    double charged_seconds;      // the device time that `queue` has been charged for it
    double charged_until;        // INFINITY while the batch is paused
    double share_done;           // of `work`, as far as its jobs' `work_left` counts it
    _Atomic double yield_time;   // from when on its pass should make way for a shorter queue, or INFINITY
    struct batch_entry *entries; // what each job has in the batch
    size_t entry_count;
    atomic_size_t live_entries;        // those whose job has not ended
    struct vision_entry *vision_entry; // what a batch for the vision encoder computes; NULL for a batch of tokens
    struct image image;                // a copy of that batch's image, since the job may end before the batch does
};

// ---- For engine.c

// Returns NULL when out of memory.
struct scheduler *scheduler_create(size_t model_count, size_t device_count);
void scheduler_destroy(struct scheduler *scheduler);

// The body of a thread that ends each job when its deadline passes. Workers cannot do that, because a worker may be
// inside one layer for seconds.
void *scheduler_watch_deadlines(void *context);

// Makes scheduler_watch_deadlines and scheduler_wait_for_work return.
void scheduler_stop(struct scheduler *scheduler);

// Each of these implements a function of engine.h, which describes it.
void scheduler_submit(struct scheduler *scheduler, struct job *first);
bool scheduler_has_time_for_images(struct scheduler *scheduler, struct job *job, const struct image *images,
                                   size_t count);
void scheduler_cancel(struct scheduler *scheduler, struct job *job);
void scheduler_limit_tokens(struct scheduler *scheduler, size_t tokens);
bool scheduler_is_full(struct scheduler *scheduler);
struct scheduler_stats scheduler_get_stats(struct scheduler *scheduler);
struct kv_cache_stats scheduler_cache_stats(struct scheduler *scheduler, size_t device, size_t model);
void scheduler_reset_caches(struct scheduler *scheduler);
const char *scheduler_fatal_error(const struct scheduler *scheduler);

// ---- For workers

// Returns the largest batch of this network that the backend can run.
struct batch_size scheduler_batch_capacity(const struct net *net, const struct backend *backend);

// Creates a model's KV cache on one device and measures its cost model there, with `batch` and `logits` as scratch
// space. Every model is added for every device before any thread starts.
bool scheduler_add_model(struct scheduler *scheduler, size_t device, size_t model, const struct net *net,
                         struct backend *backend, struct batch *batch, float *logits, struct error *error);

// The record borrows `batch`. Returns false when out of memory. The record must be freed either way.
bool scheduled_batch_init(struct scheduled_batch *scheduled, size_t device, struct batch *batch,
                          struct batch_size capacity);
void scheduled_batch_free(struct scheduled_batch *scheduled);

// Returns whether no job needs the batch any more, so that its forward pass may stop early. Takes no lock.
bool scheduled_batch_is_abandoned(const struct scheduled_batch *scheduled);

// Returns whether it is worth pausing the batch's pass, to call scheduler_next_batch. Takes no lock.
bool scheduled_batch_should_yield(const struct scheduled_batch *scheduled);

// Returns whether scheduler_next_batch is worth calling for this device. Takes no lock, so a worker can poll it.
bool scheduler_may_have_work(const struct scheduler *scheduler, size_t device);

// Sleeps until scheduler_may_have_work is true. Returns false once the scheduler is stopped.
bool scheduler_wait_for_work(struct scheduler *scheduler, size_t device);

// Fills the record's batch. Returns false if no waiting job can run on its device now. Unless `paused` is NULL, the new
// batch interrupts that one, which must not go on before the new one has completed.
bool scheduler_next_batch(struct scheduler *scheduler, struct scheduled_batch *scheduled,
                          struct scheduled_batch *paused, double now);

// Hands a batch's logits to its jobs, or fails them if `error` is not NULL. Calls `advance` for each job whose plan is
// now complete. `seconds` is the time that the batch had the device, without its pauses.
void scheduler_complete_batch(struct scheduler *scheduler, struct scheduled_batch *scheduled, const float *logits,
                              double seconds, const struct error *error);
