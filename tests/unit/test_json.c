#include "unit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/numbers.h"
#include "json/print.h"

static const struct json_rules strict = {0};
static const struct json_rules python = {.python_output = true};

static void assert_prints(const char *text, struct json_rules rules, void (*print)(struct bytes *, const struct json *),
                          const char *expected) {
    struct arena arena = {0};
    struct error error;
    struct bytes out = {0};
    const struct json *value = json_parse(str_of(text), rules, &arena, &error);
    if (!value) {
        fail_msg("%s: %s", text, error.message);
    }
    print(&out, value);
    assert_string_equal(out.data, expected);
    bytes_free(&out);
    arena_free(&arena);
}

// The text is copied to a block of its exact size, so that AddressSanitizer sees a read past its end.
static void assert_refused(struct str text, struct json_rules rules, const char *cause) {
    struct arena arena = {0};
    struct error error;
    const struct str copy = {memcpy(arena_alloc(&arena, text.size, 1), text.data, text.size), text.size};
    assert_null(json_parse(copy, rules, &arena, &error));
    assert_int_equal(error.kind, ERROR_INVALID);
    assert_contains(error.message, cause);
    arena_free(&arena);
}

static const char sample[] = "\xEF\xBB\xBF { \"z\" : [1.50, -0, 1E3, true, false, null, [ ], { }],\r\n\t\"a\\u0000\": "
                             "\"\\\"\\\\\\/\\b\\f\\n\\r\\t\\u001F\\u00e9\\ud83d\\uDE00 \xE6\x97\xA5\x7F\"}";

static void order_and_number_text_are_kept(void **state) {
    (void)state;
    assert_prints(sample, strict, json_print,
                  "{\"z\":[1.50,-0,1E3,true,false,null,[],{}],"
                  "\"a\\u0000\":\"\\\"\\\\/\\b\\f\\n\\r\\t\\u001f\xC3\xA9\xF0\x9F\x98\x80 \xE6\x97\xA5\x7F\"}");
}

static void every_cut_of_a_document_is_refused(void **state) {
    (void)state;
    for (size_t size = 0; size < strlen(sample); size++) {
        assert_refused((struct str){sample, size}, strict, "invalid JSON at line");
    }
}

static void a_cause_comes_apart_from_its_place(void **state) {
    (void)state;
    struct arena arena = {0};
    struct json_fault fault;
    assert_null(json_try_parse(STR("{\"a: b\": 1,\n \"a: b\": 2}"), strict, &arena, &fault));
    assert_string_equal(fault.cause, "duplicate key \"a: b\"");
    assert_int_equal(fault.line, 2);
    assert_int_equal(fault.column, 2);
    arena_free(&arena);
}

static void faults_are_named_and_placed(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "expected a value, but the text ends"},
        {"[1,]", "column 4: expected a value"},
        {"{\"a\":1,}", "a key in double quotes"},
        {"{\"a\" 1}", "':'"},
        {"[01]", "',' or ']'"},
        {"1.", "a digit"},
        {"-", "a digit"},
        {"1e+", "a digit"},
        {"+1", "a value"},
        {"1 2", "the end of the text"},
        {"NaN", "not JSON"},
        {"[-Infinity]", "column 2: NaN and Infinity"},
        {"\"a\nb\"", "as \\u000a"},
        {"\"\\x\"", "after a backslash"},
        {"\"\\u12g4\"", "hexadecimal"},
        {"\"\\ud800\"", "lone surrogate"},
        {"\"\\ud800\\u0041\"", "lone surrogate"},
        {"\"\\udc00\\udc00\"", "lone surrogate"},
        {"\"\xED\xA0\x80\"", "UTF-8"},
        {"\"0123456789012345678\xC0\x80 0123456789012345\"", "column 21: the text is not valid UTF-8"},
        {"{\"a\":1,\n\"\xC3\xA9\":2, \"\\u0061\":3}", "line 2, column 8: duplicate key \"a\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(str_of(cases[i][0]), strict, cases[i][1]);
    }
}

