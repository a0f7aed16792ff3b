#include "engine/engine.h"

#include <stdlib.h>

#include "engine/worker.h"

struct engine {
    struct scheduler *scheduler;
    struct worker **workers;
    size_t worker_count;
    pthread_t *threads; // one for each worker, and one that watches deadlines
    size_t thread_count;
};

static bool start_thread(struct engine *engine, void *(*function)(void *), void *context, struct error *error) {
    const int failure = pthread_create(&engine->threads[engine->thread_count], NULL, function, context);
    engine->thread_count += failure == 0;
    return failure == 0 || FAIL(error, ERROR_MEMORY, "cannot start a thread: %s", strerror(failure));
}

struct engine *engine_start(const struct engine_device *devices, size_t device_count, size_t model_count,
                            struct error *error) {
    struct engine *engine = calloc(1, sizeof *engine);
    if (engine) {
        engine->scheduler = scheduler_create(model_count, device_count);
        engine->workers = calloc(device_count, sizeof *engine->workers);
        engine->threads = calloc(device_count + 1, sizeof *engine->threads);
    }
    bool ok = (engine && engine->scheduler && engine->workers && engine->threads) || FAIL_MEMORY(error);
    for (size_t i = 0; ok && i < device_count; i++) {
        engine->workers[i] =
            worker_create(engine->scheduler, i, devices[i].backend, devices[i].nets, model_count, error);
        ok = engine->workers[engine->worker_count++] != NULL;
    }
    for (size_t i = 0; ok && i < device_count; i++) {
        ok = start_thread(engine, worker_run, engine->workers[i], error);
    }
    if (!ok || !start_thread(engine, scheduler_watch_deadlines, engine->scheduler, error)) {
        engine_stop(engine);
        return NULL;
    }
    return engine;
}

void engine_stop(struct engine *engine) {
    if (!engine) {
        return;
    }
    if (engine->scheduler) {
        scheduler_stop(engine->scheduler);
        for (size_t i = 0; i < engine->thread_count; i++) {
            pthread_join(engine->threads[i], NULL);
        }
        for (size_t i = 0; i < engine->worker_count; i++) {
            worker_destroy(engine->workers[i]);
        }
        scheduler_destroy(engine->scheduler);
    }
    free(engine->threads);
    free(engine->workers);
    free(engine);
}

void engine_submit(struct engine *engine, struct job *job) {
    scheduler_submit(engine->scheduler, job);
}

bool engine_has_time_for_images(struct engine *engine, struct job *job, const struct image *images, size_t count) {
    return scheduler_has_time_for_images(engine->scheduler, job, images, count);
}

void engine_cancel(struct engine *engine, struct job *job) {
    scheduler_cancel(engine->scheduler, job);
}

void engine_limit_tokens(struct engine *engine, size_t tokens) {
    scheduler_limit_tokens(engine->scheduler, tokens);
}

bool engine_is_full(struct engine *engine) {
    return scheduler_is_full(engine->scheduler);
}

struct scheduler_stats engine_load(struct engine *engine) {
    return scheduler_get_stats(engine->scheduler);
}

struct kv_cache_stats engine_cache_stats(struct engine *engine, size_t device, size_t model) {
    return scheduler_cache_stats(engine->scheduler, device, model);
}

void engine_cache_reset(struct engine *engine) {
    scheduler_reset_caches(engine->scheduler);
}

const char *engine_fatal_error(const struct engine *engine) {
    return scheduler_fatal_error(engine->scheduler);
}
