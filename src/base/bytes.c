#include "base/bytes.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// A buffer doubles until it is large. After that it grows by an eighth, since the spare room would be many megabytes.
enum { FIRST_CAPACITY = 256, LARGE_CAPACITY = 4 << 20 };

bool bytes_grow(struct bytes *bytes, size_t extra) {
    if (bytes->failed || extra > SIZE_MAX / 4 - bytes->size) {
        bytes->failed = true;
        return false;
    }
    const size_t needed = bytes->size + extra + 1;
    const size_t step = bytes->capacity < LARGE_CAPACITY ? bytes->capacity : bytes->capacity / 8;
    const size_t grown = bytes->capacity ? bytes->capacity + step : FIRST_CAPACITY;
    const size_t capacity = needed > grown ? needed : grown;
    char *data = realloc(bytes->data, capacity);
    if (!data) {
        bytes->failed = true;
        return false;
    }
    bytes->data = data;
    bytes->capacity = capacity;
    return true;
}

void bytes_printf(struct bytes *bytes, const char *format, ...) {
    // Most output fits the first guess, and is formatted once.
    for (size_t guess = 64; bytes_reserve(bytes, guess);) {
        const size_t room = bytes->capacity - bytes->size;
        va_list arguments;
        va_start(arguments, format);
        const int size = vsnprintf(bytes->data + bytes->size, room, format, arguments);
        va_end(arguments);
        if (size < 0) {
            bytes->failed = true;
        } else if ((size_t)size < room) {
            bytes->size += (size_t)size;
            return;
        }
        guess = (size_t)size;
    }
}

struct str bytes_move_to_arena(struct bytes *bytes, struct arena *arena) {
    const char *copy = bytes->failed ? NULL : arena_copy(arena, bytes_str(bytes));
    const struct str text = {copy, copy ? bytes->size : 0};
    bytes_free(bytes);
    return text;
}

void bytes_drop_start(struct bytes *bytes, size_t size) {
    if (size) {
        bytes->size -= size;
        memmove(bytes->data, bytes->data + size, bytes->size);
        bytes->data[bytes->size] = '\0';
    }
}

void bytes_clear(struct bytes *bytes) {
    bytes->size = 0;
    bytes->failed = false;
    if (bytes->data) {
        bytes->data[0] = '\0';
    }
}

void bytes_free(struct bytes *bytes) {
    free(bytes->data);
    *bytes = (struct bytes){0};
}
