// What torch.save writes: a ZIP archive of a pickle and its tensors' storages. Nothing in it is executed.
#pragma once

#include "checkpoint/safetensors.h"
#include "checkpoint/source.h"
#include "json/json.h"

struct torch_file;

static inline bool is_torch_file_name(const char *name) {
    return str_ends_with(str_of(name), ".pt");
}

// Checks every tensor against its storage. `contents` must outlive the file. A fault is ERROR_FILE and names the path.
struct torch_file *torch_file_parse(struct str contents, const char *path, struct error *error);

struct torch_file *torch_file_open(struct source *source, const char *name, struct error *error);

void torch_file_close(struct torch_file *file);

// Lists the tensors inside dicts with text keys, named by those keys joined with dots. A file's only value has the name
// "". Each tensor's `data` is NULL.
struct tensor_list torch_file_tensors(const struct torch_file *file);

// Writes a listed tensor's `size` bytes, row-major. Its type must not be DTYPE_OTHER.
bool torch_file_read(void *out, const struct torch_file *file, size_t index, struct error *error);

// Returns the top dict's texts, finite numbers, bools and Nones as a JSON object, or NULL if memory runs out.
const struct json *torch_file_settings(const struct torch_file *file, struct arena *arena);
