// Undoes PNG's row filters.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum png_filter { FILTER_NONE, FILTER_SUB, FILTER_UP, FILTER_AVERAGE, FILTER_PAETH };

// Each of the three rows may be read, and `out` written, this far past its end.
enum { UNFILTER_SLACK = 16 };

// The rows have `size` bytes, of which a pixel has `step`, from 1 to 8. `out` may overlap `filtered` if it starts at
// least UNFILTER_SLACK before it.
void png_unfilter(uint8_t *out, const uint8_t *filtered, const uint8_t *above, enum png_filter filter, size_t size,
                  size_t step);

// The slow reference for png_unfilter.
void png_unfilter_reference(uint8_t *out, const uint8_t *filtered, const uint8_t *above, enum png_filter filter,
                            size_t size, size_t step);
