// A PEFT LoRA adapter: for some of a network's matrices, two thin ones whose scaled product is added at load.
#pragma once

#include "arch/settings.h"
#include "checkpoint/weights.h"
#include "types/matrix.h"

struct adapter;

struct adapter_module {
    const char *name;            // of the module in the model that was tuned, such as "model.layers.0.mlp.up_proj"
    const struct tensor *lora_a; // [rank, columns]
    const struct tensor *lora_b; // [rows, rank]
    const struct tensor *saved_weight; // the copy that PEFT keeps of an adapted output matrix, or NULL
    float scale;
};

// Reads adapter_config.json in a folder of the source, "" for its root, and refuses all but plain LoRA.
// Faults go to settings->error. The settings' arena must outlive the adapter.
struct adapter *adapter_open(struct source *source, const char *folder, struct settings *settings);

// An adapter that has no files of PEFT's. There is none if the rank is 0.
struct bare_adapter {
    struct tensor_import tensors;
    size_t rank;
    double alpha;
};

struct adapter *adapter_open_bare(struct bare_adapter bare, struct error *error);

// Downloads the tensors if need be, maps them and pairs them up.
bool adapter_open_weights(struct adapter *adapter, struct source *source, struct error *error);

void adapter_close(struct adapter *adapter);

const struct weights *adapter_weights(const struct adapter *adapter);

// NULL is an adapter with no modules.
size_t adapter_count(const struct adapter *adapter);
const struct adapter_module *adapter_at(const struct adapter *adapter, size_t index);

// Returns the module's index, or adapter_count() if there is none of that name.
size_t adapter_find(const struct adapter *adapter, const char *name);
