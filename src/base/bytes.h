// A growable byte buffer. A zeroed one is empty. Running out of memory sets `failed` and makes later appends do
// nothing, so a writer checks once, at the end. After any append, `data` is NUL-terminated.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/arena.h"

struct bytes {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
};

// The slow part of bytes_reserve, for a buffer that has too little room or has failed.
bool bytes_grow(struct bytes *bytes, size_t extra);

// Makes room for `extra` more bytes after `size`, and a NUL.
static inline bool bytes_reserve(struct bytes *bytes, size_t extra) {
    return (bytes->data && !bytes->failed && extra < bytes->capacity - bytes->size) || bytes_grow(bytes, extra);
}

// Takes in `size` bytes that were written into reserved room.
static inline void bytes_commit(struct bytes *bytes, size_t size) {
    bytes->size += size;
    bytes->data[bytes->size] = '\0';
}

// This is inline so that a constant text is copied without a call.
static inline void bytes_append(struct bytes *bytes, struct str text) {
    if (!bytes_reserve(bytes, text.size)) {
        return;
    }
    if (text.size) {
        memcpy(bytes->data + bytes->size, text.data, text.size);
    }
    bytes_commit(bytes, text.size);
}

static inline void bytes_append_char(struct bytes *bytes, char character) {
    bytes_append(bytes, (struct str){&character, 1});
}

void bytes_printf(struct bytes *bytes, const char *format, ...) __attribute__((format(printf, 2, 3)));

static inline struct str bytes_str(const struct bytes *bytes) {
    return (struct str){bytes->data ? bytes->data : "", bytes->size};
}

// Frees the buffer and returns a NUL-terminated copy in the arena. The copy's data is NULL if memory ever ran out.
struct str bytes_move_to_arena(struct bytes *bytes, struct arena *arena);

// Removes the first `size` bytes.
void bytes_drop_start(struct bytes *bytes, size_t size);

// Empties the buffer and keeps its memory.
void bytes_clear(struct bytes *bytes);
void bytes_free(struct bytes *bytes);
