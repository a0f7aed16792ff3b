// One question's labelled rows, with the model's probabilities.
#pragma once

#include <stdint.h>

#include "base/bytes.h"

struct sample {
    uint32_t label;   // the right option
    uint32_t bucket;  // of its state, from 0 to 99
    uint32_t network; // which of the findings' answered it
    double probabilities[];
};

// The rows of one network, and the buckets of those that a fit does not see.
struct fold {
    unsigned network;
    unsigned start;
    unsigned end;
};

static inline bool is_held_out(const struct sample *sample, struct fold fold) {
    return sample->network == fold.network && sample->bucket >= fold.start && sample->bucket < fold.end;
}

static inline bool is_fitted_on(const struct sample *sample, struct fold fold) {
    return sample->network == fold.network && !is_held_out(sample, fold);
}

// Zeroed but for its option count, it is empty.
struct samples {
    size_t option_count;
    size_t count;
    struct bytes data;
};

static inline size_t sample_size(const struct samples *samples) {
    return sizeof(struct sample) + samples->option_count * sizeof(double);
}

static inline struct sample *sample_at(const struct samples *samples, size_t index) {
    return (struct sample *)(samples->data.data + index * sample_size(samples));
}

// Room for one more. NULL when out of memory.
static inline struct sample *samples_add(struct samples *samples) {
    if (!bytes_reserve(&samples->data, sample_size(samples))) {
        return NULL;
    }
    samples->data.size += sample_size(samples);
    return sample_at(samples, samples->count++);
}
