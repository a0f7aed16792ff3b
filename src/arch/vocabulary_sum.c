#include "arch/vocabulary_sum.h"

#include <stdio.h>

#include "base/numbers.h"

static size_t slice_size(const struct vocabulary_sum *sum, size_t slice) {
    return min_size(sum->size - slice * VOCABULARY_SLICE, VOCABULARY_SLICE);
}

static struct tensor rows_of(const struct tensor *whole, size_t first, size_t count) {
    struct tensor part = *whole;
    const size_t row_size = whole->size / whole->shape[0];
    part.shape[0] = count;
    part.data = (const char *)whole->data + first * row_size;
    part.size = count * row_size;
    return part;
}

static struct linear *load_slice(const struct vocabulary_sum *sum, struct loader *loader, struct matrix_part output,
                                 size_t slice) {
    const size_t first = slice * VOCABULARY_SLICE;
    char name[LOADER_NAME_SIZE];
    snprintf(name, sizeof name, "%s from row %zu", output.weight->name, first);
    struct tensor weight = rows_of(output.weight, first, slice_size(sum, slice));
    weight.name = name;
    const struct tensor up = output.lora_b ? rows_of(output.lora_b, first, slice_size(sum, slice)) : (struct tensor){0};
    struct linear_spec spec = {.kind = LINEAR_STORE};
    matrix_append(&spec.weight, (struct matrix_part){&weight, output.lora_a, output.lora_b ? &up : NULL, output.scale});
    return loader_linear(loader, spec);
}

void vocabulary_sum_load(struct vocabulary_sum *sum, struct loader *loader, struct matrix_part output) {
    if (!loader->failed && output.weight->shape[0] > (size_t)VOCABULARY_SLICE * VOCABULARY_MAX_SLICES) {
        LOADER_FAIL(loader, ERROR_FILE, "vocab_size is %zu, over the limit of %d", output.weight->shape[0],
                    VOCABULARY_SLICE * VOCABULARY_MAX_SLICES);
    }
    if (loader->failed) {
        return;
    }
    const size_t step = loader->backend->abilities.width_step;
    sum->size = output.weight->shape[0];
    sum->table = loader_rows(loader, output, NULL, 0);
    sum->logits = loader_buffer(loader, BUFFER_RESIDUAL, ROWS_READS, round_up(slice_size(sum, 0), step));
    sum->log_sums = loader_buffer(loader, BUFFER_RESIDUAL, ROWS_READS, step);
    for (size_t slice = 0; slice * VOCABULARY_SLICE < sum->size; slice++) {
        sum->slices[slice] = load_slice(sum, loader, output, slice);
    }
}

void vocabulary_sum_forward(const struct vocabulary_sum *sum, struct backend *backend, const struct buffer *rows,
                            uint32_t first_row) {
    const struct backend_ops *ops = backend->ops;
    for (size_t slice = 0; slice * VOCABULARY_SLICE < sum->size; slice++) {
        ops->linear(backend, sum->logits, rows, sum->slices[slice]);
        ops->log_sum(backend, sum->log_sums, sum->logits, slice_size(sum, slice), slice > 0);
    }
    ops->read_out(backend, rows, (struct readout){.table = sum->table, .less = sum->log_sums, .first_row = first_row});
}
