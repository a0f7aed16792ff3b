// A model's tensors, memory-mapped from model.safetensors or from the shards that its index names.
#pragma once

#include "checkpoint/import.h"
#include "checkpoint/source.h"
#include "types/tensor.h"

struct weights;

// Checks every header against its file's size. A fault is ERROR_FILE and names the file and the tensor.
// Leaves alone, and so never downloads, a shard whose tensors all start with one of `skipped`, which ends with NULL or
// is NULL.
struct weights *weights_open(struct source *source, const char *const *skipped, struct error *error);

// Opens one safetensors file of any name.
struct weights *weights_open_file(struct source *source, const char *name, struct error *error);

// Opens only the tensors of an import.
struct weights *weights_open_import(struct source *source, struct tensor_import import, struct error *error);

// Adds or replaces tensors, before any is used.
bool weights_import(struct weights *weights, struct source *source, struct tensor_import import, struct error *error);

// Fails if a file has changed since it was opened, in which case the values that were read may be wrong.
bool weights_check_unchanged(const struct weights *weights, struct error *error);

void weights_close(struct weights *weights);

// Tensors are sorted by name.
size_t weights_count(const struct weights *weights);
const struct tensor *weights_at(const struct weights *weights, size_t index);

// Returns the tensor's index, or weights_count() if there is none of that name.
size_t weights_find(const struct weights *weights, const char *name);

// Returns the path of the single file or of the index, for messages.
const char *weights_path(const struct weights *weights);

// Takes a tensor's pages out of the process's memory once it has been copied. It stays readable.
// Only for tensors from weights_at: any other memory would be zeroed.
void weights_release(const struct tensor *tensor);
