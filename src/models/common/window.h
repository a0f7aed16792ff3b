// The context window: how many tokens a sequence and a request may hold. Input that is too long is refused, unless the
// `truncate` option is on. Truncation drops the oldest turns of a conversation, which is an array or an object with an
// array "messages". Any other state loses its end.
#pragma once

#include "models/common/family.h"
#include "models/common/prompt.h"

enum {
    // The limit over all sequences and rounds of a request: 2,048 tokens for each of the most questions allowed.
    REQUEST_MAX_TOKENS = 1 << 21,
    // For spans: a piece takes a kilobyte, and each pair of a word and a label runs a small MLP on the host.
    REQUEST_MAX_PIECES = 1 << 18,
    REQUEST_MAX_WORD_LABELS = 1 << 22,
    // A text that is sure to be refused is counted this far, so that the message can say how long it is.
    WINDOW_COUNTED_TOKENS = 4 * SEGMENT_MAX_TOKENS,
};

// Each request works on a copy of its model's window.
struct window {
    size_t max_len;
    size_t limit;   // the largest max_len that may be asked for
    size_t planned; // a decoder's memory is planned for this max_len, so a request cannot raise it; 0 for an encoder
    bool truncate;
    size_t spent;        // of REQUEST_MAX_TOKENS
    size_t image_tokens; // for messages: the images' share of sequence_size.question
};

// The tokens in a question's longest sequence.
struct sequence_size {
    size_t state;
    size_t question; // all the rest
    bool at_least;   // counting stopped early
};

// `key` names max_len in the config, or is NULL. `fallback` is the default.
bool window_open(struct window *window, struct layout_options options, size_t positions, struct settings_scope config,
                 const char *key, size_t fallback);

bool window_open_decoder(struct window *window, struct layout_options options, size_t positions,
                         struct settings_scope config, size_t fallback);

// Sets `length` from the request's `field`, if present. The value must be from 1 to `most`.
bool window_read_length(size_t *length, const struct request *request, const char *field, size_t most,
                        struct error *error);

// Applies the request's "max_len", if it has one.
bool window_follow_request(struct window *window, const struct request *request, struct error *error);

// Returns how many tokens of a text are encoded before counting stops.
static inline size_t window_counted(const struct window *window) {
    return 2 * window->max_len > WINDOW_COUNTED_TOKENS ? 2 * window->max_len : WINDOW_COUNTED_TOKENS;
}

// Fails unless the sequence fits, whole or with its state truncated.
bool window_check(const struct window *window, const struct question *question, struct sequence_size need,
                  struct error *error);

// Counts work towards REQUEST_MAX_TOKENS.
bool window_spend(struct window *window, size_t tokens, struct error *error);

// Tokens [start, end) of a state are a conversation's turns, the newest last. Other states have no turns.
struct turns {
    size_t start;
    size_t end;
    size_t elided; // an estimate of the tokens in the parts of any state that were not encoded; see elision.h
};

// A cut state keeps its first `head` tokens, and then `length - head` more from token `resume` on.
struct state_cut {
    size_t head;
    size_t resume;
    size_t length;
    size_t dropped;
    bool is_estimate; // `dropped` is
    bool loses_start; // of the turns
    bool loses_end;   // of the state, or of the members beside the turns
};

// Returns the array of turns, or NULL if the state is not a conversation.
const struct json *truncation_turns_of(const struct json *state);

// Adds a state, and any fixed text around it, to the prompt that `context` holds.
typedef void state_writer(void *context, const struct json *state);

// Encodes the state as far as the window needs, and finds its turns if the window may cut it. A NULL `write` stands for
// prompt_add_value.
bool truncation_encode_state(struct tokens *out, struct turns *turns, struct prompt *prompt,
                             const struct window *window, const struct json *state, state_writer *write, void *context);

// Cuts a state of `count` tokens to `room`. A conversation's turns may always take half of the room.
struct state_cut truncation_cut(size_t count, struct turns turns, size_t room);

// Returns the cut that leaves room in the window for `others` <= max_len tokens.
struct state_cut truncation_fit(const struct window *window, size_t count, struct turns turns, size_t others);

// Sets `out` to the kept tokens, which may point into `state`. Returns false when out of memory.
bool truncation_keep(struct tokens *out, struct tokens state, struct state_cut cut, struct arena *arena);

// Records a cut in its question's answer.
void truncation_report(struct answer *answer, struct state_cut cut);
