// The parts of a backend that are the same wherever the work runs on the host's cores: the arena, the shapes that are
// accepted, and the life of a pass. See host.h.
#include "backends/host.h"

#include <math.h>

#include "base/numbers.h"
#include "base/os.h"

bool host_init(struct host_backend *host, const struct backend_ops *ops, struct batch_size capacity,
               struct error *error) {
    host->base = (struct backend){
        .ops = ops,
        .abilities = {.min_head_size = 16,
                      .max_head_size = 256,
                      .head_size_step = 16,
                      .max_patch_head_size = 256,
                      .width_step = 1},
        .capacity = capacity,
        .pipeline_depth = 1,
    };
    host->logits = host_alloc(host, capacity.picks, sizeof *host->logits, error);
    return host->logits != NULL;
}

void *host_alloc(struct host_backend *host, size_t count, size_t item_size, struct error *error) {
    void *memory = arena_alloc(&host->arena, count, item_size);
    if (!memory) {
        error_set(error, ERROR_MEMORY, "out of memory");
    }
    return memory;
}

double host_score_scale(const struct mixer_spec *spec) {
    return spec->score_scale > 0 ? spec->score_scale : 1 / sqrt((double)spec->head_size);
}

bool host_check_mixer(const struct backend *backend, const struct mixer_spec *spec, struct error *error) {
    const struct backend_abilities can = backend->abilities;
    if (spec->kind == MIXER_CONVOLUTION) {
        return spec->head_size % can.head_size_step == 0 ||
               FAIL(error, ERROR_FILE, "a convolution has %zu channels, and the CPU runs multiples of %zu",
                    spec->head_size, can.head_size_step);
    }
    const char *kind = spec->kind == MIXER_ATTENTION ? "attention" : "DeltaNet";
    const size_t largest = spec->kind == MIXER_ATTENTION ? HOST_MAX_ATTENTION_HEAD_SIZE : can.max_head_size;
    if (spec->head_size < can.min_head_size || spec->head_size > largest || spec->head_size % can.head_size_step != 0) {
        return FAIL(error, ERROR_FILE, "%s heads have %zu values, and the CPU runs multiples of %zu from %zu to %zu",
                    kind, spec->head_size, can.head_size_step, can.min_head_size, largest);
    }
    if (spec->heads == 0 || spec->key_heads == 0 || spec->heads % spec->key_heads != 0) {
        return FAIL(error, ERROR_FILE, "%zu %s heads cannot share %zu key heads evenly", spec->heads, kind,
                    spec->key_heads);
    }
    if (spec->kind == MIXER_ATTENTION && (spec->rotary_size % 2 != 0 || spec->rotary_size > spec->head_size)) {
        return FAIL(error, ERROR_FILE, "%zu values of a head are rotated, and that must be an even number up to %zu",
                    spec->rotary_size, spec->head_size);
    }
    return true;
}

size_t host_free_memory(struct backend *backend) {
    (void)backend;
    return os_free_memory("");
}

static size_t most_pieces(const struct backend *backend) {
    return min_size(backend->capacity.picks, SEGMENT_MAX_PIECES);
}

bool host_allow_pieces(struct backend *backend, struct error *error) {
    struct host_backend *host = (struct host_backend *)backend;
    if (!host->pieces) {
        host->pieces = host_alloc(host, most_pieces(backend), PIECE_VALUES * sizeof *host->pieces, error);
    }
    return host->pieces != NULL;
}

bool host_prepare(struct backend *backend, forward_function *forward, const void *net, struct error *error) {
    (void)backend, (void)forward, (void)net, (void)error;
    return true;
}

bool host_start(struct backend *backend, const struct pass *pass, struct error *error) {
    struct host_backend *host = (struct host_backend *)backend;
    const struct batch_size size = pass->batch->size;
    const struct batch_size capacity = backend->capacity;
    if (size.tokens > capacity.tokens || size.segments > capacity.segments || size.reads > capacity.reads ||
        size.picks > capacity.picks || size.chunks > capacity.chunks || size.trees > capacity.trees ||
        size.blocks > capacity.blocks || size.ranges > capacity.ranges || size.image_tokens > capacity.image_tokens ||
        (pass->gives_pieces && size.picks > most_pieces(backend))) {
        return FAIL(error, ERROR_INTERNAL, "a batch of %u tokens is over the backend's capacity", size.tokens);
    }
    host->batch = pass->batch;
    host->results = pass->gives_pieces ? host->pieces : host->logits;
    host->pick_size = pass->gives_pieces ? PIECE_VALUES : 1;
    host->logit_count = size.picks * host->pick_size;
    pass->forward(pass->net, backend, pass);
    host->batch = NULL;
    return true;
}

bool host_is_done(struct backend *backend) {
    (void)backend;
    return true;
}

bool host_finish(struct backend *backend, float *logits, struct error *error) {
    (void)error;
    const struct host_backend *host = (struct host_backend *)backend;
    if (host->logit_count > 0) {
        memcpy(logits, host->results, host->logit_count * sizeof *logits);
    }
    return true;
}
