// Tables whose values are computed on the host: chosen rows of a matrix, and rotations.
#include <math.h>
#include <stdlib.h>

#include "arch/loader.h"

// Room for a table that is computed here, or NULL if none is to be made.
static float *start_table(struct loader *loader, size_t rows, size_t columns) {
    loader->totals.weight_bytes += rows * columns * sizeof(float);
    float *values = loader_creates(loader) ? calloc(rows * columns + 1, sizeof(float)) : NULL;
    if (loader_creates(loader) && !values) {
        LOADER_FAIL(loader, ERROR_MEMORY, "out of memory");
    }
    return values;
}

// Frees the values. `origin` gives its name to messages.
static struct table *finish_table(struct loader *loader, float *values, const struct tensor *origin, size_t rows,
                                  size_t columns) {
    const struct tensor tensor = {
        origin->name, origin->file, DTYPE_F32, origin->rank, {rows, columns}, values, rows * columns * sizeof(float)};
    loader_scan(loader, &tensor);
    struct table *table =
        loader->failed ? NULL : loader->backend->ops->create_table(loader->backend, &tensor, loader->error);
    loader->failed = !table;
    free(values);
    return table;
}

struct table *loader_rows(struct loader *loader, struct matrix_part part, const int32_t *selection, size_t count) {
    if (loader->failed || (!selection && !part.lora_a)) {
        return loader_table(loader, part.weight);
    }
    const struct tensor *weight = part.weight;
    const struct matrix matrix = {weight->shape[0], weight->rank > 1 ? weight->shape[1] : 1, {part}, 1};
    count = selection ? count : matrix.rows;
    for (size_t i = 0; selection && i < count; i++) {
        if ((size_t)selection[i] >= matrix.rows) {
            LOADER_FAIL(loader, ERROR_FILE, "%s: tensor %s has no row for token %d", weight->file, weight->name,
                        selection[i]);
            return NULL;
        }
    }
    loader_scan(loader, part.lora_a);
    loader_scan(loader, part.lora_b);
    float *values = start_table(loader, count, matrix.columns);
    if (!values) {
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        matrix_read_row(&values[i * matrix.columns], &matrix, selection ? (size_t)selection[i] : i);
    }
    return finish_table(loader, values, weight, count, matrix.columns);
}

struct table *loader_rotary(struct loader *loader, double theta, size_t size, size_t positions) {
    return loader_rotation(loader, &(struct rotation){.theta = theta}, size, positions);
}

struct table *loader_rotation(struct loader *loader, const struct rotation *rotation, size_t size, size_t positions) {
    float *values = start_table(loader, positions, size);
    if (!values) {
        return NULL;
    }
    const float gain = rotation_gain(rotation);
    // The angles are rounded to FP32 as the reference rounds them: that moves far positions visibly.
    for (size_t j = 0; j < size / 2; j++) {
        const float frequency = rotation_frequency(rotation, j, size);
        for (size_t position = 0; position < positions; position++) {
            float *pair = &values[position * size + 2 * j];
            sincosf((float)position * frequency, &pair[1], &pair[0]);
            pair[0] *= gain;
            pair[1] *= gain;
        }
    }
    const struct tensor origin = {.name = "rotary, from rope_theta,", .file = "config.json", .rank = 2};
    return finish_table(loader, values, &origin, positions, size);
}
