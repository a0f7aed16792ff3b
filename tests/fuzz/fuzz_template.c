// A template is refused, fails, or renders as UTF-8, and the same again. The request's control token is never trusted.
#include "fuzz.h"
#include "template/template.h"

// No template can spell this character unless its source has a backslash or the character itself.
#define MARKED "\xF4\x8F\xBF\xBD"

static const char variables_text[] =
    "{\"s\": \" Hello, w\xC3\xB6rld " MARKED "\\n\", \"t\": \"a,b,,c\", \"n\": 7, \"f\": -2.5, \"xs\": [3, 1, 2, 3],"
    "\"big\": 12345678901234567890123, \"ws\": [\"b\", \"A\", \"\"], \"d\": {\"z\": 1, \"items\": [1e16, null, true],"
    "\"A\": {\"" MARKED
    "\": {}}}, \"ms\": [{\"role\": \"user\", \"content\": \"Hi\"}, {\"role\": \"tool\", \"n\": 2}]}";

static bool render(struct bytes *text, const struct template *template, const struct json *given,
                   struct renderer *renderer) {
    struct template_variable variables[16];
    for (size_t i = 0; i < given->count; i++) {
        variables[i].name = given->members[i].name;
        variables[i].value = value_of_json(&given->members[i].value, FROM_STATE);
    }
    // A template that runs long is stopped early, so that the fuzzer tries many.
    renderer->checked_steps = renderer->steps = TEMPLATE_MAX_STEPS - 100000;
    renderer->memory = TEMPLATE_MAX_MEMORY - (4 << 20);
    struct value output;
    struct error error;
    const bool ok = template_render(&output, template, variables, given->count, renderer, &error);
    if (!ok) {
        require_refusal(&error, error.kind == ERROR_INVALID ? ERROR_INVALID : ERROR_TOO_MANY_TOKENS);
    }
    const struct str literals = template_literals(template);
    const bool may_spell = memchr(literals.data, '\\', literals.size) || memchr(literals.data, *MARKED, literals.size);
    for (size_t i = 0; ok && i < string_fragment_count(output) && text->size < (1 << 20); i++) {
        const struct fragment fragment = string_fragment(output, i);
        REQUIRE(may_spell || fragment.provenance != FROM_TEMPLATE || !memmem(fragment.data, fragment.size, MARKED, 4));
        bytes_append(text, (struct str){fragment.data, fragment.size});
    }
    renderer_clear(renderer);
    return ok;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct arena arena = {0};
    struct error error;
    const struct json *given = json_parse(str_of(variables_text), (struct json_rules){0}, &arena, &error);
    const struct template *template = template_parse((struct str){(const char *)data, size}, "fuzz", &arena, &error);
    struct renderer renderer = {.arena = &arena};
    struct bytes first = {0};
    struct bytes second = {0};
    if (!template) {
        require_refusal(&error, ERROR_FILE);
    } else if (render(&first, template, given, &renderer)) {
        REQUIRE(render(&second, template, given, &renderer) && str_equal(bytes_str(&first), bytes_str(&second)));
        bytes_clear(&second);
        json_print_string(&second, bytes_str(&first));
        require_json(bytes_str(&second));
    }
    bytes_free(&first);
    bytes_free(&second);
    arena_free(&arena);
    return 0;
}
