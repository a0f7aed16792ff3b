// The policy is in two sections of this file: admit() decides which jobs get in, and schedule() builds each batch. The
// other sections keep the books. Static functions need the lock unless they say otherwise. A job that ends is put on
// the caller's list `ended`, and its owner is told after the lock is released.
#include "engine/scheduler.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/large_block.h"
#include "base/numbers.h"
#include "base/option_names.h"
#include "engine/prefill.h"

// One model on one device.
struct replica {
    struct batch_size limit;
    struct cost_model cost;
    struct kv_cache *cache;  // NULL for an encoder
    struct link running;     // the jobs whose prefill has started here, in the order of their start
    bool forbids_overtaking; // in the next batch
};

struct scheduled_model {
    const struct net *net;      // of any device, since all have the same structure
    struct batch_size capacity; // of any device
    struct replica *replicas;   // one for each device
    double throughput;          // work per second, over all devices
    uint64_t last_step;         // the last step that tried to build a batch of this model
};

// One job's share of a batch: a sequence for an encoder, prefill chunks for a decoder, or an image.
struct batch_entry {
    struct job *job;   // NULL once the job has ended
    size_t first_pick; // among the picks of the job's plan for an encoder, and of its prefix tree for a decoder
    size_t pick_count;
    double work;
};

struct scheduler {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    pthread_cond_t has_earlier_deadline;
    struct scheduled_model *models;
    struct replica *replicas; // [model_count, device_count]
    size_t model_count;
    size_t device_count;
    struct link admitted; // all jobs, in the order of arrival
    struct link waiting;  // the jobs that have tokens to schedule, in the order in which they are served
    struct link batches;  // those that have not completed
    size_t job_count;
    size_t max_tokens; // the queue is full while this many tokens wait
    uint64_t step;     // counts the calls of schedule()
    double next_deadline;
    double backlog_seconds; // the result of backlog(), which holds while `version` equals `backlog_version`
    size_t backlog_version;
    struct scheduler_stats totals;
    bool is_stopped;
    struct error fatal_error; // written once, before `has_failed`

    // The members below are also read without the lock.
    atomic_bool has_failed;
    atomic_size_t waiting_tokens;
    atomic_size_t version;  // counts the events that may give a device something to run
    size_t idle_versions[]; // for each device, the `version` at which schedule() last found nothing for it
};

static struct job *admitted_job(const struct link *link) {
    return LIST_ITEM(link, struct job, sched.arrival_link);
}

static struct job *queued_job(const struct link *link) {
    return LIST_ITEM(link, struct job, sched.queue_link);
}

static double seconds_left(const struct scheduler *scheduler, const struct job *job) {
    return job->sched.work_left / scheduler->models[job->model].throughput;
}

// ---- A job's plans, and its end

// Checks the job's plan, allocates its readouts and, for a decoder, builds its prefill. Runs without the lock.
static bool prepare_plan(struct prefill **prefill, struct job *job, const struct scheduled_model *model,
                         struct error *error) {
    size_t picks = 0;
    for (size_t i = 0; i < job->plan.segment_count; i++) {
        const struct segment *segment = &job->plan.segments[i];
        if (segment->parent && (segment->parent < job->plan.segments || segment->parent >= segment)) {
            return FAIL(error, ERROR_INTERNAL, "a segment's parent does not come before it");
        }
        if (!net_accepts(model->net, segment, error)) {
            return false;
        }
        picks += segment->pick_count;
    }
    large_block_free(job->readouts);
    job->readouts = large_block_take((picks * net_pick_size(model->net) + 1) * sizeof *job->readouts);
    if (!job->readouts) {
        return FAIL_MEMORY(error);
    }
    return !net_is_decoder(model->net) || (*prefill = prefill_create(&job->plan, model->net, model->capacity, error));
}

// Sets the tokens and the work of the job's new plan. A decoder's work leaves out what the best device has cached.
static void estimate_plan(const struct scheduler *scheduler, struct job *job) {
    const struct scheduled_model *model = &scheduler->models[job->model];
    struct prefill *prefill = job->sched.prefill;
    for (size_t device = 0; prefill && device < scheduler->device_count; device++) {
        prefill_expect_hit(prefill, model->replicas[device].cache);
    }
    job->sched.waiting_tokens = prefill ? prefill_tokens_left(prefill) : 0;
    job->sched.work_left = prefill ? prefill_expected_work(prefill) : 0;
    job->sched.next_segment = 0;
    job->sched.next_readout = 0;
    for (size_t i = 0; !prefill && i < job->plan.segment_count; i++) {
        job->sched.waiting_tokens += job->plan.segments[i].length;
        job->sched.work_left += net_work(model->net, 0, job->plan.segments[i].length);
    }
}

static void enqueue(struct scheduler *scheduler, struct job *job) {
    list_move_to_end(&scheduler->waiting, &job->sched.queue_link);
    scheduler->waiting_tokens += job->sched.waiting_tokens;
    scheduler->version++;
}

static void stop_waiting_for_reservations(const struct scheduler *scheduler, const struct job *job) {
    for (size_t device = 0; device < scheduler->device_count; device++) {
        kv_cache_stop_waiting(scheduler->models[job->model].replicas[device].cache, job->sched.prefill);
    }
}

