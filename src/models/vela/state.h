// A state as Vela reads it: up to three parts, and the fields that a question's `over` may name.
#pragma once

#include "base/bytes.h"
#include "models/common/window.h"
#include "models/vela/words.h"
#include "types/request.h"

enum role { ROLE_USER, ROLE_CONTEXT, ROLE_ANSWER, ROLE_COUNT };

extern const char *const role_names[ROLE_COUNT];

struct state_part {
    bool is_present;
    struct str text;
    struct tokens tokens;
    size_t turns_end;   // the byte at which a conversation's turns end; 0 if the part holds none
    struct turns turns; // the same in tokens; always starts at 0
    struct words words; // only if a span question reads it
};

struct field {
    struct str name;
    enum role role;
    size_t start; // bytes of the part's text
    size_t end;
};

struct state {
    struct state_part parts[ROLE_COUNT];
    struct field *fields; // sorted by name
    size_t field_count;
};

// What a question reads.
struct target {
    bool has[ROLE_COUNT];
    enum role first;
    enum role last;
    const struct field *field; // if `over` is one field's name
};

// Appends a string as it is, other JSON compact and with sorted keys, and nothing for NULL.
void append_text_of(struct bytes *out, const struct json *value);

// Splits a request's state into the parts' texts and the fields.
bool state_read(struct state *state, const struct json *value, struct arena *arena, struct error *error);

bool state_find_target(struct target *target, const struct state *state, const struct question *question,
                       struct error *error);
