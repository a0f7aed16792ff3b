// Tests the scheduler and the workers on mock devices, which a test can block. The network is a mock encoder, whose
// logit is the id of the token that it reads.
#include "unit.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "engine/engine.h"
#include "mock_net.h"

enum { SEQUENCE_TOKENS = 8, BATCH_SEQUENCES = 8, HUGE_SEQUENCES = 400000, NAN_ID = -1, MICROSECONDS_PER_TOKEN = 100 };

struct running_pass {
    struct pass pass;
    float logits[BATCH_SEQUENCES];
    size_t count;
};

struct device {
    struct backend base;
    struct running_pass open[2];
    size_t started;
    size_t finished;
    bool is_warm;
    atomic_int permits;                   // passes that may finish; negative for any number
    atomic_int passes;                    // passes started since the warm-up
    atomic_int abandoned;                 // passes that were cut short
    atomic_int next_fault;                // an enum error_kind
    int32_t log[64][BATCH_SEQUENCES + 1]; // each pass's ids, ending with 0
};

static bool start(struct backend *backend, const struct pass *pass, struct error *error) {
    (void)error;
    struct device *device = (struct device *)backend;
    struct running_pass *running = &device->open[device->started++ % 2];
    *running = (struct running_pass){.pass = *pass, .count = pass->batch->size.picks};
    for (size_t i = 0; i < running->count; i++) {
        const int32_t id = pass->batch->ids[pass->batch->reads[pass->batch->picks[i].read]];
        running->logits[i] = id == NAN_ID ? NAN : (float)id;
        if (device->passes < (int)COUNT_OF(device->log)) {
            device->log[device->passes][i] = id;
        }
    }
    device->passes += device->is_warm;
    return true;
}

static bool is_done(struct backend *backend) {
    return ((struct device *)backend)->permits != 0;
}

static bool finish(struct backend *backend, float *logits, struct error *error) {
    struct device *device = (struct device *)backend;
    const struct running_pass *running = &device->open[device->finished++ % 2];
    if (!device->is_warm) {
        usleep((useconds_t)(running->count * SEQUENCE_TOKENS * MICROSECONDS_PER_TOKEN));
    }
    while (device->permits == 0 && !pass_abandoned(&running->pass)) {
        usleep(100);
    }
    if (pass_abandoned(&running->pass)) {
        device->abandoned++;
    } else if (device->permits > 0) {
        device->permits--;
    }
    memcpy(logits, running->logits, running->count * sizeof *logits);
    const enum error_kind fault = atomic_exchange(&device->next_fault, ERROR_NONE);
    return fault == ERROR_NONE || FAIL(error, fault, "a device's fault");
}

static struct device devices[2];
static struct engine *engine;

// The devices start out blocked: no pass finishes until the test gives it a permit.
static void start_engine(size_t device_count, unsigned depth) {
    static const struct backend_ops ops = {.start = start, .is_done = is_done, .finish = finish};
    static struct net encoder = {.max_length = SEQUENCE_TOKENS};
    static struct net *const nets[] = {&encoder, &encoder};
    struct engine_device listed[2];
    for (size_t i = 0; i < device_count; i++) {
        const struct batch_size capacity = {.tokens = BATCH_SEQUENCES * SEQUENCE_TOKENS,
                                            .segments = BATCH_SEQUENCES,
                                            .reads = BATCH_SEQUENCES,
                                            .picks = BATCH_SEQUENCES};
        devices[i] =
            (struct device){.base = {.ops = &ops, .capacity = capacity, .pipeline_depth = depth}, .permits = -1};
        listed[i] = (struct engine_device){&devices[i].base, nets};
    }
    struct error error;
    engine = engine_start(listed, device_count, COUNT_OF(nets), &error);
    assert_non_null(engine);
    for (size_t i = 0; i < device_count; i++) {
        devices[i].is_warm = true;
        devices[i].permits = 0;
    }
}

struct task {
    struct job job;
    int32_t ids[SEQUENCE_TOKENS];
    struct segment *segments;
    size_t rounds;
    atomic_int advances;
    atomic_bool blocks_in_advance;
    atomic_int endings;
    struct task *older;
};

static _Atomic(struct task *) tasks;

static bool advance(void *context, struct plan *next, const float *readouts, struct error *error) {
    struct task *task = context;
    task->advances++;
    while (task->blocks_in_advance) {
        usleep(100);
    }
    for (size_t i = 0; i < next->segment_count; i++) {
        if (readouts[i] != (float)task->ids[0]) {
            return FAIL(error, ERROR_INTERNAL, "another job's logit");
        }
    }
    next->segment_count = --task->rounds ? 1 : 0;
    return true;
}

