// The two passes of the resize, a row at a time.
#pragma once

#include "image/resize.h"

// The rows that one output row is made of: `count` of them from `first` on, wrapping to 0 at `period`.
struct row_window {
    const uint8_t *rows;
    size_t stride;
    uint32_t first;
    uint32_t count;
    uint32_t period;
};

struct resize_passes {
    // Writes output pixels `first` to `first + count` from an input row of `width` pixels.
    void (*across)(uint8_t *out, const uint8_t *row, uint32_t width, const struct resize_axis *axis, uint32_t first,
                   uint32_t count);
    void (*down)(uint8_t *out, const struct row_window *window, const int16_t *weights, uint32_t shift, size_t size);
};

extern const struct resize_passes avx2_resize_passes, portable_resize_passes;

static inline uint32_t window_next(const struct row_window *window, uint32_t row) {
    return row + 1 == window->period ? 0 : row + 1;
}

static inline uint8_t resize_round(int32_t sum, uint32_t shift) {
    const int32_t value = (sum + (1 << (shift - 1))) >> shift;
    return (uint8_t)(value < 0 ? 0 : value > UINT8_MAX ? UINT8_MAX : value);
}
