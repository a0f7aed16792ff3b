// OpenAI's messages and content parts, as a state and as instructions.
#pragma once

#include "base/bytes.h"
#include "json/json.h"

// Where in the body a translation is, so that a fault can say.
struct translation {
    struct arena *arena;
    struct error *error;
    struct error_step path[ERROR_PATH_DEPTH];
    size_t depth;
};

// Into an array's item: the member `field` of the place before, at `index`.
void translation_enter(struct translation *translation, const char *field, size_t index);
void translation_leave(struct translation *translation);

// Gives the error, whose message is set, its code and its path, which ends in `field` unless that is NULL. Returns
// false.
bool translation_fail(struct translation *translation, const char *code, const char *field);

// Fails unless the object's member is a string. With `is_optional` it may be absent or null, and `text->data` is then
// NULL.
bool translation_read_string(struct str *text, struct translation *translation, const struct json *object,
                             const char *field, bool is_optional);

// An object with a copy of the members.
bool translation_make_object(struct json *out, struct translation *translation, const struct json_member *members,
                             size_t count);

// A string with the text, which is freed.
bool translation_make_string(struct json *out, struct translation *translation, struct bytes *text);

bool openai_read_input(struct json *state, struct translation *translation, const struct json *body);
bool openai_read_instructions(struct json *instructions, struct translation *translation, const struct json *question);
