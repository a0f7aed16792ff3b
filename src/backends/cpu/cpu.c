// The CPU backend's entry point. This file opens and closes the backend, holds its table of operations, and runs
// kernels on the thread pool. Each operation fills in a job (jobs.h) and calls cpu_run(), which returns when all of the
// job's tasks are done. GEMMs are in gemm.c, a decoder's mixers in mixers.c, and image operations in vision.c.
#include "backends/cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>

#include "backends/cpu/internal.h"
#include "base/option_names.h"
#include "base/os.h"
#include "types/dot_run.h"

enum { ASSUMED_L2_SIZE = 512 << 10 }; // used if the system does not report the size

struct launch {
    kernel_function *kernel;
    const void *job;
    const struct cpu *cpu;
};

static void run_task(const void *argument, size_t task, unsigned thread) {
    const struct launch *launch = argument;
    launch->kernel(launch->job, task, cpu_thread_scratch(launch->cpu, thread));
}

void cpu_run(struct cpu *cpu, kernel_function *kernel, const void *job, size_t task_count) {
    const struct launch launch = {kernel, job, cpu};
    thread_pool_run(cpu->pool, run_task, &launch, task_count);
}

void cpu_run_rows(struct cpu *cpu, kernel_function *kernel, struct rows_job job) {
    job.batch = cpu->host.batch;
    cpu_run(cpu, kernel, &job, divide_up(job.count, ROWS_PER_TASK));
}

static void embed(struct backend *backend, struct buffer *out, struct embedding embedding) {
    struct cpu *cpu = cpu_of(backend);
    cpu_run_rows(cpu, cpu->kernels->embed,
                 (struct rows_job){.count = cpu->host.batch->size.tokens, .out = out, .embedding = embedding});
}

static void normalize(struct backend *backend, struct buffer *out, const struct buffer *in, const struct norm *norm,
                      const struct table *by_tag) {
    struct cpu *cpu = cpu_of(backend);
    const size_t rows = count_rows(cpu->host.batch->size, out->spec.rows);
    cpu_run_rows(cpu, cpu->kernels->normalize,
                 (struct rows_job){.count = rows, .out = out, .in = in, .norm = norm, .table = by_tag});
}

static void add_normalized(struct backend *backend, struct buffer *out, const struct buffer *in,
                           const struct norm *norm, float scale) {
    struct cpu *cpu = cpu_of(backend);
    const size_t rows = count_rows(cpu->host.batch->size, out->spec.rows);
    cpu_run_rows(cpu, cpu->kernels->add_normalized,
                 (struct rows_job){.count = rows, .out = out, .in = in, .norm = norm, .scale = scale});
}

static void apply_layer_input(struct backend *backend, struct buffer *gates, struct layer_input input) {
    struct cpu *cpu = cpu_of(backend);
    cpu_run_rows(cpu, cpu->kernels->apply_layer_input,
                 (struct rows_job){.count = count_rows(cpu->host.batch->size, gates->spec.rows),
                                   .out = gates,
                                   .in = input.context,
                                   .norm = input.norm,
                                   .table = input.table,
                                   .size = input.layer});
}

static void read_out(struct backend *backend, const struct buffer *in, struct readout readout) {
    struct cpu *cpu = cpu_of(backend);
    const struct host_backend *host = &cpu->host;
    cpu->pausable_pass = NULL;
    cpu_run_rows(cpu, cpu->kernels->read_out,
                 (struct rows_job){.count = host->batch->size.picks,
                                   .in = in,
                                   .readout = readout,
                                   .results = host->results,
                                   .pick_size = host->pick_size});
}

static void log_sum(struct backend *backend, struct buffer *out, const struct buffer *in, size_t count, bool adds) {
    struct cpu *cpu = cpu_of(backend);
    const size_t rows = count_rows(cpu->host.batch->size, out->spec.rows);
    cpu_run_rows(cpu, cpu->kernels->log_sum,
                 (struct rows_job){.count = rows, .out = out, .in = in, .size = count, .adds = adds});
}

static void gather(struct backend *backend, struct buffer *out, const struct buffer *in) {
    const struct batch *batch = cpu_of(backend)->host.batch;
    for (size_t read = 0; read < batch->size.reads; read++) {
        memcpy(buffer_row(out, read), buffer_row(in, batch->reads[read]), in->spec.width * sizeof(float));
    }
}

static void average(struct backend *backend, struct buffer *out, const struct buffer *in) {
    struct cpu *cpu = cpu_of(backend);
    cpu_run_rows(cpu, cpu->kernels->average,
                 (struct rows_job){.count = cpu->host.batch->size.ranges, .out = out, .in = in});
}

