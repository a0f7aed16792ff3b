#include "base/interrupt.h"

#include "base/clock.h"

static const double check_seconds = 0.02;

static _Thread_local struct {
    struct interrupt interrupt;
    double next_time; // 0 while there is no interrupt
} current;

void interrupt_begin(struct interrupt interrupt) {
    current.interrupt = interrupt;
    current.next_time = clock_now() + check_seconds;
}

void interrupt_end(void) {
    current.next_time = 0;
}

bool interrupt_check(struct error *error) {
    const struct interrupt *interrupt = &current.interrupt;
    const double now = current.next_time > 0 ? clock_now() : 0;
    if (now <= current.next_time) {
        return true;
    }
    if (now > interrupt->deadline) {
        return FAIL(error, ERROR_DEADLINE, "The deadline passed while the request was being prepared");
    }
    if (interrupt->should_stop && interrupt->should_stop(interrupt->context)) {
        return FAIL(error, ERROR_CANCELLED, "The request was cancelled while it was being prepared");
    }
    current.next_time = now + check_seconds;
    return true;
}