static void end_prefill(struct job *job, bool succeeded, bool has_next_plan) {
    prefill_end(job->sched.prefill, succeeded, has_next_plan ? job : NULL);
    job->sched.may_pin_images |= has_next_plan;
    job->sched.replica = NULL;
    list_remove(&job->sched.running_link);
}

// Removes a job from the scheduler and from running batches. If `error` is NULL, the job's own holds its outcome.
static void end_job(struct scheduler *scheduler, struct job *job, const struct error *error, struct link *ended) {
    if (error) {
        job->error = *error;
    }
    for (struct link *link = scheduler->batches.next; job->sched.running_entries > 0 && link != &scheduler->batches;
         link = link->next) {
        struct scheduled_batch *scheduled = LIST_ITEM(link, struct scheduled_batch, link);
        for (size_t i = 0; i < scheduled->entry_count; i++) {
            if (scheduled->entries[i].job == job) {
                scheduled->entries[i].job = NULL;
                scheduled->live_entries--;
            }
        }
    }
    if (job->sched.prefill) {
        stop_waiting_for_reservations(scheduler, job);
        end_prefill(job, false, false);
    }
    for (size_t device = 0; job->sched.may_pin_images && device < scheduler->device_count; device++) {
        vision_cache_unpin(&scheduler->models[job->model].replicas[device].cache->images, job);
    }
    scheduler->version++;
    scheduler->waiting_tokens -= job->sched.waiting_tokens;
    scheduler->job_count--;
    job->sched.is_admitted = false;
    list_remove(&job->sched.arrival_link);
    if (!job->sched.is_advancing) { // otherwise a worker still uses the job, and advance_job passes it on
        list_move_to_end(ended, &job->sched.queue_link);
    }
}

// Tells the owners of the jobs on the list. Runs without the lock.
static void announce(struct link *ended) {
    while (!list_is_empty(ended)) {
        struct job *job = queued_job(ended->next);
        list_remove(&job->sched.queue_link);
        job_announce_end(job);
    }
}

// ---- Policy: admission
//
// A job is admitted if it is predicted to meet its deadline behind all earlier jobs. A job that is predicted to miss
// its deadline even alone is admitted only to an idle engine, as "best effort", because predictions can be wrong. It
// keeps no other job out, and ends as soon as another job is admitted.

// Predictions are rough, so a job is admitted only if it would be in time with everything this many times as slow.
static const double admission_margin = 1.15;

// The work ahead of a job may take this share of the job's time. The rest is for its own work, and for a device that
// slows down, as a CPU does when it must also refuse a flood of requests.
static const double max_waiting_share = 0.5;

// A best-effort job first runs long enough for its own batches to correct the cost model. It is then given up if it
// needs this many times the time that it has left.
static const double best_effort_trial_seconds = 3;
static const double hopeless_ratio = 2;

// Returns the predicted time of all admitted work. The sum is cached, since every refused request asks for it.
static double backlog(struct scheduler *scheduler) {
    if (scheduler->backlog_version != scheduler->version) {
        scheduler->backlog_version = scheduler->version;
        scheduler->backlog_seconds = 0;
        for (const struct link *link = scheduler->admitted.next; link != &scheduler->admitted; link = link->next) {
            scheduler->backlog_seconds += seconds_left(scheduler, admitted_job(link));
        }
    }
    return scheduler->backlog_seconds;
}

static struct job *best_effort_job(const struct scheduler *scheduler) {
    struct job *first = scheduler->job_count > 0 ? admitted_job(scheduler->admitted.next) : NULL;
    return first && first->sched.is_best_effort ? first : NULL;
}

// The new job's size plays no part here, so that a server can refuse a request without reading it, and so that small
// jobs cannot keep large ones out for good.
static bool is_full(struct scheduler *scheduler, double seconds_allowed) {
    return scheduler->job_count > 0 && !best_effort_job(scheduler) &&
           (scheduler->job_count >= SCHEDULER_MAX_JOBS || scheduler->waiting_tokens >= scheduler->max_tokens ||
            backlog(scheduler) > seconds_allowed * max_waiting_share);
}

static bool fail_as_too_long(const struct scheduler *scheduler, struct job *job) {
    return FAIL(&job->error, ERROR_DEADLINE,
                "The answer needs about %.3g s more, which is past the deadline. Send less at once, or raise %s.",
                seconds_left(scheduler, job), option_name("deadline_seconds"));
}

// Returns false, with the job's error set, if the job is refused.
static bool admit(struct scheduler *scheduler, struct job *job, double now, struct link *ended) {
    const double own_seconds = seconds_left(scheduler, job);
    const double seconds_allowed = job->deadline - now;
    job->sched.is_best_effort = own_seconds > seconds_allowed;
    if (scheduler->job_count == 0) {
        return true;
    }
    if (job->sched.is_best_effort && seconds_allowed > 0) {
        return fail_as_too_long(scheduler, job);
    }
    struct job *displaced = best_effort_job(scheduler);
    if (displaced && !job->sched.is_best_effort) {
        fail_as_too_long(scheduler, displaced);
        end_job(scheduler, displaced, NULL, ended);
        return true;
    }
    const double seconds_ahead = backlog(scheduler);
    if ((!job->skips_queue_limit && is_full(scheduler, seconds_allowed)) ||
        (seconds_ahead + own_seconds) * admission_margin > seconds_allowed) {
        return FAIL(&job->error, ERROR_OVERLOADED,
                    "The queue is full: %zu requests and %zu tokens will take about %.3g s, and the deadline is in "
                    "%.3g s. Try again.",
                    scheduler->job_count, (size_t)scheduler->waiting_tokens, seconds_ahead, seconds_allowed);
    }
    return true;
}