static void count_ending(void *context) {
    ((struct task *)context)->endings++;
}

struct task_spec {
    int32_t id;
    size_t sequences;
    size_t extra_rounds;
    size_t model;
    double deadline;
};

static struct task *submit_task(struct task_spec spec) {
    static const uint32_t read;
    static const struct pick pick;
    struct task *task = calloc(1, sizeof *task);
    task->segments = calloc(spec.sequences, sizeof *task->segments);
    task->ids[0] = spec.id;
    task->rounds = 1 + spec.extra_rounds;
    task->older = atomic_exchange(&tasks, task);
    for (size_t i = 0; i < spec.sequences; i++) {
        task->segments[i] = (struct segment){.ids = task->ids,
                                             .length = SEQUENCE_TOKENS,
                                             .reads = &read,
                                             .read_count = 1,
                                             .picks = &pick,
                                             .pick_count = 1};
    }
    job_init(&task->job);
    task->job.model = spec.model;
    task->job.plan = (struct plan){task->segments, spec.sequences};
    task->job.deadline = clock_now() + (spec.deadline > 0 ? spec.deadline : 1e6);
    task->job.advance = advance;
    task->job.on_end = count_ending;
    task->job.context = task;
    engine_submit(engine, &task->job);
    return task;
}

#define SUBMIT(...) submit_task((struct task_spec){__VA_ARGS__})

static int stop_engine(void **state) {
    (void)state;
    for (struct task *task = atomic_exchange(&tasks, NULL), *older; task; task = older) {
        older = task->older;
        engine_cancel(engine, &task->job);
        assert_int_equal(task->endings, 1);
        job_destroy(&task->job);
        free(task->segments);
        free(task);
    }
    devices[0].permits = devices[1].permits = -1;
    engine_stop(engine);
    return 0;
}

static enum error_kind outcome(struct task *task) {
    assert_true(job_wait(&task->job, clock_now() + 60));
    return task->job.error.kind;
}

static void await_count(const atomic_int *count, int wanted) {
    for (const double until = clock_now() + 60; *count < wanted; usleep(100)) {
        assert_true(clock_now() < until);
    }
}

// Puts a job on the blocked device, so that later jobs have to wait.
static struct task *occupy(void) {
    struct task *task = SUBMIT(.id = 99, .sequences = 1);
    await_count(&devices[0].passes, 1);
    return task;
}

#define assert_batch(number, ...)                                                                                      \
    assert_memory_equal(devices[0].log[number], ((int32_t[]){__VA_ARGS__, 0}), sizeof((int32_t[]){__VA_ARGS__, 0}))

static void waiting_jobs_share_a_batch_in_the_order_of_arrival(void **state) {
    (void)state;
    start_engine(1, 1);
    occupy();
    SUBMIT(.id = 1, .sequences = 10);
    SUBMIT(.id = 2, .sequences = 1);
    struct task *last = SUBMIT(.id = 3, .sequences = 2);
    devices[0].permits = -1;
    assert_int_equal(outcome(last), ERROR_NONE);
    assert_batch(0, 99);
    assert_batch(1, 1, 1, 1, 1, 1, 1, 1, 1);
    assert_batch(2, 1, 1, 2, 3, 3);
}

static void a_batch_holds_one_model(void **state) {
    (void)state;
    start_engine(1, 1);
    occupy();
    SUBMIT(.id = 1, .sequences = 2, .model = 1);
    struct task *other = SUBMIT(.id = 2, .sequences = 1);
    SUBMIT(.id = 3, .sequences = 1, .model = 1);
    devices[0].permits = -1;
    assert_int_equal(outcome(other), ERROR_NONE);
    assert_batch(1, 1, 1, 3);
    assert_batch(2, 2);
}

static void rounds_follow_one_another(void **state) {
    (void)state;
    start_engine(1, 1);
    devices[0].permits = -1;
    assert_int_equal(outcome(SUBMIT(.id = 5, .sequences = 3, .extra_rounds = 2)), ERROR_NONE);
    assert_int_equal(devices[0].passes, 3);
    assert_batch(2, 5);
}

static void a_deadline_ends_a_job_while_its_device_is_busy(void **state) {
    (void)state;
    start_engine(1, 1);
    assert_int_equal(outcome(SUBMIT(.id = 1, .sequences = 1, .deadline = 0.2)), ERROR_DEADLINE);
    await_count(&devices[0].abandoned, devices[0].passes);
}

