// An interpreter for the Jinja of chat templates and decision templates, set up as Transformers sets up Jinja2.
//
// A template is untrusted. It can reach nothing but its variables, and its time, memory and depth are limited. A tag,
// filter, test or method that the interpreter lacks is refused when the template is parsed. The output tells, for each
// byte, whether it came from the template or from the request: see value.h.
#pragma once

#include "base/bytes.h"
#include "template/value.h"

enum {
    TEMPLATE_MAX_SIZE = 1 << 20,
    TEMPLATE_MAX_NESTING = 200,     // of blocks, brackets and operators in the source
    TEMPLATE_MAX_DEPTH = 600,       // of blocks, expressions, macro calls and values, while it runs
    TEMPLATE_MAX_STEPS = 100000000, // over all of a renderer's renders
    TEMPLATE_MAX_STRING = 1 << 27,  // bytes of the output, or of any other string
    TEMPLATE_MAX_MEMORY = 1 << 28,  // bytes between two calls of renderer_clear
};

// A parsed template is read-only, so any number of threads may render it.
struct template;

// `name` stands in messages, and must outlive the template. A fault is ERROR_FILE, and names its line.
const struct template *template_parse(struct str source, const char *name, struct arena *arena, struct error *error);

// Returns whether the template reads a variable that it has not set itself.
bool template_reads(const struct template *template, const char *name);

// Returns all the text that the template spells out, with a line feed between the parts.
struct str template_literals(const struct template *template);

// The memory and the limits of the renders for one request. Set `arena`, and zero the rest. The variables' JSON must
// last as long as that arena, where the renderer keeps the printed form of a state for the next render.
struct renderer {
    struct arena *arena;
    struct arena temporary;
    char *block; // in `arena`. A render takes its first memory from here, which needs no call to the allocator
    struct bytes buffer;
    size_t steps;
    size_t checked_steps; // the limit and the thread's interrupt are next checked at this count
    size_t memory;
    size_t kept_memory;
    struct printed_json *first_printed;
};

struct template_variable {
    struct str name;
    struct value value;
};

// Sets `out` to a string. The first variable of a name counts. A template's own refusal or fault is ERROR_INVALID, and
// a limit is ERROR_TOO_MANY_TOKENS.
bool template_render(struct value *out, const struct template *template, const struct template_variable *variables,
                     size_t variable_count, struct renderer *renderer, struct error *error);

// Frees the outputs of all renders so far. The renderer may be used again, and needs no other clean-up.
void renderer_clear(struct renderer *renderer);
