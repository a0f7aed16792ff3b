// The self-test's driver, and the comparisons that its three suites share. For each case it opens the reference
// backend beside the one under test, runs the case, and reports the result. A failed case does not stop the others.
#include "backends/selftest/selftest.h"

#include <math.h>

#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "backends/selftest/internal.h"
#include "base/numbers.h"

// A backend frees nothing until it is closed, and poisons all its memory before each run, so it is reopened often.
enum { CASES_PER_OPENING = 6 };

void fill_floats(float *out, float value, size_t count) {
    for (size_t i = 0; i < count; i++) {
        out[i] = value;
    }
}

bool are_guards(const float *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (values[i] != GUARD_VALUE) {
            return false;
        }
    }
    return true;
}

bool is_all_nan(const float *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!isnan(values[i])) {
            return false;
        }
    }
    return true;
}

void note_fault(struct selftest_result *result, bool happened, const char *fault) {
    if (happened && !result->fault) {
        result->fault = fault;
    }
}

// Returns a row's relative L2 error. Samples are scaled so that values are near 1, so a far smaller row comes from
// cancellation, and its error is measured against a floor instead of its own norm.
static double row_error(const float *actual, const float *expected, size_t width) {
    double difference = 0;
    double size = 0;
    for (size_t i = 0; i < width; i++) {
        difference += ((double)actual[i] - expected[i]) * ((double)actual[i] - expected[i]);
        size += (double)expected[i] * expected[i];
    }
    return isnan(difference) ? INFINITY : sqrt(difference / fmax(size, (double)width / 16));
}

void note_errors(struct selftest_result *result, const float *actual, const float *expected, size_t rows,
                 size_t width) {
    for (size_t row = 0; row < rows; row++) {
        result->error = fmax(result->error, row_error(actual + row * width, expected + row * width, width));
    }
    note_fault(result, result->error > result->tolerance, "it differs from the reference backend");
}

// Cases are numbered through the three suites in turn: single operations, then mixers, then the vision encoder.
static bool run_case(struct selftest_result *result, size_t index, struct backend *backend,
                     const struct backend_options *options, struct error *error) {
    struct backend *reference = reference_backend_open(options, error);
    if (!reference) {
        return false;
    }
    const size_t first_vision = op_case_count() + mixer_case_count();
    const enum precision precision = options->precision;
    const bool ok = index < op_case_count() ? run_op_case(result, index, backend, reference, precision, error)
                    : index < first_vision
                        ? run_mixer_case(result, index - op_case_count(), backend, reference, precision, error)
                        : run_vision_case(result, index - first_vision, backend, reference, precision, error);
    if (!ok) {
        error_prefix(error, "checking \"%s\"", result->name);
    }
    reference->ops->close(reference);
    return ok;
}

static size_t end_of_opening(size_t first) {
    return first < op_case_count() ? min_size(first + CASES_PER_OPENING, op_case_count()) : first + 1;
}

bool backend_selftest(backend_open_function *open, struct backend_options options, enum selftest_scope scope,
                      struct selftest_reporter reporter, struct error *error) {
    options.capacity = SELFTEST_CAPACITY;
    struct selftest_result first_failed = {0};
    size_t failures = 0;
    const size_t count = op_case_count() + mixer_case_count() + vision_case_count();
    for (size_t first = 0; first < count; first = end_of_opening(first)) {
        const bool is_mixer = first >= op_case_count() && first < op_case_count() + mixer_case_count();
        if (is_mixer && scope == SELFTEST_WITHOUT_MIXERS) {
            continue;
        }
        struct backend *backend = open(&options, error);
        if (!backend) {
            return false;
        }
        for (size_t index = first; index < end_of_opening(first); index++) {
            struct selftest_result result;
            if (!run_case(&result, index, backend, &options, error)) {
                backend->ops->close(backend);
                return false;
            }
            if (result.fault && failures++ == 0) {
                first_failed = result;
            }
            if (reporter.report && !result.is_skipped) {
                reporter.report(reporter.context, &result);
            }
        }
        backend->ops->close(backend);
    }
    return failures == 0 || FAIL(error, ERROR_INTERNAL, "%zu of %zu kernel checks failed, first \"%s\": %s", failures,
                                 count, first_failed.name, first_failed.fault);
}

bool cpu_selftest(struct backend_options options, struct selftest_reporter reporter, struct error *error) {
    const enum selftest_scope scope = options.precision == PRECISION_F32 ? SELFTEST_ALL : SELFTEST_WITHOUT_MIXERS;
    return backend_selftest(cpu_backend_open, options, scope, reporter, error);
}
