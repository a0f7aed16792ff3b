#include "checkpoint/import.h"

#include <stdint.h>
#include <sys/mman.h>

#include "base/file.h"
#include "checkpoint/torch_file.h"

static const size_t max_copied_bytes = (size_t)8 << 30;

// Maps shared memory, since weights_release would zero private pages. Free it with file_unmap.
static char *allocate_mapping(struct str *mapping, size_t size, struct error *error) {
    char *memory = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        error_set(error, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    *mapping = (struct str){memory, size + 1};
    return memory;
}

static bool is_taken(const struct tensor *tensor, struct tensor_import import) {
    return str_starts_with(str_of(tensor->name), import.from);
}

static bool take_tensors(struct tensor_list *taken, struct tensor_list all, struct tensor_import import,
                         const char *path, struct arena *arena, struct error *error) {
    *taken = (struct tensor_list){.items = ARENA_NEW(arena, struct tensor, all.count)};
    bool ok = taken->items;
    for (size_t i = 0; ok && i < all.count; i++) {
        if (is_taken(&all.items[i], import)) {
            struct tensor *tensor = &taken->items[taken->count++];
            *tensor = all.items[i];
            tensor->file = path;
            ok = (tensor->name = arena_printf(arena, "%s%s", import.to, tensor->name + strlen(import.from)));
        }
    }
    if (!ok) {
        return FAIL_MEMORY(error);
    }
    return taken->count > 0 ||
           FAIL(error, ERROR_FILE, "%s: it has no tensor \"%s*\"; it is another model's file", path, import.from);
}

static bool copy_values(struct tensor_list taken, struct str *mapping, const struct torch_file *file,
                        struct tensor_import import, struct error *error) {
    size_t size = 0;
    for (size_t i = 0; i < taken.count; i++) {
        size += taken.items[i].size;
        if (size > max_copied_bytes) {
            return FAIL(error, ERROR_FILE, "%s: its tensors take over %zu GiB; save them as safetensors",
                        taken.items[i].file, max_copied_bytes >> 30);
        }
    }
    char *place = allocate_mapping(mapping, size, error);
    const struct tensor_list all = torch_file_tensors(file);
    struct tensor *tensor = taken.items;
    for (size_t i = 0; place && i < all.count; i++) {
        if (is_taken(&all.items[i], import)) {
            if (tensor->size > 0 && !torch_file_read(place, file, i, error)) {
                return false;
            }
            tensor->data = place;
            place += tensor++->size;
        }
    }
    return place != NULL;
}

bool import_read(struct tensor_list *tensors, struct str *mapping, struct source *source, struct tensor_import import,
                 struct arena *arena, struct error *error) {
    const char *found = source_file(source, import.file, error);
    if (!found) {
        return false;
    }
    const char *path = arena_copy(arena, str_of(found)); // the tensors may outlive the source
    if (!path) {
        return FAIL_MEMORY(error);
    }
    if (!is_torch_file_name(import.file)) {
        struct tensor_list all;
        return file_map(mapping, path, error) && safetensors_parse(&all, *mapping, path, arena, error) &&
               take_tensors(tensors, all, import, path, arena, error);
    }
    struct torch_file *file = torch_file_open(source, import.file, error);
    const bool ok = file && take_tensors(tensors, torch_file_tensors(file), import, path, arena, error) &&
                    copy_values(*tensors, mapping, file, import, error);
    torch_file_close(file);
    return ok;
}

// Rounds to nearest, with ties to even, as PyTorch does.
static void store_value(char *out, enum dtype dtype, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint16_t rounded = (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
    memcpy(out, dtype == DTYPE_F32 ? (const void *)&bits : &rounded, dtype_size(dtype));
}

bool import_rows(struct tensor *target, struct str *mapping, struct tensor_list rows, size_t first_row,
                 struct error *error) {
    const struct tensor *added = rows.items;
    if (rows.count != 1 || added->rank != 2 || target->rank != 2 || added->shape[1] != target->shape[1] ||
        first_row > target->shape[0]) {
        return FAIL(error, ERROR_FILE, "%s: it is not one matrix that fits %s at row %zu; it is another model's file",
                    added->file, target->name, first_row);
    }
    if (added->dtype == DTYPE_OTHER || target->dtype == DTYPE_OTHER ||
        (target->dtype == DTYPE_F16 && added->dtype != DTYPE_F16)) {
        return FAIL(error, ERROR_FILE, "%s: its rows have %s, and %s has %s", added->file, dtype_name(added->dtype),
                    target->name, dtype_name(target->dtype));
    }
    if (!tensor_is_finite(added)) {
        return FAIL(error, ERROR_FILE, "%s: it holds NaN or infinity; the file is corrupt", added->file);
    }
    const size_t value_size = dtype_size(target->dtype);
    const size_t kept = first_row * target->shape[1] * value_size;
    const size_t size = kept + tensor_count(added) * value_size;
    char *values = allocate_mapping(mapping, size, error);
    if (!values) {
        return false;
    }
    memcpy(values, target->data, kept);
    if (added->dtype == target->dtype) {
        memcpy(values + kept, added->data, added->size);
    } else {
        for (size_t i = 0; i < tensor_count(added); i++) {
            float value;
            tensor_read(&value, added, i, 1);
            store_value(values + kept + i * value_size, target->dtype, value);
        }
    }
    target->shape[0] = first_row + added->shape[0];
    target->file = added->file; // so that it is never taken for the base's own
    target->data = values;
    target->size = size;
    return true;
}
