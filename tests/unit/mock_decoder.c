#include "mock_decoder.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/hash.h"

enum { SPOILED = -7, WARM_UP_MICROSECONDS = 10 };

// In a KV block and in a recurrent state, `batch` and `chunk` are the numbers of the last writer.
struct kv_block {
    int32_t ids[CHUNK_TOKENS];
    size_t batch;
};

struct recurrent_state {
    uint64_t state;
    int32_t tail[CHUNK_WINDOW];
    size_t batch;
    size_t chunk;
};

struct running_pass {
    float *logits;
    size_t count;
    bool fails;
    struct pass pass;
};

struct mock_memory {
    struct net_pools pools;
    struct kv_block *blocks;
    struct recurrent_state *states;
    int32_t *features;
    int32_t *tokens; // of the batch's tokens
    uint64_t *hidden_states;
    struct running_pass open[2];
    size_t started;
    size_t finished;
    size_t paused_passes;
    struct batch_size paused_size; // of those passes together
};

static uint64_t see(uint64_t seen, int32_t id) {
    return hash_mix(seen + (uint32_t)id + 1);
}

// `window` ends with the token's own id.
static uint64_t step(uint64_t state, uint64_t attended, const int32_t *window) {
    for (size_t i = 0; i <= CHUNK_HISTORY; i++) {
        state = see(state, window[i]);
    }
    return state ^ attended;
}

int32_t mock_feature(const struct image *image, uint32_t token) {
    return (
        int32_t)(see(see(image->key[0], (int32_t)(image->target_width << 16 | image->target_height)), (int32_t)token) >>
                 33);
}

int32_t mock_token(int32_t id, uint32_t position, struct grid_place place) {
    return (int32_t)(see(see(see(position, id), place.row), place.column) >> 33) | 1;
}

void mock_states(uint64_t *states, const int32_t *ids, size_t length) {
    int32_t window[CHUNK_HISTORY + 1] = {0};
    uint64_t attended = 0;
    for (size_t i = 0; i < length; i++) {
        memmove(window, window + 1, CHUNK_HISTORY * sizeof *window);
        window[CHUNK_HISTORY] = ids[i];
        attended = see(attended, ids[i]);
        states[i] = step(i > 0 ? states[i - 1] : 0, attended, window);
    }
}

float mock_logit(uint64_t state, uint32_t table_row) {
    return (float)(hash_mix(state + table_row) >> 40);
}

static bool rule(struct mock_decoder *device, bool holds, const char *text) {
    if (!holds && !device->broken_rule) {
        device->broken_rule = text;
    }
    return holds;
}

#define RULE(condition) rule(device, condition, #condition)

static bool is_below(int32_t number, size_t count) {
    return number >= 0 && (size_t)number < count;
}

static bool check_sources(struct mock_decoder *device, const struct batch *batch, const struct chunk *chunk) {
    bool ok = RULE(chunk->count >= 1 && chunk->lead + chunk->count <= CHUNK_TOKENS);
    bool is_past_saved = false;
    for (size_t i = 0; ok && i < CHUNK_WINDOW; i++) {
        const int32_t source = chunk->sources[i];
        const int64_t position = (int64_t)chunk->index * CHUNK_TOKENS + (int64_t)i - CHUNK_HISTORY;
        if (position < 0 || i >= CHUNK_HISTORY + chunk->lead + chunk->count) {
            ok = RULE(source == CHUNK_NONE);
        } else if (source == CHUNK_SAVED) {
            ok = RULE(!is_past_saved && i < CHUNK_HISTORY + chunk->lead) && RULE(chunk->tail_in >= 0) &&
                 RULE(i < CHUNK_HISTORY || chunk->block_in >= 0);
        } else {
            is_past_saved = true;
            ok = RULE(is_below(source, batch->size.tokens)) && RULE(batch->positions[source] <= position) &&
                 RULE(i < CHUNK_HISTORY + chunk->lead ||
                      (size_t)source == chunk->first_token + i - CHUNK_HISTORY - chunk->lead);
        }
    }
    return ok;
}

