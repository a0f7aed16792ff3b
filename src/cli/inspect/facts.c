#include "cli/inspect/facts.h"

#include "arch/adapter.h"
#include "cli/terminal.h"
#include "runtime/devices.h"
#include "runtime/memory.h"

enum { LABEL_COLUMNS = 10, NAME_COLUMNS = 52, VALUE_COLUMNS = 24 };

static void append_cell(struct bytes *out, const char *text, size_t columns) {
    const size_t start = out->size;
    append_harmless(out, str_of(text));
    do {
        bytes_append_char(out, ' ');
    } while (out->size - start < columns && !out->failed);
}

static void append_fact(struct bytes *out, const char *label, const char *text) {
    append_cell(out, label, LABEL_COLUMNS);
    append_harmless(out, str_of(text));
    bytes_append_char(out, '\n');
}

static void append_structure(struct bytes *out, const struct model *model) {
    if (model->description) {
        append_fact(out, "Model", model->label ? model->label : model->name);
        append_fact(out, "Profile", model->family->name);
        append_fact(out, "About", model->description);
    }
    if (!model->settings.first) {
        return;
    }
    append_fact(out, "Folder", source_folder(model->source));
    if (model->layout.base) {
        append_fact(out, "Base", source_folder(model->layout.base));
    }
    bytes_printf(out, "\n%-*s%-*sFrom\n", NAME_COLUMNS, "Setting", VALUE_COLUMNS, "Value");
    for (const struct setting *setting = model->settings.first; setting; setting = setting->next) {
        append_cell(out, setting->name, NAME_COLUMNS);
        append_cell(out, setting->value, VALUE_COLUMNS);
        append_harmless(out, str_of(setting->origin));
        bytes_append_char(out, '\n');
    }
    bytes_append_char(out, '\n');
}

static void append_tensor(struct bytes *out, const struct tensor *tensor) {
    append_cell(out, tensor->name, NAME_COLUMNS);
    append_cell(out, tensor->dtype == DTYPE_OTHER ? "other" : dtype_name(tensor->dtype), 6);
    bytes_append_char(out, '[');
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        bytes_printf(out, "%s%zu", axis ? ", " : "", tensor->shape[axis]);
    }
    bytes_append(out, STR("]\n"));
}

static void append_tensors(struct bytes *out, const char *label, const struct weights *weights, bool each) {
    size_t counts[DTYPE_OTHER + 1] = {0};
    size_t values = 0;
    size_t size = 0;
    for (size_t i = 0; i < weights_count(weights); i++) {
        const struct tensor *tensor = weights_at(weights, i);
        counts[tensor->dtype]++;
        values += tensor_count(tensor);
        size += tensor->size;
        if (each) {
            append_tensor(out, tensor);
        }
    }
    bytes_printf(out, "%s%-*s%zu, with %zu values in ", each ? "\n" : "", LABEL_COLUMNS, label, weights_count(weights),
                 values);
    append_size(out, (double)size);
    for (enum dtype dtype = DTYPE_F32; dtype <= DTYPE_OTHER; dtype++) {
        if (counts[dtype]) {
            bytes_printf(out, "; %zu in %s", counts[dtype], dtype_name(dtype));
        }
    }
    bytes_append_char(out, '\n');
}

static void append_pools(struct bytes *out, const char *label, struct net_pools pools,
                         const struct net_dry_run *dry_run) {
    append_cell(out, label, LABEL_COLUMNS);
    append_size(out, (double)memory_of_pools(pools, dry_run));
    bytes_printf(out, " for %zu tokens and %zu snapshots\n", pools.kv_blocks * CHUNK_TOKENS, pools.states);
}

static void append_needs(struct bytes *out, const struct model *model, const struct memory_plan *plan,
                         const struct backend *backend, size_t available) {
    const struct net_dry_run dry_run = plan->dry_run;
    append_cell(out, "Memory", LABEL_COLUMNS);
    append_size(out, (double)dry_run.weight_bytes);
    bytes_printf(out, " for the %zu tensors that are read, and up to ", dry_run.tensors_read);
    append_size(out, (double)dry_run.buffer_bytes);
    bytes_printf(out, " for a pass of %u tokens; ", backend->capacity.tokens);
    append_size(out, (double)available);
    bytes_append(out, STR(" are free\n"));
    if (net_spec_is_decoder(&model->layout.net)) {
        append_cell(out, "Prefixes", LABEL_COLUMNS);
        append_size(out, (double)dry_run.kv_block_bytes);
        bytes_printf(out, " for the keys of each %d tokens, and ", CHUNK_TOKENS);
        append_size(out, (double)dry_run.state_bytes);
        bytes_append(out, STR(" for each snapshot\n"));
        append_pools(out, "Working", plan->working, &dry_run);
        append_pools(out, "Cache", plan->cache, &dry_run);
    }
}

static bool append_device(struct bytes *out, const struct registry *registry, struct backend *backend,
                          uint64_t cache_bytes, struct error *error) {
    const size_t available = backend->ops->free_memory(backend);
    struct memory_plan plans[MAX_VARIANTS];
    size_t needed;
    append_fact(out, "Device", backend->description);
    if (!memory_plan(plans, &needed, registry->networks, registry->network_count, backend, available, cache_bytes,
                     error)) {
        return false;
    }
    for (size_t i = 0; i < registry->network_count; i++) {
        if (registry->network_count > 1) {
            append_fact(out, "For", registry->networks[i]->label);
        }
        append_needs(out, registry->networks[i], &plans[i], backend, available);
    }
    if (registry->network_count > 1) {
        append_cell(out, "In all", LABEL_COLUMNS);
        append_size(out, (double)needed);
        bytes_append_char(out, '\n');
    }
    return true;
}

static bool append_weights(struct bytes *out, struct model *model, bool each_tensor, struct error *error) {
    if (!model_open_weights(model, error)) {
        return false;
    }
    append_tensors(out, "Tensors", model->weights, each_tensor);
    if (model->adapter) {
        append_tensors(out, "Adapter", adapter_weights(model->adapter), each_tensor);
    }
    return true;
}

bool inspect_facts(struct bytes *out, const struct registry *registry, bool is_open, const onepass_options *options,
                   bool each_tensor, struct error *error) {
    bool ok = is_open;
    for (size_t i = 0; i < registry->network_count; i++) {
        append_structure(out, registry->networks[i]);
        ok = ok && append_weights(out, registry->networks[i], each_tensor, error);
        bytes_append(out, ok && registry->network_count > 1 ? STR("\n") : STR(""));
    }
    if (!ok) {
        return false;
    }
    struct devices devices;
    ok = devices_open(&devices, options, (struct reporter){0}, error);
    for (size_t i = 0; ok && i < devices.count; i++) {
        ok = append_device(out, registry, devices.backends[i], options->cache_bytes, error);
    }
    devices_close(&devices);
    return ok;
}
