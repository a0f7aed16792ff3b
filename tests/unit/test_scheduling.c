// Tests the scheduler's policy under overload and beside heavy clients, in simulated time. The real engine drives a
// mock device, whose passes advance a mock clock, and the clients act at each of its ticks. So minutes of load take a
// moment, and the results do not depend on the machine.
#include "unit.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "engine/engine.h"
#include "mock_net.h"

enum { MAX_PARTS = 64, MAX_TOKENS = 16000, SHORT_TOKENS = 50, MAX_CLIENTS = 512 };

static const double deadline_seconds = 60;
static const double retry_seconds = 1;
static const double sdk_timeout = 10;

static _Atomic double now;

double clock_now(void) {
    return now;
}

void clock_condition_init(pthread_cond_t *condition) {
    pthread_cond_init(condition, NULL);
}

// No wait times out by itself, so the engine ends no job at its deadline. The clients hang up instead.
bool clock_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, double time) {
    return time > now && pthread_cond_wait(condition, mutex) == 0;
}

struct habits {
    size_t states;     // in one call. Default: 1
    double timeout;    // which the client tells the server. Default: it waits until the deadline
    double pause;      // between an answer and the next call
    double start_time; // counted from the start of the simulation
    uint32_t tokens;   // of each state
    bool asks_once;
};

struct tally {
    size_t answers;
    size_t refusals;
    size_t hang_ups;
    double slowest;
    double work; // the tokens of the answers
};

struct client {
    struct habits habits;
    struct tally *tally;
    struct job *jobs;
    struct segment segment;
    bool is_waiting;
    double time; // of the last call while waiting, and otherwise of the next
};

struct machine {
    bool is_decoder;
    bool is_gpu;
};

static struct machine machine;
static double token_seconds;
static double fixed_seconds;
static struct backend device;
static struct engine *engine;
static struct client clients[MAX_CLIENTS];
static size_t client_count;
static double start_time;
static double end_time;
static atomic_size_t open_jobs;
static uint32_t largest_batch;
static pthread_mutex_t world = PTHREAD_MUTEX_INITIALIZER; // held by whichever thread advances the clock

static bool end_plan(void *context, struct plan *plan, const float *readouts, struct error *error) {
    (void)context, (void)readouts, (void)error;
    *plan = (struct plan){0};
    return true;
}

static void count_end(void *context) {
    (void)context;
    open_jobs--;
}

static void call(struct client *client) {
    const struct habits *habits = &client->habits;
    for (size_t i = 0; i < habits->states; i++) {
        struct job *job = &client->jobs[i];
        job_init(job);
        job->plan = (struct plan){&client->segment, 1};
        job->deadline = now + deadline_seconds;
        job->hang_up_time = habits->timeout > 0 ? now + habits->timeout : 0;
        job->next_part = i + 1 < habits->states ? job + 1 : NULL;
        job->advance = end_plan;
        job->on_end = count_end;
    }
    open_jobs += habits->states;
    client->is_waiting = true;
    client->time = now;
    engine_submit(engine, client->jobs);
}

static void hang_up(struct client *client) {
    for (size_t i = client->habits.states; client->is_waiting && i-- > 0;) {
        engine_cancel(engine, &client->jobs[i]);
        job_destroy(&client->jobs[i]);
    }
    client->is_waiting = false;
}

static void look_for_answer(struct client *client) {
    const struct habits *habits = &client->habits;
    struct job *last = &client->jobs[habits->states - 1];
    const bool has_ended = job_wait(last, 0);
    if (!has_ended && now < client->time + (habits->timeout > 0 ? habits->timeout : deadline_seconds)) {
        return;
    }
    struct tally *tally = client->tally;
    const bool is_answered = has_ended && last->error.kind == ERROR_NONE;
    tally->answers += is_answered;
    tally->refusals += has_ended && !is_answered;
    tally->hang_ups += !has_ended;
    tally->work += is_answered ? (double)(habits->tokens * habits->states) : 0;
    tally->slowest = fmax(tally->slowest, is_answered ? last->end_time - client->time : 0);
    hang_up(client);
    client->time = habits->asks_once ? INFINITY : now + (is_answered ? habits->pause : retry_seconds);
}

