// Gated DeltaNet (MIXER_DELTA), in FP32 at every precision: [tokens, mixer_inputs] in, [tokens, heads * head_size] out.
// Each chunk goes through the convolution, the norms, the recurrence token by token, and the gated output norm.
//
// The columns of the recurrent state are independent. So the state is stored in strips of columns, [strips, head_size,
// STRIP_VECTORS], and each strip runs through a whole chunk while it is in the L1 cache.
#pragma once

#include "backends/cpu/jobs.h"
#include "backends/cpu/kernels/vector.h"

enum { STRIP_VECTORS = KEY_GROUP / 2, STRIP = STRIP_VECTORS * LANES };
enum { QUERY, KEY, VALUE, PROJECTIONS };

// The working state of one head on the current chunk.
struct delta_head {
    const struct mix_job *job;
    size_t head;
    size_t size;
    size_t stride;                     // floats between the tokens of `rows`
    size_t first_channel[PROJECTIONS]; // where q, k and v start in an input row
    floats *state;
    float *rows[PROJECTIONS]; // q, k and v: [CHUNK_TOKENS + 1, stride]. The outputs overwrite v

    const float *channels[CHUNK_WINDOW]; // the input row of each place in the chunk's window
    const float *gates[CHUNK_WINDOW];    // the a and b values in that row
    float decays[CHUNK_TOKENS];
    float betas[CHUNK_TOKENS];
};

INLINE float *slot_state(const struct mixer *mixer, int32_t slot, size_t head) {
    return mixer->pool + (size_t)slot * mixer->pool_stride + head * state_floats(mixer->head_size);
}

INLINE float *tail_row(const struct mixer *mixer, int32_t slot, size_t place) {
    return slot_state(mixer, slot, mixer->heads) + place * (mixer->channels + 2 * mixer->heads);
}

static void find_window(struct delta_head *head, const struct chunk *chunk) {
    const struct mixer *mixer = head->job->mixer;
    for (size_t place = 0; place < CHUNK_WINDOW; place++) {
        const int32_t source = chunk->sources[place];
        const float *row = source == CHUNK_NONE    ? mixer->zeros
                           : source == CHUNK_SAVED ? tail_row(mixer, chunk->tail_in, place)
                                                   : buffer_row(head->job->in, (size_t)source);
        head->channels[place] = row;
        head->gates[place] = row + mixer->channels + (source >= 0 ? mixer->heads * head->size : 0);
    }
}

// Saves to a state slot the head's state, and the head's channels of `places` window rows from `first`.
static void save_snapshot(const struct delta_head *head, int32_t slot, size_t first, size_t places) {
    const struct mixer *mixer = head->job->mixer;
    memcpy(slot_state(mixer, slot, head->head), head->state, state_floats(head->size) * sizeof(float));
    const bool saves_keys = head->head % (mixer->heads / mixer->key_heads) == 0;
    for (size_t place = 0; place < places; place++) {
        float *row = tail_row(mixer, slot, place);
        for (size_t which = saves_keys ? QUERY : VALUE; which < PROJECTIONS; which++) {
            const size_t channel = head->first_channel[which];
            memcpy(row + channel, head->channels[first + place] + channel, head->size * sizeof *row);
        }
        if (head->head == 0) {
            memcpy(row + mixer->channels, head->gates[first + place], 2 * mixer->heads * sizeof *row);
        }
    }
}

// out[head_size] = SiLU of the convolution at one token, from `first_channel` on. Returns the sum of its squares.
INLINE float convolve(float *out, const struct delta_head *head, size_t token, size_t first_channel) {
    const struct mixer *mixer = head->job->mixer;
    const float *weights[TAPS];
    const float *inputs[TAPS];
    UNROLLED for (size_t tap = 0; tap < TAPS; tap++) {
        weights[tap] = mixer->convolution + tap * mixer->channels + first_channel;
        inputs[tap] = head->channels[token + tap] + first_channel;
    }
    floats squares = splat(0);
    for (size_t i = 0, size = head->size; i < size; i += LANES) {
        floats sum = splat(0);
        UNROLLED for (size_t tap = 0; tap < TAPS; tap++) {
            sum = multiply_add(load(weights[tap] + i), load(inputs[tap] + i), sum);
        }
        sum = silu(sum);
        store(out + i, sum);
        squares = multiply_add(sum, sum, squares);
    }
    return sum_of_lanes(squares);
}

