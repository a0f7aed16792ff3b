#include "base/base64.h"

#include <stdint.h>

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

enum { DIGITS = 64, BLANK = 64, PADDING = 65, STRANGER = 128 };

static void fill_values(uint8_t values[256]) {
    memset(values, STRANGER, 256);
    for (size_t i = 0; i < DIGITS; i++) {
        values[(uint8_t)alphabet[i]] = (uint8_t)i;
    }
    values['-'] = values['+'];
    values['_'] = values['/'];
    values[' '] = values['\t'] = values['\r'] = values['\n'] = BLANK;
    values['='] = PADDING;
}

bool base64_decode(char *out, size_t *size, struct str text) {
    uint8_t values[256];
    fill_values(values);
    const uint8_t *in = (const uint8_t *)text.data;
    uint8_t *place = (uint8_t *)out;
    uint32_t bits = 0;
    unsigned bit_count = 0;
    bool is_padded = false;
    for (size_t i = 0; i < text.size;) {
        for (; bit_count == 0 && !is_padded && i + 4 <= text.size; i += 4, place += 3) {
            const uint32_t a = values[in[i]];
            const uint32_t b = values[in[i + 1]];
            const uint32_t c = values[in[i + 2]];
            const uint32_t d = values[in[i + 3]];
            if ((a | b | c | d) >= DIGITS) {
                break;
            }
            const uint32_t group = a << 18 | b << 12 | c << 6 | d;
            place[0] = (uint8_t)(group >> 16);
            place[1] = (uint8_t)(group >> 8);
            place[2] = (uint8_t)group;
        }
        const uint8_t value = i < text.size ? values[in[i]] : BLANK;
        if (value == STRANGER || (value < DIGITS && is_padded)) {
            *size = i;
            return false;
        }
        is_padded = is_padded || value == PADDING;
        if (value < DIGITS) {
            bits = bits << 6 | value;
            bit_count += 6;
        }
        if (bit_count >= 8) {
            bit_count -= 8;
            *place++ = (uint8_t)(bits >> bit_count);
        }
        i++;
    }
    *size = (size_t)(place - (uint8_t *)out);
    return true;
}

void base64_append(struct bytes *out, struct str data) {
    for (size_t i = 0; i < data.size; i += 3) {
        const size_t count = data.size - i < 3 ? data.size - i : 3;
        uint32_t group = 0;
        for (size_t j = 0; j < count; j++) {
            group |= (uint32_t)(uint8_t)data.data[i + j] << (16 - 8 * j);
        }
        char digits[4] = {'=', '=', '=', '='};
        for (size_t j = 0; j <= count; j++) {
            digits[j] = alphabet[group >> (18 - 6 * j) & (DIGITS - 1)];
        }
        bytes_append(out, (struct str){digits, sizeof digits});
    }
}
