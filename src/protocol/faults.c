#include "protocol/faults.h"

#include <stdlib.h>

const char *fault_expected(struct error *error, const char *types, const struct json *value) {
    if (!value) {
        error_set(error, ERROR_INVALID, "Field required: %s", types);
        return "missing";
    }
    error_set(error, ERROR_INVALID, "Expected %s, not %s", types, json_type_name(value));
    return "value_error";
}

const char *fault_miscounted(struct error *error, const char *noun, size_t count, size_t most) {
    if (count == 0) {
        error_set(error, ERROR_INVALID, "At least 1 %s is needed", noun);
        return "too_short";
    }
    if (count > most) {
        error_set(error, ERROR_INVALID, "At most %zu %ss are allowed, not %zu", most, noun, count);
        return "too_long";
    }
    return NULL;
}

static int compare_names(const void *left, const void *right) {
    return str_compare(*(const struct str *)left, *(const struct str *)right);
}

const struct str *find_repeated_name(struct str *names, size_t count) {
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 1; i < count; i++) {
        if (str_equal(names[i - 1], names[i])) {
            return &names[i];
        }
    }
    return NULL;
}
