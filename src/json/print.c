#include "json/print.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "json/decimal.h"

// Prints a short string that has no escapes, in one pass. Returns false, and prints nothing, for any other.
static bool print_plain_string(struct bytes *out, struct str text) {
    enum { SHORT_SIZE = 32 };
    if (text.size > SHORT_SIZE || !bytes_reserve(out, text.size + 2)) {
        return false;
    }
    char *end = out->data + out->size;
    bool is_plain = true;
    *end++ = '"';
    for (size_t at = 0; at < text.size; at++) {
        is_plain &= !json_needs_escape((uint8_t)text.data[at]);
        *end++ = text.data[at];
    }
    *end = '"';
    bytes_commit(out, is_plain ? text.size + 2 : 0);
    return is_plain;
}

void json_print_string(struct bytes *out, struct str text) {
    static const char short_escapes[] = {
        ['"'] = '"', ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'};
    static const char hexadecimal[] = "0123456789abcdef";
    if (print_plain_string(out, text)) {
        return;
    }
    bytes_append_char(out, '"');
    size_t done = 0;
    for (size_t at = 0; at < text.size; at++) {
        const uint8_t byte = (uint8_t)text.data[at];
        if (!json_needs_escape(byte)) {
            continue;
        }
        bytes_append(out, (struct str){text.data + done, at - done});
        done = at + 1;
        char escape[] = {'\\', 'u', '0', '0', hexadecimal[byte >> 4], hexadecimal[byte & 15]};
        if (short_escapes[byte]) {
            escape[1] = short_escapes[byte];
        }
        bytes_append(out, (struct str){escape, short_escapes[byte] ? 2 : sizeof escape});
    }
    if (done < text.size) {
        bytes_append(out, (struct str){text.data + done, text.size - done});
    }
    bytes_append_char(out, '"');
}

void json_print_key(struct bytes *out, const char *before, struct str name) {
    bytes_append(out, str_of(before));
    json_print_string(out, name);
    bytes_append_char(out, ':');
}

// Returns the eight digits of a value under 10^8 as the bytes of a word, with the first digit in the lowest byte. Each
// step halves all of the word's lanes at once, dividing them by a multiplication and a shift.
static inline uint64_t spread_digits(uint64_t value) {
    const uint64_t fours = value / 10000 | value % 10000 << 32;
    const uint64_t hundreds = fours * 5243 >> 19 & 0x0000007F0000007F;
    const uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
    const uint64_t tens = twos * 103 >> 10 & 0x000F000F000F000F;
    return tens | (twos - 10 * tens) << 8;
}

// Writes the last `count` digits of a value under 10^8. It overwrites eight bytes in any case.
static inline void write_eight_digits(char *out, uint64_t value, size_t count) {
    const uint64_t digits = spread_digits(value) >> 8 * (8 - count) | 0x3030303030303030;
    memcpy(out, &digits, sizeof digits);
}

enum { EIGHT_DIGITS = 100000000, NUMBER_ROOM = 32 };

// Writes a value as `count` digits, from 1 to 16, and overwrites up to seven bytes after them.
static void write_digits(char *out, uint64_t value, size_t count) {
    if (count > 8) {
        write_eight_digits(out, value / EIGHT_DIGITS, count - 8);
        write_eight_digits(out + count - 8, value % EIGHT_DIGITS, 8);
    } else {
        write_eight_digits(out, value, count);
    }
}

void json_print_count(struct bytes *out, size_t count) {
    if (count >= EIGHT_DIGITS) {
        bytes_printf(out, "%zu", count);
    } else if (bytes_reserve(out, NUMBER_ROOM)) {
        const size_t size = 8 - (size_t)__builtin_ctzll(spread_digits(count) | 1ULL << 56) / 8;
        write_eight_digits(out->data + out->size, count, size);
        bytes_commit(out, size);
    }
}

// The fast path for [1e-15, 1), where nearly all probabilities are. Within these limits its product fits 128 bits.
enum { QUICK_DIGITS = 15 };
static const double decades[] = {1e-1, 1e-2,  1e-3,  1e-4,  1e-5,  1e-6,  1e-7, 1e-8,
                                 1e-9, 1e-10, 1e-11, 1e-12, 1e-13, 1e-14, 1e-15};
static const uint64_t powers_of_five[] = {1,         5,          25,         125,        625,     3125,
                                          15625,     78125,      390625,     1953125,    9765625, 48828125,
                                          244140625, 1220703125, 6103515625, 30517578125};

// Returns value * 10^(zeros + digits), rounded exactly and with ties to even, as printf rounds.
static uint64_t shift_point(double value, size_t zeros, size_t digits) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint64_t significand = (bits & ((1ULL << 52) - 1)) | 1ULL << 52;
    const unsigned __int128 scaled = (unsigned __int128)significand * powers_of_five[zeros] * powers_of_five[digits];
    const size_t shift = 1075 - (bits >> 52) - zeros - digits;
    return (uint64_t)((scaled + ((unsigned __int128)1 << (shift - 1)) - 1 + (scaled >> shift & 1)) >> shift);
}

