// print_import FOLDER FILE FROM TO FIRST_ROW: prints, as JSON, the folder's weights after that import.
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/torch_file.h"
#include "checkpoint/weights.h"
#include "json/print.h"

static void append_tensor(struct bytes *out, const struct tensor *tensor) {
    json_print_string(out, str_of(tensor->name));
    bytes_printf(out, ":{\"shape\":[");
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        bytes_printf(out, "%s%zu", axis ? "," : "", tensor->shape[axis]);
    }
    bytes_printf(out, "],\"values\":[");
    weights_release(tensor);
    for (size_t i = 0; tensor->dtype != DTYPE_OTHER && i < tensor_count(tensor); i++) {
        float value;
        tensor_read(&value, tensor, i, 1);
        bytes_printf(out, "%s%.17g", i ? "," : "", value);
    }
    bytes_printf(out, "]}");
}

static void print(const struct weights *weights, const struct torch_file *file) {
    struct arena arena = {0};
    struct bytes out = {0};
    bytes_printf(&out, "{\"tensors\":{");
    for (size_t i = 0; i < weights_count(weights); i++) {
        bytes_printf(&out, "%s", i ? "," : "");
        append_tensor(&out, weights_at(weights, i));
    }
    bytes_printf(&out, "},\"settings\":");
    json_print(&out, file ? torch_file_settings(file, &arena) : &(struct json){.type = JSON_NULL});
    printf("%s}\n", out.data);
    bytes_free(&out);
    arena_free(&arena);
}

int main(int count, char **arguments) {
    struct error error = {.message = "usage: print_import FOLDER FILE FROM TO FIRST_ROW"};
    struct source *source = count == 6 ? source_open_folder(arguments[1], &error) : NULL;
    struct weights *weights = source ? weights_open(source, NULL, &error) : NULL;
    const bool ok = weights && weights_import(weights, source,
                                              (struct tensor_import){arguments[2], arguments[3], arguments[4],
                                                                     strtoul(arguments[5], NULL, 10)},
                                              &error);
    if (ok) {
        struct torch_file *file = torch_file_open(source, arguments[2], &error);
        print(weights, file);
        torch_file_close(file);
    } else {
        fprintf(stderr, "%s\n", error.message);
    }
    weights_close(weights);
    source_close(source);
    return !ok;
}
