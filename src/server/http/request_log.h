// One line for each request, on standard output.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "server/http/options.h"
#include "server/http/reply.h"

struct request_log {
    enum log_format format;
    pthread_mutex_t lock;
    bool is_stalled; // the last line found no room
    _Atomic(uint64_t) dropped_lines;
};

// Drops the line, and counts that, if whoever reads the log has stopped reading: requests must not wait for it.
void request_log_write(struct request_log *log, const struct record *record);