// Judges a best-effort job again after each of its batches. Returns false, with the job's error set, to give it up.
static bool is_worth_continuing(const struct scheduler *scheduler, struct job *job) {
    if (!job->sched.is_best_effort) {
        return true;
    }
    const double now = clock_now();
    const double ratio = seconds_left(scheduler, job) / (job->deadline - now);
    job->sched.is_best_effort = !(ratio >= 0 && ratio * admission_margin < 1);
    return now < job->start_time + best_effort_trial_seconds || ratio < hopeless_ratio ||
           fail_as_too_long(scheduler, job);
}

// Ends the jobs whose deadline has passed, and returns the next deadline, or INFINITY.
static double expire_jobs(struct scheduler *scheduler, double now, struct link *ended) {
    double next_deadline = INFINITY;
    for (struct link *link = scheduler->admitted.next, *next; link != &scheduler->admitted; link = next) {
        struct job *job = admitted_job(link);
        next = link->next;
        if (job->deadline > now) {
            next_deadline = fmin(next_deadline, job->deadline);
            continue;
        }
        if (job->start_time == 0 && job->came_behind_others) {
            error_set(&job->error, ERROR_OVERLOADED, "The deadline passed behind other requests. Try again.");
        } else {
            error_set(&job->error, ERROR_DEADLINE,
                      "The deadline passed before the answer was ready. Send less at once, or raise %s.",
                      option_name("deadline_seconds"));
        }
        end_job(scheduler, job, NULL, ended);
    }
    return next_deadline;
}

// ---- Policy: building a batch. Start reading at schedule(), at the end of this section

// Jobs are served first come, first served once any job has less than this many times its predicted time left.
static const double round_robin_margin = 2.0;

// A batch may exceed its work budget by this factor to take a job whole, so that no tiny last chunk is left over.
static const double budget_overshoot = 1.25;

// If short jobs leave less than this share of a batch to the jobs that they overtook, none overtakes in the next batch.
static const double min_overtaken_share = 0.25;

// The batch that one step is building.
struct draft {
    struct scheduler *scheduler;
    struct scheduled_batch *scheduled;
    struct replica *replica;
    struct batch_budget budget;
};

static void add_entry(struct scheduled_batch *scheduled, struct batch_entry entry) {
    scheduled->entries[scheduled->entry_count++] = entry;
    scheduled->work += entry.work;
    entry.job->sched.running_entries++;
}

static void set_waiting_tokens(struct scheduler *scheduler, struct job *job, size_t tokens) {
    scheduler->waiting_tokens -= job->sched.waiting_tokens - tokens;
    job->sched.waiting_tokens = tokens;
    if (tokens == 0) {
        list_remove(&job->sched.queue_link);
    }
}

// Returns whether any job would be late if jobs ran in the order of arrival, `margin` times as slowly as predicted.
static bool is_any_deadline_near(const struct scheduler *scheduler, double margin, double now) {
    double seconds = 0;
    for (const struct link *link = scheduler->admitted.next; link != &scheduler->admitted; link = link->next) {
        seconds += seconds_left(scheduler, admitted_job(link));
        if (now + seconds * margin > admitted_job(link)->deadline) {
            return true;
        }
    }
    return false;
}

// Returns the first waiting job that may run on the device, and whose model this step has not tried; or NULL.
static struct job *first_runnable_job(const struct scheduler *scheduler, size_t device) {
    for (const struct link *link = scheduler->waiting.next; link != &scheduler->waiting; link = link->next) {
        struct job *job = queued_job(link);
        const struct scheduled_model *model = &scheduler->models[job->model];
        if (model->last_step != scheduler->step &&
            (!job->sched.replica || job->sched.replica == &model->replicas[device])) {
            return job;
        }
    }
    return NULL;
}

// Fills an encoder's batch with whole sequences: one from each job in rotation, or else job after job.
static void add_sequences(struct draft *draft, bool is_round_robin) {
    struct scheduler *scheduler = draft->scheduler;
    struct scheduled_batch *scheduled = draft->scheduled;
    const struct batch_budget *budget = &draft->budget;
    struct link *before = &scheduler->waiting; // the jobs of other models keep their places, up to this link
    while (before->next != &scheduler->waiting) {
        struct job *job = queued_job(before->next);
        if (job->model != scheduled->model) {
            before = before->next;
            continue;
        }
        const struct segment *segment = &job->plan.segments[job->sched.next_segment];
        const double work = net_work(scheduler->models[job->model].net, 0, segment->length);
        if (scheduled->entry_count > 0 &&
            (!batch_has_room(budget->batch, segment, budget->limit) || scheduled->work + work > budget->max_work)) {
            break;
        }
        batch_append(budget->batch, segment);
        add_entry(scheduled, (struct batch_entry){job, job->sched.next_readout, segment->pick_count, work});
        job->sched.next_segment++;
        job->sched.next_readout += segment->pick_count;
        if (is_round_robin) {
            list_move_to_end(&scheduler->waiting, &job->sched.queue_link);
        }
        set_waiting_tokens(scheduler, job, job->sched.waiting_tokens - segment->length);
    }
}

