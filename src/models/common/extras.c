#include "models/common/extras.h"

#include <math.h>

#include "json/print.h"

bool extras_add_json(struct str *extras, struct arena *arena, const char *name, struct str json) {
    const char *text = arena_printf(arena, "%.*s,\"x_%s\":%.*s", (int)extras->size, extras->size ? extras->data : "",
                                    name, (int)json.size, json.data);
    if (text) {
        *extras = str_of(text);
    }
    return text;
}

bool extras_add_number(struct str *extras, struct arena *arena, const char *name, double value) {
    struct bytes json = {0};
    json_print_number(&json, value, 9);
    const bool ok = !json.failed && extras_add_json(extras, arena, name, bytes_str(&json));
    bytes_free(&json);
    return ok;
}

double top_probability(const double *probabilities, size_t count) {
    double top = 0;
    for (size_t i = 0; i < count; i++) {
        top = fmax(top, probabilities[i]);
    }
    return top;
}

double entropy_certainty(const double *probabilities, size_t count) {
    double entropy = 0;
    for (size_t i = 0; i < count; i++) {
        entropy -= probabilities[i] > 0 ? probabilities[i] * log(probabilities[i]) : 0;
    }
    return count < 2 ? 1 : fmin(fmax(1 - entropy / log((double)count), 0), 1);
}