static void cancelled_work_is_dropped(void **state) {
    (void)state;
    start_engine(1, 1);
    struct task *running = occupy();
    struct task *queued = SUBMIT(.id = 1, .sequences = 50);
    struct task *wanted = SUBMIT(.id = 2, .sequences = 1);
    engine_cancel(engine, &queued->job);
    engine_cancel(engine, &running->job);
    assert_int_equal(outcome(running), ERROR_CANCELLED);
    await_count(&devices[0].abandoned, 1);
    devices[0].permits = -1;
    assert_int_equal(outcome(wanted), ERROR_NONE);
    assert_batch(1, 2);
    assert_int_equal(devices[0].passes, 2);
}

static void a_wait_past_half_of_the_spare_time_is_refused(void **state) {
    (void)state;
    start_engine(1, 1);
    SUBMIT(.id = 1, .sequences = HUGE_SEQUENCES);
    const double seconds = engine_load(engine).seconds;
    assert_false(job_wait(&SUBMIT(.id = 1, .sequences = HUGE_SEQUENCES)->job, 0));
    struct task *refused = SUBMIT(.id = 2, .sequences = HUGE_SEQUENCES, .deadline = 4.9 * seconds);
    assert_true(job_wait(&refused->job, 0));
    assert_int_equal(outcome(refused), ERROR_OVERLOADED);
    assert_contains(refused->job.error.message, "and the deadline is in");
    assert_false(job_wait(&SUBMIT(.id = 2, .sequences = HUGE_SEQUENCES, .deadline = 5.1 * seconds)->job, 0));
    assert_false(job_wait(&SUBMIT(.id = 3, .sequences = 1, .deadline = 60)->job, 0)); // it waits in another queue
}

static void a_best_effort_job_keeps_nobody_out(void **state) {
    (void)state;
    start_engine(1, 1);
    engine_limit_tokens(engine, 1000);
    struct task *best_effort = SUBMIT(.id = 1, .sequences = HUGE_SEQUENCES, .deadline = 60);
    await_count(&devices[0].passes, 1);
    assert_false(engine_is_full(engine));
    assert_int_equal(outcome(SUBMIT(.id = 1, .sequences = HUGE_SEQUENCES, .deadline = 60)), ERROR_DEADLINE);
    assert_false(job_wait(&best_effort->job, 0));
    struct task *next = SUBMIT(.id = 2, .sequences = 1, .deadline = 60);
    assert_true(job_wait(&best_effort->job, 0));
    assert_int_equal(outcome(best_effort), ERROR_DEADLINE);
    devices[0].permits = -1;
    assert_int_equal(outcome(next), ERROR_NONE);
}

static void a_best_effort_job_ends_once_it_has_proved_hopeless(void **state) {
    (void)state;
    start_engine(1, 1);
    struct task *best_effort = SUBMIT(.id = 1, .sequences = HUGE_SEQUENCES, .deadline = 60);
    await_count(&devices[0].passes, 1);
    assert_false(job_wait(&best_effort->job, clock_now() + 3));
    devices[0].permits = 1;
    assert_int_equal(outcome(best_effort), ERROR_DEADLINE);
    assert_contains(best_effort->job.error.message, "needs about");
}

static void a_best_effort_job_that_was_misjudged_is_answered(void **state) {
    (void)state;
    start_engine(1, 1);
    devices[0].permits = -1; // and no pass takes any time from now on
    assert_int_equal(outcome(SUBMIT(.id = 1, .sequences = HUGE_SEQUENCES / 4, .deadline = 60)), ERROR_NONE);
}

static void a_job_that_was_never_scheduled_is_told_of_overload(void **state) {
    (void)state;
    start_engine(1, 1);
    occupy();
    assert_int_equal(outcome(SUBMIT(.id = 1, .sequences = 1, .deadline = 0.3)), ERROR_OVERLOADED);
}

