// adapter_config.json: which kinds of adapter are refused, and each module's rank and scale.
#pragma once

#include "arch/settings.h"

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

// A fault is left in the scope's settings. Free the config after one too.
void adapter_config_read(struct adapter_config *config, struct settings_scope scope);
void adapter_config_free(struct adapter_config *config);

bool adapter_config_of_module(size_t *rank, float *scale, const struct adapter_config *config, const char *module,
                              struct error *error);
