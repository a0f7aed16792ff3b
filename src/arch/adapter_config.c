#include "arch/adapter_config.h"

#include <math.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "types/matrix.h"

enum { MAX_PATTERNS = 2048, MAX_PATTERN_SIZE = 1024, MAX_MATCH_STEPS = 4096, MAX_ALPHA = 1 << 20 };

#define PLAIN_ONLY "but onepass merges only plain LoRA; merge the adapter with PEFT and serve the result"

struct module_pattern {
    pcre2_code *regex;
    double value;
};

// As Python's bool(), but for numbers.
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
void adapter_config_read(struct adapter_config *config, struct settings_scope scope) {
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

void adapter_config_free(struct adapter_config *config) {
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

bool adapter_config_of_module(size_t *rank, float *scale, const struct adapter_config *config, const char *module,
                              struct error *error) {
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