static struct kv_block *own_block(const struct mock_memory *memory, const struct batch *batch,
                                  const struct chunk *chunk) {
    return &memory->blocks[batch->block_table[chunk->first_block + chunk->index]];
}

// Stamps the KV blocks and recurrent states that the batch writes.
static bool check_writes(struct mock_decoder *device, const struct batch *batch) {
    struct mock_memory *memory = device->memory;
    size_t token = 0;
    for (size_t i = 0; i < batch->size.blocks; i++) {
        RULE(batch->block_table[i] < memory->pools.kv_blocks);
    }
    for (size_t i = 0; !device->broken_rule && i < batch->size.chunks; i++) {
        const struct chunk *chunk = &batch->chunks[i];
        if (RULE(chunk->first_token == token) && check_sources(device, batch, chunk) &&
            RULE(chunk->first_block + chunk->index < batch->size.blocks) &&
            RULE(own_block(memory, batch, chunk)->batch != memory->started)) {
            own_block(memory, batch, chunk)->batch = memory->started;
        }
        if (chunk->save != CHUNK_NONE && RULE(is_below(chunk->save, memory->pools.states)) &&
            RULE(memory->states[chunk->save].batch != memory->started)) {
            memory->states[chunk->save].batch = memory->started;
            memory->states[chunk->save].chunk = i;
        }
        token += chunk->count;
    }
    return RULE(token == batch->size.tokens) && !device->broken_rule;
}

static bool check_reads(struct mock_decoder *device, const struct batch *batch, size_t tree_start, size_t index) {
    const struct mock_memory *memory = device->memory;
    const struct chunk *chunk = &batch->chunks[index];
    RULE(chunk->block_in == CHUNK_NONE || (is_below(chunk->block_in, memory->pools.kv_blocks) &&
                                           memory->blocks[chunk->block_in].batch != memory->started));
    RULE(chunk->tail_in == CHUNK_NONE ||
         (is_below(chunk->tail_in, memory->pools.states) && memory->states[chunk->tail_in].batch != memory->started));
    if (chunk->state_in == CHUNK_CARRIED) {
        RULE(index > tree_start && chunk[-1].lead + chunk[-1].count == CHUNK_TOKENS);
    } else if (chunk->state_in != CHUNK_NONE && RULE(is_below(chunk->state_in, memory->pools.states))) {
        const struct recurrent_state *saved = &memory->states[chunk->state_in];
        RULE(saved->batch != memory->started || (saved->chunk >= tree_start && saved->chunk < index));
    }
    return !device->broken_rule;
}

static bool check_batch(struct mock_decoder *device, const struct batch *batch) {
    const struct batch_size size = batch->size;
    const struct batch_size capacity = device->base.capacity;
    bool ok = RULE(size.tokens > 0 && size.tokens <= capacity.tokens && size.chunks <= capacity.chunks) &&
              RULE(size.trees <= capacity.trees && size.blocks <= capacity.blocks) &&
              RULE(size.reads <= capacity.reads && size.picks <= capacity.picks) &&
              RULE(batch->tree_starts[0] == 0 && batch->tree_starts[size.trees] == size.chunks) &&
              check_writes(device, batch);
    for (size_t tree = 0; ok && tree < size.trees; tree++) {
        ok = RULE(batch->tree_starts[tree] < batch->tree_starts[tree + 1]);
        for (size_t i = batch->tree_starts[tree]; ok && i < batch->tree_starts[tree + 1]; i++) {
            ok = check_reads(device, batch, batch->tree_starts[tree], i);
        }
    }
    return ok;
}

static void fill_block(struct mock_memory *memory, const struct batch *batch, const struct chunk *chunk, bool spoils) {
    struct kv_block *block = own_block(memory, batch, chunk);
    for (size_t i = 0; i < CHUNK_TOKENS; i++) {
        const int32_t source = chunk->sources[CHUNK_HISTORY + i];
        if (spoils || source == CHUNK_NONE) {
            block->ids[i] = SPOILED;
        } else {
            block->ids[i] = source == CHUNK_SAVED ? memory->blocks[chunk->block_in].ids[i] : memory->tokens[source];
        }
    }
}

