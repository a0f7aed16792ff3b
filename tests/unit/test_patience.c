// Tests the HTTP server's guess at how long a client waits.
#include "unit.h"

#include <math.h>

#include "base/numbers.h"
#include "server/http/patience.h"

enum { CLIENT = 7 };

static struct patience patience;

static int forget(void **state) {
    (void)state;
    patience = (struct patience){.lock = PTHREAD_MUTEX_INITIALIZER};
    return 0;
}

static long guess_ms(uint64_t client, bool is_sdk, double now) {
    return lround(1000 * patience_guess(&patience, client, is_sdk, now));
}

static void time_out_three_times(double wait_seconds) {
    for (int i = 98; i <= 100; i++) {
        patience_note_hang_up(&patience, CLIENT, wait_seconds, i);
    }
}

static void the_header_is_a_positive_number(void **state) {
    (void)state;
    double seconds;
    assert_true(patience_parse(&seconds, STR("120")) && seconds == 120);
    assert_true(patience_parse(&seconds, STR("0.25")) && seconds == 0.25);
    static const char *const bad[] = {"",   ".",     "0",    "-1",  "1e3",
                                      "5s", "1.2.3", "5, 5", "nan", "1000000000000000000000000"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_false(patience_parse(&seconds, str_of(bad[i])));
    }
}

static void a_timeout_is_learned_for_its_client_alone(void **state) {
    (void)state;
    assert_int_equal(guess_ms(CLIENT, false, 90), 0);
    assert_int_equal(guess_ms(CLIENT, true, 90), 10000);
    time_out_three_times(3);
    assert_int_equal(guess_ms(CLIENT, false, 100), 3000);
    assert_int_equal(guess_ms(CLIENT, true, 100), 3000);
    assert_int_equal(guess_ms(CLIENT + PATIENCE_SLOTS, false, 100), 0);
    assert_int_not_equal(patience_client("10.0.0.1", STR("a")), patience_client("10.0.0.1", STR("b")));
    assert_int_not_equal(patience_client("10.0.0.1", STR("a")), patience_client("10.0.0.2", STR("a")));
}

static void a_killed_client_and_an_impatient_person_teach_nothing(void **state) {
    (void)state;
    for (int i = 0; i < 50; i++) {
        patience_note_hang_up(&patience, CLIENT, 3, 100 + 0.001 * i);
    }
    for (int i = 0; i < 50; i++) {
        patience_note_hang_up(&patience, CLIENT, 4 + i % 3, 110 + 10 * i);
    }
    time_out_three_times(0.1);
    assert_int_equal(guess_ms(CLIENT, false, 700), 0);
}

static void a_timeout_fades_and_can_be_disproved(void **state) {
    (void)state;
    time_out_three_times(3);
    assert_int_equal(guess_ms(CLIENT, false, 220), 6000);
    assert_int_equal(guess_ms(CLIENT, true, 1e9), 10000);
    assert_int_equal(guess_ms(CLIENT, false, 1e9), 0);
    patience_note_answer(&patience, CLIENT, 2.9);
    assert_int_equal(guess_ms(CLIENT, false, 100), 3000);
    patience_note_answer(&patience, CLIENT, 4);
    assert_int_equal(guess_ms(CLIENT, false, 100), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_header_is_a_positive_number),
        cmocka_unit_test_setup(a_timeout_is_learned_for_its_client_alone, forget),
        cmocka_unit_test_setup(a_killed_client_and_an_impatient_person_teach_nothing, forget),
        cmocka_unit_test_setup(a_timeout_fades_and_can_be_disproved, forget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