// Writes into NUMBER_ROOM bytes, and returns the size.
static size_t write_fraction(char *out, double value, size_t digits) {
    size_t first_place = 1 + (value < decades[0]); // of the first digit that is not 0, counted from the decimal point
    while (value < decades[first_place - 1]) {
        first_place++;
    }
    uint64_t shown = shift_point(value, first_place - 1, digits);
    if (shown == powers_of_five[digits] << digits) { // it was rounded up to a power of ten
        first_place--;
        shown = digits = 1;
    }
    const bool has_exponent = first_place > 4;
    size_t size = has_exponent ? 1 : first_place + (first_place > 0);
    memcpy(out, "0.000", sizeof "0.000");
    write_digits(out + size, shown, digits);
    for (size += digits; out[size - 1] == '0';) {
        size--;
    }
    if (!has_exponent) {
        return size;
    }
    out[0] = out[1];
    out[1] = '.';
    size -= size == 2; // a single digit has no point
    const char exponent[] = {'e', '-', (char)('0' + first_place / 10), (char)('0' + first_place % 10)};
    memcpy(out + size, exponent, sizeof exponent);
    return size + sizeof exponent;
}

void json_print_number(struct bytes *out, double value, int digits) {
    if (value >= decades[COUNT_OF(decades) - 1] && value < 1 && digits > 0 && digits <= QUICK_DIGITS) {
        if (bytes_reserve(out, NUMBER_ROOM)) {
            bytes_commit(out, write_fraction(out->data + out->size, value, (size_t)digits));
        }
        return;
    }
    char text[128];
    snprintf(text, sizeof text, "%.*g", digits < 64 ? digits : 64, value);
    const size_t whole = strspn(text, "-0123456789");
    const size_t point = strcspn(text + whole, "0123456789e"); // the size of the locale's decimal point
    bytes_append(out, (struct str){text, whole});
    bytes_append(out, point ? STR(".") : STR(""));
    bytes_append(out, str_of(text + whole + point));
}

// Prints a finite float as Python's repr does.
static void print_python_float(struct bytes *out, const struct decimal *decimal) {
    static const char zeros[] = "0000000000000000";
    const char *digits = decimal->digits;
    const size_t count = decimal->count;
    const int64_t point = decimal->exponent + (int64_t)count; // digits before the decimal point
    if (count == 0) {
        bytes_append(out, STR("0.0"));
    } else if (point > 16 || point < -3) {
        bytes_printf(out, "%c%s%.*se%+03d", digits[0], count > 1 ? "." : "", (int)count - 1, digits + 1,
                     (int)point - 1);
    } else if (point <= 0) {
        bytes_append(out, (struct str){"0.000", (size_t)(2 - point)});
        bytes_append(out, (struct str){digits, count});
    } else if (decimal->exponent >= 0) {
        bytes_append(out, (struct str){digits, count});
        bytes_append(out, (struct str){zeros, (size_t)decimal->exponent});
        bytes_append(out, STR(".0"));
    } else {
        bytes_append(out, (struct str){digits, (size_t)point});
        bytes_append_char(out, '.');
        bytes_append(out, (struct str){digits + point, count - (size_t)point});
    }
}