// Returns the state after the chunk's last token.
static uint64_t run_chunk(struct mock_memory *memory, const struct batch *batch, const struct chunk *chunk,
                          uint64_t carried) {
    const size_t length = chunk->lead + chunk->count;
    int32_t window[CHUNK_WINDOW];
    for (size_t i = 0; i < CHUNK_WINDOW; i++) {
        const int32_t source = chunk->sources[i];
        window[i] = source >= 0             ? memory->tokens[source]
                    : source == CHUNK_SAVED ? memory->states[chunk->tail_in].tail[i]
                                            : 0;
    }
    uint64_t attended = 0;
    for (size_t i = 0; i < (size_t)chunk->index * CHUNK_TOKENS; i++) {
        attended = see(attended,
                       memory->blocks[batch->block_table[chunk->first_block + i / CHUNK_TOKENS]].ids[i % CHUNK_TOKENS]);
    }
    const uint64_t first_state = chunk->state_in >= 0               ? memory->states[chunk->state_in].state
                                 : chunk->state_in == CHUNK_CARRIED ? carried
                                                                    : 0;
    uint64_t state = first_state;
    for (size_t i = 0; i < length; i++) {
        attended = see(attended, own_block(memory, batch, chunk)->ids[i]);
        state = step(state, attended, window + i);
        if (i >= chunk->lead) {
            memory->hidden_states[chunk->first_token + i - chunk->lead] = state;
        }
    }
    if (chunk->save != CHUNK_NONE) {
        struct recurrent_state *saved = &memory->states[chunk->save];
        const bool is_complete = length == CHUNK_TOKENS;
        saved->state = is_complete ? state : first_state;
        memset(saved->tail, SPOILED, sizeof saved->tail);
        memcpy(saved->tail, window + (is_complete ? CHUNK_TOKENS : 0),
               (CHUNK_HISTORY + (is_complete ? 0 : length)) * sizeof *window);
    }
    return state;
}

static void encode_image(struct mock_decoder *device, struct running_pass *running, const struct batch *batch) {
    const bool spoils = running->fails || pass_abandoned(&running->pass);
    // A pass that was paused must not write features that nobody needs, because their blocks may have been reused.
    const bool is_skipped = device->base.nested_capacity.tokens > 0 && pass_abandoned(&running->pass);
    for (uint32_t token = 0; !is_skipped && token < batch->size.image_tokens; token++) {
        const size_t block = batch->block_table[token / FEATURE_BLOCK_TOKENS];
        if (RULE(block < device->memory->pools.feature_blocks && batch->size.tokens == 0)) {
            device->memory->features[block * FEATURE_BLOCK_TOKENS + token % FEATURE_BLOCK_TOKENS] =
                spoils ? SPOILED : mock_feature(batch->image, token);
        }
    }
    running->logits[0] = batch->image->key[0] == MOCK_BAD_IMAGE ? NAN : 0;
}

static void read_tokens(struct mock_memory *memory, const struct batch *batch) {
    for (size_t token = 0; token < batch->size.tokens; token++) {
        const int32_t id =
            batch->features[token] == FEATURE_NONE ? batch->ids[token] : memory->features[batch->features[token]];
        memory->tokens[token] = mock_token(id, (uint32_t)batch->positions[token], batch->places[token]);
    }
}

static void offer_pause(struct mock_decoder *device, const struct pass *pass) {
    struct mock_memory *memory = device->memory;
    const struct batch_size before = memory->paused_size;
    struct batch_size *size = &memory->paused_size;
    size->tokens += pass->batch->size.tokens;
    size->reads += pass->batch->size.reads;
    size->image_tokens += pass->batch->size.image_tokens;
    const struct batch_size capacity = device->base.nested_capacity;
    RULE(size->tokens <= capacity.tokens && size->reads <= capacity.reads &&
         size->image_tokens <= capacity.image_tokens);
    const bool is_nested = memory->paused_passes++ > 0;
    device->nested_passes += is_nested;
    device->held_passes += device->holds_pass && !is_nested;
    do {
        usleep(100); // so that other jobs arrive
        if (pass->should_yield && pass->should_yield(pass->context)) {
            pass->yield(pass->context);
        }
    } while (device->holds_pass && !is_nested);
    memory->paused_passes--;
    *size = before;
}

