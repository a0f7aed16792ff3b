#include "checkpoint/torch_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <zip.h>

#include "base/file.h"
#include "base/numbers.h"
#include "checkpoint/names.h"
#include "checkpoint/pickle.h"
#include "json/print.h"

enum { MAX_PICKLE_SIZE = 64 << 20, MAX_TENSORS = 16384, MAX_DEPTH = 16, MAX_NAME_SIZE = 1024, MAX_SETTINGS = 1024 };

// Where a tensor's values are in a storage. The offset and the strides count values.
struct view {
    zip_uint64_t entry;
    size_t storage_size;
    size_t offset;
    size_t strides[TENSOR_MAX_RANK];
};

struct torch_file {
    struct arena arena;
    struct str mapping;
    size_t size;
    const char *path;
    zip_t *archive;
    const char *folder; // that every entry is in, with its slash
    const struct pickle_value *root;
    struct tensor_list tensors;
    struct view *views;
    size_t visits;
};

// Only the first three mean anything here. The rest are what training checkpoints keep beside their weights.
static bool is_allowed(struct str name) {
    static const char *const names[] = {
        "torch._utils._rebuild_tensor_v2",
        "torch._utils._rebuild_parameter",
        "collections.OrderedDict",
        "collections.defaultdict",
        "collections.Counter",
        "torch.Size",
        "torch.device",
        "torch.float32",
        "torch.float16",
        "torch.bfloat16",
        "torch.torch_version.TorchVersion",
        "numpy.core.multiarray._reconstruct",
        "numpy._core.multiarray._reconstruct",
        "numpy.core.multiarray.scalar",
        "numpy._core.multiarray.scalar",
        "numpy.ndarray",
        "numpy.dtype",
        "_codecs.encode",
        "__builtin__.set",
        "__builtin__.dict",
        "builtins.dict",
        "argparse.Namespace",
        "pathlib.PosixPath",
        "pathlib._local.PosixPath",
        NULL,
    };
    return str_is_among(name, names) || (str_starts_with(name, "torch.") && str_ends_with(name, "Storage"));
}

// torch.save compresses nothing, so no entry may claim more room than the file takes.
static bool find_entry(zip_stat_t *entry, struct torch_file *file, const char *name, struct error *error) {
    const char *whole = arena_printf(&file->arena, "%s%s", file->folder, name);
    if (!whole) {
        return FAIL_MEMORY(error);
    }
    if (zip_stat(file->archive, whole, ZIP_FL_ENC_RAW, entry) != 0) {
        return FAIL(error, ERROR_FILE, "the archive has no %s", name);
    }
    return (entry->comp_method == ZIP_CM_STORE && entry->size <= file->size) ||
           FAIL(error, ERROR_FILE, "the archive's %s is compressed or larger than the file", name);
}

// Reading past the end is what checks the CRC.
static bool read_entry(char *out, const struct torch_file *file, zip_uint64_t index, size_t size, struct error *error) {
    zip_file_t *entry = zip_fopen_index(file->archive, index, 0);
    char extra;
    const bool ok = entry && zip_fread(entry, out, size) == (zip_int64_t)size && zip_fread(entry, &extra, 1) == 0;
    if (!ok) {
        error_set(error, ERROR_FILE, "the archive is damaged (%s)",
                  entry ? zip_file_strerror(entry) : zip_strerror(file->archive));
    }
    if (entry) {
        zip_fclose(entry);
    }
    return ok;
}

static bool open_archive(struct torch_file *file, struct str contents, struct error *error) {
    if (str_starts_with(contents, "version https://git-lfs")) {
        return FAIL(error, ERROR_FILE, "it is a Git LFS pointer; run `git lfs pull` in its repository");
    }
    zip_error_t fault;
    zip_error_init(&fault);
    zip_source_t *source = zip_source_buffer_create(contents.data, contents.size, 0, &fault);
    file->archive = source ? zip_open_from_source(source, ZIP_RDONLY, &fault) : NULL;
    if (!file->archive) {
        error_set(error, ERROR_FILE, "not a whole ZIP archive, as torch.save writes (%s)", zip_error_strerror(&fault));
        zip_source_free(source);
    }
    zip_error_fini(&fault);
    if (!file->archive) {
        return false;
    }
    const char *first = zip_get_name(file->archive, 0, ZIP_FL_ENC_RAW);
    const char *slash = first ? strchr(first, '/') : NULL;
    file->folder =
        arena_copy(&file->arena,
                   slash && slash - first < MAX_NAME_SIZE ? (struct str){first, (size_t)(slash - first) + 1} : STR(""));
    return file->folder || FAIL_MEMORY(error);
}

