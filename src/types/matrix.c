#include "types/matrix.h"

#include "base/numbers.h"

struct matrix matrix_of(const struct tensor *tensor) {
    struct matrix matrix = {0};
    matrix_append(&matrix, (struct matrix_part){.weight = tensor});
    return matrix;
}

void matrix_append(struct matrix *matrix, struct matrix_part part) {
    if (part.weight) {
        matrix->rows += part.weight->shape[0];
        matrix->columns = part.weight->shape[1];
        matrix->parts[matrix->part_count++] = part;
    }
}

const struct matrix_part *matrix_find_row(const struct matrix *matrix, size_t *row) {
    const struct matrix_part *part = matrix->parts;
    for (; *row >= part->weight->shape[0]; part++) {
        *row -= part->weight->shape[0];
    }
    return part;
}

size_t matrix_rank(const struct matrix *matrix) {
    size_t rank = 0;
    for (size_t i = 0; i < matrix->part_count; i++) {
        rank += matrix_part_rank(&matrix->parts[i]);
    }
    return rank;
}

void matrix_read_lora_a(float *out, size_t stride, const struct matrix *matrix) {
    for (const struct matrix_part *part = matrix->parts; part < matrix->parts + matrix->part_count; part++) {
        for (size_t r = 0; r < matrix_part_rank(part); r++, out += stride) {
            tensor_read(out, part->lora_a, r * matrix->columns, matrix->columns);
        }
    }
}

void matrix_read_lora_b(float *out, size_t stride, const struct matrix *matrix, size_t row) {
    const struct matrix_part *own = matrix_find_row(matrix, &row);
    for (const struct matrix_part *part = matrix->parts; part < matrix->parts + matrix->part_count; part++) {
        const size_t rank = matrix_part_rank(part);
        for (size_t r = 0; r < rank; r++, out += stride) {
            float up = 0;
            if (part == own) {
                tensor_read(&up, part->lora_b, row * rank + r, 1);
            }
            *out = part->scale * up;
        }
    }
}

struct matrix matrix_without_adapters(struct matrix matrix) {
    for (size_t i = 0; i < matrix.part_count; i++) {
        matrix.parts[i] = (struct matrix_part){.weight = matrix.parts[i].weight};
    }
    return matrix;
}

void matrix_read_row(float *out, const struct matrix *matrix, size_t row) {
    const struct matrix_part *part = matrix_find_row(matrix, &row);
    const size_t columns = matrix->columns;
    tensor_read(out, part->weight, row * columns, columns);
    const size_t rank = matrix_part_rank(part);
    for (size_t r = 0; r < rank; r++) {
        float up;
        tensor_read(&up, part->lora_b, row * rank + r, 1);
        float down[256];
        for (size_t first = 0; first < columns; first += COUNT_OF(down)) {
            const size_t count = min_size(columns - first, COUNT_OF(down));
            tensor_read(down, part->lora_a, r * columns + first, count);
            for (size_t i = 0; i < count; i++) {
                out[first + i] += part->scale * up * down[i];
            }
        }
    }
}
