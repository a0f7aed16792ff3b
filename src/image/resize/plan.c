// Computes the fixed-point weights in FP64, in PyTorch's order of operations, since each rounding shows in the pixels.
#include "image/resize.h"

#include <math.h>

#include "base/numbers.h"

enum { MAX_SHIFT = 22 };

// The inputs that one output is made of.
struct support {
    uint32_t first;
    uint32_t count;
    double centre;
    double step;  // of the filter's argument, from one input to the next
    double total; // of the weights before they are normalised
};

static double cubic(double x) {
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

static double weight_of(const struct support *support, uint32_t tap) {
    return cubic(fabs(((double)(support->first + tap) - support->centre + 0.5) * support->step));
}

static struct support support_of(uint32_t output, uint32_t from, uint32_t to) {
    const double scale = (double)from / to;
    const double width = fmax(scale, 1);
    const double centre = scale * (output + 0.5);
    const double first = fmax(trunc(centre - 2 * width + 0.5), 0);
    const double end = fmin(trunc(centre + 2 * width + 0.5), from);
    struct support support = {(uint32_t)first, (uint32_t)(end - first), centre, 1 / width, 0};
    for (uint32_t tap = 0; tap < support.count; tap++) {
        support.total += weight_of(&support, tap);
    }
    return support;
}

static bool plan_axis(struct resize_axis *axis, uint32_t from, uint32_t to, struct arena *arena) {
    *axis = (struct resize_axis){0};
    if (from == to) {
        return true;
    }
    double largest = 0;
    size_t taps = 0;
    for (uint32_t i = 0; i < to; i++) {
        const struct support support = support_of(i, from, to);
        taps = max_size(taps, support.count);
        for (uint32_t tap = 0; tap < support.count; tap++) {
            largest = fmax(largest, weight_of(&support, tap) / support.total);
        }
    }
    taps = min_size(taps + taps % 2, from); // the fast passes take them in pairs
    uint32_t shift = 0;
    while (shift < MAX_SHIFT && 0.5 + largest * (2 << shift) < INT16_MAX + 1) {
        shift++;
    }
    uint32_t *firsts = ARENA_NEW(arena, uint32_t, to);
    int16_t *weights = ARENA_NEW(arena, int16_t, to * taps);
    if (!firsts || !weights) {
        return false;
    }
    for (uint32_t i = 0; i < to; i++) {
        const struct support support = support_of(i, from, to);
        firsts[i] = (uint32_t)min_size(support.first, from - taps);
        int16_t *used = weights + i * taps + (support.first - firsts[i]);
        for (uint32_t tap = 0; tap < support.count; tap++) {
            const double scaled = weight_of(&support, tap) / support.total * (1 << shift);
            used[tap] = (int16_t)(scaled < 0 ? scaled - 0.5 : scaled + 0.5);
        }
    }
    *axis = (struct resize_axis){(uint32_t)taps, shift, firsts, weights};
    return true;
}

bool image_plan_resize(struct image *image, struct arena *arena) {
    return plan_axis(&image->across, image->width, image->target_width, arena) &&
           plan_axis(&image->down, image->height, image->target_height, arena);
}
