#include "arch/adapter.h"

#include <stdlib.h>

#include "arch/adapter_config.h"
#include "base/numbers.h"

#define WRAPPER_PREFIX "base_model.model."

enum { MAX_TENSORS = 8192, MAX_NAME_SIZE = 255 };

struct adapter {
    struct arena arena;
    struct tensor_import tensors; // of PEFT's own file, only the name
    struct adapter_config config;
    struct weights *weights;
    struct adapter_module *modules; // sorted by name
    size_t module_count;
};

struct adapter *adapter_open(struct source *source, const char *folder, struct settings *settings) {
    const char *slash = folder[0] && folder[strlen(folder) - 1] != '/' ? "/" : "";
    const char *config_name = arena_printf(settings->arena, "%s%sadapter_config.json", folder, slash);
    const char *weights_name = arena_printf(settings->arena, "%s%sadapter_model.safetensors", folder, slash);
    struct adapter *adapter = calloc(1, sizeof *adapter);
    const bool has_memory = (adapter && config_name && weights_name) || FAIL_MEMORY(settings->error);
    const char *path = has_memory ? source_file(source, config_name, settings->error) : NULL;
    const struct json *root = path ? json_parse_file(path, settings->arena, settings->error) : NULL;
    if (root) {
        adapter->tensors = (struct tensor_import){.file = weights_name};
        adapter_config_read(&adapter->config, settings_root(settings, root, config_name));
    }
    if (!root || settings->failed) {
        adapter_close(adapter);
        return NULL;
    }
    return adapter;
}

struct adapter *adapter_open_bare(struct bare_adapter bare, struct error *error) {
    struct adapter *adapter = calloc(1, sizeof *adapter);
    if (!adapter) {
        error_set(error, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    adapter->tensors = bare.tensors;
    adapter->config =
        (struct adapter_config){.file = "the config", .rank.value = (double)bare.rank, .alpha.value = bare.alpha};
    return adapter;
}

// A module that holds just this tensor.
static bool read_key(struct adapter_module *module, const struct tensor *tensor, struct arena *arena,
                     struct error *error) {
    const struct {
        const char *suffix;
        const struct tensor **place;
    } roles[] = {
        {".lora_A.weight", &module->down},         {".lora_B.weight", &module->up},
        {".lora_A.default.weight", &module->down}, // as a state dict of the live model names them
        {".lora_B.default.weight", &module->up},   {".base_layer.weight", &module->saved_weight},
    };
    const bool is_wrapped = str_starts_with(str_of(tensor->name), WRAPPER_PREFIX);
    const struct str key = str_of(tensor->name + (is_wrapped ? strlen(WRAPPER_PREFIX) : 0));
    for (size_t i = 0; i < COUNT_OF(roles) && key.size <= MAX_NAME_SIZE; i++) {
        const size_t suffix_size = strlen(roles[i].suffix);
        if (key.size > suffix_size && str_ends_with(key, roles[i].suffix)) {
            *roles[i].place = tensor;
            module->name = arena_copy(arena, (struct str){key.data, key.size - suffix_size});
            return module->name || FAIL_MEMORY(error);
        }
    }
    return FAIL(error, ERROR_FILE,
                "%s: tensor %.256s is not a module's lora_A.weight or lora_B.weight; merge the adapter with PEFT and "
                "serve the result",
                tensor->file, tensor->name);
}

static int compare_modules(const void *left, const void *right) {
    return strcmp(((const struct adapter_module *)left)->name, ((const struct adapter_module *)right)->name);
}

static bool join_tensor(const struct tensor **place, const struct tensor *tensor, struct error *error) {
    if (*place && tensor) {
        return FAIL(error, ERROR_FILE, "%s: tensors %s and %s adapt the same weight", tensor->file, (*place)->name,
                    tensor->name);
    }
    *place = tensor ? tensor : *place;
    return true;
}

static bool pair_tensors(struct adapter *adapter, struct error *error) {
    const size_t count = weights_count(adapter->weights);
    if (count == 0 || count > MAX_TENSORS) {
        return FAIL(error, ERROR_FILE, "%s: it holds %zu tensors, but an adapter has 2 to %d",
                    weights_path(adapter->weights), count, MAX_TENSORS);
    }
    struct adapter_module *modules = ARENA_NEW(&adapter->arena, struct adapter_module, count);
    bool ok = modules || FAIL_MEMORY(error);
    for (size_t i = 0; ok && i < count; i++) {
        ok = read_key(&modules[i], weights_at(adapter->weights, i), &adapter->arena, error);
    }
    if (!ok) {
        return false;
    }
    qsort(modules, count, sizeof *modules, compare_modules);
    struct adapter_module *last = modules;
    for (size_t i = 1; ok && i < count; i++) {
        if (compare_modules(last, &modules[i]) != 0) {
            *++last = modules[i];
        } else {
            ok = join_tensor(&last->down, modules[i].down, error) && join_tensor(&last->up, modules[i].up, error) &&
                 join_tensor(&last->saved_weight, modules[i].saved_weight, error);
        }
    }
    adapter->modules = modules;
    adapter->module_count = (size_t)(last - modules) + 1;
    return ok;
}

static bool complete_module(struct adapter_module *module, const struct adapter *adapter, struct error *error) {
    const char *path = weights_path(adapter->weights);
    if (!module->down || !module->up) {
        return FAIL(error, ERROR_FILE, "%s: %s lacks its %s", path, module->name,
                    module->down ? "lora_B.weight" : "lora_A.weight");
    }
    size_t rank;
    if (!adapter_config_of_module(&rank, &module->scale, &adapter->config, module->name, error)) {
        return false;
    }
    if (module->down->rank != 2 || module->down->shape[0] != rank) {
        return FAIL(error, ERROR_FILE, "%s: tensor %s is not a matrix of rank %zu, as %s says it is", path,
                    module->down->name, rank, adapter->config.file);
    }
    return true;
}

bool adapter_open_weights(struct adapter *adapter, struct source *source, struct error *error) {
    adapter->weights = adapter->tensors.from ? weights_open_import(source, adapter->tensors, error)
                                             : weights_open_file(source, adapter->tensors.file, error);
    bool ok = adapter->weights && pair_tensors(adapter, error);
    for (size_t i = 0; ok && i < adapter->module_count; i++) {
        ok = complete_module(&adapter->modules[i], adapter, error);
    }
    return ok;
}

void adapter_close(struct adapter *adapter) {
    if (adapter) {
        weights_close(adapter->weights);
        adapter_config_free(&adapter->config);
        arena_free(&adapter->arena);
        free(adapter);
    }
}

const struct weights *adapter_weights(const struct adapter *adapter) {
    return adapter->weights;
}

size_t adapter_count(const struct adapter *adapter) {
    return adapter ? adapter->module_count : 0;
}

const struct adapter_module *adapter_at(const struct adapter *adapter, size_t index) {
    return &adapter->modules[index];
}

size_t adapter_find(const struct adapter *adapter, const char *name) {
    const struct adapter_module key = {.name = name};
    const struct adapter_module *found =
        adapter ? bsearch(&key, adapter->modules, adapter->module_count, sizeof key, compare_modules) : NULL;
    return found ? (size_t)(found - adapter->modules) : adapter_count(adapter);
}