static void print_python_number(struct bytes *out, struct str text) {
    if (!memchr(text.data, '.', text.size) && !memchr(text.data, 'e', text.size) &&
        !memchr(text.data, 'E', text.size)) {
        bytes_append(out, str_is(text, "-0") ? STR("0") : text); // an integer, NaN or Infinity
        return;
    }
    struct decimal decimal;
    decimal_read(&decimal, text);
    bytes_append(out, decimal.negative ? STR("-") : STR(""));
    if (decimal_shorten(&decimal)) {
        print_python_float(out, &decimal);
    } else {
        bytes_append(out, STR("Infinity"));
    }
}

struct style {
    struct str comma;
    struct str colon;
    void (*print_number)(struct bytes *out, struct str text);
    bool sorts;
};

static void print_value(struct bytes *out, const struct json *value, const struct style *style);

static int compare_members(const void *left, const void *right) {
    return str_compare(((const struct json_member *)left)->name, ((const struct json_member *)right)->name);
}

static void print_object(struct bytes *out, const struct json *object, const struct style *style) {
    struct json_member *sorted = NULL;
    if (style->sorts && object->count > 1) {
        sorted = malloc(object->count * sizeof *sorted);
        if (!sorted) {
            out->failed = true;
            return;
        }
        qsort(memcpy(sorted, object->members, object->count * sizeof *sorted), object->count, sizeof *sorted,
              compare_members);
    }
    const struct json_member *members = sorted ? sorted : object->members;
    bytes_append_char(out, '{');
    for (size_t i = 0; i < object->count; i++) {
        bytes_append(out, i ? style->comma : STR(""));
        json_print_string(out, members[i].name);
        bytes_append(out, style->colon);
        print_value(out, &members[i].value, style);
    }
    bytes_append_char(out, '}');
    free(sorted);
}

static void print_value(struct bytes *out, const struct json *value, const struct style *style) {
    switch (value ? value->type : JSON_NULL) {
    case JSON_NULL:
        bytes_append(out, STR("null"));
        break;
    case JSON_FALSE:
        bytes_append(out, STR("false"));
        break;
    case JSON_TRUE:
        bytes_append(out, STR("true"));
        break;
    case JSON_NUMBER:
        style->print_number(out, (struct str){value->text, value->count});
        break;
    case JSON_STRING:
        json_print_string(out, json_string(value));
        break;
    case JSON_ARRAY:
        bytes_append_char(out, '[');
        for (size_t i = 0; i < value->count; i++) {
            bytes_append(out, i ? style->comma : STR(""));
            print_value(out, &value->items[i], style);
        }
        bytes_append_char(out, ']');
        break;
    case JSON_OBJECT:
        print_object(out, value, style);
        break;
    }
}

void json_print(struct bytes *out, const struct json *value) {
    print_value(out, value, &(struct style){STR(","), STR(":"), bytes_append, false});
}

void json_print_python(struct bytes *out, const struct json *value) {
    print_value(out, value, &(struct style){STR(", "), STR(": "), print_python_number, false});
}

void json_print_compact(struct bytes *out, const struct json *value) {
    print_value(out, value, &(struct style){STR(","), STR(":"), print_python_number, false});
}

void json_print_sorted(struct bytes *out, const struct json *value, enum json_spacing spacing) {
    const size_t size = spacing == JSON_SPACED ? 2 : 1;
    print_value(out, value, &(struct style){{", ", size}, {": ", size}, print_python_number, true});
}
