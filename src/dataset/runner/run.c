// The rows in flight: this thread reads them into a ring and takes them out in order, and a thread for each request in
// flight asks and waits, as a server's connections do. The engine packs what is waiting into its passes.
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "cli/terminal.h"
#include "dataset/runner/runner.h"
#include "server/client/refusal.h"

// The ring is longer than the requests in flight, so that one slow row does not idle the device.
enum { RING_FACTOR = 4, MAX_RING_BYTES = 256 << 20, STACK_SIZE = 1 << 20 };

struct ring {
    struct runner *runner;
    struct item *items;
    size_t capacity;
    size_t bytes; // of the bodies in it
    bool is_input_over;

    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    pthread_cond_t has_result;
    size_t taken; // these count rows: taken <= claimed <= read
    size_t claimed;
    size_t read;
};

static void *work(void *context) {
    struct ring *ring = context;
    void *connection = NULL;
    pthread_mutex_lock(&ring->mutex);
    while (!ring->runner->is_stopping) {
        if (ring->claimed == ring->read) {
            pthread_cond_wait(&ring->has_work, &ring->mutex);
            continue;
        }
        const size_t number = ring->claimed++;
        struct item *item = &ring->items[number % ring->capacity];
        pthread_mutex_unlock(&ring->mutex);
        if (!item->refusal) {
            runner_ask(item, ring->runner, &connection);
        }
        pthread_mutex_lock(&ring->mutex);
        item->is_done = true;
        if (number == ring->taken) {
            pthread_cond_signal(&ring->has_result);
        }
    }
    pthread_mutex_unlock(&ring->mutex);
    remote_disconnect(connection);
    return NULL;
}

static bool fill(struct ring *ring, struct runner_handler handler, struct error *error) {
    while (!ring->is_input_over && ring->read - ring->taken < ring->capacity && ring->bytes < MAX_RING_BYTES) {
        struct item *item = &ring->items[ring->read % ring->capacity];
        if (!table_next(&item->row, &ring->runner->table, &item->arena, error)) {
            return false;
        }
        ring->is_input_over = item->row.line == 0;
        if (ring->is_input_over) {
            break;
        }
        item->refusal = item->row.fault;
        if (!item->refusal && handler.screen) {
            handler.screen(handler.context, item);
        }
        if (!item->refusal && !runner_make_body(item, ring->runner, error)) {
            return false;
        }
        ring->bytes += item->body.size;
        pthread_mutex_lock(&ring->mutex);
        ring->read++;
        pthread_mutex_unlock(&ring->mutex);
        pthread_cond_signal(&ring->has_work);
    }
    return true;
}

static void count_item(struct runner *runner, const struct item *item) {
    runner->counts.answered += !item->refusal;
    runner->counts.refused += item->refusal != NULL;
    runner->counts.cut += item->is_cut;
    runner->has_said_uncalibrated = runner->has_said_uncalibrated || say_uncalibrated(item->response);
    if (item->refusal && runner->table.kind == TABLE_IMAGES) {
        say("%.*s is refused: %s", STR_SHOWN(json_string(json_get(&item->row.fields, "file"))), item->refusal);
    } else if (item->refusal) {
        say("%s: line %zu is refused: %s", runner->input_path, item->row.line, item->refusal);
    }
    show_row_progress(runner->input_path, runner->counts.answered + runner->counts.refused, runner->table.row_count);
}

// Every response is checked, since a fleet may be mixed, and a server may be restarted or be a proxy for several.
static bool check_model(struct runner *runner, const struct item *item, struct error *error) {
    return runner->session || runner_admit_model(runner, item->model) ||
           FAIL(error, ERROR_UNAVAILABLE,
                "%s answers with %s\"%.*s\", and the run began with \"%.*s\"; every server must serve the same model",
                runner->remote.urls[item->server],
                item->model.name.size && !str_equal(item->model.name, runner->answerer.name) ? "" : "other weights of ",
                STR_SHOWN(item->model.name.size ? item->model.name : runner->answerer.name),
                STR_SHOWN(runner->answerer.name));
}

static bool take_oldest(struct ring *ring, struct runner_handler handler, struct error *error) {
    struct item *item = &ring->items[ring->taken % ring->capacity];
    pthread_mutex_lock(&ring->mutex);
    while (!item->is_done) {
        pthread_cond_wait(&ring->has_result, &ring->mutex);
    }
    ring->taken++;
    pthread_mutex_unlock(&ring->mutex);
    if (item->failure) {
        *error = *item->failure;
        return false;
    }
    if (!check_model(ring->runner, item, error)) {
        return false;
    }
    count_item(ring->runner, item);
    const bool ok = handler.take(handler.context, item, error);
    ring->bytes -= item->body.size;
    item_free(item);
    return ok;
}

static bool run_ring(struct ring *ring, pthread_t *threads, size_t thread_count, struct runner_handler handler,
                     struct error *error) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    size_t started = 0;
    while (started < thread_count && pthread_create(&threads[started], &attributes, work, ring) == 0) {
        started++;
    }
    pthread_attr_destroy(&attributes);
    bool ok = (started || FAIL(error, ERROR_INTERNAL, "cannot start a thread")) && fill(ring, handler, error);
    while (ok && ring->taken < ring->read) {
        ok = take_oldest(ring, handler, error) && fill(ring, handler, error);
    }
    pthread_mutex_lock(&ring->mutex);
    ring->runner->is_stopping = true;
    pthread_cond_broadcast(&ring->has_work);
    pthread_mutex_unlock(&ring->mutex);
    while (started > 0) {
        pthread_join(threads[--started], NULL);
    }
    for (size_t i = 0; i < ring->capacity; i++) {
        item_free(&ring->items[i]);
    }
    return ok;
}

static bool pass_over(struct table *table, size_t count, struct error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        struct item item = {0};
        ok = table_next(&item.row, table, &item.arena, error);
        item_free(&item);
    }
    return ok;
}

bool runner_run(struct runner *runner, struct runner_handler handler, struct error *error) {
    const struct runner_counts *counts = &runner->counts;
    const size_t earlier = counts->answered + counts->refused;
    const size_t thread_count = max_size(min_size(runner->concurrency, runner->table.row_count - earlier), 1);
    struct ring ring = {.runner = runner,
                        .capacity = RING_FACTOR * thread_count,
                        .mutex = PTHREAD_MUTEX_INITIALIZER,
                        .has_work = PTHREAD_COND_INITIALIZER,
                        .has_result = PTHREAD_COND_INITIALIZER};
    ring.items = ARENA_NEW(&runner->arena, struct item, ring.capacity);
    pthread_t *threads = ARENA_NEW(&runner->arena, pthread_t, thread_count);
    if (!((ring.items && threads) || FAIL_MEMORY(error)) || !pass_over(&runner->table, earlier, error)) {
        return false;
    }
    const double start_time = clock_now();
    show_row_progress(runner->input_path, earlier, runner->table.row_count);
    if (!run_ring(&ring, threads, thread_count, handler, error)) {
        return false;
    }
    if (earlier + ring.taken != runner->table.row_count) {
        return FAIL(error, ERROR_FILE, "%s changed while it was being read", runner->input_path);
    }
    const double seconds = clock_now() - start_time;
    say("%zu answered, %zu refused, %zu cut; %zu rows in %.2f s, %.1f a second", counts->answered, counts->refused,
        counts->cut, ring.taken, seconds, (double)ring.taken / seconds);
    return true;
}