// While the device is idle, only one client calls, so that no other races with the worker's first batch.
static void tick(double seconds, bool is_idle) {
    now = now + seconds;
    for (struct client *client = clients; now < end_time && client < clients + client_count; client++) {
        if (client->is_waiting) {
            look_for_answer(client);
        } else if (now >= client->time) {
            call(client);
            if (is_idle) {
                return;
            }
        }
    }
}

static size_t open_passes;
static size_t logit_count;

static bool start(struct backend *backend, const struct pass *pass, struct error *error) {
    (void)backend, (void)error;
    if (open_passes++ == 0) {
        pthread_mutex_lock(&world);
    }
    largest_batch = (uint32_t)max_size(largest_batch, pass->batch->size.tokens);
    const double tick_seconds = 10 * token_seconds;
    for (double left = fixed_seconds + token_seconds * pass->batch->size.tokens; left > 0 && !pass_abandoned(pass);) {
        if (pass->should_yield && pass->should_yield(pass->context)) {
            pass->yield(pass->context);
        }
        tick(fmin(left, tick_seconds), false);
        left -= tick_seconds;
    }
    logit_count = pass->batch->size.picks;
    if (--open_passes == 0) {
        pthread_mutex_unlock(&world);
    }
    return true;
}

static bool finish(struct backend *backend, float *logits, struct error *error) {
    (void)backend, (void)error;
    memset(logits, 0, logit_count * sizeof *logits);
    return true;
}

// The CPU takes 1 ms for a token and can pause a pass. The GPU has the speed of a large decoder, and cannot pause.
static void start_machine(struct machine wanted) {
    static const struct backend_ops ops = {.start = start, .finish = finish};
    static struct net net;
    static struct net *const nets[] = {&net};
    machine = wanted;
    token_seconds = machine.is_gpu ? 13e-6 : 1e-3;
    fixed_seconds = machine.is_gpu ? 3e-3 : 6e-3;
    device = (struct backend){.ops = &ops, .capacity = BATCH_CAPACITY, .pipeline_depth = 1};
    device.full_pass_tokens = machine.is_gpu ? 4224 : 0;
    device.nested_capacity =
        machine.is_gpu ? (struct batch_size){0} : (struct batch_size){.tokens = 9216, .reads = 4096};
    net = (struct net){.is_decoder = machine.is_decoder,
                       .max_length = MAX_TOKENS,
                       .pools = kv_cache_working_pools(MAX_TOKENS, true, device.capacity)};
    struct error error;
    engine = engine_start(&(struct engine_device){&device, nets}, 1, 1, &error);
    assert_non_null(engine);
    start_time = now;
}

static void add_clients(struct tally *tally, size_t count, struct habits habits) {
    static const struct pick pick;
    static int32_t ids[MAX_TOKENS + MAX_CLIENTS];
    static uint32_t reads[MAX_CLIENTS];
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        ids[i] = (int32_t)i + 1;
    }
    habits.states = max_size(habits.states, 1);
    for (size_t i = 0; i < count; i++, client_count++) {
        reads[client_count] = habits.tokens - 1;
        clients[client_count] = (struct client){.habits = habits,
                                                .tally = tally,
                                                .jobs = calloc(habits.states, sizeof(struct job)),
                                                .segment = {.ids = ids + client_count,
                                                            .length = habits.tokens,
                                                            .causal = machine.is_decoder,
                                                            .reads = &reads[client_count],
                                                            .read_count = 1,
                                                            .picks = &pick,
                                                            .pick_count = 1},
                                                .time = start_time + habits.start_time + (double)i / (double)count};
    }
}

