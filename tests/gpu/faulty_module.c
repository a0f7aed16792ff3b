// A stand-in for the CUDA module that injects faults after a pass's real work has been queued.
//
//   FAULTY_PLAN   a letter for each pass after the warm-up: 'r' for a fault that passes, 'l' for one that loses the
//                 device, anything else for none
//   FAULTY_REAL   the real module's path. The faults are then the GPU's own; without it the CPU backend does the work
//   FAULTY_FREE   the free memory to report, in bytes
//   FAULTY_ABI    the ABI number to claim
//
// The module also fails any pass in which an operation's objects disagree on their operand type. The CPU ignores that
// type, and a GPU would read one format's bits as the other's.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "backends/cpu/cpu.h"
#include "backends/cuda_module.h"
#include "base/numbers.h"

static const struct backend_ops *real_ops;
static struct backend_ops faulty_ops;
static const char *plan = "";
static forward_function *real_forward;

static struct {
    const void *object;
    enum operand_type operands;
} made[1024];
static size_t made_count;
static bool operands_disagree;

static void *remember(void *object, enum operand_type operands) {
    if (made_count < COUNT_OF(made)) {
        made[made_count].object = object;
        made[made_count++].operands = operands;
    }
    return object;
}

static void expect_same_operands(const void *one, const void *other) {
    bool seen[OPERANDS_BF16 + 1] = {false};
    for (size_t i = 0; i < made_count; i++) {
        seen[made[i].operands] |= made[i].object == one || made[i].object == other;
    }
    operands_disagree |= seen[OPERANDS_FP16] && seen[OPERANDS_BF16];
}

static struct buffer *create_buffer(struct backend *backend, struct buffer_spec spec, struct error *error) {
    return remember(real_ops->create_buffer(backend, spec, error), spec.operands);
}

static struct linear *create_linear(struct backend *backend, const struct linear_spec *spec, struct error *error) {
    return remember(real_ops->create_linear(backend, spec, error), spec->operands);
}

static void linear(struct backend *backend, struct buffer *out, const struct buffer *in, const struct linear *matrix) {
    expect_same_operands(in, matrix);
    expect_same_operands(out, matrix);
    real_ops->linear(backend, out, in, matrix);
}

static void gather(struct backend *backend, struct buffer *out, const struct buffer *in) {
    expect_same_operands(out, in);
    real_ops->gather(backend, out, in);
}

static void forward_then_fail(const void *net, struct backend *backend, const struct pass *pass) {
    real_forward(net, backend, pass);
    backend->ops->attention(backend, NULL, NULL, (struct attention_spec){.head_size = 1});
}

static bool start(struct backend *backend, const struct pass *pass, struct error *error) {
    const bool is_warm_up = pass->batch->ids[0] == 0;
    const int fault = is_warm_up || !*plan ? '.' : *plan++;
    if (fault != 'r' && fault != 'l') {
        return (!operands_disagree || FAIL(error, ERROR_INTERNAL, "operand types disagree")) &&
               real_ops->start(backend, pass, error);
    }
    if (!getenv("FAULTY_REAL")) {
        static float logits[SEGMENT_MAX_PICKS];
        return real_ops->start(backend, pass, error) && real_ops->finish(backend, logits, error) &&
               FAIL(error, fault == 'r' ? ERROR_INTERNAL : ERROR_UNAVAILABLE, "cuda:0: an injected fault");
    }
    struct pass spoiled = *pass;
    if (fault == 'r') {
        real_forward = pass->forward;
        spoiled.forward = forward_then_fail;
    } else {
        pass->batch->picks[0].table_row = INT32_MAX; // the last kernel then reads far outside any allocation
    }
    return real_ops->start(backend, &spoiled, error);
}

static size_t free_memory(struct backend *backend) {
    const char *bytes = getenv("FAULTY_FREE");
    return bytes ? strtoull(bytes, NULL, 10) : real_ops->free_memory(backend);
}

static struct backend *open_faulty(const struct backend_options *options, struct error *error) {
    const char *path = getenv("FAULTY_REAL");
    void *library = path ? dlopen(path, RTLD_NOW) : NULL;
    const struct cuda_module *real = library ? dlsym(library, CUDA_MODULE_SYMBOL) : NULL;
    struct backend *backend = real ? real->open(options, error) : cpu_backend_open(options, error);
    if (backend) {
        real_ops = backend->ops;
        faulty_ops = *real_ops;
        faulty_ops.start = start;
        faulty_ops.create_buffer = create_buffer;
        faulty_ops.create_linear = create_linear;
        faulty_ops.linear = linear;
        faulty_ops.gather = gather;
        faulty_ops.free_memory = free_memory;
        backend->ops = &faulty_ops;
    }
    return backend;
}

static bool find_gpus(unsigned *count, char *driver, size_t driver_size, struct error *error) {
    (void)error;
    *count = 1;
    snprintf(driver, driver_size, "a stand-in");
    return true;
}

__attribute__((visibility("default"))) struct cuda_module onepass_cuda_module = {BACKEND_ABI, open_faulty, find_gpus};

__attribute__((constructor)) static void read_environment(void) {
    const char *letters = getenv("FAULTY_PLAN");
    const char *abi = getenv("FAULTY_ABI");
    plan = letters ? letters : "";
    onepass_cuda_module.abi = abi ? (int)strtol(abi, NULL, 10) : BACKEND_ABI;
}
