// Finds the loader's tensors, checks them, and knows which were asked for.
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "arch/loader.h"
#include "base/bytes.h"
#include "base/numbers.h"
#include "base/os.h"
#include "base/thread_pool.h"
#include "checkpoint/names.h"

#define OTHER_CONFIG "the weights and the config do not belong together"
#define OTHER_BASE "the adapter was made for another base model"

enum { SCAN_PIECE_BYTES = 2 << 20, MAX_SCANNERS = 16 };

static void append_sizes(struct bytes *out, const size_t *sizes, size_t rank) {
    for (size_t axis = 0; axis < rank; axis++) {
        bytes_printf(out, "%s%zu", axis ? ", " : "", sizes[axis]);
    }
}

static void check_form(struct loader *loader, const struct tensor *tensor, struct tensor_shape shape,
                       const char *cause) {
    if (loader->failed) {
        return;
    }
    if (tensor->dtype == DTYPE_OTHER) {
        LOADER_FAIL(loader, ERROR_FILE, "%s: tensor %s has %s", tensor->file, tensor->name, dtype_name(tensor->dtype));
    } else if (tensor->rank != shape.rank || memcmp(tensor->shape, shape.sizes, shape.rank * sizeof(size_t)) != 0) {
        struct bytes shapes = {0};
        append_sizes(&shapes, tensor->shape, tensor->rank);
        bytes_append(&shapes, STR("], but the config needs ["));
        append_sizes(&shapes, shape.sizes, shape.rank);
        LOADER_FAIL(loader, ERROR_FILE, "%s: tensor %s has shape [%s]; %s", tensor->file, tensor->name,
                    bytes_str(&shapes).data, cause);
        bytes_free(&shapes);
    }
}

const struct tensor *loader_find(struct loader *loader, const char *name, struct tensor_shape shape) {
    if (loader->failed) {
        return NULL;
    }
    const size_t index = weights_find(loader->weights, name);
    if (index == weights_count(loader->weights)) {
        LOADER_FAIL(loader, ERROR_FILE, "%s: tensor %s is missing; " OTHER_CONFIG, weights_path(loader->weights), name);
        return NULL;
    }
    const struct tensor *tensor = weights_at(loader->weights, index);
    check_form(loader, tensor, shape, OTHER_CONFIG);
    if (!loader->uses[index].is_read) {
        loader->uses[index].is_read = true;
        loader->totals.tensors_read++;
        loader->totals.file_bytes_read += tensor->size;
    }
    return loader->failed ? NULL : tensor;
}

const char *loader_find_prefix(const struct loader *loader, const char *const *prefixes, const char *name) {
    for (const char *const *prefix = prefixes; *prefix; prefix++) {
        char whole[LOADER_NAME_SIZE];
        snprintf(whole, sizeof whole, "%s%s", *prefix, name);
        if (weights_find(loader->weights, whole) < weights_count(loader->weights)) {
            return *prefix;
        }
    }
    return prefixes[0];
}

