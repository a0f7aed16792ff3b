// Monotonic time, in seconds.
#pragma once

#include <pthread.h>
#include <stdbool.h>

double clock_now(void);

// Initializes a condition variable whose timed waits follow clock_now().
void clock_condition_init(pthread_cond_t *condition);

// Waits for a signal or until `time`, which may be INFINITY. Returns false once the time has passed.
bool clock_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, double time);
