// Runs the backend self-test on the CPU at each precision, for each instruction set named on the command line, or else
// for all that this CPU has. It needs only libc, so that it can be cross-compiled and run under an emulator.
#include <stdio.h>

#include "backends/cpu/cpu.h"
#include "backends/selftest/selftest.h"

enum { THREADS = 3 }; // an odd number, so that tasks are shared unevenly

static void note_case(void *context, const struct selftest_result *result) {
    struct selftest_result *closest = context;
    if (result->fault) {
        printf("  %s: %s (error %.1e, tolerance %.1e)\n", result->name, result->fault, result->error,
               result->tolerance);
    } else if (result->error * closest->tolerance > closest->error * result->tolerance) {
        *closest = *result;
    }
}

static bool check(const char *isa, enum precision precision) {
    const struct backend_options options = {.threads = THREADS, .precision = precision, .isa = isa};
    struct selftest_result closest = {.name = "none", .tolerance = 1};
    struct error error;
    const struct selftest_reporter reporter = {note_case, &closest};
    const bool passed = cpu_selftest(options, reporter, &error);
    printf("%s %s: ", isa, cpu_precision_name(precision));
    if (passed) {
        printf("passed; closest to its tolerance was \"%s\", %.1e of %.1e\n", closest.name, closest.error,
               closest.tolerance);
    } else {
        printf("FAILED: %s\n", error.message);
    }
    return passed;
}

int main(int argc, char **argv) {
    const struct cpu_report cpu = cpu_describe();
    printf("features: %s\n", cpu.features);
    bool passed = true;
    for (size_t i = 0; i < (argc > 1 ? (size_t)argc - 1 : cpu.isa_count); i++) {
        const char *isa = argc > 1 ? argv[i + 1] : cpu.isas[i];
        passed &= check(isa, PRECISION_DEFAULT);
        if (strcmp(isa, "amx") != 0) { // AMX has kernels of its own only for int16
            passed &= check(isa, PRECISION_F32);
            passed &= check(isa, PRECISION_INT8);
        }
    }
    return passed ? 0 : 1;
}
