// Lets slow work on one thread be stopped from outside, however deep in the layers it runs. The work's owner begins an
// interrupt, and each slow loop below it calls interrupt_check. An interrupt belongs to the thread that began it.
#pragma once

#include "base/error.h"

struct interrupt {
    bool (*should_stop)(void *context); // or NULL; asked about every 20 ms
    void *context;
    double deadline; // a time of clock_now()
};

void interrupt_begin(struct interrupt interrupt);
void interrupt_end(void);

// Fails with ERROR_CANCELLED or ERROR_DEADLINE once the work should stop. Passes on a thread with no interrupt.
bool interrupt_check(struct error *error);