// Gives the empty batch to the vision encoder, for the first job that needs an image. Returns false if no job does.
static bool add_image(struct draft *draft) {
    struct scheduled_batch *scheduled = draft->scheduled;
    struct batch *batch = draft->budget.batch;
    const struct link *waiting = &draft->scheduler->waiting;
    const bool has_images = draft->replica->cache->reserved.feature_blocks > 0;
    for (const struct link *link = waiting->next; has_images && link != waiting; link = link->next) {
        struct job *job = queued_job(link);
        if (job->sched.replica != draft->replica || !prefill_needs_image(job->sched.prefill)) {
            continue;
        }
        const double expected_work = prefill_expected_work(job->sched.prefill);
        scheduled->vision_entry = prefill_add_image_to_batch(job->sched.prefill, batch);
        job->sched.work_left += prefill_expected_work(job->sched.prefill) - expected_work;
        if (scheduled->vision_entry) {
            scheduled->image = *batch->image;
            batch->image = &scheduled->image;
            const double work = net_image_work(draft->scheduler->models[job->model].net, batch->image);
            add_entry(scheduled, (struct batch_entry){.job = job, .work = work});
            job->sched.work_left += work;
            return true;
        }
    }
    return false;
}

// Returns whether another device has cached so much more of the job's prefix that waiting for that device costs
// nothing. `deferred_work` is the work of the jobs ahead of this one that were also left to other devices.
static bool is_cached_elsewhere(const struct draft *draft, const struct job *job, double deferred_work) {
    const struct scheduler *scheduler = draft->scheduler;
    const struct prefill *prefill = job->sched.prefill;
    const double here = scheduler->device_count > 1 ? prefill_cached_work(prefill, draft->replica->cache) : 0;
    for (size_t device = 0; device < scheduler->device_count; device++) {
        const struct replica *replica = &scheduler->models[job->model].replicas[device];
        const double there = replica == draft->replica ? 0 : prefill_cached_work(prefill, replica->cache);
        double running_work = 0;
        for (const struct link *link = scheduler->batches.next; link != &scheduler->batches; link = link->next) {
            const struct scheduled_batch *running = LIST_ITEM(link, struct scheduled_batch, link);
            running_work += running->device == device ? running->work : 0;
        }
        if (there > here && running_work + deferred_work <= there - here) {
            return true;
        }
    }
    return false;
}

// Returns whether a running job is about to put most of this prefill's work into the prefix cache, as happens when
// several requests about one document arrive together.
static bool is_cached_soon(const struct replica *replica, const struct prefill *prefill) {
    for (const struct link *link = replica->running.next; link != &replica->running; link = link->next) {
        const struct prefill *running = LIST_ITEM(link, struct job, sched.running_link)->sched.prefill;
        const double shared = prefill_shared_work(prefill, running);
        if (shared > 0) {
            const double cached = prefill_cached_work(prefill, replica->cache);
            return 2 * (shared - cached) >=
                   fmax(prefill_token_work_left(prefill) - cached, prefill_token_work_left(running));
        }
    }
    return false;
}

// Starts the job's prefill on this device, unless a better prefix hit is worth waiting for, or the KV cache is full.
static bool start_prefill(struct draft *draft, struct job *job, double *deferred_work) {
    struct prefill *prefill = job->sched.prefill;
    const bool is_deferred = is_cached_elsewhere(draft, job, *deferred_work);
    *deferred_work += is_deferred ? prefill_expected_work(prefill) : 0;
    if (is_deferred || is_cached_soon(draft->replica, prefill)) {
        kv_cache_stop_waiting(draft->replica->cache, prefill);
        return false;
    }
    if (!prefill_start(prefill, draft->replica->cache, &draft->budget)) {
        return false;
    }
    stop_waiting_for_reservations(draft->scheduler, job);
    job->sched.replica = draft->replica;
    list_move_to_end(&draft->replica->running, &job->sched.running_link);
    return true;
}

// Goes through the waiting queue, and gives each job as much of a decoder's batch as is left. With `whole_only`, skips
// the jobs that do not fit whole, and returns whether it skipped any.
static bool add_prefills(struct draft *draft, bool whole_only) {
    struct scheduler *scheduler = draft->scheduler;
    struct batch_budget *budget = &draft->budget;
    double deferred_work = 0;
    bool has_skipped = false;
    for (struct link *link = scheduler->waiting.next, *next; link != &scheduler->waiting; link = next) {
        struct job *job = queued_job(link);
        struct prefill *prefill = job->sched.prefill;
        next = link->next;
        if (job->model != draft->scheduled->model || job->sched.last_chunk_step == scheduler->step ||
            (job->sched.replica && job->sched.replica != draft->replica)) {
            continue;
        }
        const double expected_work = prefill_expected_work(prefill);
        struct batch_budget larger = *budget;
        larger.max_work *= budget_overshoot;
        if (budget->work == 0 && !prefill_likely_fits(prefill, budget) && prefill_likely_fits(prefill, &larger)) {
            budget->max_work = fmin(expected_work + 1, larger.max_work);
        }
        if (whole_only && !prefill_likely_fits(prefill, budget)) {
            has_skipped = true;
            continue;
        }
        if (!job->sched.replica && !start_prefill(draft, job, &deferred_work)) {
            continue;
        }

        const struct batch_size size_before = budget->batch->size;
        const double work_before = budget->work;
        const size_t first_pick = prefill_add_to_batch(prefill, budget);
        const double work = budget->work - work_before;
        job->sched.work_left += work + prefill_expected_work(prefill) - expected_work; // the real hit may differ
        if (budget->batch->size.tokens > size_before.tokens) {
            const size_t pick_count = budget->batch->size.picks - size_before.picks;
            add_entry(draft->scheduled, (struct batch_entry){job, first_pick, pick_count, work});
            job->sched.last_chunk_step = scheduler->step;
            list_move_to_end(&scheduler->waiting, &job->sched.queue_link);
        }
        set_waiting_tokens(scheduler, job, prefill_tokens_left(prefill));
        if (job->sched.waiting_tokens > 0 && !prefill_needs_image(prefill)) {
            break; // the batch is full
        }
    }
    return has_skipped;
}

