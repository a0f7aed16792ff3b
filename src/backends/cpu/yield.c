// Pauses a long pass, so that the engine can run short ones inside it. One layer of a long sequence or of a large image
// takes seconds, so a pass pauses between the slabs of a GEMM and between the tasks of attention. The nested pass uses
// the rows of each buffer that follow the paused pass's own, so nothing is copied and no bit of either result changes.
// A pass that nobody needs any more skips its remaining work at the same places.
#include <stdatomic.h>

#include "backends/cpu/internal.h"

// The buffers have this share more rows than the largest batch, so that even that batch can be interrupted.
enum { SPARE_ROWS_DIVISOR = 8 };

// Attention over fewer rows than this is over so soon that it runs in one piece.
enum { MIN_ROWS_TO_PAUSE = 256 };

struct batch_size cpu_nested_capacity(struct batch_size capacity) {
    return (struct batch_size){.tokens = capacity.tokens + capacity.tokens / SPARE_ROWS_DIVISOR,
                               .reads = capacity.reads + capacity.reads / SPARE_ROWS_DIVISOR,
                               .ranges = capacity.ranges + capacity.ranges / SPARE_ROWS_DIVISOR,
                               .image_tokens = capacity.image_tokens + capacity.image_tokens / SPARE_ROWS_DIVISOR};
}

bool cpu_start(struct backend *backend, const struct pass *pass, struct error *error) {
    struct cpu *cpu = cpu_of(backend);
    if (cpu->paused_passes == 0) {
        cpu_trim_buffers(cpu, pass->batch->size);
    }
    cpu->pausable_pass = pass;
    const bool ok = host_start(backend, pass, error);
    cpu->pausable_pass = NULL;
    return ok;
}

// Moves the start of every buffer past a batch's rows if `direction` is 1, and back if it is -1.
static void shift_buffers(const struct cpu *cpu, struct batch_size size, ptrdiff_t direction) {
    for (struct buffer *buffer = cpu->newest_buffer; buffer; buffer = buffer->older) {
        const size_t floats = count_rows(size, buffer->spec.rows) * cpu_buffer_row_floats(buffer->spec);
        buffer->values += direction * (ptrdiff_t)floats;
    }
}

static bool should_yield(const struct pass *pass) {
    return pass->should_yield && pass->should_yield(pass->context);
}

bool cpu_yield(struct cpu *cpu) {
    const struct pass *pass = cpu->pausable_pass;
    if (pass && !pass_abandoned(pass) && should_yield(pass)) {
        const struct host_backend paused = cpu->host;
        cpu->paused_passes++;
        shift_buffers(cpu, pass->batch->size, 1);
        pass->yield(pass->context);
        shift_buffers(cpu, pass->batch->size, -1);
        cpu->paused_passes--;
        cpu->pausable_pass = pass;
        cpu->host.batch = paused.batch;
        cpu->host.results = paused.results;
        cpu->host.pick_size = paused.pick_size;
        cpu->host.logit_count = paused.logit_count;
    }
    return !pass || !pass_abandoned(pass);
}

struct pausable_job {
    const struct pass *pass;
    kernel_function *kernel;
    const void *job;
    size_t task_count;
    atomic_size_t *next_task;
};

// The threads take the tasks in order, so that those that are done when the pass pauses are the first ones.
static void run_until_pause(const void *argument, size_t thread, void *scratch) {
    (void)thread;
    const struct pausable_job *job = argument;
    for (size_t task; (task = (*job->next_task)++) < job->task_count;) {
        job->kernel(job->job, task, scratch);
        if (pass_abandoned(job->pass) || should_yield(job->pass)) {
            return;
        }
    }
}

size_t cpu_run_part(struct cpu *cpu, kernel_function *kernel, const void *job, size_t first, size_t task_count) {
    const struct batch_size size = cpu->host.batch->size;
    if (!cpu->pausable_pass || max_size(size.tokens, count_rows(size, ROWS_PATCHES)) < MIN_ROWS_TO_PAUSE) {
        cpu_run(cpu, kernel, job, task_count);
        return task_count;
    }
    atomic_size_t next_task = first;
    cpu_run(cpu, run_until_pause, &(struct pausable_job){cpu->pausable_pass, kernel, job, task_count, &next_task},
            cpu->threads);
    return min_size(next_task, task_count);
}