#define START(...) start_machine((struct machine){__VA_ARGS__})
#define CLIENTS(tally, count, ...) add_clients(tally, count, (struct habits){__VA_ARGS__})

// Runs the clients, and then stops the engine. This thread advances the clock only while the engine has no job.
static void run(double seconds) {
    pthread_mutex_lock(&world);
    end_time = start_time + seconds;
    largest_batch = 0;
    while (now < end_time) {
        if (open_jobs == 0) {
            tick(10 * token_seconds, true);
        } else {
            pthread_mutex_unlock(&world);
            usleep(200);
            pthread_mutex_lock(&world);
        }
    }
    for (; client_count > 0; client_count--) {
        hang_up(&clients[client_count - 1]);
        free(clients[client_count - 1].jobs);
    }
    pthread_mutex_unlock(&world);
    engine_stop(engine);
}

static double idle_seconds(uint32_t tokens) {
    return fixed_seconds + token_seconds * tokens;
}

#define assert_at_most(value, limit)                                                                                   \
    if (!((value) <= (limit))) {                                                                                       \
        fail_msg("%s is %g, which is over %g", #value, (double)(value), (double)(limit));                              \
    }

static void overload_leaves_no_work_half_done(void **state) {
    (void)state;
    static const struct habits kinds[] = {{.tokens = 100},  {.tokens = 900},  {.tokens = 3000},
                                          {.tokens = 6000}, {.tokens = 9000}, {.tokens = 100, .states = 20}};
    for (size_t i = 0; i < 2 * COUNT_OF(kinds); i++) {
        struct habits habits = kinds[i / 2];
        habits.timeout = sdk_timeout;
        if (i % 2 == 0 && habits.tokens > SEGMENT_MAX_TOKENS) {
            continue;
        }
        struct tally tally = {0};
        START(.is_decoder = i % 2);
        add_clients(&tally, 150, habits);
        run(100);
        if (tally.hang_ups > 0 || tally.refusals == 0 || tally.work * token_seconds < 90) {
            fail_msg("case %zu: %zu hang-ups, %zu refusals, %g s of answers", i, tally.hang_ups, tally.refusals,
                     tally.work * token_seconds);
        }
    }
}

static void overload_of_mixed_sizes_answers_every_size(void **state) {
    (void)state;
    for (int is_decoder = 0; is_decoder < 2; is_decoder++) {
        struct tally tallies[3] = {0};
        START(.is_decoder = is_decoder);
        CLIENTS(&tallies[0], 200, .tokens = 100, .timeout = sdk_timeout);
        CLIENTS(&tallies[1], 50, .tokens = 600, .timeout = sdk_timeout);
        CLIENTS(&tallies[2], 20, .tokens = 2000, .timeout = sdk_timeout);
        run(100);
        for (size_t i = 0; i < COUNT_OF(tallies); i++) {
            assert_int_equal(tallies[i].hang_ups, 0);
            assert_at_most(15, tallies[i].work * token_seconds);
        }
        assert_at_most(90, (tallies[0].work + tallies[1].work + tallies[2].work) * token_seconds);
    }
}

static void clients_that_wait_get_the_whole_queue(void **state) {
    (void)state;
    struct tally tally = {0};
    START(0);
    CLIENTS(&tally, 28, .tokens = 1000);
    run(100);
    assert_int_equal(tally.refusals + tally.hang_ups, 0);
}

static void a_call_that_outlasts_the_usual_timeout_is_not_refused_for_it(void **state) {
    (void)state;
    struct tally tally = {0};
    START(0);
    CLIENTS(&tally, 2, .tokens = 200, .states = MAX_PARTS, .timeout = sdk_timeout);
    run(9);
    assert_int_equal(tally.refusals, 0);
}

static void calls_of_one_size_finish_one_after_another(void **state) {
    (void)state;
    for (int is_decoder = 0; is_decoder < 2; is_decoder++) {
        struct tally tallies[3] = {0};
        START(.is_decoder = is_decoder);
        for (size_t i = 0; i < COUNT_OF(tallies); i++) {
            CLIENTS(&tallies[i], 1, .tokens = 2000, .states = 4, .asks_once = true);
        }
        run(30);
        for (size_t i = 0; i < COUNT_OF(tallies); i++) {
            assert_int_equal(tallies[i].answers, 1);
            assert_at_most(tallies[i].slowest, 8.0 * (double)(i + 1) + 1.1);
        }
    }
}

static void a_short_call_interrupts_each_kind_of_heavy_one(void **state) {
    (void)state;
    static const struct habits kinds[] = {{.tokens = 200, .states = MAX_PARTS},
                                          {.tokens = 700, .states = MAX_PARTS},
                                          {.tokens = SEGMENT_MAX_TOKENS},
                                          {.tokens = SEGMENT_MAX_TOKENS, .timeout = 10}};
    for (size_t i = 0; i < 2 * COUNT_OF(kinds); i++) {
        struct tally heavy = {0};
        struct tally brief = {0};
        START(.is_decoder = i % 2);
        add_clients(&heavy, 1, kinds[i / 2]);
        CLIENTS(&brief, 1, .tokens = SHORT_TOKENS, .timeout = sdk_timeout, .pause = 0.5);
        run(60);
        assert_int_equal(brief.refusals + brief.hang_ups + heavy.refusals + heavy.hang_ups, 0);
        assert_at_most(brief.slowest, 1.5 * idle_seconds(SHORT_TOKENS));
        const struct habits *kind = &kinds[i / 2];
        const double heavy_seconds = token_seconds * kind->tokens * (double)max_size(kind->states, 1);
        assert_at_most(heavy.slowest, 1.2 * heavy_seconds);
        assert_true(heavy.answers > 0);
    }
}

static void a_short_call_interrupts_a_call_that_interrupts_another(void **state) {
    (void)state;
    struct tally tallies[3] = {0};
    START(0);
    CLIENTS(&tallies[0], 1, .tokens = 8000);
    CLIENTS(&tallies[1], 1, .tokens = 1000);
    CLIENTS(&tallies[2], 1, .tokens = SHORT_TOKENS);
    run(100);
    assert_at_most(tallies[2].slowest, 3 * idle_seconds(SHORT_TOKENS));
    assert_at_most(tallies[1].slowest, 5 * idle_seconds(1000));
    assert_at_most(3, tallies[0].answers);
}

static void short_calls_leave_a_long_one_half_of_the_device(void **state) {
    (void)state;
    for (int is_decoder = 0; is_decoder < 2; is_decoder++) {
        struct tally brief = {0};
        struct tally lengthy = {0};
        START(.is_decoder = is_decoder);
        CLIENTS(&brief, 300, .tokens = SHORT_TOKENS, .timeout = sdk_timeout);
        CLIENTS(&lengthy, 1, .tokens = 8000, .start_time = 10, .asks_once = true);
        run(30);
        assert_int_equal(lengthy.answers, 1);
        assert_at_most(lengthy.slowest, 2.2 * idle_seconds(8000));
        assert_int_equal(brief.hang_ups, 0);
    }
}

// The long call needs three quarters of its deadline, so half of the device would not do.
static void a_flood_does_not_make_an_admitted_call_late(void **state) {
    (void)state;
    struct tally lengthy = {0};
    struct tally brief = {0};
    START(0);
    CLIENTS(&lengthy, 1, .tokens = 700, .states = MAX_PARTS, .asks_once = true);
    CLIENTS(&brief, 200, .tokens = SHORT_TOKENS, .timeout = sdk_timeout, .start_time = 1);
    run(70);
    assert_int_equal(lengthy.answers, 1);
    assert_int_equal(brief.hang_ups, 0);
}

static void a_call_that_needs_nearly_its_whole_deadline_keeps_nobody_out(void **state) {
    (void)state;
    for (size_t states = 58; states <= MAX_PARTS; states++) { // from 47 s to 52 s
        struct tally lengthy = {0};
        struct tally brief = {0};
        START(0);
        CLIENTS(&lengthy, 1, .tokens = 808, .states = states, .asks_once = true);
        CLIENTS(&brief, 1, .tokens = SHORT_TOKENS, .start_time = 1, .pause = 1);
        run(61);
        assert_int_equal(lengthy.answers, 1);
        assert_int_equal(brief.refusals + brief.hang_ups, 0);
        assert_at_most(brief.slowest, 1.5 * idle_seconds(SHORT_TOKENS));
    }
}

static bool has_time_for_image(uint32_t side, double timeout) {
    const struct image image = {.target_width = side * TOKEN_SIDE, .target_height = side * TOKEN_SIDE};
    struct job job = {.deadline = now + deadline_seconds, .hang_up_time = timeout > 0 ? now + timeout : 0};
    const bool has_time = engine_has_time_for_images(engine, &job, &image, 1);
    assert_int_equal(job.error.kind, has_time ? ERROR_NONE : ERROR_OVERLOADED);
    return has_time;
}

// The mock takes as long to encode an image as to prefill it, so 32 x 32 tokens are as much work as each queued call.
static void images_are_refused_before_they_are_decoded(void **state) {
    (void)state;
    struct tally tally = {0};
    START(.is_decoder = true);
    assert_true(has_time_for_image(32, sdk_timeout));
    CLIENTS(&tally, 4, .tokens = 2048);
    pthread_mutex_lock(&world);
    for (size_t i = 0; i < client_count; i++) {
        call(&clients[i]);
    }
    const bool results[] = {has_time_for_image(32, sdk_timeout), has_time_for_image(32, 0),
                            has_time_for_image(4, sdk_timeout)};
    pthread_mutex_unlock(&world);
    run(0);
    assert_true(!results[0] && results[1] && results[2]);
}

static void a_gpu_slices_long_prompts_only_beside_short_calls(void **state) {
    (void)state;
    struct tally alone = {0};
    START(.is_decoder = true, .is_gpu = true);
    CLIENTS(&alone, 1, .tokens = MAX_TOKENS);
    run(2);
    assert_int_equal(largest_batch, 4224);

    struct tally lengthy = {0};
    struct tally first = {0};
    struct tally later = {0};
    START(.is_decoder = true, .is_gpu = true);
    CLIENTS(&lengthy, 1, .tokens = MAX_TOKENS);
    CLIENTS(&first, 1, .tokens = 139, .start_time = 0.01, .asks_once = true);
    CLIENTS(&later, 1, .tokens = 139, .start_time = 0.1, .pause = 0.037);
    run(2);
    assert_at_most(first.slowest, idle_seconds(4224) + idle_seconds(139));
    assert_at_most(later.slowest, idle_seconds(1024) + idle_seconds(139) + 1e-4);
    assert_at_most(30, later.answers);
}

int main(void) {
    now = 1000;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(overload_leaves_no_work_half_done),
        cmocka_unit_test(overload_of_mixed_sizes_answers_every_size),
        cmocka_unit_test(clients_that_wait_get_the_whole_queue),
        cmocka_unit_test(a_call_that_outlasts_the_usual_timeout_is_not_refused_for_it),
        cmocka_unit_test(calls_of_one_size_finish_one_after_another),
        cmocka_unit_test(a_short_call_interrupts_each_kind_of_heavy_one),
        cmocka_unit_test(a_short_call_interrupts_a_call_that_interrupts_another),
        cmocka_unit_test(short_calls_leave_a_long_one_half_of_the_device),
        cmocka_unit_test(a_flood_does_not_make_an_admitted_call_late),
        cmocka_unit_test(a_call_that_needs_nearly_its_whole_deadline_keeps_nobody_out),
        cmocka_unit_test(images_are_refused_before_they_are_decoded),
        cmocka_unit_test(a_gpu_slices_long_prompts_only_beside_short_calls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