INLINE void scale_row(float *row, float factor, size_t size) {
    for (size_t i = 0; i < size; i += LANES) {
        store(row + i, load(row + i) * factor);
    }
}

// Computes one token's q, k and v (with q and k normalized), its decay and its beta.
static void prepare_token(struct delta_head *head, size_t token) {
    const struct mixer *mixer = head->job->mixer;
    float squares[PROJECTIONS];
    for (size_t which = 0; which < PROJECTIONS; which++) {
        squares[which] = convolve(head->rows[which] + token * head->stride, head, token, head->first_channel[which]);
    }
    scale_row(head->rows[QUERY] + token * head->stride, 1 / sqrtf((squares[QUERY] + 1e-6F) * (float)head->size),
              head->size);
    scale_row(head->rows[KEY] + token * head->stride, 1 / sqrtf(squares[KEY] + 1e-6F), head->size);

    const float *gates = head->gates[CHUNK_HISTORY + token] + head->head;
    const float step = gates[0] + mixer->step_biases[head->head];
    const float log_decay = -mixer->decay_rates[head->head] * (step > 20 ? step : log1pf(expf(step)));
    head->decays[token] = log_decay < -44 ? 0 : expf(log_decay); // the cut-off avoids slow denormals
    head->betas[token] = sigmoid(splat(gates[mixer->heads]))[0];
}

// Rows lie too far apart for the hardware prefetcher. So while a strip processes a token, this fetches the strip's
// columns for that token's gated output, and for the same token of the chunk that most likely comes next.
INLINE void prefetch_rows(const struct delta_head *head, const struct chunk *chunk, size_t token, size_t column) {
    const struct mix_job *job = head->job;
    const size_t own = chunk->first_token + (token > chunk->lead ? token - chunk->lead : 0);
    const float *next =
        buffer_row(job->in, min_size(chunk->first_token + chunk->count + token, job->batch->size.tokens - 1));
    const size_t first = head->head * head->size;
    __builtin_prefetch(next + job->in->spec.width - 2 * job->mixer->heads + head->head, 0, 2);
    __builtin_prefetch(next + job->in->spec.width - job->mixer->heads + head->head, 0, 2);
    for (size_t i = column; i < min_size(column + STRIP, head->size); i += CACHE_LINE / sizeof(float)) {
        UNROLLED for (size_t which = 0; which < PROJECTIONS; which++) {
            __builtin_prefetch(next + head->first_channel[which] + i, 0, 2);
        }
        __builtin_prefetch(buffer_row(job->in, own) + job->mixer->channels + first + i, 0, 2);
        __builtin_prefetch(buffer_row(job->out, own) + first + i, 0, 2);
    }
}

// Runs the recurrence over a chunk for one strip. A single sweep per token updates the state S, reads the output S^T q,
// and computes S^T k for the next token (`recalled`). The value recalled after the last token is unused.
static void recur_strip(const struct delta_head *head, const struct chunk *chunk, size_t column) {
    const size_t size = head->size;
    const size_t stride = head->stride;
    floats *strip = head->state + column / LANES * size;
    floats recalled[STRIP_VECTORS] = {0};
    for (size_t i = 0; i < size; i++) {
        UNROLLED for (size_t v = 0; v < STRIP_VECTORS; v++) {
            recalled[v] = multiply_add(splat(head->rows[KEY][i]), strip[i * STRIP_VECTORS + v], recalled[v]);
        }
    }
    for (size_t token = 0; token < chunk->lead + chunk->count; token++) {
        prefetch_rows(head, chunk, token, column);
        const float *query = head->rows[QUERY] + token * stride;
        const float *key = head->rows[KEY] + token * stride;
        floats *values = (floats *)(head->rows[VALUE] + token * stride + column);
        const floats decay = splat(head->decays[token]);
        floats changes[STRIP_VECTORS];
        floats outputs[STRIP_VECTORS];
        UNROLLED for (size_t v = 0; v < STRIP_VECTORS; v++) {
            changes[v] = multiply_add(-decay, recalled[v], values[v]) * head->betas[token];
            outputs[v] = recalled[v] = splat(0);
        }
        _Pragma("GCC unroll 2") for (size_t i = 0; i < size; i++) {
            const floats own_key = splat(key[i]);
            const floats own_query = splat(query[i]);
            const floats next_key = splat(key[stride + i]);
            UNROLLED for (size_t v = 0; v < STRIP_VECTORS; v++) {
                const floats held = multiply_add(own_key, changes[v], strip[i * STRIP_VECTORS + v] * decay);
                strip[i * STRIP_VECTORS + v] = held;
                outputs[v] = multiply_add(own_query, held, outputs[v]);
                recalled[v] = multiply_add(next_key, held, recalled[v]);
            }
        }
        UNROLLED for (size_t v = 0; v < STRIP_VECTORS; v++) {
            values[v] = outputs[v];
        }
    }
}

