// Most changes to a JSON text's bytes stop at the parser. This changes one value instead, for targets behind it.
#pragma once

#include "base/hash.h"
#include "base/numbers.h"
#include "fuzz.h"

// NOLINTBEGIN(readability-identifier-naming,misc-definitions-in-headers): libFuzzer's names; a program has one target
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

enum { MUTATED_VALUES = 512, TEXT_GROWTH = 64 };

struct mutation {
    struct arena arena;
    uint64_t seed;
    struct json *values[MUTATED_VALUES];
    size_t count;
};

static size_t draw_below(struct mutation *mutation, size_t limit) {
    return hash_mix(hash_mix(++mutation->seed)) % limit;
}

static void list_values(struct mutation *mutation, const struct json *value) {
    if (mutation->count < MUTATED_VALUES) {
        mutation->values[mutation->count++] = (struct json *)value;
    }
    for (size_t i = 0; value->type >= JSON_ARRAY && i < value->count; i++) {
        list_values(mutation, value->type == JSON_ARRAY ? &value->items[i] : &value->members[i].value);
    }
}

static struct str mutate_text(struct mutation *mutation, struct str text) {
    char *copy = arena_alloc(&mutation->arena, text.size + TEXT_GROWTH, 1);
    memcpy(copy, text.size ? text.data : "", text.size);
    return (struct str){copy, LLVMFuzzerMutate((uint8_t *)copy, text.size, text.size + TEXT_GROWTH)};
}

// Through its text, since the value may lie inside the one that replaces it.
static void replace_value(struct mutation *mutation, struct json *value) {
    static const char *const odd[] = {"null", "true", "0",          "-1",   "1",  "2",
                                      "0.5",  "1e99", "4294967296", "\"\"", "[]", "{}"};
    struct bytes text = {0};
    if (draw_below(mutation, 2)) {
        json_print(&text, mutation->values[draw_below(mutation, mutation->count)]);
    } else {
        bytes_append(&text, str_of(odd[draw_below(mutation, COUNT_OF(odd))]));
    }
    const struct str kept = {arena_copy(&mutation->arena, bytes_str(&text)), text.size};
    const struct json *other = json_parse(kept, (struct json_rules){0}, &mutation->arena, &(struct error){0});
    *value = other ? *other : *value;
    bytes_free(&text);
}

static void mutate_value(struct mutation *mutation, struct json *value) {
    const size_t way = draw_below(mutation, 3);
    if (way > 0 && value->type == JSON_STRING) {
        const struct str text = mutate_text(mutation, json_string(value));
        *value = (struct json){JSON_STRING, (uint32_t)text.size, .text = text.data};
    } else if (way == 1 && value->type == JSON_OBJECT && value->count > 0) {
        struct json_member *member = (struct json_member *)&value->members[draw_below(mutation, value->count)];
        member->name = mutate_text(mutation, member->name);
    } else if (way == 2 && value->type >= JSON_ARRAY && value->count > 0) {
        value->count--;
    } else {
        replace_value(mutation, value);
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    struct mutation mutation = {.seed = seed};
    const struct str text = {(const char *)data, size};
    const struct json *root = json_parse(text, (struct json_rules){0}, &mutation.arena, &(struct error){0});
    struct bytes changed = {0};
    if (root && draw_below(&mutation, 5) > 0) {
        list_values(&mutation, root);
        mutate_value(&mutation, mutation.values[draw_below(&mutation, mutation.count)]);
        json_print(&changed, root);
    }
    const bool fits = changed.size > 0 && changed.size <= room;
    if (fits) {
        memcpy(data, changed.data, changed.size);
    }
    size = fits ? changed.size : LLVMFuzzerMutate(data, size, room);
    bytes_free(&changed);
    arena_free(&mutation.arena);
    return size;
}
// NOLINTEND(readability-identifier-naming,misc-definitions-in-headers)