static void depth_and_count_are_limited(void **state) {
    (void)state;
    char text[2 * JSON_MAX_DEPTH + 1] = {0};
    memset(text, '[', JSON_MAX_DEPTH);
    memset(text + JSON_MAX_DEPTH, ']', JSON_MAX_DEPTH);
    assert_prints(text, strict, json_print, text);
    text[JSON_MAX_DEPTH] = '[';
    assert_refused(str_of(text), strict, "deeper than the limit of 64");
    assert_prints("[1,2]", (struct json_rules){.max_values = 3}, json_print, "[1,2]");
    assert_refused(STR("[1,2,3]"), (struct json_rules){.max_values = 3}, "limit of 3");
}

static void a_string_without_escapes_is_borrowed(void **state) {
    (void)state;
    struct arena arena = {0};
    struct error error;
    const struct str text = STR("\"caf\xC3\xA9, and enough after it for a whole block\"");
    const struct str parsed = json_string(json_parse(text, strict, &arena, &error));
    assert_ptr_equal(parsed.data, text.data + 1);
    assert_int_equal(parsed.size, text.size - 2);
    arena_free(&arena);
}

// With `crowded`, all keys fall in one slot of the parser's table.
static void check_large_object(bool crowded) {
    struct bytes text = {0};
    char key[16];
    for (size_t number = 0, count = 0; count < 200; number++) {
        snprintf(key, sizeof key, "k%zu", number);
        if (!crowded || hash_text(str_of(key)) % 512 == 0) {
            bytes_printf(&text, "%c\"%s\":0", count++ ? ',' : '{', key);
        }
    }
    bytes_append_char(&text, '}');
    assert_prints(text.data, strict, json_print, text.data);
    text.size--;
    bytes_printf(&text, ",\"%s\":1}", key);
    assert_refused(bytes_str(&text), strict, key);
    bytes_free(&text);
}

static void repeats_are_found_in_large_objects(void **state) {
    (void)state;
    check_large_object(false);
    check_large_object(true);
}

// The expected texts are what Python 3.11 prints.
static void python_spelling_is_followed(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{\"b\":1,\"a\":[2,{}],\"b\":3,\"b\":4}", "{\"b\": 4, \"a\": [2, {}]}"},
        {"[NaN,Infinity,-Infinity,1e400,-1e99999999999999999999]", "[NaN, Infinity, -Infinity, Infinity, -Infinity]"},
        {"[-0,-0.0,0e9,-1e-400,123456789012345678901234567890]",
         "[0, -0.0, 0.0, -0.0, 123456789012345678901234567890]"},
        {"[1.50,1E3,0.0001,0.00001,1e15,1e16,12.5e99]",
         "[1.5, 1000.0, 0.0001, 1e-05, 1000000000000000.0, 1e+16, 1.25e+100]"},
        {"[0.10000000000000001,0.30000000000000004,9007199254740993.0]",
         "[0.1, 0.30000000000000004, 9007199254740992.0]"},
        {"[4.9e-324,1.7976931348623157e308,9.999999999999999e22]", "[5e-324, 1.7976931348623157e+308, 1e+23]"},
        {"5.6843418860808015e-14", "5.684341886080802e-14"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_prints(cases[i][0], python, json_print_python, cases[i][1]);
    }
    char long_tie[2048];
    snprintf(long_tie, sizeof long_tie, "9007199254740993.%01500d", 1);
    assert_prints(long_tie, python, json_print_python, "9007199254740994.0");
}

static struct json number_of(const char *text) {
    return (struct json){.type = JSON_NUMBER, .count = (uint32_t)strlen(text), .text = text};
}

static void integers_are_whole_and_in_range(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int64_t value;
    } whole[] = {{"12", 12},
                 {"12.0", 12},
                 {"1.2e3", 1200},
                 {"-0.00", 0},
                 {"0e999", 0},
                 {"9223372036854775807", INT64_MAX},
                 {"-9223372036854775808", INT64_MIN}};
    static const char *const others[] = {"1.5", "1e-1", "9223372036854775808", "1e99999999999999", "NaN", "-Infinity"};
    int64_t value;
    for (size_t i = 0; i < COUNT_OF(whole); i++) {
        const struct json number = number_of(whole[i].text);
        assert_true(json_integer(&value, &number) && value == whole[i].value);
    }
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        const struct json number = number_of(others[i]);
        assert_false(json_integer(&value, &number));
    }
    assert_false(json_integer(&value, NULL));
}

