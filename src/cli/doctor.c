// onepass doctor: lists this machine's devices, and runs the kernels' self-test on each.
#include <stdio.h>

#include "backends/cpu/cpu.h"
#include "backends/cuda_module.h"
#include "backends/selftest/selftest.h"
#include "cli/cli.h"
#include "cli/commit.h"

struct test_run {
    bool verbose;
    size_t cases;
};

static void note_case(void *context, const struct selftest_result *result) {
    struct test_run *test_run = context;
    test_run->cases++;
    if (result->fault || test_run->verbose) {
        printf("          %-30s error %.1e of %.1e  %s\n", result->name, result->error, result->tolerance,
               result->fault ? result->fault : "ok");
    }
}

// Runs the self-test on a GPU of the CUDA module, or on the CPU if `cuda` is NULL, and prints the outcome.
static bool check(const struct cuda_module *cuda, struct backend_options options, bool verbose) {
    struct error error;
    options.capacity = BATCH_CAPACITY;
    struct backend *backend = cuda ? cuda->open(&options, &error) : cpu_backend_open(&options, &error);
    if (!backend) {
        printf("Kernels   FAILED: %s\n", error.message);
        return false;
    }
    char description[sizeof backend->description];
    memcpy(description, backend->description, sizeof description);
    backend->ops->close(backend);

    struct test_run test_run = {.verbose = verbose};
    const struct selftest_reporter reporter = {note_case, &test_run};
    const bool passed = cuda ? backend_selftest(cuda->open, options, SELFTEST_ALL, reporter, &error)
                             : cpu_selftest(options, reporter, &error);
    if (passed) {
        printf("Kernels   %s: all %zu checks passed\n", description, test_run.cases);
    } else {
        printf("Kernels   %s: FAILED: %s\n", description, error.message);
    }
    fflush(stdout);
    return passed;
}

static bool check_cpu(bool verbose) {
    const struct cpu_report cpu = cpu_describe();
    printf("CPU       %u threads; features: %s; kernels:", cpu.threads, cpu.features[0] ? cpu.features : "none");
    for (size_t i = 0; i < cpu.isa_count; i++) {
        printf(" %s", cpu.isas[i]);
    }
    putchar('\n');
    bool passed = true;
    for (size_t i = 0; i < cpu.isa_count; i++) {
        for (enum precision precision = PRECISION_DEFAULT; precision <= PRECISION_INT8; precision++) {
            passed &= check(NULL, (struct backend_options){.isa = cpu.isas[i], .precision = precision}, verbose);
        }
    }
    return passed;
}

// A machine without a GPU passes, unless one is `required`.
static bool check_gpus(bool verbose, bool required) {
    struct error error;
    char path[CUDA_MODULE_PATH_SIZE];
    const struct cuda_module *module = cuda_module_load(path, &error);
    if (!module) {
        printf("Module    none: %s\n", error.message);
        return !required;
    }
    printf("Module    %s, ABI %d\n", path, module->abi);
    unsigned count;
    char driver[128];
    if (!module->find_gpus(&count, driver, sizeof driver, &error)) {
        printf("GPU       none: %s\n", error.message);
        return !required;
    }
    printf("Driver    %s\nGPU       %u found\n", driver, count);
    bool passed = true;
    for (unsigned index = 0; index < count; index++) {
        struct backend_options options = {.device_index = index, .capacity = BATCH_CAPACITY, .isa = "hopper"};
        struct backend *hopper = module->open(&options, &error);
        if (hopper) {
            hopper->ops->close(hopper);
        }
        if (hopper || error.kind != ERROR_USAGE) {
            passed &= check(module, options, verbose);
        }
        if (hopper) {
            options.precision = PRECISION_FP8;
            passed &= check(module, options, verbose);
            options.precision = PRECISION_DEFAULT;
        }
        options.isa = "portable";
        passed &= check(module, options, verbose);
    }
    return passed;
}

static int run(struct arguments arguments) {
    bool verbose = false;
    const char *device = NULL;
    const struct flag flags[] = {
        {"device", "KIND", "check only cpu, or only cuda, which then must be there", take_text, &device},
        {"verbose", NULL, "show every check with its error", take_switch, &verbose},
        {0},
    };
    parse_arguments(arguments, flags, 0);
    const bool only_cpu = device && strcmp(device, "cpu") == 0;
    const bool only_cuda = device && strcmp(device, "cuda") == 0;
    if (device && !only_cpu && !only_cuda) {
        say("--device: \"%s\" is neither cpu nor cuda", device);
        return EXIT_USAGE;
    }
    printf("Version   %s (%s)\n", onepass_version(), build_commit);
    bool passed = only_cuda || check_cpu(verbose);
    passed &= only_cpu || check_gpus(verbose, only_cuda);
    return finish_output(passed ? EXIT_OK : EXIT_FAILED);
}

const struct command doctor_command = {
    .name = "doctor",
    .operands = "",
    .summary = "Show the CPU and GPUs, and check every kernel on them against the reference backend",
    .run = run,
};