static double share_used(const struct batch_budget *budget) {
    return fmax(budget->work / budget->max_work, (double)budget->batch->size.tokens / budget->limit.tokens);
}

// Builds the next batch for one device. The batch stays empty if no waiting job can run there.
static void schedule(struct scheduler *scheduler, struct scheduled_batch *scheduled, struct batch *batch, double now) {
    // 1. Order the waiting queue. Round robin keeps a short request from waiting behind one with a thousand questions.
    // But admission promised the deadlines in the order of arrival, so that order takes over when a deadline is near.
    struct link *waiting = &scheduler->waiting;
    const bool is_round_robin = !is_any_deadline_near(scheduler, round_robin_margin, now);
    if (!is_round_robin) {
        for (struct link *link = scheduler->admitted.next; link != &scheduler->admitted; link = link->next) {
            if (admitted_job(link)->sched.waiting_tokens > 0) {
                list_move_to_end(waiting, &admitted_job(link)->sched.queue_link);
            }
        }
    } else if (!list_is_empty(waiting) && scheduler->step > 0 &&
               queued_job(waiting->next)->sched.last_chunk_step == scheduler->step) {
        list_move_to_end(waiting, waiting->next); // the job goes behind those that arrived during its last chunk
    }
    scheduler->step++;

    // 2. The first job that can run here chooses the model. If the batch stays empty, the next model is tried.
    const struct job *first;
    while (scheduled->entry_count == 0 && (first = first_runnable_job(scheduler, scheduled->device))) {
        struct scheduled_model *model = &scheduler->models[first->model];
        struct replica *replica = &model->replicas[scheduled->device];
        model->last_step = scheduler->step;
        scheduled->model = first->model;
        scheduled->cost = &replica->cost;

        // 3. The budget is the tokens that fill the device, and the work that the cost model allows for one pass.
        const double max_work = cost_model_batch_work(&replica->cost);
        struct draft draft = {scheduler, scheduled, replica, {batch, replica->limit, max_work, 0}};

        // 4. An encoder has no KV cache, and its sequences cannot be split.
        if (!replica->cache) {
            add_sequences(&draft, is_round_robin);
            continue;
        }

        // 5. An image that a started prefill is waiting for goes first, in a batch of its own.
        const bool has_slack = is_round_robin || !is_any_deadline_near(scheduler, admission_margin, now);
        if (add_image(&draft)) {
            break;
        }

        // 6. Jobs that fit whole overtake longer ones, unless a deadline has no slack or a long job is starving.
        kv_cache_begin_batch(replica->cache);
        const bool has_overtaken = has_slack && !replica->forbids_overtaking && add_prefills(&draft, true);
        const double short_share = share_used(&draft.budget);

        // 7. Chunked prefill: the rest of the budget goes to jobs in the queue's order, and the last one is split.
        add_prefills(&draft, false);
        replica->forbids_overtaking =
            has_overtaken && short_share > 0 && share_used(&draft.budget) - short_share < min_overtaken_share;
        kv_cache_end_batch(replica->cache);

        // 8. If every prefill paused at an image before it added a token, the batch goes to the first such image.
        if (scheduled->entry_count == 0) {
            add_image(&draft);
        }
    }
}

// ---- Handing batches to workers

bool scheduler_may_have_work(const struct scheduler *scheduler, size_t device) {
    return scheduler->waiting_tokens > 0 && scheduler->version != scheduler->idle_versions[device];
}

bool scheduler_wait_for_work(struct scheduler *scheduler, size_t device) {
    pthread_mutex_lock(&scheduler->lock);
    while (!scheduler->is_stopped && !scheduler_may_have_work(scheduler, device)) {
        pthread_cond_wait(&scheduler->has_work, &scheduler->lock);
    }
    const bool is_stopped = scheduler->is_stopped;
    pthread_mutex_unlock(&scheduler->lock);
    return !is_stopped;
}

static void wake_workers(struct scheduler *scheduler) {
    if (scheduler->waiting_tokens > 0) {
        pthread_cond_broadcast(&scheduler->has_work);
    }
}

static void count_size(struct size_histogram *histogram, size_t size) {
    size_t bucket = 0;
    while (bucket + 1 < HISTOGRAM_BUCKETS && size > (size_t)1 << bucket) {
        bucket++;
    }
    histogram->buckets[bucket]++;
    histogram->sum += size;
}

