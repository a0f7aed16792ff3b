#include "checkpoint/weights.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/os.h"
#include "checkpoint/names.h"
#include "checkpoint/safetensors.h"
#include "json/json.h"

#define SINGLE_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"
#define SAME_RELEASE "take the index and all its shards from one release of the model"

enum { MAX_SHARDS = 1024, MAX_IMPORT_MAPPINGS = 32 };

struct shard {
    const char *name;
    const char *path;
    struct str contents;
    struct tensor_list tensors;
};

struct weights {
    struct arena arena;
    const char *path;
    const char *const *skipped;
    struct tensor_list tensors;
    struct shard shards[MAX_SHARDS];
    size_t shard_count;
    struct str import_mappings[MAX_IMPORT_MAPPINGS];
    size_t import_mapping_count;
};

static bool map_shard(struct weights *weights, struct shard *shard, struct source *source, struct error *error) {
    const char *path = source_file(source, shard->name, error);
    if (!path) {
        return false;
    }
    shard->path = arena_copy(&weights->arena, str_of(path)); // the weights may outlive the source
    if (!shard->path) {
        return FAIL_MEMORY(error);
    }
    return file_map(&shard->contents, shard->path, error) &&
           safetensors_parse(&shard->tensors, shard->contents, shard->path, &weights->arena, error);
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const struct tensor *)left)->name, ((const struct tensor *)right)->name);
}

// Maps every shard, and sorts their tensors into one list.
static bool gather_tensors(struct weights *weights, struct source *source, struct error *error) {
    size_t count = 0;
    for (size_t i = 0; i < weights->shard_count; i++) {
        if (!map_shard(weights, &weights->shards[i], source, error)) {
            return false;
        }
        count += weights->shards[i].tensors.count;
    }
    struct tensor *all = ARENA_NEW(&weights->arena, struct tensor, count);
    if (!all) {
        return FAIL_MEMORY(error);
    }
    for (size_t i = 0, at = 0; i < weights->shard_count; i++) {
        const struct tensor_list part = weights->shards[i].tensors;
        memcpy(all + at, part.items, part.count * sizeof *all);
        at += part.count;
    }
    qsort(all, count, sizeof *all, compare_names);
    for (size_t i = 1; i < count; i++) {
        if (compare_names(&all[i - 1], &all[i]) == 0) {
            return FAIL(error, ERROR_FILE, "tensor \"%.120s\" is in both %s and %s; " SAME_RELEASE, all[i].name,
                        all[i - 1].file, all[i].file);
        }
    }
    weights->tensors = (struct tensor_list){all, count};
    return true;
}

static const struct shard *find_shard(const struct weights *weights, struct str name) {
    for (size_t i = 0; i < weights->shard_count; i++) {
        if (str_is(name, weights->shards[i].name)) {
            return &weights->shards[i];
        }
    }
    return NULL;
}

static bool list_shards(struct weights *weights, const struct json *weight_map, struct error *error) {
    if (!json_is(weight_map, JSON_OBJECT) || weight_map->count == 0) {
        return FAIL(error, ERROR_FILE, "%s: it has no \"weight_map\" of tensors to files; " SAME_RELEASE,
                    weights->path);
    }
    for (size_t i = 0; i < weight_map->count; i++) {
        const struct json_member *member = &weight_map->members[i];
        const struct str name = json_string(&member->value);
        if (!is_printable(member->name)) {
            return FAIL(error, ERROR_FILE, "%s: the name of tensor %zu is not printable; " SAME_RELEASE, weights->path,
                        i + 1);
        }
        if (!is_inner_path(name)) {
            return FAIL(error, ERROR_FILE,
                        "%s: tensor \"%.*s\": its shard is not a file inside the model's folder; " SAME_RELEASE,
                        weights->path, STR_SHOWN(member->name));
        }
        if (starts_with_any(member->name, weights->skipped) || find_shard(weights, name)) {
            continue;
        }
        if (weights->shard_count == MAX_SHARDS) {
            return FAIL(error, ERROR_FILE, "%s: it names more than %d shards; save the model in larger ones",
                        weights->path, MAX_SHARDS);
        }
        const char *copy = arena_copy(&weights->arena, name);
        if (!copy) {
            return FAIL_MEMORY(error);
        }
        weights->shards[weights->shard_count++].name = copy;
    }
    return true;
}

