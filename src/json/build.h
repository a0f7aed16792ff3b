// Builds JSON trees. A tree borrows the texts and the values that it is given.
#pragma once

#include "json/json.h"

static inline struct json json_of_string(struct str text) {
    return (struct json){JSON_STRING, (uint32_t)text.size, .text = text.data};
}

static inline struct json json_of_items(const struct json *items, size_t count) {
    return (struct json){JSON_ARRAY, (uint32_t)count, .items = items};
}

static inline struct json json_of_members(const struct json_member *members, size_t count) {
    return (struct json){JSON_OBJECT, (uint32_t)count, .members = members};
}

// Returns an object with a copy of `members`, followed by those members of `object` (which may be NULL) that have other
// names. Returns NULL when out of memory.
const struct json *json_with_members(const struct json *object, const struct json_member *members, size_t count,
                                     struct arena *arena);
