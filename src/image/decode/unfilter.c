// A pixel is one vector, whose spare lanes hold rubbish that the next pixel overwrites. The compiler's own vector types
// become SSE2 or NEON.
#include "image/decode/unfilter.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

typedef uint8_t bytes16 __attribute__((vector_size(16)));
typedef int16_t shorts8 __attribute__((vector_size(16)));
typedef uint8_t bytes8 __attribute__((vector_size(8)));

static inline bytes16 load(const uint8_t *bytes) {
    bytes16 value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline void store(uint8_t *bytes, bytes16 value) {
    memcpy(bytes, &value, sizeof value);
}

static inline shorts8 load_wide(const uint8_t *bytes) {
    return (shorts8)__builtin_shufflevector(load(bytes), (bytes16){0}, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22,
                                            7, 23);
}

static inline shorts8 choose(shorts8 mask, shorts8 if_set, shorts8 otherwise) {
    return (mask & if_set) | (~mask & otherwise);
}

// Returns the neighbour nearest to left + above - corner, without computing the distances.
static inline shorts8 predict(shorts8 left, shorts8 above, shorts8 corner) {
    const shorts8 threshold = corner * 3 - above - left;
#ifdef __SSE2__ // each pixel waits for the last, and the compiler does not find these
    const shorts8 low = (shorts8)_mm_min_epi16((__m128i)left, (__m128i)above);
    const shorts8 high = (shorts8)_mm_max_epi16((__m128i)left, (__m128i)above);
#else
    const shorts8 low = choose(left < above, left, above);
    const shorts8 high = left ^ above ^ low;
#endif
    return choose(threshold > low, choose(high > threshold, corner, low), high);
}

static inline uint64_t load_word(const uint8_t *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

// Where a pixel equals the one above it, Paeth predicts the same of the next. So a run of zeros from there repeats the
// row above, which is most of a screenshot.
static void unfilter_paeth(uint8_t *out, const uint8_t *filtered, const uint8_t *above, size_t size, size_t step) {
    const size_t run = sizeof(bytes16) / step * step;
    const uint64_t pixel_mask = UINT64_MAX >> (64 - 8 * step);
    shorts8 left = {0};
    shorts8 corner = {0};
    for (size_t i = 0; i < size;) {
        if (i > 0 && (load_word(filtered + i) | load_word(filtered + i + 8)) == 0 &&
            ((load_word(out + i - step) ^ load_word(above + i - step)) & pixel_mask) == 0) {
            do {
                store(out + i, load(above + i));
                i += run;
            } while (i < size && (load_word(filtered + i) | load_word(filtered + i + 8)) == 0);
            left = corner = i < size ? load_wide(above + i - step) : corner;
        }
        for (const size_t end = i + run; i < end && i < size; i += step) {
            const shorts8 up = load_wide(above + i);
            left = (shorts8)((bytes16)predict(left, up, corner) + (bytes16)load_wide(filtered + i));
            corner = up;
            const bytes8 pixel = __builtin_convertvector(left, bytes8);
            memcpy(out + i, &pixel, sizeof pixel);
        }
    }
}

void png_unfilter(uint8_t *out, const uint8_t *filtered, const uint8_t *above, enum png_filter filter, size_t size,
                  size_t step) {
    bytes16 left = {0};
    switch (filter) {
    case FILTER_NONE:
        memmove(out, filtered, size);
        break;
    case FILTER_SUB:
#pragma GCC unroll 4
        for (size_t i = 0; i < size; i += step) {
            left += load(filtered + i);
            store(out + i, left);
        }
        break;
    case FILTER_UP:
#pragma GCC unroll 4
        for (size_t i = 0; i < size; i += sizeof left) {
            store(out + i, load(filtered + i) + load(above + i));
        }
        break;
    case FILTER_AVERAGE:
        for (size_t i = 0; i < size; i += step) {
            const bytes16 up = load(above + i);
            left = (left & up) + ((left ^ up) >> 1) + load(filtered + i);
            store(out + i, left);
        }
        break;
    case FILTER_PAETH:
        unfilter_paeth(out, filtered, above, size, step);
        break;
    }
}

static int nearest(int left, int up, int corner) {
    const int guess = left + up - corner;
    if (abs(guess - left) <= abs(guess - up) && abs(guess - left) <= abs(guess - corner)) {
        return left;
    }
    return abs(guess - up) <= abs(guess - corner) ? up : corner;
}

void png_unfilter_reference(uint8_t *out, const uint8_t *filtered, const uint8_t *above, enum png_filter filter,
                            size_t size, size_t step) {
    for (size_t i = 0; i < size; i++) {
        const int left = i < step ? 0 : out[i - step];
        const int corner = i < step ? 0 : above[i - step];
        const int predictions[] = {0, left, above[i], (left + above[i]) / 2, nearest(left, above[i], corner)};
        out[i] = (uint8_t)(filtered[i] + predictions[filter]);
    }
}
