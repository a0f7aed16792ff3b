// A state as the package writes it: Python's JSON, with the items of long arrays numbered.
#include "models/decider/decider.h"
#include "json/print.h"

enum { ANNOTATED_ITEMS = 8 }; // an array this long has its items numbered

static void write_annotated(struct bytes *out, const struct json *value);

static void write_members(struct bytes *out, const struct json *object, bool follows_index) {
    for (size_t i = 0; i < object->count; i++) {
        if (!follows_index || !str_is(object->members[i].name, "_index")) {
            bytes_append(out, i > 0 || follows_index ? STR(", ") : STR(""));
            json_print_string(out, object->members[i].name);
            bytes_append(out, STR(": "));
            write_annotated(out, &object->members[i].value);
        }
    }
}

static void write_numbered(struct bytes *out, const struct json *item, size_t index) {
    const struct json *own_index = json_get(item, "_index");
    bytes_append(out, STR("{\"_index\": "));
    if (own_index) {
        write_annotated(out, own_index);
    } else {
        bytes_printf(out, "%zu", index);
    }
    if (item->type == JSON_OBJECT) {
        write_members(out, item, true);
    } else {
        bytes_append(out, STR(", \"value\": "));
        write_annotated(out, item);
    }
    bytes_append_char(out, '}');
}

static void write_annotated(struct bytes *out, const struct json *value) {
    if (value->type == JSON_OBJECT) {
        bytes_append_char(out, '{');
        write_members(out, value, false);
        bytes_append_char(out, '}');
    } else if (value->type == JSON_ARRAY) {
        bytes_append_char(out, '[');
        for (size_t i = 0; i < value->count; i++) {
            bytes_append(out, i > 0 ? STR(", ") : STR(""));
            if (value->count >= ANNOTATED_ITEMS) {
                write_numbered(out, &value->items[i], i);
            } else {
                write_annotated(out, &value->items[i]);
            }
        }
        bytes_append_char(out, ']');
    } else {
        json_print_python(out, value);
    }
}

void decider_write_state(struct writer *writer, const struct json *state) {
    if (state->type == JSON_STRING) {
        prompt_add_value(&writer->prompt, state);
    } else {
        write_annotated(&writer->prompt.text, state);
    }
}
