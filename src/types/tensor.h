// A tensor in host memory, as a checkpoint holds it.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// DTYPE_OTHER is any type that a file may hold and no network here reads.
enum dtype { DTYPE_F32, DTYPE_F16, DTYPE_BF16, DTYPE_OTHER };

enum { TENSOR_MAX_RANK = 8 };

struct tensor {
    const char *name;
    const char *file; // for messages
    enum dtype dtype;
    size_t rank;
    size_t shape[TENSOR_MAX_RANK];
    const void *data; // row-major, little-endian, at any alignment
    size_t size;      // bytes
};

static inline size_t dtype_size(enum dtype dtype) {
    return dtype == DTYPE_F32 ? 4 : 2;
}

const char *dtype_name(enum dtype dtype);

size_t tensor_count(const struct tensor *tensor);

// Widens values [first, first + count) to FP32, exactly.
void tensor_read(float *out, const struct tensor *tensor, size_t first, size_t count);

bool tensor_is_finite(const struct tensor *tensor);
