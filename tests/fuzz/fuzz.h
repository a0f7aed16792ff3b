// What the fuzz targets share. Beside the sanitizers, each checks what its parser promises.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "json/print.h"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's name
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
// NOLINTEND(readability-identifier-naming)

#define REQUIRE(condition)                                                                                             \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

static inline bool lies_within(const void *data, size_t size, struct str whole) {
    const uintptr_t offset = (uintptr_t)data - (uintptr_t)whole.data;
    return size == 0 || (offset <= whole.size && size <= whole.size - offset);
}

// The strict parser also checks the UTF-8.
static inline void require_json(struct str text) {
    struct arena arena = {0};
    struct error error;
    REQUIRE(json_parse(text, (struct json_rules){0}, &arena, &error));
    arena_free(&arena);
}

// A refusal has a message that can go into a response.
static inline void require_refusal(const struct error *error, enum error_kind kind) {
    REQUIRE(error->kind == kind && error->message[0]);
    struct bytes quoted = {0};
    json_print_string(&quoted, str_of(error->message));
    require_json(bytes_str(&quoted));
    bytes_free(&quoted);
}
