// Which tokens of a state are kept under --truncate. A conversation is an array, or an object with an array "messages";
// it loses its oldest turns, and keeps what stands around them. Any other state loses its end.
#pragma once

#include "models/common/prompt.h"
#include "models/common/window.h"

// Tokens [start, end) of a state are a conversation's turns, the newest last. Any other state has none.
struct turns {
    size_t start;
    size_t end;
};

// A cut state keeps its first `head` tokens, and then `length - head` more from token `resume` on.
struct state_cut {
    size_t head;
    size_t resume;
    size_t length;
    size_t dropped;
    bool loses_start; // of the turns
    bool loses_end;   // of the state, or of the members beside the turns
};

// The array of turns, or NULL if the state is no conversation.
const struct json *truncation_turns_of(const struct json *state);

// Adds a state, with any text of the layout's around it, to the prompt that `context` holds.
typedef void state_writer(void *context, const struct json *state);

// Encodes the state as far as the window needs, and finds its turns if the window may cut it. A NULL `write` stands for
// prompt_add_value.
bool truncation_encode_state(struct tokens *out, struct turns *turns, struct prompt *prompt,
                             const struct window *window, const struct json *state, state_writer *write, void *context);

// Cuts a state of `count` tokens to `room`. However long the rest of a conversation is, its turns may take half.
struct state_cut truncation_cut(size_t count, struct turns turns, size_t room);

// The cut that leaves room in the window for `others` <= max_len tokens.
struct state_cut truncation_fit(const struct window *window, size_t count, struct turns turns, size_t others);

// The tokens that the cut keeps: a part of `state`, or a copy in the arena. False when out of memory.
bool truncation_keep(struct tokens *out, struct tokens state, struct state_cut cut, struct arena *arena);

// Reports the cut of one of a question's rows in its answer.
void truncation_report(struct answer *answer, struct state_cut cut);