static bool check_byte_order(struct torch_file *file, struct error *error) {
    zip_stat_t entry;
    struct error absent; // in files of PyTorch before 2.1
    return !find_entry(&entry, file, "byteorder", &absent) || entry.size == strlen("little") ||
           FAIL(error, ERROR_FILE, "it was saved on a big-endian machine");
}

static bool read_pickle(struct torch_file *file, struct error *error) {
    zip_stat_t entry;
    if (!find_entry(&entry, file, "data.pkl", error)) {
        return false;
    }
    if (entry.size > MAX_PICKLE_SIZE) {
        return FAIL(error, ERROR_FILE, "its pickle has %" PRIu64 " bytes, over the limit of %d", entry.size,
                    MAX_PICKLE_SIZE);
    }
    char *text = arena_alloc(&file->arena, entry.size, 1);
    if (!text) {
        return FAIL_MEMORY(error);
    }
    return read_entry(text, file, entry.index, entry.size, error) &&
           (file->root = pickle_parse((struct str){text, entry.size}, is_allowed, &file->arena, error));
}

// Returns the item, or NULL if it is absent or of another kind.
static const struct pickle_value *item_of(const struct pickle_value *value, size_t index, enum pickle_kind kind) {
    return value && index < value->count && value->items[index]->kind == kind ? value->items[index] : NULL;
}

static const struct pickle_value *arguments_of(const struct pickle_value *value, const char *function) {
    return value && value->kind == PICKLE_CALL && str_is(value->items[0]->text, function) ? value->items[1] : NULL;
}

static bool read_size(size_t *size, const struct pickle_value *list, size_t index) {
    const struct pickle_value *item = item_of(list, index, PICKLE_INTEGER);
    *size = item ? (size_t)item->integer : 0;
    return item && item->integer >= 0;
}

// A tensor may repeat values, but may not be larger than its storage.
static bool fits_storage(struct tensor *tensor, const struct view *view) {
    const size_t held = view->storage_size / dtype_size(tensor->dtype);
    size_t count = 1;
    size_t last = view->offset;
    bool is_empty = false;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        const size_t length = max_size(tensor->shape[axis], 1);
        size_t reach;
        is_empty |= tensor->shape[axis] == 0;
        if (__builtin_mul_overflow(count, length, &count) ||
            __builtin_mul_overflow(length - 1, view->strides[axis], &reach) ||
            __builtin_add_overflow(last, reach, &last)) {
            return false;
        }
    }
    tensor->size = is_empty ? 0 : count * dtype_size(tensor->dtype);
    return is_empty || (count <= held && last < held);
}

// The arguments are (storage, offset, shape, strides, ...), and the storage's id is (_, type, key, device, count).
static bool read_view(struct tensor *tensor, struct view *view, struct torch_file *file,
                      const struct pickle_value *arguments, struct error *error) {
    const struct pickle_value *id = item_of(item_of(arguments, 0, PICKLE_PERSISTENT), 0, PICKLE_LIST);
    const struct pickle_value *type = item_of(id, 1, PICKLE_NAME);
    const struct pickle_value *key = item_of(id, 2, PICKLE_TEXT);
    const struct pickle_value *shape = item_of(arguments, 2, PICKLE_LIST);
    bool ok = type && key && is_printable(key->text) && shape && shape->count <= TENSOR_MAX_RANK &&
              read_size(&view->offset, arguments, 1);
    for (; ok && tensor->rank < shape->count; tensor->rank++) {
        ok = read_size(&tensor->shape[tensor->rank], shape, tensor->rank) &&
             read_size(&view->strides[tensor->rank], item_of(arguments, 3, PICKLE_LIST), tensor->rank);
    }
    if (!ok) {
        return FAIL(error, ERROR_FILE, "it is not a storage, an offset, a shape of up to %d axes and strides",
                    TENSOR_MAX_RANK);
    }
    tensor->dtype = str_is(type->text, "torch.FloatStorage")      ? DTYPE_F32
                    : str_is(type->text, "torch.HalfStorage")     ? DTYPE_F16
                    : str_is(type->text, "torch.BFloat16Storage") ? DTYPE_BF16
                                                                  : DTYPE_OTHER;
    const char *name = arena_printf(&file->arena, "data/%.*s", STR_SHOWN(key->text));
    zip_stat_t entry;
    if (!name) {
        return FAIL_MEMORY(error);
    }
    if (!find_entry(&entry, file, name, error)) {
        return false;
    }
    view->entry = entry.index;
    view->storage_size = entry.size;
    return tensor->dtype == DTYPE_OTHER || fits_storage(tensor, view) ||
           FAIL(error, ERROR_FILE, "it reaches beyond its storage of %zu bytes", view->storage_size);
}

