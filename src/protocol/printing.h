// The pieces of JSON that the dialects' responses share.
#pragma once

#include "types/answers.h"
#include "json/print.h"

enum { PRINTED_DIGITS = 9 };

static inline void print_number_after(struct bytes *out, struct str prefix, double value) {
    bytes_append(out, prefix);
    json_print_number(out, value, PRINTED_DIGITS);
}

// Takes the closing brace off the object that ends `out`, so that more members can follow.
static inline void reopen_object(struct bytes *out) {
    out->size -= !out->failed;
}

// Puts a model's own members into the object that ends `out`.
static inline void print_extras(struct bytes *out, struct str extras) {
    if (extras.size > 0) {
        reopen_object(out);
        bytes_append(out, extras);
        bytes_append_char(out, '}');
    }
}

// Prints the entry of "x_truncated" for one answer whose state was cut.
static inline void print_state_cut(struct bytes *out, const struct answer *answer) {
    const char *end = !answer->lost_start ? "end" : answer->lost_end ? "both" : "start";
    bytes_printf(out, "{\"state_tokens_dropped\":%zu,\"cut_from\":\"%s\"%s}", answer->dropped_state_tokens, end,
                 answer->is_dropped_estimate ? ",\"estimated\":true" : "");
}

// Prints one answer's own "x_truncated", after a comma, if its state was cut.
static inline void print_own_truncation(struct bytes *out, const struct answer *answer) {
    if (answer->dropped_state_tokens > 0) {
        bytes_append(out, STR(",\"x_truncated\":"));
        print_state_cut(out, answer);
    }
}