static void gate_output(const struct delta_head *head, size_t token, size_t row) {
    const struct mixer *mixer = head->job->mixer;
    const size_t size = head->size;
    const float *output = head->rows[VALUE] + token * head->stride;
    const float *z = buffer_row(head->job->in, row) + mixer->channels + head->head * size;
    const float *weights = mixer->out_norm;
    float *out = buffer_row(head->job->out, row) + head->head * size;
    floats squares = splat(0);
    for (size_t i = 0; i < size; i += LANES) {
        squares = multiply_add(load(output + i), load(output + i), squares);
    }
    const float factor = 1 / sqrtf(sum_of_lanes(squares) / (float)size + mixer->epsilon);
    for (size_t i = 0; i < size; i += LANES) {
        store(out + i, load(output + i) * factor * (load(weights + i) * silu(load(z + i))));
    }
}

static void recur_chunk(struct delta_head *head, const struct chunk *chunk) {
    const size_t length = chunk->lead + chunk->count;
    const size_t state_size = state_floats(head->size) * sizeof(float);
    if (chunk->state_in == CHUNK_NONE) {
        memset(head->state, 0, state_size);
    } else if (chunk->state_in != CHUNK_CARRIED) {
        memcpy(head->state, slot_state(head->job->mixer, chunk->state_in, head->head), state_size);
    }
    find_window(head, chunk);
    for (size_t token = 0; token < length; token++) {
        prepare_token(head, token);
    }
    if (chunk->save != CHUNK_NONE && length < CHUNK_TOKENS) {
        save_snapshot(head, chunk->save, 0, CHUNK_HISTORY + length);
    }
    for (size_t column = 0; column < head->size; column += STRIP) {
        recur_strip(head, chunk, column);
    }
    if (chunk->save != CHUNK_NONE && length == CHUNK_TOKENS) {
        save_snapshot(head, chunk->save, CHUNK_TOKENS, CHUNK_HISTORY);
    }
    for (size_t own = 0; own < chunk->count; own++) {
        gate_output(head, chunk->lead + own, chunk->first_token + own);
    }
}

static void deltanet(const void *argument, size_t task, void *scratch) {
    const struct mix_job *job = argument;
    const struct mixer *mixer = job->mixer;
    const size_t tree = task % job->batch->size.trees;
    const size_t number = task / job->batch->size.trees;
    const size_t key_head = number / (mixer->heads / mixer->key_heads);
    const size_t size = mixer->head_size;
    struct delta_head head = {
        .job = job,
        .head = number,
        .size = size,
        .stride = round_up(size, ROW_STEP),
        .first_channel = {key_head * size, (mixer->key_heads + key_head) * size,
                          (2 * mixer->key_heads + number) * size},
        .state = scratch,
    };
    for (size_t which = 0; which < PROJECTIONS; which++) {
        head.rows[which] = (float *)scratch + state_floats(size) + which * (CHUNK_TOKENS + 1) * head.stride;
    }
    for (size_t i = job->batch->tree_starts[tree]; i < job->batch->tree_starts[tree + 1]; i++) {
        recur_chunk(&head, &job->batch->chunks[i]);
    }
}