// Returns a whole piece where it lies. Any other is padded with zeros in `piece`.
static const float *find_piece(float *piece, const struct buffer *const *buffers, size_t count, size_t row,
                               size_t number) {
    size_t buffer = 0;
    size_t column = number * PIECE_VALUES;
    while (buffer < count && column >= buffers[buffer]->spec.width) {
        column -= round_up(buffers[buffer++]->spec.width, PIECE_VALUES);
    }
    if (buffer < count && column + PIECE_VALUES <= buffers[buffer]->spec.width) {
        return buffer_row(buffers[buffer], row) + column;
    }
    memset(piece, 0, PIECE_VALUES * sizeof *piece);
    if (buffer < count) {
        const size_t size = min_size(buffers[buffer]->spec.width - column, PIECE_VALUES);
        memcpy(piece, buffer_row(buffers[buffer], row) + column, size * sizeof *piece);
    }
    return piece;
}

// The sums are kept in lanes, so that the compiler can use vector instructions without changing their order.
static float dot_pieces(const float *left, const float *right) {
    enum { LANES = 32 };
    float lanes[LANES] = {0};
    for (size_t at = 0; at < PIECE_VALUES; at += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            lanes[lane] += left[at + lane] * right[at + lane];
        }
    }
    for (size_t i = 0; i < 8; i++) {
        lanes[i] = (lanes[i] + lanes[i + 8]) + (lanes[i + 16] + lanes[i + 24]);
    }
    return ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) + ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
}

static void copy_out(struct backend *backend, const struct buffer *const *buffers, size_t count) {
    const struct host_backend *host = &cpu_of(backend)->host;
    cpu_of(backend)->pausable_pass = NULL; // a nested pass would write its results over these
    for (size_t i = 0; i < host->batch->size.picks; i++) {
        const struct pick pick = host->batch->picks[i];
        const struct dot_run run = dot_run_of(pick);
        float *piece = host_result(host, i);
        if (run.count == 0) {
            memmove(piece, find_piece(piece, buffers, count, pick.read, pick.table_row), PIECE_VALUES * sizeof *piece);
            continue;
        }
        memset(piece, 0, PIECE_VALUES * sizeof *piece);
        for (uint32_t j = 0; j < run.count; j++) {
            float left[PIECE_VALUES];
            float right[PIECE_VALUES];
            piece[j] = dot_pieces(find_piece(left, buffers, count, pick.read + j, run.piece),
                                  find_piece(right, buffers, count, dot_run_other(pick, run, j), run.other_piece));
        }
    }
}

// Fills cpu->query_tiles for the batch, and returns their number.
static size_t cut_query_tiles(struct cpu *cpu, size_t rows) {
    const struct batch *batch = cpu->host.batch;
    const uint32_t whole_image[] = {0, (uint32_t)rows};
    const uint32_t *starts = batch->image ? whole_image : batch->segment_starts;
    size_t count = 0;
    for (size_t segment = 0; segment < (batch->image ? 1 : batch->size.segments); segment++) {
        const uint32_t start = starts[segment];
        const uint32_t length = starts[segment + 1] - start;
        for (uint32_t query = 0; query < length; query += QUERY_TILE) {
            cpu->query_tiles[count++] = (struct query_tile){start, length, query};
        }
    }
    return count;
}

// Short segments are put together, since a task for each would cost more to hand out than to run. A run holds at most
// about as much work as one tile of a long segment, and every thread still gets several.
static size_t choose_tiles_per_task(const struct cpu *cpu, size_t tile_count, size_t heads) {
    enum { TASK_SCORES = QUERY_TILE * QUERY_TILE, TASKS_PER_THREAD = 8 };
    size_t longest = MAX_LANES;
    for (size_t i = 0; i < tile_count; i++) {
        longest = max_size(longest, cpu->query_tiles[i].segment_length);
    }
    const size_t most = TASK_SCORES / (min_size(longest, QUERY_TILE) * longest);
    return max_size(1, min_size(most, tile_count * heads / ((size_t)TASKS_PER_THREAD * cpu->threads)));
}

