#include "engine/worker.h"

#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"

// A GPU's worker polls this long for new work before it sleeps, since waking a thread costs a tenth of a short pass.
static const double poll_seconds = 1e-3;

// The next batch is built when the running pass is predicted to be within this time, plus this share of its length, of
// its end. Building it earlier would spread the waiting tokens over more batches, which is slower. The share is larger
// for an image, because the cost model is fitted to the decoder and says little about the vision encoder.
static const double lead_seconds = 100e-6;
static const double lead_share = 0.1;
static const double image_lead_share = 0.6;

// A pass that interrupts another may itself be interrupted, but the third in such a chain may not.
enum { MAX_PIPELINE_DEPTH = 2, MAX_NESTED_PASSES = 2 };

struct running_pass {
    struct scheduled_batch scheduled;
    double start_time; // when the device became free for this pass, plus the length of the pass's pauses
    struct worker *worker;
    struct running_pass *nested; // the record for a pass that interrupts this one, or NULL if none may
};

struct worker {
    struct scheduler *scheduler;
    size_t device;
    struct backend *backend;
    struct net *const *nets;
    struct batch batch;
    float *logits;
    struct running_pass passes[MAX_PIPELINE_DEPTH]; // a ring
    size_t oldest;
    size_t pass_count;
    struct running_pass nested_passes[MAX_NESTED_PASSES];
    struct batch nested_batches[MAX_NESTED_PASSES];
};

static bool init_pass(struct running_pass *running, struct worker *worker, struct batch *batch,
                      struct running_pass *nested) {
    running->worker = worker;
    running->nested = nested;
    return scheduled_batch_init(&running->scheduled, worker->device, batch, worker->backend->capacity);
}

static bool init_passes(struct worker *worker) {
    const struct backend *backend = worker->backend;
    struct running_pass *nested = NULL;
    bool ok = batch_init(&worker->batch, backend->capacity);
    for (size_t i = 0; ok && backend->nested_capacity.tokens > 0 && i < MAX_NESTED_PASSES; i++) {
        ok = batch_init(&worker->nested_batches[i], backend->capacity) &&
             init_pass(&worker->nested_passes[i], worker, &worker->nested_batches[i], nested);
        nested = &worker->nested_passes[i];
    }
    for (size_t i = 0; ok && i < MAX_PIPELINE_DEPTH; i++) {
        ok = init_pass(&worker->passes[i], worker, &worker->batch, nested);
    }
    return ok;
}

struct worker *worker_create(struct scheduler *scheduler, size_t device, struct backend *backend,
                             struct net *const *nets, size_t model_count, struct error *error) {
    size_t max_logits = 1;
    for (size_t i = 0; i < model_count; i++) {
        max_logits = max_size(max_logits, scheduler_batch_capacity(nets[i], backend).picks * net_pick_size(nets[i]));
    }
    struct worker *worker = malloc(sizeof *worker);
    if (worker) {
        *worker = (struct worker){.scheduler = scheduler, .device = device, .backend = backend, .nets = nets};
        worker->logits = calloc(max_logits, sizeof *worker->logits);
    }
    bool ok = (worker && worker->logits && init_passes(worker)) || FAIL_MEMORY(error);
    for (size_t i = 0; ok && i < model_count; i++) {
        ok = scheduler_add_model(scheduler, device, i, nets[i], backend, &worker->batch, worker->logits, error);
    }
    if (!ok) {
        worker_destroy(worker);
        return NULL;
    }
    return worker;
}

void worker_destroy(struct worker *worker) {
    if (worker) {
        for (size_t i = 0; i < MAX_PIPELINE_DEPTH; i++) {
            scheduled_batch_free(&worker->passes[i].scheduled);
        }
        for (size_t i = 0; i < MAX_NESTED_PASSES; i++) {
            scheduled_batch_free(&worker->nested_passes[i].scheduled);
            batch_free(&worker->nested_batches[i]);
        }
        batch_free(&worker->batch);
        free(worker->logits);
        free(worker);
    }
}