static void waiting_tokens_are_bounded_and_passes_are_counted(void **state) {
    (void)state;
    start_engine(1, 1);
    engine_limit_tokens(engine, 4 * SEQUENCE_TOKENS);
    occupy();
    SUBMIT(.id = 1, .sequences = 3);
    assert_false(engine_is_full(engine));
    struct task *last = SUBMIT(.id = 2, .sequences = 2);
    assert_true(engine_is_full(engine));
    assert_int_equal(outcome(SUBMIT(.id = 3, .sequences = 1)), ERROR_OVERLOADED);
    assert_int_equal(engine_load(engine).waiting_tokens, 5 * SEQUENCE_TOKENS);
    devices[0].permits = -1;
    assert_int_equal(outcome(last), ERROR_NONE);
    const struct scheduler_stats stats = engine_load(engine);
    assert_memory_equal(&stats.batch_jobs, (&(struct size_histogram){{1, 1}, 3}), sizeof stats.batch_jobs);
    assert_memory_equal(&stats.batch_tokens, (&(struct size_histogram){{[3] = 1, [6] = 1}, 48}),
                        sizeof stats.batch_tokens);
}

static void the_queue_is_bounded(void **state) {
    (void)state;
    start_engine(1, 1);
    for (size_t i = 0; i < SCHEDULER_MAX_JOBS; i++) {
        assert_false(job_wait(&SUBMIT(.id = 1, .sequences = 1)->job, 0));
    }
    struct task *refused = SUBMIT(.id = 1, .sequences = 1);
    assert_int_equal(outcome(refused), ERROR_OVERLOADED);
    assert_contains(refused->job.error.message, "The queue is full");
}

static void a_nan_fails_its_own_job(void **state) {
    (void)state;
    start_engine(1, 1);
    occupy();
    struct task *mates[] = {SUBMIT(.id = 1, .sequences = 2), SUBMIT(.id = NAN_ID, .sequences = 2),
                            SUBMIT(.id = 3, .sequences = 2)};
    devices[0].permits = -1;
    assert_int_equal(outcome(mates[0]), ERROR_NONE);
    assert_int_equal(outcome(mates[1]), ERROR_INTERNAL);
    assert_int_equal(outcome(mates[2]), ERROR_NONE);
}

static void a_fault_fails_its_pass_and_a_lost_device_fails_all(void **state) {
    (void)state;
    start_engine(1, 1);
    struct task *faulted = occupy();
    struct task *running = SUBMIT(.id = 1, .sequences = BATCH_SEQUENCES);
    devices[0].next_fault = ERROR_INTERNAL;
    devices[0].permits = 1;
    assert_int_equal(outcome(faulted), ERROR_INTERNAL);
    await_count(&devices[0].passes, 2);
    assert_null(engine_fatal_error(engine));

    struct task *queued = SUBMIT(.id = 2, .sequences = 1);
    devices[0].next_fault = ERROR_UNAVAILABLE;
    devices[0].permits = 1;
    assert_int_equal(outcome(running), ERROR_UNAVAILABLE);
    assert_int_equal(outcome(queued), ERROR_UNAVAILABLE);
    assert_int_equal(outcome(SUBMIT(.id = 3, .sequences = 1)), ERROR_UNAVAILABLE);
    assert_string_equal(engine_fatal_error(engine), "a device's fault");
}

static void two_devices_share_one_job(void **state) {
    (void)state;
    start_engine(2, 1);
    struct task *task = SUBMIT(.id = 1, .sequences = 5 * BATCH_SEQUENCES);
    await_count(&devices[0].passes, 1);
    await_count(&devices[1].passes, 1);
    devices[1].permits = -1;
    await_count(&devices[1].passes, 4);
    assert_false(job_wait(&task->job, 0));
    devices[0].permits = -1;
    assert_int_equal(outcome(task), ERROR_NONE);
}

static void the_next_batch_is_built_while_one_runs(void **state) {
    (void)state;
    start_engine(1, 2);
    struct task *first = occupy();
    struct task *second = SUBMIT(.id = 2, .sequences = 1);
    await_count(&devices[0].passes, 2);
    assert_false(job_wait(&first->job, 0));
    devices[0].permits = -1;
    assert_int_equal(outcome(second), ERROR_NONE);
    assert_int_equal(outcome(first), ERROR_NONE);
}

static void a_slow_advance_holds_up_no_other_thread(void **state) {
    (void)state;
    start_engine(2, 1);
    struct task *slow = SUBMIT(.id = 1, .sequences = 1, .extra_rounds = 1);
    slow->blocks_in_advance = true;
    devices[0].permits = devices[1].permits = -1;
    await_count(&slow->advances, 1);
    assert_int_equal(engine_load(engine).jobs, 1);
    assert_int_equal(outcome(SUBMIT(.id = 2, .sequences = 1)), ERROR_NONE);
    slow->blocks_in_advance = false;
    assert_int_equal(outcome(slow), ERROR_NONE);
    assert_int_equal(slow->advances, 2);
}

