// A question's samples, each a labelled record's probabilities, and the calibration that is fitted to them.
#pragma once

#include "base/bytes.h"
#include "runtime/calibration.h"

struct sample {
    uint32_t label;   // the right option
    uint32_t bucket;  // of its state, from 0 to 99
    uint32_t network; // the index of the network that answered
    uint32_t record;  // its index among the answered records
    double probabilities[];
};

// A fold selects one network's samples, and holds out the buckets from `start` to before `end`.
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

// An array of samples. It is empty once its option count is set.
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

// Appends a sample for the caller to fill. Returns NULL when out of memory.
static inline struct sample *samples_add(struct samples *samples) {
    if (!bytes_reserve(&samples->data, sample_size(samples))) {
        return NULL;
    }
    samples->data.size += sample_size(samples);
    return sample_at(samples, samples->count++);
}

// Fits to the samples that the fold does not hold out. There must be at least one.
bool fit_adjustment(struct adjustment *adjustment, const struct samples *samples, struct fold fold,
                    struct error *error);
