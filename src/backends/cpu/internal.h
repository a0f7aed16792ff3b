// The CPU backend's private state, and the functions that its files call in one another. cpu.c holds the operations,
// gemm.c, mixers.c and vision.c plan their work, kernels/ does the arithmetic, and isa/ compiles kernels/ once for each
// instruction set.
#pragma once

#include "backends/cpu/jobs.h"
#include "backends/host.h"
#include "base/thread_pool.h"

// A bump allocator over huge pages, freed all at once. Its memory is zeroed. A zeroed struct is an empty arena.
struct huge_arena {
    struct mapping *newest;
};

// Temporary memory that all operations share. It grows at load time to the most that any of them will need.
struct workspace {
    void *bytes;
    size_t size;
};

struct cpu {
    struct host_backend host;
    const struct kernels *kernels;
    const struct gemm_kernels *gemm;
    kernel_function *attend_in_int16; // NULL if encoders attend in FP32
    enum precision precision;
    unsigned threads;
    size_t l2_size; // bytes, for one core
    struct thread_pool *pool;
    struct huge_arena arena;      // weights, KV caches and recurrent states
    struct huge_arena pass_arena; // buffers and workspaces, which hold nothing between passes
    size_t largest_pass;          // in rows, since pass_arena was last released
    size_t small_passes;          // consecutive passes of at most half that size
    struct buffer *newest_buffer;
    struct workspace scratch;        // split into equal parts, one for each thread
    struct workspace tiles;          // a GEMM's packed input; at load time, the lora_a being merged
    struct workspace strassen_tiles; // see gemm_job for strassen_tiles, int16_rows, lora_hidden and int8_scales
    struct workspace int16_rows;
    struct workspace lora_hidden;
    struct workspace cos_sin; // the RoPE table of an image's patches
    struct workspace pixels;  // the resized image
    struct workspace int8_scales;
    struct query_tile *query_tiles;
    const struct pass *pausable_pass; // the running pass, until it writes its first result; or NULL
    size_t paused_passes;
};

static inline struct cpu *cpu_of(struct backend *backend) {
    return (struct cpu *)backend;
}

static inline void *cpu_thread_scratch(const struct cpu *cpu, unsigned thread) {
    return (char *)cpu->scratch.bytes + thread * (cpu->scratch.size / cpu->threads);
}

static inline size_t cpu_most_rows(const struct cpu *cpu) {
    size_t most = 0;
    for (enum buffer_rows rows = 0; rows < ROWS_KINDS; rows++) {
        most = max_size(most, count_rows(cpu->host.base.capacity, rows));
    }
    return most;
}

// cpu.c. cpu_run() returns when all of the job's tasks are done.
void cpu_run(struct cpu *cpu, kernel_function *kernel, const void *job, size_t task_count);
void cpu_run_rows(struct cpu *cpu, kernel_function *kernel, struct rows_job job);

// yield.c. An operation calls cpu_yield() where no workspace holds anything that it still needs, and returns at once if
// the result is false. cpu_run_part() runs tasks from `first` on, until the pass should pause, and returns the next.
struct batch_size cpu_nested_capacity(struct batch_size capacity);
bool cpu_start(struct backend *backend, const struct pass *pass, struct error *error);
bool cpu_yield(struct cpu *cpu);
size_t cpu_run_part(struct cpu *cpu, kernel_function *kernel, const void *job, size_t first, size_t task_count);

// isa.c. isa_choose() finds the named instruction set, or the best one if `name` is NULL.
struct isa {
    const char *name;
    const struct kernels *kernels;
    const struct gemm_kernels *gemm;
    kernel_function *attend_in_int16; // NULL where FP32 is as fast
};
bool isa_choose(struct isa *isa, const char *name, enum precision precision, struct error *error);
unsigned default_thread_count(void);

// memory.c
void *huge_arena_alloc(struct huge_arena *arena, size_t size, struct error *error); // aligned to a cache line
void huge_arena_free(struct huge_arena *arena);
bool cpu_reserve(struct cpu *cpu, struct workspace *workspace, size_t size, struct error *error);
bool cpu_reserve_scratch(struct cpu *cpu, size_t size_per_thread, struct error *error);
void cpu_trim_buffers(struct cpu *cpu, struct batch_size next_pass);
size_t cpu_buffer_row_floats(struct buffer_spec spec);
void cpu_limit_capacity(struct backend *backend, struct batch_size capacity);
size_t cpu_buffer_size(const struct backend *backend, struct buffer_spec spec);
struct buffer *cpu_create_buffer(struct backend *backend, struct buffer_spec spec, struct error *error);
struct table *cpu_create_table(struct backend *backend, const struct tensor *tensor, struct error *error);
struct norm *cpu_create_norm(struct backend *backend, struct norm_spec spec, struct error *error);
bool cpu_write_buffer(struct backend *backend, struct buffer *out, const float *values, size_t rows,
                      struct error *error);
bool cpu_read_buffer(struct backend *backend, float *values, const struct buffer *in, size_t rows, struct error *error);
bool cpu_poison(struct backend *backend, struct error *error);

// gemm.c
size_t cpu_linear_size(const struct backend *backend, const struct linear_spec *spec);
struct lora_size cpu_lora_size(const struct backend *backend, const struct linear_spec *spec);
struct linear *cpu_create_lora_linear(struct backend *backend, const struct linear *base,
                                      const struct linear_spec *spec, struct error *error);
struct linear *cpu_create_linear(struct backend *backend, const struct linear_spec *spec, struct error *error);
void cpu_linear(struct backend *backend, struct buffer *out, const struct buffer *in, const struct linear *linear);

// mixers.c
bool cpu_mixer_size(struct mixer_size *size, const struct backend *backend, const struct mixer_spec *spec,
                    struct error *error);
struct mixer *cpu_create_mixer(struct backend *backend, const struct mixer_spec *spec, struct error *error);
void cpu_mix(struct backend *backend, struct buffer *out, const struct buffer *in, const struct mixer *mixer);

// vision.c
struct feature_pool *cpu_create_feature_pool(struct backend *backend, size_t blocks, size_t width, struct error *error);
void cpu_place_features(struct backend *backend, struct buffer *out, const struct feature_pool *pool);
void cpu_cut_patches(struct backend *backend, struct buffer *out, struct pixel_scale scale);
void cpu_embed_places(struct backend *backend, struct buffer *out, const struct table *table, size_t side);
void cpu_join_patches(struct backend *backend, struct buffer *out, const struct buffer *in, const struct norm *norm);
void cpu_keep_features(struct backend *backend, struct feature_pool *pool, const struct buffer *in);
const float *cpu_patch_cos_sin(struct cpu *cpu, const struct linear *linear, size_t first, size_t count);
