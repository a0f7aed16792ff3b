// How many tokens a row and a request may hold, and what happens to input that does not fit: it is refused with the
// counts and the cures, unless the user asked for the state to be cut.
#pragma once

#include "models/common/family.h"

enum {
    // In all rows of a request, over all its rounds: the most questions, with 2,048 tokens each.
    REQUEST_MAX_TOKENS = 1 << 21,
    // A text that is sure to be refused is counted this far, so that the message can say how long it is.
    WINDOW_COUNTED_TOKENS = 4 * SEGMENT_MAX_TOKENS,
};

// A model has one, and each request works on a copy.
struct window {
    size_t max_len;
    size_t limit;   // the largest max_len that may be asked for
    size_t planned; // a decoder's memory is planned for this max_len, so a request cannot raise it; 0 for an encoder
    bool truncate;
    size_t spent;        // of REQUEST_MAX_TOKENS
    size_t image_tokens; // for messages: how much of each row's "question" is the request's images
};

// The tokens of a question's longest row.
struct row_need {
    size_t state;
    size_t question; // all the rest
    bool at_least;   // counting stopped early
};

// `key` is the config's own max_len, or NULL if the model has none; `fallback` stands in for it.
bool window_open(struct window *window, struct layout_options options, size_t positions, struct settings_scope config,
                 const char *key, size_t fallback);

bool window_open_decoder(struct window *window, struct layout_options options, size_t positions,
                         struct settings_scope config, size_t fallback);

// Leaves `length` alone unless the request has this field, which must then be from 1 to `most`.
bool window_read_length(size_t *length, const struct request *request, const char *field, size_t most,
                        struct error *error);

// Takes the request's own "max_len", if it has one.
bool window_follow_request(struct window *window, const struct request *request, struct error *error);

// How far any text but the state must be encoded.
static inline size_t window_counted(const struct window *window) {
    return 2 * window->max_len > WINDOW_COUNTED_TOKENS ? 2 * window->max_len : WINDOW_COUNTED_TOKENS;
}

// Fails unless the row fits, whole or with its state cut by request.
bool window_check(const struct window *window, const struct question *question, struct row_need need,
                  struct error *error);

// Counts work towards REQUEST_MAX_TOKENS.
bool window_spend(struct window *window, size_t tokens, struct error *error);