// Adds a batch to the statistics, and sets the start time of each job for which it is the first.
static void count_batch(struct scheduler_stats *totals, const struct scheduled_batch *scheduled, size_t tokens,
                        double now) {
    totals->batches++;
    size_t jobs = 0;
    for (size_t i = 0; i < scheduled->entry_count; i++) {
        struct job *job = scheduled->entries[i].job;
        if (job->sched.last_counted == 0) {
            job->start_time = now;
        }
        jobs += job->sched.last_counted != totals->batches;
        job->sched.last_counted = totals->batches;
    }
    count_size(&totals->batch_tokens, tokens);
    count_size(&totals->batch_jobs, jobs);
}

bool scheduler_next_batch(struct scheduler *scheduler, struct scheduled_batch *scheduled, struct batch *batch,
                          double now) {
    batch_clear(batch);
    scheduled->work = 0;
    scheduled->entry_count = 0;
    scheduled->vision_entry = NULL;
    pthread_mutex_lock(&scheduler->lock);
    schedule(scheduler, scheduled, batch, now);
    if (scheduled->entry_count > 0) {
        scheduled->live_entries = scheduled->entry_count;
        list_move_to_end(&scheduler->batches, &scheduled->link);
        count_batch(&scheduler->totals, scheduled, batch->size.tokens + batch->size.image_tokens, now);
        if (scheduled->vision_entry && scheduled->image.keeper) {
            scheduled->image.keeper->hold(scheduled->image.keeper);
        }
        scheduler->version++;
        wake_workers(scheduler);
    } else {
        scheduler->idle_versions[scheduled->device] = scheduler->version;
    }
    pthread_mutex_unlock(&scheduler->lock);
    return scheduled->entry_count > 0;
}

bool scheduled_batch_is_abandoned(const struct scheduled_batch *scheduled) {
    return scheduled->vision_entry ? scheduled->vision_entry->references == 0 : scheduled->live_entries == 0;
}

// ---- Taking results from workers

// Fails all jobs that use this image's features, or all jobs if `image` is NULL.
static void fail_jobs(struct scheduler *scheduler, const struct vision_entry *image, const struct error *error,
                      struct link *ended) {
    for (struct link *link = scheduler->admitted.next, *next; link != &scheduler->admitted; link = next) {
        struct job *job = admitted_job(link);
        next = link->next;
        if (!image || (job->sched.prefill && prefill_uses_image(job->sched.prefill, image))) {
            end_job(scheduler, job, error, ended);
        }
    }
}

// The vision encoder gives one logit, which is NaN if any feature is not finite.
static void complete_image(struct scheduler *scheduler, const struct scheduled_batch *scheduled, const float *logit,
                           const struct error *error, struct link *ended) {
    struct error not_finite;
    if (!error && !isfinite(*logit)) {
        error_set(&not_finite, ERROR_INTERNAL,
                  "The model gave a number that is not finite for an image of this input.");
        error = &not_finite;
    }
    if (error) {
        fail_jobs(scheduler, scheduled->vision_entry, error, ended);
    }
    struct kv_cache *cache = scheduler->models[scheduled->model].replicas[scheduled->device].cache;
    vision_cache_end_encoding(&cache->images, scheduled->vision_entry, !error);
}

// Stores one entry's logits, and puts its job on the list `advancing` if they were the last of its plan. Returns
// false, with the job's error set, if the job has to end.
static bool complete_entry(const struct scheduler *scheduler, struct batch_entry entry, const float *logits,
                           struct link *advancing) {
    struct job *job = entry.job;
    const size_t pick_size = net_pick_size(scheduler->models[job->model].net);
    const size_t bytes = entry.pick_count * pick_size * sizeof *logits;
    if (!tensor_is_finite(&(struct tensor){.dtype = DTYPE_F32, .data = logits, .size = bytes})) {
        return FAIL(&job->error, ERROR_INTERNAL, "The model gave a number that is not finite for this input.");
    }
    if (job->sched.prefill) {
        prefill_set_logits(job->sched.prefill, entry.first_pick, entry.pick_count, logits);
    } else {
        memcpy(job->readouts + entry.first_pick * pick_size, logits, bytes);
    }
    job->sched.work_left -= entry.work;
    if (--job->sched.running_entries > 0 || job->sched.waiting_tokens > 0) {
        return is_worth_continuing(scheduler, job);
    }
    job->sched.is_advancing = true;
    list_move_to_end(advancing, &job->sched.queue_link);
    return true;
}

// Gives a completed plan's readouts to the job's owner, and then queues the next plan or ends the job. Called without
// the lock. Another thread may end the job meanwhile, but `is_advancing` keeps it from telling the owner.
static void advance_job(struct scheduler *scheduler, struct job *job, struct link *ended) {
    struct prefill *completed = job->sched.prefill;
    struct prefill *next = NULL;
    struct error error;
    if (completed) {
        prefill_get_readouts(completed, job->readouts);
    }
    const bool has_advanced = job->advance(job->context, &job->plan, job->readouts, &error);
    const bool has_next_plan = has_advanced && job->plan.segment_count > 0;
    const bool ok = has_next_plan ? prepare_plan(&next, job, &scheduler->models[job->model], &error) : has_advanced;

    pthread_mutex_lock(&scheduler->lock);
    job->sched.is_advancing = false;
    if (completed && job->sched.is_admitted) {
        end_prefill(job, has_advanced, has_next_plan);
    }
    job->sched.prefill = next ? next : completed;
    if (!job->sched.is_admitted) {
        list_move_to_end(ended, &job->sched.queue_link);
    } else if (ok && has_next_plan) {
        estimate_plan(scheduler, job);
        enqueue(scheduler, job);
    } else {
        end_job(scheduler, job, ok ? NULL : &error, ended);
    }
    wake_workers(scheduler);
    pthread_mutex_unlock(&scheduler->lock);
    prefill_destroy(next ? completed : NULL); // job_destroy frees the last prefill, on the owner's thread
}

