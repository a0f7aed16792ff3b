#include "engine/worker.h"

#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "engine/turns.h"

// A worker whose device runs on its own polls this long for new rows before it sleeps: waking a thread costs a tenth
// of a GPU's whole pass.
static const double linger_seconds = 1e-3;

// The next pass is packed when the running one is predicted to be this near its end. Any earlier would split the
// waiting rows over more, and so slower, passes.
static const double lead_seconds = 100e-6;
static const double lead_share = 0.1;
static const double image_lead_share = 0.6; // the pace is the decoder's, and says little of its tower

static struct batch_size capacity_for(const struct net *net, struct batch_size capacity) {
    capacity.picks = net_pick_size(net) > 1 ? (uint32_t)min_size(capacity.picks, SEGMENT_MAX_PIECES) : capacity.picks;
    return capacity;
}

static size_t most_logits(struct engine_device device, size_t model_count) {
    size_t most = 1;
    for (size_t i = 0; i < model_count; i++) {
        most = max_size(most,
                        capacity_for(device.nets[i], device.backend->capacity).picks * net_pick_size(device.nets[i]));
    }
    return most;
}

static bool add_model(struct worker *worker, size_t device, size_t index, struct error *error) {
    struct queue *queue = &worker->workplace->queue;
    struct queue_model *model = &queue->models[index];
    struct backend *backend = worker->device.backend;
    model->net = worker->device.nets[index];
    model->capacity = capacity_for(model->net, backend->capacity);
    if (net_is_decoder(model->net)) {
        if (!model->stores && !(model->stores = calloc(queue->device_count, sizeof *model->stores))) {
            return FAIL_MEMORY(error);
        }
        if (!store_init(&model->stores[device], model->net, backend->capacity, error)) {
            return false;
        }
    }
    struct pace *pace = &worker->paces[index];
    if (!pace_measure(pace, backend, model->net, &worker->batch, worker->logits, error)) {
        return false;
    }
    worker->max_work[index] = pace_batch_work(pace);
    model->rate += pace_rate(pace);
    return true;
}

bool worker_init(struct worker *worker, struct workplace *workplace, struct engine_device device, size_t index,
                 size_t model_count, struct error *error) {
    const struct batch_size capacity = device.backend->capacity;
    *worker = (struct worker){
        .workplace = workplace,
        .device = device,
        .paces = calloc(model_count, sizeof *worker->paces),
        .max_work = calloc(model_count, sizeof *worker->max_work),
        .logits = calloc(most_logits(device, model_count), sizeof *worker->logits),
    };
    bool ok = worker->paces && worker->max_work && worker->logits && batch_init(&worker->batch, capacity);
    for (size_t i = 0; i < WORKER_MAX_DEPTH; i++) {
        worker->passes[i].claim.device = index;
        worker->passes[i].claim.rows = calloc(max_size(capacity.segments, capacity.chunks), sizeof(struct queue_row));
        ok = ok && worker->passes[i].claim.rows;
    }
    if (!ok) {
        return FAIL_MEMORY(error);
    }
    for (size_t model = 0; ok && model < model_count; model++) {
        ok = add_model(worker, index, model, error);
    }
    return ok;
}

void worker_free(struct worker *worker) {
    for (size_t i = 0; i < WORKER_MAX_DEPTH; i++) {
        free(worker->passes[i].claim.rows);
    }
    batch_free(&worker->batch);
    free(worker->logits);
    free(worker->max_work);
    free(worker->paces);
}

static bool nobody_waits_for(void *context) {
    const struct queue_claim *claim = context;
    return claim->features ? claim->features->holders == 0 : claim->live_rows == 0;
}

static struct image_keeper *keeper_of(const struct queue_claim *claim) {
    return claim->features ? claim->image.keeper : NULL;
}

static void update_pace(struct worker *worker, const struct open_pass *pass, double now) {
    const size_t model = pass->claim.model;
    struct pace *pace = &worker->paces[model];
    const double old_rate = pace_rate(pace);
    pace_observe(pace, pass->claim.work, now - pass->start_time);
    worker->workplace->queue.models[model].rate += pace_rate(pace) - old_rate;
    worker->max_work[model] = pace_batch_work(pace);
}

