// What the self-test's driver (selftest.c) and its three suites (ops.c, mixers.c and vision.c) call in one another.
#pragma once

#include "backends/backend.h"
#include "base/arena.h"

struct selftest_result;

enum { CHECK_MAX_SEGMENTS = 200 };

// Every backend is opened with this capacity, which holds the largest batch of any case and the guard rows after it.
#define SELFTEST_CAPACITY                                                                                              \
    ((struct batch_size){.tokens = 2203,                                                                               \
                         .segments = CHECK_MAX_SEGMENTS,                                                               \
                         .reads = 851,                                                                                 \
                         .picks = 4255,                                                                                \
                         .ranges = 851,                                                                                \
                         .image_tokens = 96,                                                                           \
                         .chunks = 48,                                                                                 \
                         .trees = 24,                                                                                  \
                         .blocks = 256})

// Runs one case of a suite. A wrong result goes into `result`; false means that the case could not be run at all.
typedef bool case_function(struct selftest_result *result, size_t index, struct backend *backend,
                           struct backend *reference, enum precision precision, struct error *error);
case_function run_op_case, run_mixer_case, run_vision_case;
size_t op_case_count(void);
size_t mixer_case_count(void);
size_t vision_case_count(void);

// Guard rows follow the batch's rows in an output buffer, and no operation may change them.
enum { GUARD_ROWS = 67 };
#define GUARD_VALUE 1232.0F // exact in FP16 and in BF16

void fill_floats(float *out, float value, size_t count);
bool are_guards(const float *values, size_t count);
bool is_all_nan(const float *values, size_t count);

// Records `fault` if it `happened`, unless the result already has a fault.
void note_fault(struct selftest_result *result, bool happened, const char *fault);
// Compares two [rows, width] matrices, records the worst row's error, and records a fault if that is over tolerance.
void note_errors(struct selftest_result *result, const float *actual, const float *expected, size_t rows, size_t width);
