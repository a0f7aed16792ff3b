// The slow reference of the resize.
#include "image/resize/passes.h"

static uint8_t value_across(const struct image *image, size_t row, size_t column, size_t channel) {
    const struct resize_axis *axis = &image->across;
    const uint8_t *values = image->pixels + row * image->width * IMAGE_CHANNELS + channel;
    if (axis->taps == 0) {
        return values[column * IMAGE_CHANNELS];
    }
    int32_t sum = 0;
    for (size_t tap = 0; tap < axis->taps; tap++) {
        sum += axis->weights[column * axis->taps + tap] * values[(axis->firsts[column] + tap) * IMAGE_CHANNELS];
    }
    return resize_round(sum, axis->shift);
}

uint8_t image_resized_value(const struct image *image, uint32_t row, uint32_t column, uint32_t channel) {
    const struct resize_axis *axis = &image->down;
    if (axis->taps == 0) {
        return value_across(image, row, column, channel);
    }
    int32_t sum = 0;
    for (size_t tap = 0; tap < axis->taps; tap++) {
        sum += axis->weights[(size_t)row * axis->taps + tap] *
               value_across(image, axis->firsts[row] + tap, column, channel);
    }
    return resize_round(sum, axis->shift);
}
