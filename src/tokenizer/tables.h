// The tokenizer's two hash tables, which are filled once and then only read. A search looks at no more than
// TABLE_MAX_PROBES slots. Chance never crowds a table that much, and a file crafted to do so is refused.
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "base/hash.h"

enum {
    TABLE_MAX_PROBES = 512,
    ID_BITS = 21,
    ID_LIMIT = 1 << ID_BITS,
    PAIR_VALUE_BITS = 64 - 2 * ID_BITS,
    PAIR_ABSENT = (1 << PAIR_VALUE_BITS) - 1, // above every value
    TOKEN_MAX_SIZE = 4096,
};

// A set of ids is ID_LIMIT / 8 bytes, with a bit for each id.
static inline void id_set_add(uint8_t *set, int32_t id) {
    set[(uint32_t)id / 8] |= (uint8_t)(1U << (uint32_t)id % 8);
}

static inline bool id_set_has(const uint8_t *set, int32_t id) {
    return set[(uint32_t)id / 8] >> (uint32_t)id % 8 & 1;
}

// Maps a text of 1 to TOKEN_MAX_SIZE bytes to an id. A text of up to 8 bytes is stored in its slot.
struct text_table {
    struct text_slot *slots;
    size_t mask;
    struct bytes long_texts;
};

// Maps two ids to a value.
struct pair_table {
    uint64_t *slots; // the pair above the value, inverted so that 0 is an empty slot and reads as PAIR_ABSENT
    size_t mask;
};

// `capacity` is the most keys that will be put. Putting a key again replaces its value.
bool text_table_init(struct text_table *table, size_t capacity, struct error *error);
bool text_table_put(struct text_table *table, struct str text, int32_t id, struct error *error);
int32_t text_table_get(const struct text_table *table, struct str text); // or -1
void text_table_free(struct text_table *table);

bool pair_table_init(struct pair_table *table, size_t capacity, struct error *error);
bool pair_table_put(struct pair_table *table, int32_t left, int32_t right, uint32_t value, struct error *error);
void pair_table_free(struct pair_table *table);

static inline uint64_t pair_key(int32_t left, int32_t right) {
    return (uint64_t)left << ID_BITS | (uint64_t)right;
}

// Returns the pair's slot, or the empty one where it would go, or NULL.
static inline uint64_t *pair_table_find(const struct pair_table *table, uint64_t key) {
    const size_t home = hash_mix(hash_mix(key));
    for (size_t probe = 0; probe < TABLE_MAX_PROBES; probe++) {
        uint64_t *slot = &table->slots[(home + probe) & table->mask];
        if (!*slot || ~*slot >> PAIR_VALUE_BITS == key) {
            return slot;
        }
    }
    return NULL;
}

static inline uint32_t pair_table_get(const struct pair_table *table, int32_t left, int32_t right) {
    const uint64_t *slot = pair_table_find(table, pair_key(left, right));
    return slot ? (uint32_t)(~*slot & PAIR_ABSENT) : PAIR_ABSENT;
}