const struct tensor *loader_tensor(struct loader *loader, size_t rows, size_t columns, const char *format, ...) {
    char name[LOADER_NAME_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    return loader_find(loader, name, (struct tensor_shape){columns ? 2 : 1, {rows, columns}});
}

struct norm_spec loader_norm_spec(struct loader *loader, const char *prefix, const char *module, size_t width,
                                  bool bias, float epsilon) {
    struct norm_spec spec = {.epsilon = epsilon};
    spec.weight = loader_tensor(loader, width, 0, "%s%s.weight", prefix, module);
    spec.bias = bias ? loader_tensor(loader, width, 0, "%s%s.bias", prefix, module) : NULL;
    return spec;
}

struct linear_spec loader_linear_spec(struct loader *loader, const char *prefix, const char *module, size_t outputs,
                                      size_t inputs, bool bias) {
    struct linear_spec spec = {.kind = LINEAR_STORE};
    spec.weight = matrix_of(loader_tensor(loader, outputs, inputs, "%s%s.weight", prefix, module));
    spec.bias = bias ? loader_tensor(loader, outputs, 0, "%s%s.bias", prefix, module) : NULL;
    return spec;
}

static bool have_equal_values(const struct tensor *left, const struct tensor *right) {
    float values[2][1024];
    const size_t total = tensor_count(left);
    bool equal = true;
    for (size_t first = 0; equal && first < total; first += COUNT_OF(values[0])) {
        const size_t count = min_size(total - first, COUNT_OF(values[0]));
        tensor_read(values[0], left, first, count);
        tensor_read(values[1], right, first, count);
        for (size_t i = 0; i < count; i++) {
            equal &= values[0][i] == values[1][i];
        }
    }
    weights_release(left);
    weights_release(right);
    return equal;
}

static struct matrix_part merge(struct loader *loader, const struct tensor *weight,
                                const struct adapter_module *module) {
    const size_t rank = module->down->shape[0];
    const size_t rows = weight->shape[0];
    const size_t columns = weight->shape[1];
    check_form(loader, module->down, (struct tensor_shape){2, {rank, columns}}, OTHER_BASE);
    check_form(loader, module->up, (struct tensor_shape){2, {rows, rank}}, OTHER_BASE);
    const struct tensor *saved = module->saved_weight;
    if (saved) {
        check_form(loader, saved, (struct tensor_shape){2, {rows, columns}}, OTHER_BASE);
        if (loader_creates(loader) && !have_equal_values(saved, weight)) {
            LOADER_FAIL(loader, ERROR_FILE, "%s: tensor %s differs from %s; " OTHER_BASE, saved->file, saved->name,
                        weight->name);
        }
    }
    loader->totals.tensors_read += 2;
    loader->totals.file_bytes_read += module->down->size + module->up->size;
    return loader->failed ? (struct matrix_part){0}
                          : (struct matrix_part){weight, module->down, module->up, module->scale};
}

struct matrix_part loader_adapt(struct loader *loader, const struct tensor *weight, const char *const *prefixes,
                                const char *module) {
    for (; weight && *prefixes; prefixes++) {
        char name[LOADER_NAME_SIZE];
        snprintf(name, sizeof name, "%s%s", *prefixes, module);
        const size_t index = adapter_find(loader->adapter, name);
        if (index < adapter_count(loader->adapter)) {
            loader->is_merged[index] = true;
            return merge(loader, weight, adapter_at(loader->adapter, index));
        }
    }
    return (struct matrix_part){.weight = weight};
}

struct scan {
    const struct tensor *tensor;
    atomic_bool *is_corrupt;
};

static void scan_piece(const void *job, size_t piece, unsigned thread) {
    (void)thread;
    const struct scan *scan = job;
    struct tensor part = *scan->tensor;
    part.data = (const char *)part.data + piece * SCAN_PIECE_BYTES;
    part.size = min_size(part.size - piece * SCAN_PIECE_BYTES, SCAN_PIECE_BYTES);
    if (!tensor_is_finite(&part)) {
        atomic_store(scan->is_corrupt, true);
    }
}

// This is the first touch of a tensor's pages, so the threads also keep several reads of the disk under way.
void loader_scan(struct loader *loader, const struct tensor *tensor) {
    if (!tensor || !loader_creates(loader)) {
        return;
    }
    atomic_bool is_corrupt = false;
    const struct scan scan = {tensor, &is_corrupt};
    if (tensor->size <= SCAN_PIECE_BYTES) {
        scan_piece(&scan, 0, 0);
    } else {
        if (!loader->scanners) {
            loader->scanners = thread_pool_create((unsigned)min_size(os_cpu_count(""), MAX_SCANNERS), loader->error);
        }
        if (!loader->scanners) {
            loader->failed = true;
            return;
        }
        thread_pool_run(loader->scanners, scan_piece, &scan, divide_up(tensor->size, SCAN_PIECE_BYTES));
    }
    if (is_corrupt) {
        LOADER_FAIL(loader, ERROR_FILE, "%s: tensor %s holds NaN or infinity; the file is corrupt", tensor->file,
                    tensor->name);
    }
}

// A stray tensor is most often a layer or a bias that the config leaves out, and ignoring it would be silently wrong.
void loader_refuse_strays(struct loader *loader, const char *const *unused, const char *const *skipped) {
    for (size_t i = 0; i < weights_count(loader->weights) && !loader->failed; i++) {
        const struct tensor *tensor = weights_at(loader->weights, i);
        const struct str name = str_of(tensor->name);
        if (!loader->uses[i].is_read && !starts_with_any(name, unused) && !starts_with_any(name, skipped)) {
            LOADER_FAIL(loader, ERROR_FILE,
                        "%s: tensor %s has no place in the network that the config describes; " OTHER_CONFIG,
                        tensor->file, tensor->name);
        }
    }
    for (size_t i = 0; i < adapter_count(loader->adapter) && !loader->failed; i++) {
        const struct adapter_module *module = adapter_at(loader->adapter, i);
        if (!loader->is_merged[i] && !starts_with_any(str_of(module->name), skipped)) {
            LOADER_FAIL(loader, ERROR_FILE, "%s: tensor %s matches no weight that can be adapted; " OTHER_BASE,
                        module->down->file, module->down->name);
        }
    }
}