static bool add_tensor(struct torch_file *file, const struct pickle_value *arguments, struct str name,
                       struct error *error) {
    if (file->tensors.count == MAX_TENSORS) {
        return FAIL(error, ERROR_FILE, "it holds more than %d tensors", MAX_TENSORS);
    }
    struct view *view = &file->views[file->tensors.count];
    struct tensor *tensor = &file->tensors.items[file->tensors.count++];
    *tensor = (struct tensor){.name = arena_copy(&file->arena, name), .file = file->path};
    if (!tensor->name) {
        return FAIL_MEMORY(error);
    }
    const bool ok = read_view(tensor, view, file, arguments, error);
    if (!ok) {
        error_prefix(error, "tensor \"%.*s\"", STR_SHOWN(name));
    }
    return ok;
}

// `name` holds the keys that led here, in its first `size` bytes. Shared and circular dicts are why there are limits.
// NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it
static bool list_tensors(struct torch_file *file, const struct pickle_value *value, char *name, size_t size,
                         size_t depth, struct error *error) {
    const struct pickle_value *parameter =
        item_of(arguments_of(value, "torch._utils._rebuild_parameter"), 0, PICKLE_CALL);
    const struct pickle_value *arguments =
        arguments_of(parameter ? parameter : value, "torch._utils._rebuild_tensor_v2");
    if (arguments) {
        return add_tensor(file, arguments, (struct str){name, size}, error);
    }
    const size_t start = size + (depth > 0);
    for (size_t i = 0; value->kind == PICKLE_DICT && i < value->count; i += 2) {
        const struct pickle_value *key = item_of(value, i, PICKLE_TEXT);
        if (depth == MAX_DEPTH || ++file->visits > PICKLE_MAX_STEPS ||
            (key && start + key->text.size > MAX_NAME_SIZE)) {
            return FAIL(error, ERROR_FILE, "its dicts pass a limit: %d levels, %d items, or keys of %d bytes in all",
                        MAX_DEPTH, PICKLE_MAX_STEPS, MAX_NAME_SIZE);
        }
        if (key && is_printable(key->text)) {
            name[size] = '.';
            memcpy(name + start, key->text.data, key->text.size);
            if (!list_tensors(file, value->items[i + 1], name, start + key->text.size, depth + 1, error)) {
                return false;
            }
        }
    }
    return true;
}

struct torch_file *torch_file_parse(struct str contents, const char *path, struct error *error) {
    struct torch_file *file = calloc(1, sizeof *file);
    if (file) {
        file->size = contents.size;
        file->path = arena_copy(&file->arena, str_of(path));
        file->tensors.items = ARENA_NEW(&file->arena, struct tensor, MAX_TENSORS);
        file->views = ARENA_NEW(&file->arena, struct view, MAX_TENSORS);
    }
    char name[MAX_NAME_SIZE + 1];
    if (((file && file->path && file->tensors.items && file->views) || FAIL_MEMORY(error)) &&
        open_archive(file, contents, error) && check_byte_order(file, error) && read_pickle(file, error) &&
        list_tensors(file, file->root, name, 0, 0, error)) {
        return file;
    }
    error_prefix(error, "%s", path);
    torch_file_close(file);
    return NULL;
}

