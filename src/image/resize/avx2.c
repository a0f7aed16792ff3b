// Both passes take two taps at a time, as pairs of 16-bit values for vpmaddwd.
#include "image/resize/passes.h"

#if defined(__x86_64__)
#include <immintrin.h>

static inline __m256i weight_pair(const int16_t *weights) {
    return _mm256_broadcastd_epi32(_mm_loadu_si32(weights));
}

static inline __m256i two_pixels(const uint8_t *pixels) {
    return _mm256_broadcastq_epi64(_mm_loadu_si64(pixels));
}

// Returns the sums of output pixels `i` and `i + 1`, one in each half, as red, green, blue and an unused lane.
static inline __m256i sum_across(const uint8_t *row, const struct resize_axis *axis, size_t i, __m256i sums) {
    const __m256i by_channel =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
    const size_t taps = axis->taps;
    const uint8_t *left = row + (size_t)axis->firsts[i] * IMAGE_CHANNELS;
    const uint8_t *right = row + (size_t)axis->firsts[i + 1] * IMAGE_CHANNELS;
    const int16_t *weights = axis->weights + i * taps;
    for (size_t tap = 0; tap < taps; tap += 2) {
        const size_t at = tap * IMAGE_CHANNELS;
        const __m256i pixels = _mm256_blend_epi32(two_pixels(left + at), two_pixels(right + at), 0xF0);
        const __m256i pairs = _mm256_blend_epi32(weight_pair(weights + tap), weight_pair(weights + taps + tap), 0xF0);
        sums = _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, by_channel), pairs));
    }
    return sums;
}

static void across(uint8_t *out, const uint8_t *row, uint32_t width, const struct resize_axis *axis, uint32_t first,
                   uint32_t count) {
    const __m256i half = _mm256_set1_epi32(1 << (axis->shift - 1));
    const __m128i shift = _mm_cvtsi32_si128((int)axis->shift);
    const __m128i in_order = _mm_setr_epi8(0, 1, 2, 8, 9, 10, 4, 5, 6, 12, 13, 14, -1, -1, -1, -1);
    const uint32_t end = first + count;
    uint32_t i = first;
    // A load takes two bytes more than its two pixels, so the row's last pixel is left to the portable pass.
    for (; axis->taps % 2 == 0 && i + 4 <= end && axis->firsts[i + 3] + axis->taps < width; i += 4) {
        const __m256i words = _mm256_packs_epi32(_mm256_sra_epi32(sum_across(row, axis, i, half), shift),
                                                 _mm256_sra_epi32(sum_across(row, axis, i + 2, half), shift));
        const __m128i bytes = _mm_shuffle_epi8(
            _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)), in_order);
        _mm_storeu_si64(out, bytes);
        _mm_storeu_si32(out + 8, _mm_srli_si128(bytes, 8));
        out += (size_t)4 * IMAGE_CHANNELS;
    }
    portable_resize_passes.across(out, row, width, axis, i, end - i);
}

static inline __m256i add_products(__m256i sums, __m256i pairs, __m256i weights) {
    return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, weights));
}

static void down(uint8_t *out, const struct row_window *window, const int16_t *weights, uint32_t shift, size_t size) {
    if (window->count % 2 != 0 || size < sizeof(__m256i)) {
        portable_resize_passes.down(out, window, weights, shift, size);
        return;
    }
    const __m256i zero = _mm256_setzero_si256();
    const __m256i half = _mm256_set1_epi32(1 << (shift - 1));
    const __m128i bits = _mm_cvtsi32_si128((int)shift);
    for (size_t next = 0; next < size; next += sizeof(__m256i)) {
        const size_t start = next + sizeof(__m256i) <= size ? next : size - sizeof(__m256i);
        __m256i sums[4] = {half, half, half, half};
        for (uint32_t tap = 0, row = window->first; tap < window->count; tap += 2) {
            const __m256i upper = _mm256_loadu_si256((const __m256i *)(window->rows + row * window->stride + start));
            row = window_next(window, row);
            const __m256i lower = _mm256_loadu_si256((const __m256i *)(window->rows + row * window->stride + start));
            row = window_next(window, row);
            const __m256i pair = weight_pair(weights + tap);
            const __m256i low = _mm256_unpacklo_epi8(upper, lower);
            const __m256i high = _mm256_unpackhi_epi8(upper, lower);
            sums[0] = add_products(sums[0], _mm256_unpacklo_epi8(low, zero), pair);
            sums[1] = add_products(sums[1], _mm256_unpackhi_epi8(low, zero), pair);
            sums[2] = add_products(sums[2], _mm256_unpacklo_epi8(high, zero), pair);
            sums[3] = add_products(sums[3], _mm256_unpackhi_epi8(high, zero), pair);
        }
        const __m256i low = _mm256_packs_epi32(_mm256_sra_epi32(sums[0], bits), _mm256_sra_epi32(sums[1], bits));
        const __m256i high = _mm256_packs_epi32(_mm256_sra_epi32(sums[2], bits), _mm256_sra_epi32(sums[3], bits));
        _mm256_storeu_si256((__m256i *)(out + start), _mm256_packus_epi16(low, high));
    }
}

const struct resize_passes avx2_resize_passes = {across, down};
#endif
