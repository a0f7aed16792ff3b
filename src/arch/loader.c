// Makes a backend's objects, and adds up their memory.
#include "arch/loader.h"

#include <stdlib.h>

#include "arch/weight_cache.h"
#include "base/numbers.h"
#include "base/thread_pool.h"

bool loader_open(struct loader *loader) {
    loader->uses = calloc(weights_count(loader->weights) + 1, sizeof *loader->uses);
    loader->is_merged = calloc(adapter_count(loader->adapter) + 1, sizeof *loader->is_merged);
    return (loader->uses && loader->is_merged) || FAIL_MEMORY(loader->error);
}

void loader_close(struct loader *loader) {
    if (loader->scanners) {
        thread_pool_free(loader->scanners);
    }
    bytes_free(&loader->key);
    free(loader->uses);
    free(loader->is_merged);
}

// The tensors that one object is made of. Any but the first, which messages name, may be NULL.
struct source_tensors {
    const struct tensor *items[3 * MATRIX_MAX_PARTS + 3];
};

_Static_assert(2 * HEAD_MAX_OUTPUTS <= 3 * MATRIX_MAX_PARTS, "a joined linear's tensors must fit");

// Whether to make the object.
static bool scan_source_tensors(struct loader *loader, const struct source_tensors *source_tensors) {
    for (size_t i = 0; i < COUNT_OF(source_tensors->items); i++) {
        loader_scan(loader, source_tensors->items[i]);
    }
    return loader_creates(loader);
}

// The source's pages are given back at once, so that the process never holds a model twice.
static void *created_from(struct loader *loader, void *object, const struct source_tensors *source_tensors) {
    if (!object) {
        loader->failed = true;
        error_prefix(loader->error, "%s: tensor %s", source_tensors->items[0]->file, source_tensors->items[0]->name);
    }
    for (size_t i = 0; i < COUNT_OF(source_tensors->items); i++) {
        if (source_tensors->items[i]) {
            weights_release(source_tensors->items[i]);
        }
    }
    if (loader->totals.file_bytes_read < loader->file_bytes_total) {
        report_progress(&loader->reporter, loader->task, loader->totals.file_bytes_read, loader->file_bytes_total);
    }
    return object;
}

// Ends the key with the ingredients, which may be NULL, and looks for it.
static const struct weight_cache_entry *find_shelved(struct loader *loader,
                                                     const struct source_tensors *source_tensors) {
    for (size_t i = 0; source_tensors && i < COUNT_OF(source_tensors->items); i++) {
        const struct tensor *tensor = source_tensors->items[i];
        bytes_printf(&loader->key, "\n%s\n%s %zu", tensor ? tensor->file : "", tensor ? tensor->name : "",
                     tensor ? tensor->size : 0);
    }
    if (loader->key.failed) {
        LOADER_FAIL(loader, ERROR_MEMORY, "out of memory");
    }
    return loader->failed ? NULL : weight_cache_find(loader->weight_cache, bytes_str(&loader->key), !source_tensors);
}

static void *shelve(struct loader *loader, void *object) {
    if (!loader->failed) {
        weight_cache_add(loader->weight_cache, bytes_str(&loader->key), object);
    }
    return object;
}

static void reserve_scratch(struct loader *loader, size_t *reserved, size_t size) {
    if (size > *reserved) {
        loader->totals.buffer_bytes += size - *reserved;
        *reserved = size;
    }
}

struct buffer *loader_buffer_of(struct loader *loader, struct buffer_spec spec) {
    bytes_clear(&loader->key);
    bytes_printf(&loader->key, "buffer %d %d %zu %d %zu", spec.kind, spec.rows, spec.width, spec.operands,
                 spec.head_size);
    const struct weight_cache_entry *shelved = find_shelved(loader, NULL);
    if (shelved) {
        return shelved->object;
    }
    loader->totals.buffer_bytes += loader->backend->ops->buffer_size(loader->backend, spec);
    struct buffer *buffer = NULL;
    if (loader_creates(loader)) {
        buffer = loader->backend->ops->create_buffer(loader->backend, spec, loader->error);
        loader->failed = !buffer;
    }
    return shelve(loader, buffer);
}

struct buffer *loader_buffer(struct loader *loader, enum buffer_kind kind, enum buffer_rows rows, size_t width) {
    return loader_buffer_of(loader, (struct buffer_spec){kind, rows, width, OPERANDS_FP16, 0});
}

struct buffer *loader_bf16_buffer(struct loader *loader, enum buffer_kind kind, enum buffer_rows rows, size_t width) {
    return loader_buffer_of(loader, (struct buffer_spec){kind, rows, width, OPERANDS_BF16, 0});
}