static void doubles_survive_printing_and_reading(void **state) {
    (void)state;
    struct bytes out = {0};
    for (uint64_t seed = 1; seed <= 5000; seed++) {
        const uint64_t bits = hash_mix(hash_mix(seed));
        double value;
        memcpy(&value, &bits, sizeof value);
        if (!isfinite(value)) {
            continue;
        }
        char expected[32];
        snprintf(expected, sizeof expected, "%.17g", value);
        bytes_clear(&out);
        json_print_number(&out, value, 17);
        assert_string_equal(out.data, expected);
        const struct json number = number_of(expected);
        double read;
        assert_true(json_number(&read, &number) && read == value);
        bytes_clear(&out);
        json_print_python(&out, &number);
        assert_true(strtod(out.data, NULL) == value);
    }
    bytes_free(&out);
}

static void assert_printed_as_printf_does(double value) {
    for (int digits = 1; digits <= 16; digits++) {
        char expected[40];
        struct bytes out = {0};
        snprintf(expected, sizeof expected, "%.*g", digits, value);
        json_print_number(&out, value, digits);
        assert_string_equal(out.data, expected);
        const struct json number = number_of(expected);
        double read;
        assert_true(json_number(&read, &number) && read == strtod(expected, NULL));
        bytes_free(&out);
    }
}

static void assert_counted_as_printf_does(size_t count) {
    char expected[32];
    struct bytes out = {0};
    snprintf(expected, sizeof expected, "%zu", count);
    json_print_count(&out, count);
    assert_string_equal(out.data, expected);
    bytes_free(&out);
}

// Multiples of a power of two are ties at some count of digits.
static void fractions_and_counts_are_printed_as_printf_does(void **state) {
    (void)state;
    static const double borders[] = {1, 0.1, 0.01, 0.001, 0.0001, 0.95, 0.0095, 0.99999999949, 0.99999999951};
    for (size_t i = 0; i < sizeof borders / sizeof *borders; i++) {
        assert_printed_as_printf_does(nextafter(borders[i], 0));
        assert_printed_as_printf_does(borders[i]);
        assert_printed_as_printf_does(nextafter(borders[i], 2));
    }
    for (int place = -25; place <= 25; place++) {
        const double power = pow(10, place);
        assert_printed_as_printf_does(nextafter(power, 0));
        assert_printed_as_printf_does(power);
        assert_printed_as_printf_does(nextafter(power, INFINITY));
        assert_printed_as_printf_does(0.9999999995 * power);
        assert_printed_as_printf_does(-1.2345678912345678 * power);
        assert_printed_as_printf_does(ldexp(5, place - 30));
    }
    for (int i = 0; i <= 2048; i++) {
        assert_printed_as_printf_does(i / 2048.0);
        assert_printed_as_printf_does(exp(-i / 50.0));
    }
    for (uint64_t seed = 1; seed <= 5000; seed++) {
        assert_printed_as_printf_does(ldexp((double)hash_mix(seed), -64 - (int)(seed % 52)));
        assert_counted_as_printf_does(hash_mix(seed) >> seed % 64);
    }
    for (size_t power = 1; power < SIZE_MAX / 10; power *= 10) {
        assert_counted_as_printf_does(power - 1);
        assert_counted_as_printf_does(power);
    }
    struct bytes out = {0};
    static const size_t counts[] = {0, 9, 10, 4096, SIZE_MAX};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        json_print_count(&out, counts[i]);
        bytes_append_char(&out, ' ');
    }
    assert_string_equal(out.data, "0 9 10 4096 18446744073709551615 ");
    bytes_free(&out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(order_and_number_text_are_kept),
        cmocka_unit_test(every_cut_of_a_document_is_refused),
        cmocka_unit_test(a_cause_comes_apart_from_its_place),
        cmocka_unit_test(faults_are_named_and_placed),
        cmocka_unit_test(depth_and_count_are_limited),
        cmocka_unit_test(a_string_without_escapes_is_borrowed),
        cmocka_unit_test(repeats_are_found_in_large_objects),
        cmocka_unit_test(python_spelling_is_followed),
        cmocka_unit_test(integers_are_whole_and_in_range),
        cmocka_unit_test(doubles_survive_printing_and_reading),
        cmocka_unit_test(fractions_and_counts_are_printed_as_printf_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
