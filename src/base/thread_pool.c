#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/clock.h"

// The spin spans the gap between two jobs of a forward pass, yet is so short that an idle server uses no CPU.
#define SPIN_SECONDS 300e-6
enum { SPINS_PER_YIELD = 64, CACHE_LINE_PAIR = 128 };

struct worker {
    alignas(CACHE_LINE_PAIR) _Atomic uint64_t tasks; // the tasks not yet begun, as task_range() packs them
    struct thread_pool *pool;
    pthread_t thread;
    uint64_t last_job;
};

// Threads sleep at a gate once they have spun for SPIN_SECONDS.
struct gate {
    pthread_cond_t condition;
    atomic_uint sleepers;
};

struct thread_pool {
    unsigned thread_count;
    pthread_mutex_t mutex;
    struct gate job_opened;
    struct gate helpers_left;
    task_function *function;
    const void *job;
    _Atomic uint64_t open_job; // the job's number, or 0 while no helper may enter
    atomic_uint helpers_inside;
    atomic_bool closing;
    struct worker workers[];
};

static uint64_t task_range(uint64_t first, uint64_t end) {
    return end << 32 | first;
}

static void pause_core(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static void wait_until(bool (*ready)(const struct worker *), const struct worker *worker, struct gate *gate) {
    const double give_up = clock_now() + SPIN_SECONDS;
    do {
        for (size_t spin = 0; spin < SPINS_PER_YIELD; spin++) {
            if (ready(worker)) {
                return;
            }
            pause_core();
        }
        sched_yield(); // the thread that we wait for may need this core
    } while (clock_now() < give_up);

    pthread_mutex_lock(&worker->pool->mutex);
    gate->sleepers++;
    while (!ready(worker)) {
        pthread_cond_wait(&gate->condition, &worker->pool->mutex);
    }
    gate->sleepers--;
    pthread_mutex_unlock(&worker->pool->mutex);
}

static void wake(struct thread_pool *pool, struct gate *gate) {
    if (gate->sleepers) {
        pthread_mutex_lock(&pool->mutex);
        pthread_cond_broadcast(&gate->condition);
        pthread_mutex_unlock(&pool->mutex);
    }
}

static bool take_own_task(size_t *task, struct worker *worker) {
    uint64_t range = worker->tasks;
    do {
        *task = (uint32_t)range;
        if (*task == range >> 32) {
            return false;
        }
    } while (!atomic_compare_exchange_weak(&worker->tasks, &range, range + 1));
    return true;
}

static bool steal_half(struct worker *thief, struct worker *victim) {
    uint64_t range = victim->tasks;
    while ((uint32_t)range < range >> 32) {
        const uint64_t first = (uint32_t)range;
        const uint64_t end = range >> 32;
        const uint64_t middle = (first + end) / 2;
        if (atomic_compare_exchange_weak(&victim->tasks, &range, task_range(first, middle))) {
            thief->tasks = task_range(middle, end);
            return true;
        }
    }
    return false;
}

static void run_tasks(struct worker *worker) {
    struct thread_pool *pool = worker->pool;
    const unsigned thread = (unsigned)(worker - pool->workers);
    for (bool stole = true; stole;) {
        for (size_t task; take_own_task(&task, worker);) {
            pool->function(pool->job, task, thread);
        }
        stole = false;
        for (unsigned step = 1; step < pool->thread_count && !stole; step++) {
            stole = steal_half(worker, &pool->workers[(thread + step) % pool->thread_count]);
        }
    }
}

static bool has_news(const struct worker *worker) {
    return worker->pool->open_job > worker->last_job || worker->pool->closing;
}

static bool is_empty(const struct worker *worker) {
    return worker->pool->helpers_inside == 0;
}

static void *help(void *argument) {
    struct worker *worker = argument;
    struct thread_pool *pool = worker->pool;
    for (;;) {
        wait_until(has_news, worker, &pool->job_opened);
        if (pool->closing) {
            return NULL;
        }
        // A helper enters and then looks for a job. The caller closes the job and then counts the helpers inside. So at
        // least one of the two sees the other.
        pool->helpers_inside++;
        const uint64_t job = pool->open_job;
        if (job) {
            worker->last_job = job;
            run_tasks(worker);
        }
        if (--pool->helpers_inside == 0) {
            wake(pool, &pool->helpers_left);
        }
    }
}

void thread_pool_run(struct thread_pool *pool, task_function *function, const void *job, size_t task_count) {
    const size_t threads = pool->thread_count;
    if (threads == 1 || task_count <= 1) {
        for (size_t task = 0; task < task_count; task++) {
            function(job, task, 0);
        }
        return;
    }
    pool->function = function;
    pool->job = job;
    for (size_t i = 0; i < threads; i++) {
        const uint64_t range = task_range(task_count * i / threads, task_count * (i + 1) / threads);
        atomic_store_explicit(&pool->workers[i].tasks, range, memory_order_relaxed);
    }
    struct worker *caller = &pool->workers[0];
    pool->open_job = ++caller->last_job;
    wake(pool, &pool->job_opened);
    run_tasks(caller);
    pool->open_job = 0;
    wait_until(is_empty, caller, &pool->helpers_left);
}

// Helpers block every signal, so that the program's handlers run on its own threads.
static int start_helpers(struct thread_pool *pool, unsigned threads) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); // a helper that reads a mapped file may raise it, and base/file.c handles it
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = 0;
    while (cause == 0 && pool->thread_count < threads) {
        struct worker *worker = &pool->workers[pool->thread_count];
        worker->pool = pool;
        cause = pthread_create(&worker->thread, NULL, help, worker);
        pool->thread_count += cause == 0;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return cause;
}

struct thread_pool *thread_pool_create(unsigned threads, struct error *error) {
    if (threads < 1 || threads > THREAD_POOL_MAX_THREADS) {
        error_set(error, ERROR_USAGE, "cannot use %u threads; choose 1 to %d", threads, THREAD_POOL_MAX_THREADS);
        return NULL;
    }
    const size_t size = sizeof(struct thread_pool) + threads * sizeof(struct worker);
    struct thread_pool *pool = aligned_alloc(alignof(struct thread_pool), size);
    if (!pool) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    memset(pool, 0, size);
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->job_opened.condition, NULL);
    pthread_cond_init(&pool->helpers_left.condition, NULL);
    pool->workers[0].pool = pool;
    pool->thread_count = 1;
    const int cause = start_helpers(pool, threads);
    if (cause != 0) {
        error_set(error, ERROR_MEMORY, "cannot start %u threads (%s); ask for fewer", threads, strerror(cause));
        thread_pool_free(pool);
        return NULL;
    }
    return pool;
}

void thread_pool_free(struct thread_pool *pool) {
    if (!pool) {
        return;
    }
    pool->closing = true;
    wake(pool, &pool->job_opened);
    for (size_t i = 1; i < pool->thread_count; i++) {
        pthread_join(pool->workers[i].thread, NULL);
    }
    pthread_cond_destroy(&pool->job_opened.condition);
    pthread_cond_destroy(&pool->helpers_left.condition);
    pthread_mutex_destroy(&pool->mutex);
    free(pool);
}