struct table *loader_table(struct loader *loader, const struct tensor *tensor) {
    if (loader->failed) {
        return NULL;
    }
    struct tensor_use *use = &loader->uses[weights_find(loader->weights, tensor->name)];
    if (use->is_table) {
        return use->table;
    }
    use->is_table = true;
    const struct source_tensors source_tensors = {{tensor}};
    bytes_clear(&loader->key);
    const struct weight_cache_entry *shelved = find_shelved(loader, &source_tensors);
    if (shelved) {
        return use->table = shelved->object;
    }
    loader->totals.weight_bytes += tensor->size;
    if (scan_source_tensors(loader, &source_tensors)) {
        struct backend *backend = loader->backend;
        use->table = created_from(loader, backend->ops->create_table(backend, tensor, loader->error), &source_tensors);
    }
    return shelve(loader, use->table);
}

struct norm *loader_norm(struct loader *loader, struct norm_spec spec) {
    const struct source_tensors source_tensors = {{spec.weight, spec.bias}};
    if (!scan_source_tensors(loader, &source_tensors)) {
        return NULL;
    }
    return created_from(loader, loader->backend->ops->create_norm(loader->backend, spec, loader->error),
                        &source_tensors);
}

static struct source_tensors source_tensors_of(const struct linear_spec *spec) {
    struct source_tensors source_tensors = {0};
    const struct tensor **next = source_tensors.items;
    for (size_t i = 0; i < spec->weight.part_count; i++) {
        *next++ = spec->weight.parts[i].weight;
        *next++ = spec->weight.parts[i].lora_a;
        *next++ = spec->weight.parts[i].lora_b;
    }
    *next++ = spec->bias;
    *next++ = spec->norm.weight;
    *next = spec->norm.bias;
    return source_tensors;
}

// One that rotates belongs to its network's table.
static struct linear *load_merged(struct loader *loader, const struct linear_spec *spec) {
    const struct source_tensors source_tensors = source_tensors_of(spec);
    bytes_clear(&loader->key);
    bytes_printf(&loader->key, "linear %d %d %d %a", spec->kind, spec->activation, spec->operands, spec->norm.epsilon);
    for (size_t i = 0; i < spec->weight.part_count; i++) {
        bytes_printf(&loader->key, " %a", spec->weight.parts[i].scale);
    }
    const struct weight_cache_entry *shelved = spec->kind == LINEAR_QKV ? NULL : find_shelved(loader, &source_tensors);
    if (shelved) {
        return shelved->object;
    }
    struct backend *backend = loader->backend;
    loader->totals.weight_bytes += backend->ops->linear_size(backend, spec);
    struct linear *linear =
        scan_source_tensors(loader, &source_tensors)
            ? created_from(loader, backend->ops->create_linear(backend, spec, loader->error), &source_tensors)
            : NULL;
    return spec->kind == LINEAR_QKV ? linear : shelve(loader, linear);
}

struct linear *loader_linear(struct loader *loader, struct linear_spec spec) {
    if (loader->failed) {
        return NULL;
    }
    if (!loader->keeps_branches || matrix_rank(&spec.weight) == 0) {
        return load_merged(loader, &spec);
    }
    struct linear_spec bare = spec;
    bare.weight = matrix_without_adapters(spec.weight);
    const struct linear *base = load_merged(loader, &bare);

    struct backend *backend = loader->backend;
    const struct lora_size size = backend->ops->lora_size(backend, &spec);
    loader->totals.weight_bytes += size.own;
    reserve_scratch(loader, &loader->branch_scratch_bytes, size.scratch);
    for (size_t i = 0; i < spec.weight.part_count; i++) {
        loader_scan(loader, spec.weight.parts[i].lora_a);
        loader_scan(loader, spec.weight.parts[i].lora_b);
    }
    const struct source_tensors source_tensors = source_tensors_of(&spec);
    return loader_creates(loader)
               ? created_from(loader, backend->ops->create_lora_linear(backend, base, &spec, loader->error),
                              &source_tensors)
               : NULL;
}

