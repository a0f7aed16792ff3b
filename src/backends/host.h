// What the CPU backend and the reference backend share. Both are synchronous: host_start() runs the whole forward pass,
// and host_finish() only copies out its results.
#pragma once

#include "backends/backend.h"
#include "base/arena.h"

// The first member of each host backend's own struct.
struct host_backend {
    struct backend base;
    struct arena arena;        // freed by the backend's close
    const struct batch *batch; // set only during a pass
    float *logits;             // [capacity.picks], written by read_out
    float *pieces;             // written by copy_out; NULL before allow_pieces
    float *results;            // `logits` or `pieces`, whichever this pass returns
    size_t pick_size;          // floats in `results` for each pick
    size_t logit_count;        // floats in `results` in all
};

bool host_init(struct host_backend *host, const struct backend_ops *ops, struct batch_size capacity,
               struct error *error);

// Returns zeroed memory from the backend's arena, or NULL with `error` set.
void *host_alloc(struct host_backend *host, size_t count, size_t item_size, struct error *error);

// Returns the address at which a pick's result is to be written.
static inline float *host_result(const struct host_backend *host, size_t pick) {
    return host->results + pick * host->pick_size;
}

struct feature_pool {
    size_t width;
    float *values; // [blocks * FEATURE_BLOCK_TOKENS, width]
};

// Returns the pool's row for one token of the batch's image, through the batch's block table.
static inline float *host_feature_row(const struct feature_pool *pool, const struct batch *batch, size_t token) {
    return pool->values + ((size_t)batch->block_table[token / FEATURE_BLOCK_TOKENS] * FEATURE_BLOCK_TOKENS +
                           token % FEATURE_BLOCK_TOKENS) *
                              pool->width;
}

enum { HOST_MAX_ATTENTION_HEAD_SIZE = 512 }; // of a mixer

// Returns the factor on a mixer's attention scores.
double host_score_scale(const struct mixer_spec *spec);

// Fails, saying what is supported, unless the host backends can run a mixer of this shape.
bool host_check_mixer(const struct backend *backend, const struct mixer_spec *spec, struct error *error);

// These implement the members of backend_ops with the same names.
size_t host_free_memory(struct backend *backend);
bool host_allow_pieces(struct backend *backend, struct error *error);
bool host_prepare(struct backend *backend, forward_function *forward, const void *net, struct error *error);
bool host_start(struct backend *backend, const struct pass *pass, struct error *error);
bool host_is_done(struct backend *backend);
bool host_finish(struct backend *backend, float *logits, struct error *error);