// A tensor that a shard holds and the index omits is kept, as Transformers keeps it.
static bool check_index(const struct weights *weights, const struct json *weight_map, struct arena *scratch,
                        struct error *error) {
    for (size_t i = 0; i < weight_map->count; i++) {
        if (starts_with_any(weight_map->members[i].name, weights->skipped)) {
            continue;
        }
        const char *name = arena_copy(scratch, weight_map->members[i].name);
        if (!name) {
            return FAIL_MEMORY(error);
        }
        const struct shard *shard = find_shard(weights, json_string(&weight_map->members[i].value));
        const size_t index = weights_find(weights, name);
        if (index == weights->tensors.count || weights->tensors.items[index].file != shard->path) {
            return FAIL(error, ERROR_FILE, "%s: tensor \"%.120s\" is missing, though " INDEX_FILE " puts it here; %s",
                        shard->path, name, SAME_RELEASE);
        }
    }
    return true;
}

static bool open_sharded(struct weights *weights, struct source *source, struct error *error) {
    const char *path = source_file(source, INDEX_FILE, error);
    if (!path) {
        return false;
    }
    weights->path = arena_copy(&weights->arena, str_of(path));
    if (!weights->path) {
        return FAIL_MEMORY(error);
    }
    struct arena scratch = {0};
    const struct json *index = json_parse_file(path, &scratch, error);
    const struct json *weight_map = json_get(index, "weight_map");
    const bool ok = index && list_shards(weights, weight_map, error) && gather_tensors(weights, source, error) &&
                    check_index(weights, weight_map, &scratch, error);
    arena_free(&scratch);
    return ok;
}

static bool open_single(struct weights *weights, struct source *source, const char *name, struct error *error) {
    weights->shards[weights->shard_count++].name = name;
    const bool ok = gather_tensors(weights, source, error);
    weights->path = weights->shards[0].path;
    return ok;
}

// What is already on disk is looked for first, so that a cached model asks the hub nothing.
static bool choose_form(bool *is_sharded, struct source *source, struct error *error) {
    bool is_single = source_has_locally(source, SINGLE_FILE);
    *is_sharded = !is_single && source_has_locally(source, INDEX_FILE);
    if (is_single || *is_sharded) {
        return true;
    }
    if (!source_has(&is_single, source, SINGLE_FILE, error) ||
        (!is_single && !source_has(is_sharded, source, INDEX_FILE, error))) {
        return false;
    }
    if (!is_single && !*is_sharded && source_has_locally(source, "pytorch_model.bin")) {
        return FAIL(error, ERROR_FILE,
                    "%s has pytorch_model.bin but no " SINGLE_FILE "; save the weights as safetensors",
                    source_folder(source));
    }
    return true; // with neither, the source explains why the single file is absent
}