static void *cancel_task(void *context) {
    engine_cancel(engine, &((struct task *)context)->job);
    return NULL;
}

// The owner frees a job once it has ended, so the end must not be announced while `advance` runs.
static void a_job_that_is_cancelled_in_advance_ends_after_it(void **state) {
    (void)state;
    start_engine(1, 1);
    struct task *slow = SUBMIT(.id = 1, .sequences = 1, .extra_rounds = 1);
    slow->blocks_in_advance = true;
    devices[0].permits = -1;
    await_count(&slow->advances, 1);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, cancel_task, slow), 0);
    for (const double until = clock_now() + 60; engine_load(engine).jobs > 0; usleep(100)) {
        assert_true(clock_now() < until);
    }
    assert_false(job_wait(&slow->job, clock_now() + 0.01));
    slow->blocks_in_advance = false;
    pthread_join(thread, NULL);
    assert_int_equal(outcome(slow), ERROR_CANCELLED);
    assert_int_equal(engine_load(engine).waiting_tokens, 0);
    assert_int_equal(devices[0].passes, 1);
}

// Returns a task that ended wrongly, or NULL.
static void *submit_and_cancel(void *context) {
    unsigned seed = *(unsigned *)context;
    for (size_t i = 0; i < 400; i++) {
        const int chance = rand_r(&seed);
        struct task *task =
            SUBMIT(.id = 1 + chance % 100000, .sequences = 1 + (size_t)chance % 19, .model = (size_t)chance % 2,
                   .extra_rounds = (size_t)chance % 3, .deadline = chance % 5 ? 0 : 2e-4);
        if (chance % 7 == 0) {
            usleep((useconds_t)chance % 50);
            engine_cancel(engine, &task->job);
        }
        job_wait(&task->job, INFINITY);
        if (task->job.error.kind == ERROR_INTERNAL ||
            (chance % 5 && chance % 7 && task->job.error.kind != ERROR_NONE)) {
            return task;
        }
    }
    return NULL;
}

static void every_job_ends_once_among_cancellations_and_deadlines(void **state) {
    (void)state;
    start_engine(2, 2);
    devices[0].permits = devices[1].permits = -1;
    unsigned seeds[] = {1, 2, 3, 4, 5, 6};
    pthread_t threads[COUNT_OF(seeds)];
    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, submit_and_cancel, &seeds[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        void *wrong;
        pthread_join(threads[i], &wrong);
        assert_null(wrong);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(waiting_jobs_share_a_batch_in_the_order_of_arrival, stop_engine),
        cmocka_unit_test_teardown(a_batch_holds_one_model, stop_engine),
        cmocka_unit_test_teardown(rounds_follow_one_another, stop_engine),
        cmocka_unit_test_teardown(a_deadline_ends_a_job_while_its_device_is_busy, stop_engine),
        cmocka_unit_test_teardown(cancelled_work_is_dropped, stop_engine),
        cmocka_unit_test_teardown(a_wait_past_half_of_the_spare_time_is_refused, stop_engine),
        cmocka_unit_test_teardown(a_best_effort_job_keeps_nobody_out, stop_engine),
        cmocka_unit_test_teardown(a_best_effort_job_ends_once_it_has_proved_hopeless, stop_engine),
        cmocka_unit_test_teardown(a_best_effort_job_that_was_misjudged_is_answered, stop_engine),
        cmocka_unit_test_teardown(a_job_that_was_never_scheduled_is_told_of_overload, stop_engine),
        cmocka_unit_test_teardown(waiting_tokens_are_bounded_and_passes_are_counted, stop_engine),
        cmocka_unit_test_teardown(the_queue_is_bounded, stop_engine),
        cmocka_unit_test_teardown(a_nan_fails_its_own_job, stop_engine),
        cmocka_unit_test_teardown(a_fault_fails_its_pass_and_a_lost_device_fails_all, stop_engine),
        cmocka_unit_test_teardown(two_devices_share_one_job, stop_engine),
        cmocka_unit_test_teardown(the_next_batch_is_built_while_one_runs, stop_engine),
        cmocka_unit_test_teardown(a_slow_advance_holds_up_no_other_thread, stop_engine),
        cmocka_unit_test_teardown(a_job_that_is_cancelled_in_advance_ends_after_it, stop_engine),
        cmocka_unit_test_teardown(every_job_ends_once_among_cancellations_and_deadlines, stop_engine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