void scheduler_complete_batch(struct scheduler *scheduler, struct scheduled_batch *scheduled, const float *logits,
                              double seconds, const struct error *error) {
    struct scheduled_model *model = &scheduler->models[scheduled->model];
    struct cost_model *cost = &model->replicas[scheduled->device].cost;
    struct link advancing = {&advancing, &advancing};
    struct link ended = {&ended, &ended};
    pthread_mutex_lock(&scheduler->lock);
    scheduler->totals.busy_seconds += seconds;
    if (!error && !scheduled_batch_is_abandoned(scheduled)) { // an abandoned pass may have stopped early
        const double old_throughput = cost_model_throughput(cost);
        cost_model_observe(cost, scheduled->work, seconds);
        model->throughput += cost_model_throughput(cost) - old_throughput;
    }
    if (error && error->kind == ERROR_UNAVAILABLE && !scheduler->has_failed) {
        scheduler->fatal_error = *error;
        scheduler->has_failed = true;
        fail_jobs(scheduler, NULL, error, &ended);
    }
    if (scheduled->vision_entry) {
        complete_image(scheduler, scheduled, logits, error, &ended);
    }
    for (size_t i = 0; i < scheduled->entry_count; i++) {
        const struct batch_entry entry = scheduled->entries[i];
        scheduled->entries[i].job = NULL;
        if (entry.job && (error || !complete_entry(scheduler, entry, logits, &advancing))) {
            end_job(scheduler, entry.job, error, &ended);
        }
        logits += entry.pick_count * net_pick_size(model->net);
    }
    list_remove(&scheduled->link);
    scheduler->version++;
    wake_workers(scheduler);
    pthread_mutex_unlock(&scheduler->lock);

    if (scheduled->vision_entry && scheduled->image.keeper) {
        scheduled->image.keeper->release(scheduled->image.keeper);
    }
    while (!list_is_empty(&advancing)) {
        struct job *job = queued_job(advancing.next);
        list_remove(&job->sched.queue_link);
        advance_job(scheduler, job, &ended);
    }
    announce(&ended);
}

// ---- Submitting, cancelling and expiring jobs

void scheduler_submit(struct scheduler *scheduler, struct job *job) {
    const bool has_work = job->plan.segment_count > 0 &&
                          prepare_plan(&job->sched.prefill, job, &scheduler->models[job->model], &job->error);
    struct link ended = {&ended, &ended};
    pthread_mutex_lock(&scheduler->lock);
    if (scheduler->has_failed) {
        job->error = scheduler->fatal_error;
    } else if (has_work) {
        estimate_plan(scheduler, job);
        job->sched.is_admitted = admit(scheduler, job, clock_now(), &ended);
    }
    const bool is_admitted = job->sched.is_admitted;
    if (is_admitted) {
        job->came_behind_others = scheduler->job_count++ > 0;
        list_move_to_end(&scheduler->admitted, &job->sched.arrival_link);
        enqueue(scheduler, job);
        if (job->deadline < scheduler->next_deadline) {
            scheduler->next_deadline = job->deadline;
            pthread_cond_signal(&scheduler->has_earlier_deadline);
        }
    }
    pthread_mutex_unlock(&scheduler->lock);
    announce(&ended);
    if (is_admitted) {
        pthread_cond_broadcast(&scheduler->has_work);
    } else {
        job_announce_end(job);
    }
}

void scheduler_cancel(struct scheduler *scheduler, struct job *job) {
    if (job_wait(job, 0)) {
        return;
    }
    struct link ended = {&ended, &ended};
    pthread_mutex_lock(&scheduler->lock);
    if (job->sched.is_admitted) {
        error_set(&job->error, ERROR_CANCELLED, "The request was cancelled.");
        end_job(scheduler, job, NULL, &ended);
    }
    pthread_mutex_unlock(&scheduler->lock);
    announce(&ended);
    job_wait(job, INFINITY); // another thread may be advancing the job, or announcing its end
}

void *scheduler_watch_deadlines(void *context) {
    struct scheduler *scheduler = context;
    struct link ended = {&ended, &ended};
    pthread_mutex_lock(&scheduler->lock);
    while (!scheduler->is_stopped) {
        const double now = clock_now();
        if (now < scheduler->next_deadline) {
            clock_wait_until(&scheduler->has_earlier_deadline, &scheduler->lock, scheduler->next_deadline);
            continue;
        }
        scheduler->next_deadline = expire_jobs(scheduler, now, &ended);
        pthread_mutex_unlock(&scheduler->lock);
        announce(&ended);
        pthread_mutex_lock(&scheduler->lock);
    }
    pthread_mutex_unlock(&scheduler->lock);
    return NULL;
}

// ---- Settings and statistics

void scheduler_limit_tokens(struct scheduler *scheduler, size_t tokens) {
    pthread_mutex_lock(&scheduler->lock);
    scheduler->max_tokens = tokens;
    pthread_mutex_unlock(&scheduler->lock);
}

