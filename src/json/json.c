// Reads values out of a JSON tree. The parser is in parse.c.
#include "json/json.h"

#include <math.h>

#include "json/decimal.h"

const struct json *json_find(const struct json *object, struct str name) {
    for (size_t i = 0; json_is(object, JSON_OBJECT) && i < object->count; i++) {
        if (str_equal(object->members[i].name, name)) {
            return &object->members[i].value;
        }
    }
    return NULL;
}

const struct json *json_get(const struct json *object, const char *name) {
    return json_find(object, str_of(name));
}

const struct json *json_get_set(const struct json *object, const char *name) {
    const struct json *value = json_get(object, name);
    return json_is(value, JSON_NULL) ? NULL : value;
}

struct str json_string(const struct json *value) {
    return json_is(value, JSON_STRING) ? (struct str){value->text, value->count} : STR("");
}

// Returns whether a number is NaN, Infinity or -Infinity.
static bool is_word(const struct json *number) {
    return number->text[number->count - 1] > '9';
}

bool json_number(double *out, const struct json *value) {
    if (!json_is(value, JSON_NUMBER)) {
        return false;
    }
    if (is_word(value)) {
        *out = value->text[0] == 'N' ? NAN : value->text[0] == '-' ? -INFINITY : INFINITY;
        return true;
    }
    struct decimal decimal;
    decimal_read(&decimal, (struct str){value->text, value->count});
    *out = decimal_to_double(&decimal);
    return true;
}

bool json_integer(int64_t *out, const struct json *value) {
    if (!json_is(value, JSON_NUMBER) || is_word(value)) {
        return false;
    }
    struct decimal decimal;
    decimal_read(&decimal, (struct str){value->text, value->count});
    if (decimal.count && decimal.exponent < 0) {
        return false;
    }
    const size_t length = decimal.count ? decimal.count + (size_t)decimal.exponent : 0;
    int64_t whole = 0;
    for (size_t i = 0; i < length; i++) {
        const int digit = i < decimal.count ? decimal.digits[i] - '0' : 0;
        if (__builtin_mul_overflow(whole, 10, &whole) ||
            __builtin_add_overflow(whole, decimal.negative ? -digit : digit, &whole)) {
            return false;
        }
    }
    *out = whole;
    return true;
}

const char *json_type_name(const struct json *value) {
    static const char *const names[] = {
        [JSON_NULL] = "null",       [JSON_FALSE] = "a boolean", [JSON_TRUE] = "a boolean",   [JSON_NUMBER] = "a number",
        [JSON_STRING] = "a string", [JSON_ARRAY] = "an array",  [JSON_OBJECT] = "an object",
    };
    return names[value ? value->type : JSON_NULL];
}