// Opens the named file or, with no name, the shards of the index.
static struct weights *open_files(struct source *source, const char *name, const char *const *skipped,
                                  struct error *error) {
    struct weights *weights = calloc(1, sizeof *weights);
    if (!weights) {
        error_set(error, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    weights->skipped = skipped;
    if (!(name ? open_single(weights, source, name, error) : open_sharded(weights, source, error))) {
        weights_close(weights);
        return NULL;
    }
    return weights;
}

struct weights *weights_open(struct source *source, const char *const *skipped, struct error *error) {
    bool is_sharded = false;
    return choose_form(&is_sharded, source, error) ? open_files(source, is_sharded ? NULL : SINGLE_FILE, skipped, error)
                                                   : NULL;
}

struct weights *weights_open_file(struct source *source, const char *name, struct error *error) {
    return open_files(source, name, NULL, error);
}

static bool put_tensors(struct weights *weights, struct tensor_list added, struct error *error) {
    const size_t old_count = weights->tensors.count;
    struct tensor_list all = {ARENA_NEW(&weights->arena, struct tensor, old_count + added.count), old_count};
    if (!all.items) {
        return FAIL_MEMORY(error);
    }
    for (size_t i = 0; i < old_count; i++) {
        all.items[i] = weights->tensors.items[i];
    }
    qsort(added.items, added.count, sizeof *added.items, compare_names);
    for (size_t i = 0; i < added.count; i++) {
        const struct tensor *tensor = &added.items[i];
        if (i > 0 && compare_names(tensor - 1, tensor) == 0) {
            return FAIL(error, ERROR_FILE, "%s: it has two tensors named \"%.120s\"", tensor->file, tensor->name);
        }
        const size_t index = old_count ? weights_find(weights, tensor->name) : 0;
        all.items[index < old_count ? index : all.count++] = *tensor;
    }
    qsort(all.items, all.count, sizeof *all.items, compare_names);
    weights->tensors = all;
    weights->path = weights->path ? weights->path : added.items[0].file;
    return true;
}

static bool put_rows(struct weights *weights, struct tensor_list rows, struct tensor_import import,
                     struct error *error) {
    for (size_t i = 0; i < weights->tensors.count; i++) {
        struct tensor *tensor = &weights->tensors.items[i];
        if (str_ends_with(str_of(tensor->name), import.to)) {
            const struct tensor before = *tensor;
            const bool ok = import_rows(tensor, &weights->import_mappings[weights->import_mapping_count++], rows,
                                        import.first_row, error);
            weights_release(&before);
            return ok;
        }
    }
    return FAIL(error, ERROR_FILE, "%s: it has no %s to take the rows of %s", weights->path, import.to, import.file);
}

bool weights_import(struct weights *weights, struct source *source, struct tensor_import import, struct error *error) {
    if (weights->import_mapping_count + 2 > MAX_IMPORT_MAPPINGS) {
        return FAIL(error, ERROR_INTERNAL, "%s is one import too many", import.file);
    }
    struct tensor_list tensors;
    return import_read(&tensors, &weights->import_mappings[weights->import_mapping_count++], source, import,
                       &weights->arena, error) &&
           (import.first_row ? put_rows(weights, tensors, import, error) : put_tensors(weights, tensors, error));
}

struct weights *weights_open_import(struct source *source, struct tensor_import import, struct error *error) {
    struct weights *weights = calloc(1, sizeof *weights);
    if (weights ? weights_import(weights, source, import, error) : FAIL_MEMORY(error)) {
        return weights;
    }
    weights_close(weights);
    return NULL;
}

bool weights_check_unchanged(const struct weights *weights, struct error *error) {
    bool ok = true;
    for (size_t i = 0; ok && weights && i < weights->shard_count; i++) {
        ok = file_check_unchanged(weights->shards[i].contents, error);
    }
    for (size_t i = 0; ok && weights && i < weights->import_mapping_count; i++) {
        ok = file_check_unchanged(weights->import_mappings[i], error);
    }
    return ok;
}

void weights_close(struct weights *weights) {
    if (!weights) {
        return;
    }
    for (size_t i = 0; i < weights->import_mapping_count; i++) {
        file_unmap(weights->import_mappings[i]);
    }
    for (size_t i = 0; i < weights->shard_count; i++) {
        file_unmap(weights->shards[i].contents);
    }
    arena_free(&weights->arena);
    free(weights);
}

size_t weights_count(const struct weights *weights) {
    return weights->tensors.count;
}

const struct tensor *weights_at(const struct weights *weights, size_t index) {
    return &weights->tensors.items[index];
}

size_t weights_find(const struct weights *weights, const char *name) {
    const struct tensor key = {.name = name};
    const struct tensor *found =
        bsearch(&key, weights->tensors.items, weights->tensors.count, sizeof key, compare_names);
    return found ? (size_t)(found - weights->tensors.items) : weights->tensors.count;
}

const char *weights_path(const struct weights *weights) {
    return weights->path;
}

// Each mapping is read-only or shared, so a page that is dropped, even one that a neighbour also has, comes back.
void weights_release(const struct tensor *tensor) {
    if (tensor->size) {
        os_release_pages(tensor->data, tensor->size);
    }
}
