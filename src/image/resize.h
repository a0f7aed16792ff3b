// PyTorch's antialiased bicubic resize of 8-bit pixels, bit for bit. It needs no library but libc.
#pragma once

#include <stdbool.h>

#include "base/arena.h"
#include "types/image.h"

enum { IMAGE_MAX_SIDE = 65535 };

// Sets the image's `across` and `down` filters, which live in the arena. Returns false when out of memory.
bool image_plan_resize(struct image *image, struct arena *arena);

// Writes `row_count` rows of the resized image, from `first_row` on: out is [row_count, target_width, 3]. It allocates
// nothing and takes 64 KiB of stack, and the bits do not depend on how the rows are shared out.
void image_resize_rows(uint8_t *out, const struct image *image, uint32_t first_row, uint32_t row_count);

// Works like image_resize_rows, without AVX2.
void image_resize_rows_portably(uint8_t *out, const struct image *image, uint32_t first_row, uint32_t row_count);

// Computes one value of the resized image, slowly, as the reference for the two functions above.
uint8_t image_resized_value(const struct image *image, uint32_t row, uint32_t column, uint32_t channel);