static bool is_abandoned(void *context) {
    return scheduled_batch_is_abandoned(&((const struct running_pass *)context)->scheduled);
}

static bool should_yield(void *context) {
    return scheduled_batch_should_yield(&((const struct running_pass *)context)->scheduled);
}

static void complete(struct worker *worker, struct running_pass *running, const struct error *error) {
    const double seconds = clock_now() - running->start_time;
    scheduler_complete_batch(worker->scheduler, &running->scheduled, worker->logits, seconds, error);
}

static void run_nested_passes(void *context);

// Starts the pass of a batch that has just been built. If that fails, this completes the batch and returns false.
static bool launch(struct worker *worker, struct running_pass *running) {
    struct pass pass = net_pass(worker->nets[running->scheduled.model], running->scheduled.batch);
    pass.abandoned = is_abandoned;
    pass.should_yield = running->nested ? should_yield : NULL;
    pass.yield = run_nested_passes;
    pass.context = running;
    struct error error;
    const bool ok = worker->backend->ops->start(worker->backend, &pass, &error);
    if (!ok) {
        complete(worker, running, &error);
    }
    return ok;
}

// The backend calls this from inside a pass, which stays paused for as long as the scheduler has batches to put first.
static void run_nested_passes(void *context) {
    struct running_pass *paused = context;
    struct running_pass *running = paused->nested;
    struct worker *worker = paused->worker;
    const double pause_time = running->start_time = clock_now();
    while (scheduler_next_batch(worker->scheduler, &running->scheduled, &paused->scheduled, running->start_time)) {
        if (launch(worker, running)) {
            struct error error;
            const bool ok = worker->backend->ops->finish(worker->backend, worker->logits, &error);
            complete(worker, running, ok ? NULL : &error);
        }
        running->start_time = clock_now();
    }
    paused->start_time += running->start_time - pause_time;
}

static void start_pass(struct worker *worker) {
    struct running_pass *running = &worker->passes[(worker->oldest + worker->pass_count) % MAX_PIPELINE_DEPTH];
    running->start_time = clock_now();
    if (scheduler_next_batch(worker->scheduler, &running->scheduled, NULL, running->start_time) &&
        launch(worker, running)) {
        worker->pass_count++;
    }
}

static void finish_pass(struct worker *worker) {
    struct running_pass *running = &worker->passes[worker->oldest];
    struct error error;
    const bool ok = worker->backend->ops->finish(worker->backend, worker->logits, &error);
    worker->oldest = (worker->oldest + 1) % MAX_PIPELINE_DEPTH;
    worker->pass_count--;
    worker->passes[worker->oldest].start_time = clock_now();
    complete(worker, running, ok ? NULL : &error);
}

static bool is_time_for_next_batch(const struct worker *worker) {
    const struct running_pass *running = &worker->passes[worker->oldest];
    const double seconds = cost_model_seconds(running->scheduled.cost, running->scheduled.work);
    const double share = running->scheduled.vision_entry ? image_lead_share : lead_share;
    return scheduler_may_have_work(worker->scheduler, worker->device) &&
           clock_now() >= running->start_time + seconds * (1 - share) - lead_seconds;
}

// Returns false once the scheduler is stopped.
static bool wait_for_work(const struct worker *worker) {
    if (worker->backend->pipeline_depth > 1) {
        for (const double until = clock_now() + poll_seconds; clock_now() < until; sched_yield()) {
            if (scheduler_may_have_work(worker->scheduler, worker->device)) {
                return true;
            }
        }
    }
    return scheduler_wait_for_work(worker->scheduler, worker->device);
}

void *worker_run(void *context) {
    struct worker *worker = context;
    struct backend *backend = worker->backend;
    while (worker->pass_count > 0 || wait_for_work(worker)) {
        const bool can_start = worker->pass_count < backend->pipeline_depth;
        if (worker->pass_count == 0 || (can_start && is_time_for_next_batch(worker))) {
            start_pass(worker);
        } else if (!can_start || backend->ops->is_done(backend)) {
            finish_pass(worker);
        } else {
            sched_yield();
        }
    }
    return NULL;
}
