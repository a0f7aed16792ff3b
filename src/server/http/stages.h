// The stages of a call, under the names that Server-Timing, the metrics and the log give them.
#pragma once

#include <inttypes.h>

#include "base/bytes.h"
#include "onepass.h"

enum { STAGE_COUNT = 5 };

static const char *const stage_names[STAGE_COUNT] = {"parse", "prepare", "queue", "device", "print"};

struct stages {
    double seconds[STAGE_COUNT];
};

static inline struct stages stages_of(const onepass_response *response) {
    return (struct stages){{response->parse_seconds, response->prepare_seconds, response->queue_seconds,
                            response->device_seconds, response->print_seconds}};
}

static inline void print_milliseconds(struct bytes *out, double seconds) {
    const uint64_t microseconds = (uint64_t)(seconds * 1e6);
    bytes_printf(out, "%" PRIu64 ".%03" PRIu64, microseconds / 1000, microseconds % 1000);
}
