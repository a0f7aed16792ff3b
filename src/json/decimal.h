// Converts between a JSON number's text, its decimal digits and a double, whatever the process's locale.
#pragma once

#include <stdint.h>

#include "base/str.h"

// No double needs more than 768 significant digits to be rounded rightly.
enum { DECIMAL_MAX_DIGITS = 800 };

// The value is digits x 10^exponent. The digits neither start nor end with 0, so zero has none.
struct decimal {
    bool negative;
    size_t count;
    int64_t exponent;
    char digits[DECIMAL_MAX_DIGITS];
};

// `text` is a JSON number, or what "%e" prints in any locale.
void decimal_read(struct decimal *out, struct str text);

// Returns the nearest double, which may be infinite.
double decimal_to_double(const struct decimal *decimal);

// Shortens the decimal to the fewest digits that give the same double. Returns false if that double is infinite.
bool decimal_shorten(struct decimal *decimal);
