// How slow work (a download, a load) tells its caller what it is doing. The library itself never prints.
#pragma once

#include <stdint.h>

// Either callback may be NULL.
struct reporter {
    void (*note)(void *context, const char *message);
    void (*progress)(void *context, const char *task, uint64_t done_bytes, uint64_t total_bytes);
    void *context;
};

void report_note(const struct reporter *reporter, const char *format, ...) __attribute__((format(printf, 2, 3)));

// A task ends with done_bytes == total_bytes.
void report_progress(const struct reporter *reporter, const char *task, uint64_t done_bytes, uint64_t total_bytes);
