// One safetensors file: an 8-byte length, a JSON header of that length, then the tensors' bytes, end to end.
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "types/tensor.h"

struct tensor_list {
    struct tensor *items;
    size_t count;
};

// Checks every fact in the header and lists the tensors in file order. They borrow from `contents`, `path` and
// `arena`. A fault is ERROR_FILE, and names the path, the tensor and the cure.
bool safetensors_parse(struct tensor_list *tensors, struct str contents, const char *path, struct arena *arena,
                       struct error *error);