static void deliver(struct worker *worker, struct open_pass *pass, const struct error *error) {
    struct workplace *workplace = worker->workplace;
    const double now = clock_now();
    struct link ended;
    list_init(&ended);
    pthread_mutex_lock(&workplace->lock);
    tally_finish(&workplace->tally, now - pass->start_time);
    if (!error && !nobody_waits_for(&pass->claim)) { // an abandoned pass may have stopped early
        update_pace(worker, pass, now);
    }
    if (error && error->kind == ERROR_UNAVAILABLE && !workplace->is_lost) {
        workplace->loss = *error;
        workplace->is_lost = true;
        queue_end_all(&workplace->queue, error, &ended);
    }
    queue_deliver(&workplace->queue, &pass->claim, worker->logits, error, &ended);
    if (workplace->queue.waiting_tokens > 0) { // a further round may be work for another device too
        pthread_cond_broadcast(&workplace->has_rows);
    }
    pthread_mutex_unlock(&workplace->lock);
    if (keeper_of(&pass->claim)) {
        keeper_of(&pass->claim)->release(keeper_of(&pass->claim));
    }
    queue_announce(&ended);
}

static void start_pass(struct worker *worker) {
    struct workplace *workplace = worker->workplace;
    struct backend *backend = worker->device.backend;
    struct open_pass *open = &worker->passes[(worker->oldest + worker->open_count) % WORKER_MAX_DEPTH];
    open->start_time = clock_now();
    struct batch_size limit = backend->capacity;
    if (backend->full_pass_tokens && backend->full_pass_tokens < limit.tokens) {
        limit.tokens = backend->full_pass_tokens;
    }

    pthread_mutex_lock(&workplace->lock);
    const bool has_rows =
        turns_claim(&workplace->queue, &open->claim, &worker->batch, limit, worker->max_work, open->start_time);
    if (has_rows) {
        const struct batch_size size = worker->batch.size;
        tally_start(&workplace->tally, &open->claim, size.tokens + size.image_tokens, open->start_time);
    }
    if (keeper_of(&open->claim)) {
        keeper_of(&open->claim)->hold(keeper_of(&open->claim));
    }
    if (!has_rows) {
        worker->fruitless_at = workplace->queue.changes;
    } else if (workplace->queue.waiting_tokens > 0) {
        pthread_cond_broadcast(&workplace->has_rows);
    }
    pthread_mutex_unlock(&workplace->lock);
    if (!has_rows) {
        return;
    }

    struct pass pass = net_pass(worker->device.nets[open->claim.model], &worker->batch);
    pass.abandoned = nobody_waits_for;
    pass.context = &open->claim;
    struct error error;
    if (backend->ops->start(backend, &pass, &error)) {
        worker->open_count++;
    } else {
        deliver(worker, open, &error);
    }
}

static void finish_pass(struct worker *worker) {
    struct backend *backend = worker->device.backend;
    struct open_pass *open = &worker->passes[worker->oldest];
    struct error error;
    const bool ok = backend->ops->finish(backend, worker->logits, &error);
    worker->oldest = (worker->oldest + 1) % WORKER_MAX_DEPTH;
    worker->open_count--;
    worker->passes[worker->oldest].start_time = clock_now();
    deliver(worker, open, ok ? NULL : &error);
}

// Rows that wait may be tied to another device.
static bool may_find_rows(const struct worker *worker) {
    const struct queue *queue = &worker->workplace->queue;
    return queue->waiting_tokens > 0 && queue->changes != worker->fruitless_at;
}

static bool should_pack_ahead(const struct worker *worker) {
    const struct open_pass *running = &worker->passes[worker->oldest];
    const double seconds = pace_predict(&worker->paces[running->claim.model], running->claim.work);
    const double share = running->claim.features ? image_lead_share : lead_share;
    return may_find_rows(worker) && clock_now() >= running->start_time + seconds * (1 - share) - lead_seconds;
}

// False when the engine stops.
static bool await_rows(const struct worker *worker) {
    struct workplace *workplace = worker->workplace;
    if (worker->device.backend->pipeline_depth > 1) {
        for (const double until = clock_now() + linger_seconds; clock_now() < until; sched_yield()) {
            if (may_find_rows(worker)) {
                return true;
            }
        }
    }
    pthread_mutex_lock(&workplace->lock);
    while (!workplace->stopping && !may_find_rows(worker)) {
        pthread_cond_wait(&workplace->has_rows, &workplace->lock);
    }
    const bool stopping = workplace->stopping;
    pthread_mutex_unlock(&workplace->lock);
    return !stopping;
}

void *worker_run(void *context) {
    struct worker *worker = context;
    struct backend *backend = worker->device.backend;
    while (worker->open_count > 0 || await_rows(worker)) {
        const bool has_room = worker->open_count < backend->pipeline_depth;
        if (worker->open_count == 0 || (has_room && should_pack_ahead(worker))) {
            start_pass(worker);
        } else if (!has_room || backend->ops->is_done(backend)) {
            finish_pass(worker);
        } else {
            sched_yield();
        }
    }
    return NULL;
}
