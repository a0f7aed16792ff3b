// Renders templates for tests/e2e/test_jinja.py. Each line of the input is {"template": ..., "variables": {...}}. Each
// line of the output is {"text": ..., "trusted": ...}, {"refused": ...} if parsing failed, or {"failed": ...}. All
// variables count as a request's, and "trusted" is the text with a "?" for each of their bytes.
#include <stdio.h>
#include <stdlib.h>

#include "template/template.h"
#include "json/print.h"

static void print_output(struct bytes *out, struct value output) {
    struct bytes text = {0};
    struct bytes trusted = {0};
    for (size_t i = 0; i < string_fragment_count(output); i++) {
        const struct fragment fragment = string_fragment(output, i);
        bytes_append(&text, (struct str){fragment.data, fragment.size});
        for (size_t at = 0; at < fragment.size; at++) {
            bytes_append(&trusted,
                         fragment.provenance == FROM_TEMPLATE ? (struct str){fragment.data + at, 1} : STR("?"));
        }
    }
    json_print_key(out, "{", STR("text"));
    json_print_string(out, bytes_str(&text));
    json_print_key(out, ",", STR("trusted"));
    json_print_string(out, bytes_str(&trusted));
    bytes_free(&text);
    bytes_free(&trusted);
}

static void render(struct bytes *out, const struct json *test, struct arena *arena) {
    struct error error;
    const struct template *template = template_parse(json_string(json_get(test, "template")), "test", arena, &error);
    const struct json *given = json_get(test, "variables");
    struct template_variable *variables = ARENA_NEW(arena, struct template_variable, given->count);
    for (size_t i = 0; i < given->count; i++) {
        variables[i].name = given->members[i].name;
        variables[i].value = value_of_json(&given->members[i].value, FROM_STATE);
    }
    struct renderer renderer = {.arena = arena};
    struct value output;
    // The second render finds what the first one kept.
    bool ok = template && template_render(&output, template, variables, given->count, &renderer, &error);
    renderer_clear(&renderer);
    ok = ok && template_render(&output, template, variables, given->count, &renderer, &error);
    if (ok) {
        print_output(out, output);
    } else {
        json_print_key(out, "{", template ? STR("failed") : STR("refused"));
        json_print_string(out, str_of(error.message));
    }
    renderer_clear(&renderer);
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;) {
        struct arena arena = {0};
        struct error error;
        struct bytes out = {0};
        const struct json *test = json_parse((struct str){line, (size_t)size}, (struct json_rules){0}, &arena, &error);
        if (test) {
            render(&out, test, &arena);
        }
        printf("%s}\n", bytes_str(&out).data);
        bytes_free(&out);
        arena_free(&arena);
    }
    free(line);
    return 0;
}