bool scheduler_is_full(struct scheduler *scheduler, double seconds_allowed) {
    pthread_mutex_lock(&scheduler->lock);
    const bool result = is_full(scheduler, seconds_allowed);
    pthread_mutex_unlock(&scheduler->lock);
    return result;
}

struct scheduler_stats scheduler_get_stats(struct scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lock);
    struct scheduler_stats stats = scheduler->totals;
    stats.jobs = scheduler->job_count;
    stats.waiting_tokens = scheduler->waiting_tokens;
    stats.seconds = backlog(scheduler);
    pthread_mutex_unlock(&scheduler->lock);
    return stats;
}

struct kv_cache_stats scheduler_cache_stats(struct scheduler *scheduler, size_t device, size_t model) {
    const struct kv_cache *cache = scheduler->models[model].replicas[device].cache;
    pthread_mutex_lock(&scheduler->lock);
    const struct kv_cache_stats stats = cache ? kv_cache_get_stats(cache) : (struct kv_cache_stats){0};
    pthread_mutex_unlock(&scheduler->lock);
    return stats;
}

void scheduler_reset_caches(struct scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lock);
    for (size_t i = 0; i < scheduler->model_count * scheduler->device_count; i++) {
        if (scheduler->replicas[i].cache) {
            kv_cache_reset(scheduler->replicas[i].cache);
        }
    }
    scheduler->version++; // a job may have been left to another device for what that device had cached
    wake_workers(scheduler);
    pthread_mutex_unlock(&scheduler->lock);
}

const char *scheduler_fatal_error(const struct scheduler *scheduler) {
    return scheduler->has_failed ? scheduler->fatal_error.message : NULL;
}

// ---- Start and stop

struct scheduler *scheduler_create(size_t model_count, size_t device_count) {
    struct scheduler *scheduler = calloc(1, sizeof *scheduler + device_count * sizeof *scheduler->idle_versions);
    struct scheduled_model *models = calloc(model_count, sizeof *models);
    struct replica *replicas = calloc(model_count * device_count, sizeof *replicas);
    if (!scheduler || !models || !replicas) {
        free(scheduler);
        free(models);
        free(replicas);
        return NULL;
    }
    *scheduler = (struct scheduler){
        .models = models, .replicas = replicas, .model_count = model_count, .device_count = device_count};
    scheduler->max_tokens = SCHEDULER_DEFAULT_MAX_TOKENS;
    scheduler->next_deadline = INFINITY;
    pthread_mutex_init(&scheduler->lock, NULL);
    pthread_cond_init(&scheduler->has_work, NULL);
    clock_condition_init(&scheduler->has_earlier_deadline);
    list_init(&scheduler->admitted);
    list_init(&scheduler->waiting);
    list_init(&scheduler->batches);
    return scheduler;
}

struct batch_size scheduler_batch_capacity(const struct net *net, const struct backend *backend) {
    struct batch_size capacity = backend->capacity;
    capacity.picks = net_pick_size(net) > 1 ? (uint32_t)min_size(capacity.picks, SEGMENT_MAX_PIECES) : capacity.picks;
    return capacity;
}

bool scheduler_add_model(struct scheduler *scheduler, size_t device, size_t model, const struct net *net,
                         struct backend *backend, struct batch *batch, float *logits, struct error *error) {
    struct replica *replicas = &scheduler->replicas[model * scheduler->device_count];
    struct replica *replica = &replicas[device];
    replica->limit = scheduler_batch_capacity(net, backend);
    scheduler->models[model].net = net;
    scheduler->models[model].capacity = replica->limit;
    scheduler->models[model].replicas = replicas;
    if (backend->full_pass_tokens && backend->full_pass_tokens < replica->limit.tokens) {
        replica->limit.tokens = backend->full_pass_tokens;
    }
    list_init(&replica->running);
    const bool ok = (!net_is_decoder(net) || (replica->cache = kv_cache_create(net, backend->capacity, error))) &&
                    cost_model_measure(&replica->cost, backend, net, batch, logits, error);
    scheduler->models[model].throughput += ok ? cost_model_throughput(&replica->cost) : 0;
    return ok;
}

bool scheduled_batch_init(struct scheduled_batch *scheduled, size_t device, struct batch_size capacity) {
    const size_t max_entries = max_size(capacity.segments, capacity.chunks);
    *scheduled = (struct scheduled_batch){.device = device, .entries = calloc(max_entries, sizeof(struct batch_entry))};
    list_init(&scheduled->link);
    return scheduled->entries != NULL;
}

void scheduled_batch_free(struct scheduled_batch *scheduled) {
    free(scheduled->entries);
}

void scheduler_stop(struct scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lock);
    scheduler->is_stopped = true;
    pthread_cond_broadcast(&scheduler->has_work);
    pthread_cond_signal(&scheduler->has_earlier_deadline);
    pthread_mutex_unlock(&scheduler->lock);
}

void scheduler_destroy(struct scheduler *scheduler) {
    for (size_t i = 0; i < scheduler->model_count * scheduler->device_count; i++) {
        kv_cache_destroy(scheduler->replicas[i].cache);
    }
    pthread_cond_destroy(&scheduler->has_earlier_deadline);
    pthread_cond_destroy(&scheduler->has_work);
    pthread_mutex_destroy(&scheduler->lock);
    free(scheduler->replicas);
    free(scheduler->models);
    free(scheduler);
}