struct torch_file *torch_file_open(struct source *source, const char *name, struct error *error) {
    const char *path = source_file(source, name, error);
    struct str contents;
    if (!path || !file_map(&contents, path, error)) {
        return NULL;
    }
    struct torch_file *file = torch_file_parse(contents, path, error);
    if (file) {
        file->mapping = contents;
    } else {
        file_unmap(contents);
    }
    return file;
}

void torch_file_close(struct torch_file *file) {
    if (file) {
        if (file->archive) {
            zip_discard(file->archive);
        }
        file_unmap(file->mapping);
        arena_free(&file->arena);
        free(file);
    }
}

struct tensor_list torch_file_tensors(const struct torch_file *file) {
    return file->tensors;
}

// A run is a row whose values are adjacent, or else one value.
static void gather(char *out, const char *storage, const struct tensor *tensor, const struct view *view) {
    const size_t value_size = dtype_size(tensor->dtype);
    const size_t run = tensor->rank && view->strides[tensor->rank - 1] == 1 ? tensor->shape[tensor->rank - 1] : 1;
    for (size_t first = 0; first < tensor->size / value_size; first += run) {
        size_t place = view->offset;
        for (size_t axis = tensor->rank, rest = first; axis-- > 0; rest /= tensor->shape[axis]) {
            place += rest % tensor->shape[axis] * view->strides[axis];
        }
        memcpy(out + first * value_size, storage + place * value_size, run * value_size);
    }
}

bool torch_file_read(void *out, const struct torch_file *file, size_t index, struct error *error) {
    const struct view *view = &file->views[index];
    char *storage = malloc(view->storage_size + 1);
    const bool ok = storage ? read_entry(storage, file, view->entry, view->storage_size, error) : FAIL_MEMORY(error);
    if (ok) {
        gather(out, storage, &file->tensors.items[index], view);
    } else {
        error_prefix(error, "%s: tensor \"%.120s\"", file->path, file->tensors.items[index].name);
    }
    free(storage);
    return ok;
}

// Returns false for a value that is not a setting. The text is NULL if memory runs out.
static bool convert_setting(struct json *out, const struct pickle_value *value, struct arena *arena) {
    struct bytes text = {0};
    *out = (struct json){.type = JSON_NUMBER};
    if (value->kind == PICKLE_INTEGER) {
        bytes_printf(&text, "%" PRId64, value->integer);
    } else if (value->kind == PICKLE_FLOAT && isfinite(value->real)) {
        json_print_number(&text, value->real, 17);
    } else if (value->kind == PICKLE_TEXT && value->text.size <= MAX_NAME_SIZE && is_printable(value->text)) {
        out->type = JSON_STRING;
        bytes_append(&text, value->text);
    } else if (value->kind == PICKLE_NONE || value->kind == PICKLE_BOOL) {
        out->type = value->kind == PICKLE_NONE ? JSON_NULL : value->integer ? JSON_TRUE : JSON_FALSE;
    } else {
        return false;
    }
    out->count = (uint32_t)text.size;
    out->text = bytes_move_to_arena(&text, arena).data;
    return true;
}

const struct json *torch_file_settings(const struct torch_file *file, struct arena *arena) {
    const struct pickle_value *root = file->root;
    const size_t most = root->kind == PICKLE_DICT ? min_size(root->count / 2, MAX_SETTINGS) : 0;
    struct json *object = ARENA_NEW(arena, struct json, 1);
    struct json_member *members = ARENA_NEW(arena, struct json_member, most);
    if (!object || !members) {
        return NULL;
    }
    *object = (struct json){.type = JSON_OBJECT, .members = members};
    for (size_t i = 0; i < most; i++) {
        const struct pickle_value *key = item_of(root, 2 * i, PICKLE_TEXT);
        struct json_member *member = &members[object->count];
        if (key && is_printable(key->text) && convert_setting(&member->value, root->items[2 * i + 1], arena)) {
            member->name = (struct str){arena_copy(arena, key->text), key->text.size};
            object->count++;
            if (!member->name.data || !member->value.text) {
                return NULL;
            }
        }
    }
    return object;
}
