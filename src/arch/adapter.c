// Reads adapter_config.json, which gives each module's rank and scale, and pairs up the adapter's tensors.
#include "arch/adapter.h"

#include <math.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

#include "base/numbers.h"

#define WRAPPER_PREFIX "base_model.model."

enum { MAX_TENSORS = 8192, MAX_NAME_SIZE = 255 };
enum { MAX_PATTERNS = 2048, MAX_PATTERN_SIZE = 1024, MAX_MATCH_STEPS = 4096, MAX_ALPHA = 1 << 20 };

#define PLAIN_ONLY "but onepass merges only plain LoRA; merge the adapter with PEFT and serve the result"

struct module_pattern {
    pcre2_code *regex;
    double value;
};

// A value for all modules, unless a module's name ends with one of the patterns; the first that fits wins.
struct module_setting {
    double value;
    struct module_pattern *patterns;
    size_t pattern_count;
};

struct adapter_config {
    const char *file;
    struct module_setting rank;
    struct module_setting alpha;
    bool is_rank_stabilized;
};

// Tests a value as Python's bool() does, except for numbers.
static bool is_switched_on(const struct json *value) {
    return value->type == JSON_TRUE || (value->type != JSON_NULL && value->type != JSON_FALSE && value->count > 0);
}

// PEFT names each new variant use_<name> or <name>_config, so those that it adds later are refused too.
static bool changes_mathematics(struct str key) {
    static const char *const variants[] = {"fan_in_fan_out",          "lora_bias",
                                           "modules_to_save",         "layer_replication",
                                           "target_parameters",       "trainable_token_indices",
                                           "alora_invocation_tokens", NULL};
    static const char *const harmless[] = {"use_rslora",   "runtime_config", "eva_config",      "loftq_config",
                                           "corda_config", "lora_ga_config", "megatron_config", NULL};
    const bool names_variant = str_starts_with(key, "use_") || str_ends_with(key, "_config");
    return str_is_among(key, variants) || (names_variant && !str_is_among(key, harmless));
}

static void refuse_variants(struct settings_scope scope) {
    settings_choice(scope, "peft_type", (const char *const[]){"LORA", NULL});
    for (size_t i = 0; scope.object && i < scope.object->count && !scope.settings->failed; i++) {
        const struct json_member *member = &scope.object->members[i];
        if (is_switched_on(&member->value) && changes_mathematics(member->name)) {
            const char *key = arena_copy(scope.settings->arena, member->name);
            settings_refuse(scope, key ? key : "a setting", PLAIN_ONLY);
        }
    }
    const struct json *bias = json_get_set(scope.object, "bias");
    if (bias && !str_is(json_string(bias), "none")) {
        settings_refuse(scope, "bias", PLAIN_ONLY);
    }
    // The other ways to start, such as PiSSA, take the adapter's first values out of the base model's weights.
    const struct json *start = json_get(scope.object, "init_lora_weights");
    if (json_is(start, JSON_STRING) &&
        !str_is_among(json_string(start), (const char *const[]){"gaussian", "eva", "orthogonal", NULL})) {
        settings_refuse(scope, "init_lora_weights", PLAIN_ONLY);
    }
}

