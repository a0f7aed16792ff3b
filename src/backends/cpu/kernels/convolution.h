// The short gated convolution of a decoder (MIXER_CONVOLUTION): [tokens, b | c | x] in, c * convolution(b * x) out. A
// chunk reads the tokens before it from the batch or from a state slot, and may save its last ones to another.
#pragma once

#include "backends/cpu/jobs.h"
#include "backends/cpu/kernels/vector.h"

_Static_assert(CHUNK_TOKENS % TAPS == 0, "a chunk's last places must fall on the next one's first");

INLINE float *saved_product(const struct mixer *mixer, int32_t slot, size_t place) {
    return mixer->pool + (size_t)slot * mixer->pool_stride + place % TAPS * mixer->head_size;
}

// Returns b * x for one place of the chunk's window and one vector of channels.
INLINE floats product_at(const struct mix_job *job, const struct chunk *chunk, size_t place, size_t channel) {
    const int32_t source = chunk->sources[place];
    if (source < 0) {
        return source == CHUNK_SAVED ? load(saved_product(job->mixer, chunk->tail_in, place) + channel) : splat(0);
    }
    const float *row = buffer_row(job->in, (size_t)source) + channel;
    return load(row) * load(row + 2 * job->mixer->head_size);
}

static void convolve_chunk(const void *argument, size_t task, void *scratch) {
    (void)scratch;
    const struct mix_job *job = argument;
    const struct mixer *mixer = job->mixer;
    const struct chunk *chunk = &job->batch->chunks[task];
    const size_t width = mixer->head_size;
    const size_t first = CHUNK_HISTORY + chunk->lead;
    const size_t end = first + chunk->count;
    for (size_t place = first; place < end; place++) {
        const size_t row = chunk->first_token + place - first;
        for (size_t i = 0; i < width; i += LANES) {
            floats sum = splat(0);
            UNROLLED for (size_t tap = 0; tap < SHORT_TAPS; tap++) {
                sum = multiply_add(load(mixer->convolution + tap * width + i),
                                   product_at(job, chunk, place + 1 + tap - SHORT_TAPS, i), sum);
            }
            store(buffer_row(job->out, row) + i, sum * load(buffer_row(job->in, row) + width + i));
        }
    }
    for (size_t place = end - CHUNK_HISTORY; chunk->save != CHUNK_NONE && place < end; place++) {
        for (size_t i = 0; i < width; i += LANES) {
            store(saved_product(mixer, chunk->save, place) + i, product_at(job, chunk, place, i));
        }
    }
}