static void attention(struct backend *backend, struct buffer *out, const struct buffer *qkv,
                      struct attention_spec spec) {
    struct cpu *cpu = cpu_of(backend);
    const size_t rows = count_rows(cpu->host.batch->size, out->spec.rows);
    const size_t heads = out->spec.width / spec.head_size;
    struct attention_job job = {out,
                                qkv,
                                spec,
                                cpu->host.batch,
                                rows,
                                .query_tiles = cpu->query_tiles,
                                .in_int16 = cpu->attend_in_int16 != NULL};
    kernel_function *attend = job.in_int16 ? cpu->attend_in_int16 : cpu->kernels->attend;
    for (size_t task = 0, task_count = 1; task < task_count && cpu_yield(cpu);) {
        job.query_tile_count = cut_query_tiles(cpu, rows);
        job.tiles_per_task = choose_tiles_per_task(cpu, job.query_tile_count, heads);
        task_count = heads * divide_up(job.query_tile_count, job.tiles_per_task);
        if (job.tiles_per_task > 1) { // this is quicker than one slab of a GEMM, so it need not pause
            cpu_run(cpu, attend, &job, task_count);
            return;
        }
        task = cpu_run_part(cpu, attend, &job, task, task_count);
    }
}

static void close_backend(struct backend *backend) {
    struct cpu *cpu = cpu_of(backend);
    thread_pool_free(cpu->pool);
    huge_arena_free(&cpu->arena);
    huge_arena_free(&cpu->pass_arena);
    arena_free(&cpu->host.arena);
    free(cpu);
}

static const struct backend_ops cpu_ops = {
    .close = close_backend,
    .free_memory = host_free_memory,
    .limit_capacity = cpu_limit_capacity,
    .buffer_size = cpu_buffer_size,
    .linear_size = cpu_linear_size,
    .lora_size = cpu_lora_size,
    .mixer_size = cpu_mixer_size,
    .create_buffer = cpu_create_buffer,
    .create_table = cpu_create_table,
    .create_norm = cpu_create_norm,
    .create_linear = cpu_create_linear,
    .create_lora_linear = cpu_create_lora_linear,
    .create_feature_pool = cpu_create_feature_pool,
    .create_mixer = cpu_create_mixer,
    .allow_pieces = host_allow_pieces,
    .prepare = host_prepare,
    .start = cpu_start,
    .is_done = host_is_done,
    .finish = host_finish,
    .embed = embed,
    .normalize = normalize,
    .linear = cpu_linear,
    .attention = attention,
    .mix = cpu_mix,
    .add_normalized = add_normalized,
    .apply_layer_input = apply_layer_input,
    .gather = gather,
    .read_out = read_out,
    .average = average,
    .copy_out = copy_out,
    .log_sum = log_sum,
    .place_features = cpu_place_features,
    .cut_patches = cpu_cut_patches,
    .embed_places = cpu_embed_places,
    .join_patches = cpu_join_patches,
    .keep_features = cpu_keep_features,
    .write_buffer = cpu_write_buffer,
    .read_buffer = cpu_read_buffer,
    .poison = cpu_poison,
};

static bool set_up(struct cpu *cpu, const struct backend_options *options, struct error *error) {
    const struct batch_size capacity = options->capacity;
    if (options->precision == PRECISION_FP8) {
        return FAIL(error, ERROR_USAGE, "%s fp8 runs on an H100 or an H200 only; a CPU has int8",
                    option_name("precision"));
    }
    struct isa isa;
    if (!isa_choose(&isa, options->isa, options->precision, error) ||
        !host_init(&cpu->host, &cpu_ops, capacity, error)) {
        return false;
    }
    cpu->kernels = isa.kernels;
    cpu->gemm = isa.gemm;
    cpu->attend_in_int16 = options->precision == PRECISION_F32 ? NULL : isa.attend_in_int16;
    const size_t l2_size = os_l2_cache_size();
    cpu->l2_size = l2_size ? l2_size : ASSUMED_L2_SIZE;
    cpu->precision = options->precision;
    cpu->threads = options->threads ? options->threads : default_thread_count();
    cpu_limit_capacity(&cpu->host.base, capacity);
    snprintf(cpu->host.base.description, sizeof cpu->host.base.description, "cpu (%s, %s, %u thread%s)", isa.name,
             cpu_precision_name(cpu->precision), cpu->threads, cpu->threads == 1 ? "" : "s");
    cpu->query_tiles =
        host_alloc(&cpu->host, capacity.segments + cpu_most_rows(cpu) / QUERY_TILE, sizeof *cpu->query_tiles, error);
    cpu->pool = thread_pool_create(cpu->threads, error);
    return cpu->query_tiles && cpu->pool && cpu_reserve_scratch(cpu, GEMM_SCRATCH_SIZE, error);
}

struct backend *cpu_backend_open(const struct backend_options *options, struct error *error) {
    struct cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu) {
        error_set(error, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    if (!set_up(cpu, options, error)) {
        close_backend(&cpu->host.base);
        return NULL;
    }
    return &cpu->host.base;
}