// A key is a regular expression for the last parts of a module's name.
static pcre2_code *compile_pattern(struct str key, struct arena *arena) {
    const char *text =
        key.size <= MAX_PATTERN_SIZE ? arena_printf(arena, "(.*\\.)?(%.*s)$", (int)key.size, key.data) : NULL;
    int code;
    PCRE2_SIZE offset;
    return text ? pcre2_compile((PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED, &code, &offset, NULL) : NULL;
}

static void read_patterns(struct module_setting *setting, struct settings_scope scope, const char *key, int most) {
    const struct json *object = settings_child(scope, key).object;
    if (!object || object->count == 0) {
        return;
    }
    struct arena *arena = scope.settings->arena;
    setting->patterns = object->count <= MAX_PATTERNS ? ARENA_NEW(arena, struct module_pattern, object->count) : NULL;
    if (!setting->patterns) {
        settings_refuse(scope, key, "which has more than %d patterns", MAX_PATTERNS);
        return;
    }
    for (size_t i = 0; i < object->count; i++) {
        const struct json_member *member = &object->members[i];
        struct module_pattern *pattern = &setting->patterns[setting->pattern_count++];
        pattern->regex = compile_pattern(member->name, arena);
        if (!pattern->regex) {
            settings_refuse(scope, key, "but \"%.*s\" is not a regular expression of up to %d bytes",
                            STR_SHOWN(member->name), MAX_PATTERN_SIZE);
        } else if (!json_number(&pattern->value, &member->value) || !(pattern->value > 0) || pattern->value > most) {
            settings_refuse(scope, key, "but the value of \"%.*s\" must be a number above 0, up to %d",
                            STR_SHOWN(member->name), most);
        }
    }
    settings_record(scope.settings, key, scope.file, "%u patterns", object->count);
}

// The defaults are those of PEFT's LoraConfig.
static void adapter_config_read(struct adapter_config *config, struct settings_scope scope) {
    *config = (struct adapter_config){.file = scope.file};
    refuse_variants(scope);
    config->rank.value = (double)settings_size(scope, "r", 8, 1, MATRIX_MAX_RANK);
    config->alpha.value = settings_positive(scope, "lora_alpha", 8);
    if (config->alpha.value > MAX_ALPHA) {
        settings_refuse(scope, "lora_alpha", "which is over the limit of %d", MAX_ALPHA);
    }
    config->is_rank_stabilized = settings_flag(scope, "use_rslora", false);
    read_patterns(&config->rank, scope, "rank_pattern", MATRIX_MAX_RANK);
    read_patterns(&config->alpha, scope, "alpha_pattern", MAX_ALPHA);
}

static void free_patterns(struct module_setting *setting) {
    for (size_t i = 0; i < setting->pattern_count; i++) {
        pcre2_code_free(setting->patterns[i].regex);
    }
}

static void adapter_config_free(struct adapter_config *config) {
    free_patterns(&config->rank);
    free_patterns(&config->alpha);
}

static bool value_of_module(double *value, const struct module_setting *setting, const char *module) {
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    int code = match && limits ? PCRE2_ERROR_NOMATCH : PCRE2_ERROR_NOMEMORY;
    *value = setting->value;
    for (size_t i = 0; i < setting->pattern_count && code == PCRE2_ERROR_NOMATCH; i++) {
        pcre2_set_match_limit(limits, MAX_MATCH_STEPS);
        code = pcre2_match(setting->patterns[i].regex, (PCRE2_SPTR)module, strlen(module), 0, 0, match, limits);
        *value = code >= 0 ? setting->patterns[i].value : *value;
    }
    pcre2_match_data_free(match);
    pcre2_match_context_free(limits);
    return code >= 0 || code == PCRE2_ERROR_NOMATCH;
}

static bool adapter_config_of_module(size_t *rank, float *scale, const struct adapter_config *config,
                                     const char *module, struct error *error) {
    double stated_rank;
    double alpha;
    if (!value_of_module(&stated_rank, &config->rank, module) || !value_of_module(&alpha, &config->alpha, module)) {
        return FAIL(error, ERROR_FILE, "%s: a key of rank_pattern or alpha_pattern takes too long to match against %s",
                    config->file, module);
    }
    *rank = (size_t)ceil(stated_rank);
    *scale = (float)(alpha / (config->is_rank_stabilized ? sqrt((double)*rank) : (double)*rank));
    return true;
}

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

// Parses a tensor's name into a module that holds only that tensor.
static bool read_key(struct adapter_module *module, const struct tensor *tensor, struct arena *arena,
                     struct error *error) {
    const struct {
        const char *suffix;
        const struct tensor **place;
    } roles[] = {
        {".lora_A.weight", &module->lora_a},         {".lora_B.weight", &module->lora_b},
        {".lora_A.default.weight", &module->lora_a}, // as a state dict of the live model names them
        {".lora_B.default.weight", &module->lora_b}, {".base_layer.weight", &module->saved_weight},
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
            ok = join_tensor(&last->lora_a, modules[i].lora_a, error) &&
                 join_tensor(&last->lora_b, modules[i].lora_b, error) &&
                 join_tensor(&last->saved_weight, modules[i].saved_weight, error);
        }
    }
    adapter->modules = modules;
    adapter->module_count = (size_t)(last - modules) + 1;
    return ok;
}

static bool complete_module(struct adapter_module *module, const struct adapter *adapter, struct error *error) {
    const char *path = weights_path(adapter->weights);
    if (!module->lora_a || !module->lora_b) {
        return FAIL(error, ERROR_FILE, "%s: %s lacks its %s", path, module->name,
                    module->lora_a ? "lora_B.weight" : "lora_A.weight");
    }
    size_t rank;
    if (!adapter_config_of_module(&rank, &module->scale, &adapter->config, module->name, error)) {
        return false;
    }
    if (module->lora_a->rank != 2 || module->lora_a->shape[0] != rank) {
        return FAIL(error, ERROR_FILE, "%s: tensor %s is not a matrix of rank %zu, as %s says it is", path,
                    module->lora_a->name, rank, adapter->config.file);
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