struct linear *loader_derived_linear(struct loader *loader, struct linear_spec spec, const struct tensor *origin,
                                     size_t columns, void (*derive)(float *out, const struct tensor *origin)) {
    if (loader->failed) {
        return NULL;
    }
    const size_t rows = origin->shape[0];
    struct tensor weight = {
        origin->name, origin->file, DTYPE_F32, 2, {rows, columns}, NULL, rows * columns * sizeof(float)};
    spec.weight = matrix_of(&weight);
    struct backend *backend = loader->backend;
    loader->totals.weight_bytes += backend->ops->linear_size(backend, &spec);
    const struct source_tensors source_tensors = {{origin, spec.bias, spec.norm.weight, spec.norm.bias}};
    if (!scan_source_tensors(loader, &source_tensors)) {
        return NULL;
    }
    float *values = malloc(weight.size);
    if (!values) {
        LOADER_FAIL(loader, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    derive(values, origin);
    weight.data = values;
    struct linear *linear = backend->ops->create_linear(backend, &spec, loader->error);
    free(values);
    return created_from(loader, linear, &source_tensors);
}

struct feature_pool *loader_feature_pool(struct loader *loader, size_t width) {
    struct backend *backend = loader->backend;
    if (!loader->failed && !backend->ops->create_feature_pool) {
        LOADER_FAIL(loader, ERROR_FILE, "%s cannot take images", backend->description);
    }
    loader->totals.feature_block_bytes = FEATURE_BLOCK_TOKENS * width * sizeof(float);
    if (!loader_creates(loader)) {
        return NULL;
    }
    struct feature_pool *pool =
        backend->ops->create_feature_pool(backend, max_size(loader->pools.feature_blocks, 1), width, loader->error);
    loader->failed = !pool;
    return pool;
}

struct linear *loader_joined_linear(struct loader *loader, const struct placed_linear *parts, size_t count,
                                    size_t outputs, struct norm_spec norm) {
    if (loader->failed) {
        return NULL;
    }
    struct source_tensors source_tensors = {{parts[0].weight, norm.weight, norm.bias}};
    for (size_t i = 0; i < count; i++) {
        source_tensors.items[3 + 2 * i] = parts[i].weight;
        source_tensors.items[4 + 2 * i] = parts[i].bias;
    }
    const struct tensor *first = parts[0].weight;
    const size_t inputs = first->shape[1];
    struct tensor weight = {
        first->name, first->file, DTYPE_F32, 2, {outputs, inputs}, NULL, outputs * inputs * sizeof(float)};
    struct tensor bias = {first->name, first->file, DTYPE_F32, 1, {outputs}, NULL, outputs * sizeof(float)};
    const struct linear_spec spec = {.kind = LINEAR_STORE, .norm = norm, .weight = matrix_of(&weight), .bias = &bias};
    struct backend *backend = loader->backend;
    loader->totals.weight_bytes += backend->ops->linear_size(backend, &spec);
    if (!scan_source_tensors(loader, &source_tensors)) {
        return NULL;
    }
    float *weights = calloc(weight.size + bias.size, 1);
    if (!weights) {
        LOADER_FAIL(loader, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    float *biases = weights + outputs * inputs;
    for (const struct placed_linear *part = parts; part < parts + count; part++) {
        tensor_read(weights + part->first_output * inputs, part->weight, 0, tensor_count(part->weight));
        if (part->bias) {
            tensor_read(biases + part->first_output, part->bias, 0, tensor_count(part->bias));
        }
    }
    weight.data = weights;
    bias.data = biases;
    struct linear *linear = backend->ops->create_linear(backend, &spec, loader->error);
    free(weights);
    return created_from(loader, linear, &source_tensors);
}

static bool measure_mixer(struct mixer_size *size, struct loader *loader, const struct mixer_spec *spec) {
    loader->failed = loader->failed || !loader->backend->ops->mixer_size(size, loader->backend, spec, loader->error);
    return !loader->failed;
}

struct mixer *loader_mixer(struct loader *loader, struct mixer_spec spec) {
    const bool is_attention = spec.kind == MIXER_ATTENTION;
    spec.pool_size = is_attention ? loader->pools.kv_blocks : loader->pools.states;
    struct mixer_size size;
    if (!measure_mixer(&size, loader, &spec)) {
        return NULL;
    }
    *(is_attention ? &loader->totals.kv_block_bytes : &loader->totals.state_bytes) += size.each_in_pool;
    reserve_scratch(loader, &loader->mixer_scratch_bytes, size.scratch);
    const struct source_tensors source_tensors = {{is_attention ? spec.query_norm : spec.convolution, spec.key_norm,
                                                   spec.log_decay, spec.step_bias, spec.out_norm}};
    if (!scan_source_tensors(loader, &source_tensors)) {
        return NULL;
    }
    return created_from(loader, loader->backend->ops->create_mixer(loader->backend, &spec, loader->error),
                        &source_tensors);
}

void loader_require_shape(struct loader *loader, size_t width, size_t head_size, const char *fields) {
    const struct backend_abilities can = loader->backend->abilities;
    if (!loader->failed && (head_size < can.min_head_size || head_size > can.max_head_size ||
                            head_size % can.head_size_step != 0 || width % can.width_step != 0)) {
        LOADER_FAIL(loader, ERROR_FILE,
                    "%s give a width of %zu in heads of %zu, which %s cannot run (supported: head sizes from %zu to "
                    "%zu in steps of %zu, and widths in steps of %zu)",
                    fields, width, head_size, loader->backend->description, can.min_head_size, can.max_head_size,
                    can.head_size_step, can.width_step);
    }
}

void loader_require_mixer(struct loader *loader, size_t width, const struct mixer_spec *spec, const char *fields) {
    const struct backend *backend = loader->backend;
    struct mixer_size size;
    if (loader->failed) {
        return;
    }
    if (!backend->ops->mixer_size) {
        LOADER_FAIL(loader, ERROR_FILE, "%s cannot run decoders", backend->description);
    } else if (width % backend->abilities.width_step != 0) {
        LOADER_FAIL(loader, ERROR_FILE, "hidden_size is %zu, which %s cannot run (supported: multiples of %zu)", width,
                    backend->description, backend->abilities.width_step);
    } else if (!measure_mixer(&size, loader, spec)) {
        loader->error->kind = ERROR_FILE;
        error_prefix(loader->error, "%s give a shape that %s cannot run", fields, backend->description);
    }
}
