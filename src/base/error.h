// Errors are returned, never raised: a function that can fail returns false or NULL and fills a `struct error`
// with a message that names the cause and, where there is one, the cure.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/str.h"

enum error_kind {
    ERROR_NONE,
    ERROR_INVALID,         // a request's field is missing, mistyped or out of range; `code` and `path` say which
    ERROR_USAGE,           // a bad option, or an unknown model
    ERROR_TOO_MANY_TOKENS, // the input does not fit the model's window
    ERROR_OVERLOADED,      // the queue is full, or too slow for the deadline
    ERROR_DEADLINE,
    ERROR_CANCELLED,
    ERROR_UNAVAILABLE, // shutting down, or the device is lost for good
    ERROR_FILE,        // a file is absent, unreadable, corrupt or of a kind that we cannot run
    ERROR_HUB_REFUSED, // the hub answered, and will not give this model
    ERROR_NETWORK,
    ERROR_MEMORY,
    ERROR_INTERNAL,
};

enum { ERROR_MESSAGE_SIZE = 1024, ERROR_PATH_DEPTH = 8 };

// One step into a JSON document: a member's name, or an array's index where `name.data` is NULL.
struct error_step {
    struct str name;
    size_t index;
};

struct error {
    enum error_kind kind;
    char message[ERROR_MESSAGE_SIZE];         // valid UTF-8 whatever was formatted into it
    const char *code;                         // ERROR_INVALID: the protocol's error code; NULL is "value_error"
    struct error_step path[ERROR_PATH_DEPTH]; // ERROR_INVALID: where in the body. Borrows the request's text
    size_t path_depth;
};

// Sets the kind and the message, and clears the code and the path.
void error_set(struct error *error, enum error_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Puts "<context>: " before the message.
void error_prefix(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Appends a step to the path.
void error_at_name(struct error *error, struct str name);
void error_at_index(struct error *error, size_t index);

// Write `return FAIL(error, ERROR_FILE, "...")`. These are macros so that static analysis sees the false.
#define FAIL(error, ...) (error_set((error), __VA_ARGS__), false)
#define FAIL_MEMORY(error) FAIL((error), ERROR_MEMORY, "out of memory")
