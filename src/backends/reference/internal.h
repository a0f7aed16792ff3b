// The reference backend's private structs, and the helpers that reference.c and mixers.c share.
#pragma once

#include "backends/host.h"

struct buffer {
    struct buffer_spec spec;
    float *values; // [rows, width]
    struct buffer *older;
};

struct table {
    size_t rows;
    size_t width;
    float *values; // [rows, width]
};

struct norm {
    const struct table *weight;
    const struct table *bias;
    double epsilon;
    enum norm_kind kind;
};

struct reference {
    struct host_backend host;
    struct buffer *newest_buffer;
    double *scores; // scratch for the current query: one score for each token or patch
};

static inline struct reference *reference_of(struct backend *backend) {
    return (struct reference *)backend;
}

static inline const struct batch *batch_of(struct backend *backend) {
    return reference_of(backend)->host.batch;
}

static inline void *allocate(struct backend *backend, size_t count, size_t item_size, struct error *error) {
    return host_alloc(&reference_of(backend)->host, count, item_size, error);
}

static inline float *row_of(const struct buffer *buffer, size_t row) {
    return buffer->values + row * buffer->spec.width;
}

static inline const float *table_row(const struct table *table, size_t row) {
    return table->values + row * table->width;
}

static inline double dot(const float *a, const float *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += (double)a[i] * b[i];
    }
    return sum;
}

static inline double bias_at(const struct table *bias, size_t index) {
    return bias ? bias->values[index] : 0;
}

// reference.c
bool reference_create_optional_table(const struct table **table, struct backend *backend, const struct tensor *tensor,
                                     struct error *error);
struct norm *reference_create_norm(struct backend *backend, struct norm_spec spec, struct error *error);
void reference_normalize_row(float *out, const float *in, const struct norm *norm);

// mixers.c
bool reference_mixer_size(struct mixer_size *size, const struct backend *backend, const struct mixer_spec *spec,
                          struct error *error);
struct mixer *reference_create_mixer(struct backend *backend, const struct mixer_spec *spec, struct error *error);
void reference_mix(struct backend *backend, struct buffer *out, const struct buffer *in, const struct mixer *mixer);
