// The backend self-test, which `onepass doctor` and the tests run. It compares every operation of any backend with the
// reference backend, on seeded data, using only backend.h. Each case fills the backend's memory with NaN, runs a batch,
// and passes if:
//   - every row is within the case's tolerance of the reference, and the rows past the batch are untouched;
//   - a segment gives the same bits alone, and in reverse order between segments of NaN;
//   - those segments of NaN come out as NaN.
// A mixer's case passes if whole prompts are within the tolerance, and every schedule in schedules.c gives their bits.
#pragma once

#include "backends/backend.h"

struct selftest_result {
    const char *name;
    const char *fault; // what went wrong, or NULL if the case passed
    double error;      // the worst row's relative L2 error against the reference
    double tolerance;
    bool is_skipped; // the backend or the precision rules the case out, so it is not reported
};

struct selftest_reporter {
    void (*report)(void *context, const struct selftest_result *result); // called after each case; may be NULL
    void *context;
};

// The mixers' cases are slow, and use no GEMM.
enum selftest_scope { SELFTEST_ALL, SELFTEST_WITHOUT_MIXERS };

// Runs the cases, and fails if any does, naming the first. The options' capacity is ignored.
bool backend_selftest(backend_open_function *open, struct backend_options options, enum selftest_scope scope,
                      struct selftest_reporter reporter, struct error *error);

// Tests the CPU backend. Its mixers are FP32 at every precision, so they run only at PRECISION_F32.
bool cpu_selftest(struct backend_options options, struct selftest_reporter reporter, struct error *error);