static bool start(struct backend *backend, const struct pass *pass, struct error *error) {
    (void)error;
    struct mock_decoder *device = (struct mock_decoder *)backend;
    struct mock_memory *memory = device->memory;
    const struct batch *batch = pass->batch;
    if (backend->nested_capacity.tokens > 0 && pass->context) {
        offer_pause(device, pass);
    }
    const int period = device->fault_period;
    struct running_pass *running = &memory->open[memory->started++ % 2];
    running->pass = *pass;
    running->count = batch->size.picks;
    running->fails = period > 0 && hash_mix(memory->started) % (unsigned)period == 0;
    if (batch->image) {
        encode_image(device, running, batch);
    } else if (check_batch(device, batch)) {
        read_tokens(memory, batch);
        const bool spoils = running->fails || pass_abandoned(pass);
        for (size_t i = 0; i < batch->size.chunks; i++) {
            fill_block(memory, batch, &batch->chunks[i], spoils);
        }
        uint64_t state = 0;
        for (size_t i = 0; i < batch->size.chunks; i++) {
            state = run_chunk(memory, batch, &batch->chunks[i], state);
        }
        for (size_t i = 0; i < batch->size.picks; i++) {
            const struct pick pick = batch->picks[i];
            running->logits[i] = mock_logit(memory->hidden_states[batch->reads[pick.read]], pick.table_row);
        }
    }
    if (!batch->image && batch->ids[0] == 0) {
        usleep(batch->size.tokens * WARM_UP_MICROSECONDS);
        return true;
    }
    if (device->passes < MOCK_LOGGED_PASSES) {
        device->sizes[device->passes] = batch->size;
    }
    device->passes++;
    return true;
}

static bool is_done(struct backend *backend) {
    return ((struct mock_decoder *)backend)->permits != 0;
}

static bool finish(struct backend *backend, float *logits, struct error *error) {
    struct mock_decoder *device = (struct mock_decoder *)backend;
    const struct running_pass *running = &device->memory->open[device->memory->finished++ % 2];
    while (device->permits == 0 && !pass_abandoned(&running->pass)) {
        usleep(100);
    }
    int permits = device->permits;
    if (permits > 0) {
        atomic_compare_exchange_strong(&device->permits, &permits, permits - 1);
    }
    memcpy(logits, running->logits, running->count * sizeof *logits);
    return !running->fails || FAIL(error, ERROR_MEMORY, "a device's fault");
}

void mock_decoder_init(struct mock_decoder *device, struct batch_size capacity, unsigned depth,
                       struct net_pools pools) {
    static const struct backend_ops ops = {.start = start, .is_done = is_done, .finish = finish};
    *device = (struct mock_decoder){.base = {.ops = &ops, .capacity = capacity, .pipeline_depth = depth},
                                    .permits = -1,
                                    .memory = malloc(sizeof *device->memory)};
    *device->memory = (struct mock_memory){
        .pools = pools,
        .blocks = calloc(pools.kv_blocks, sizeof(struct kv_block)),
        .states = calloc(pools.states, sizeof(struct recurrent_state)),
        .features = calloc(pools.feature_blocks * FEATURE_BLOCK_TOKENS, sizeof(int32_t)),
        .tokens = calloc(capacity.tokens, sizeof(int32_t)),
        .hidden_states = calloc(capacity.tokens, sizeof(uint64_t)),
        .open = {{.logits = calloc(capacity.picks, sizeof(float))}, {.logits = calloc(capacity.picks, sizeof(float))}},
    };
}

void mock_decoder_free(struct mock_decoder *device) {
    free(device->memory->blocks);
    free(device->memory->states);
    free(device->memory->features);
    free(device->memory->tokens);
    free(device->memory->hidden_states);
    free(device->memory->open[0].logits);
    free(device->memory->open[1].logits);
    free(device->memory);
}
