// Turns a checkpoint's tensors into a backend's objects. A network's load function runs over a loader twice: first as
// a survey, which checks every name and shape and adds up the memory without touching the device, then for real.
// After a fault, and throughout a survey, the objects are NULL; a network checks `failed` once, at the end.
#pragma once

#include "arch/adapter.h"
#include "arch/net.h"
#include "base/bytes.h"

struct tensor_use {
    bool is_read;
    bool is_table;
    struct table *table; // a tied embedding is loaded once
};

struct loader {
    struct backend *backend;
    const struct weights *weights;
    const struct adapter *adapter;
    bool keeps_branches;
    struct weight_cache *weight_cache;
    struct net_pools pools;
    struct error *error;
    bool failed;
    bool dry_run;

    struct tensor_use *uses;      // [weights_count]
    bool *is_merged;              // [adapter_count]
    struct thread_pool *scanners; // started by the first large tensor
    struct net_dry_run totals;    // so far
    size_t mixer_scratch_bytes;
    size_t branch_scratch_bytes;
    struct bytes key; // on the shelf, of the object at hand

    struct reporter reporter;
    const char *task;
    size_t file_bytes_total;
};

#define LOADER_FAIL(loader, ...) (error_set((loader)->error, __VA_ARGS__), (loader)->failed = true)

// Whether objects are still made.
static inline bool loader_creates(const struct loader *loader) {
    return !loader->failed && !loader->dry_run;
}

// The caller has set the first fields. Close it whatever happens.
bool loader_open(struct loader *loader);
void loader_close(struct loader *loader);

// Finding tensors: loader_tensors.c

enum { LOADER_NAME_SIZE = 256 };

struct tensor_shape {
    size_t rank;
    size_t sizes[5];
};

// Checks a tensor's type and shape, and not yet its values: they are scanned when an object is made of them.
const struct tensor *loader_find(struct loader *loader, const char *name, struct tensor_shape shape);

// The first of `prefixes`, which end with NULL, under which the files have a tensor. With none, the first of all.
const char *loader_find_prefix(const struct loader *loader, const char *const *prefixes, const char *name);

// Finds the tensor of the formatted name, which is [rows, columns], or [rows] if `columns` is 0.
const struct tensor *loader_tensor(struct loader *loader, size_t rows, size_t columns, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

// `weight`, which may be NULL, with what the adapter has for "<prefix><module>" under the first of `prefixes` that
// it knows. They end with NULL.
struct matrix_part loader_adapt(struct loader *loader, const struct tensor *weight, const char *const *prefixes,
                                const char *module);

// Fails if the tensor, which may be NULL, holds NaN or infinity. A survey reads no values.
void loader_scan(struct loader *loader, const struct tensor *tensor);

// Fails on a tensor or an adapter's module that was not asked for, unless its name starts with one in either list.
// The lists end with NULL, or are NULL.
void loader_refuse_strays(struct loader *loader, const char *const *unused, const char *const *skipped);

// "<prefix><module>.weight" and, if `bias`, ".bias".
struct norm_spec loader_norm_spec(struct loader *loader, const char *prefix, const char *module, size_t width,
                                  bool bias, float epsilon);
struct linear_spec loader_linear_spec(struct loader *loader, const char *prefix, const char *module, size_t outputs,
                                      size_t inputs, bool bias);

// Making objects: loader.c

struct buffer *loader_buffer_of(struct loader *loader, struct buffer_spec spec);
struct buffer *loader_buffer(struct loader *loader, enum buffer_kind kind, enum buffer_rows rows, size_t width);
struct buffer *loader_bf16_buffer(struct loader *loader, enum buffer_kind kind, enum buffer_rows rows, size_t width);
struct table *loader_table(struct loader *loader, const struct tensor *tensor);
struct norm *loader_norm(struct loader *loader, struct norm_spec spec);
struct linear *loader_linear(struct loader *loader, struct linear_spec spec);

// A product whose F32 weight, with the rows of `origin` and `columns` columns, is what `derive` makes of it.
struct linear *loader_derived_linear(struct loader *loader, struct linear_spec spec, const struct tensor *origin,
                                     size_t columns, void (*derive)(float *out, const struct tensor *origin));

// Takes its size from the loader.
struct feature_pool *loader_feature_pool(struct loader *loader, size_t width);

struct placed_linear {
    const struct tensor *weight;
    const struct tensor *bias; // may be NULL
    size_t first_output;
};

// One LINEAR_STORE of several that read the same input. Outputs that belong to none of them are 0.
struct linear *loader_joined_linear(struct loader *loader, const struct placed_linear *parts, size_t count,
                                    size_t outputs, struct norm_spec norm);

// Takes its pool's size from the loader.
struct mixer *loader_mixer(struct loader *loader, struct mixer_spec spec);

// These fail unless the backend can run the shape. `fields` names its origin.
void loader_require_shape(struct loader *loader, size_t width, size_t head_size, const char *fields);
void loader_require_mixer(struct loader *loader, size_t width, const struct mixer_spec *spec, const char *fields);

// Tables that are computed on the host: loader_tables.c

// Some rows of a matrix or a vector, merged in F32; no other row is read. With no selection, all rows.
struct table *loader_rows(struct loader *loader, struct matrix_part part, const int32_t *selection, size_t count);

// The table of a LINEAR_QKV or a MIXER_ATTENTION, which turns `size` values. The first is for plain RoPE.
struct table *loader_rotary(struct loader *loader, double theta, size_t size, size_t positions);
struct table *loader_rotation(struct loader *loader, const struct rotation *rotation, size_t size, size_t positions);
