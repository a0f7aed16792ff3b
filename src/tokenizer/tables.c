#include "tokenizer/tables.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "base/os.h"

enum { HEAD_SIZE = 8, OFFSET_BITS = 30, HUGE_PAGE = 2 << 20 };

struct text_slot {
    uint64_t head;
    uint64_t size : 64 - OFFSET_BITS - ID_BITS; // 0 in an empty slot
    uint64_t id : ID_BITS;
    uint64_t offset : OFFSET_BITS; // in long_texts
};

// Keeps a table at most 60% full.
static size_t slots_for(size_t capacity) {
    size_t count = 16;
    while (3 * count < 5 * capacity) {
        count *= 2;
    }
    return count;
}

// Slots are read at random, so on small pages nearly every search of a large table would miss the TLB.
static void *allocate_slots(size_t count, size_t slot_size) {
    const size_t size = count * slot_size;
    if (size < HUGE_PAGE) {
        return calloc(count, slot_size);
    }
    void *slots = aligned_alloc(HUGE_PAGE, size);
    if (!slots) {
        return NULL;
    }
    os_prefer_huge_pages(slots, size);
    return memset(slots, 0, size);
}

static bool fail_crowded(struct error *error) {
    return FAIL(error, ERROR_FILE, "more than %d entries have colliding hashes", TABLE_MAX_PROBES);
}

bool text_table_init(struct text_table *table, size_t capacity, struct error *error) {
    const size_t count = slots_for(capacity);
    *table = (struct text_table){.slots = allocate_slots(count, sizeof *table->slots), .mask = count - 1};
    return table->slots || FAIL_MEMORY(error);
}

static inline uint64_t head_of(struct str text) {
    return hash_load_short(text.data, min_size(text.size, HEAD_SIZE));
}

// Returns the text's slot, or the empty one where it would go, or NULL.
static inline struct text_slot *find_text(const struct text_table *table, struct str text) {
    const uint64_t head = head_of(text);
    const size_t home = hash_text(text);
    for (size_t probe = 0; probe < TABLE_MAX_PROBES; probe++) {
        struct text_slot *slot = &table->slots[(home + probe) & table->mask];
        if (slot->size == 0 ||
            (slot->head == head && slot->size == text.size &&
             (text.size <= HEAD_SIZE || memcmp(table->long_texts.data + slot->offset, text.data, text.size) == 0))) {
            return slot;
        }
    }
    return NULL;
}

bool text_table_put(struct text_table *table, struct str text, int32_t id, struct error *error) {
    if (text.size > TOKEN_MAX_SIZE) {
        return FAIL(error, ERROR_FILE, "a token of %zu bytes is over the limit of %d", text.size, TOKEN_MAX_SIZE);
    }
    struct text_slot *slot = find_text(table, text);
    if (!slot) {
        return fail_crowded(error);
    }
    *slot = (struct text_slot){head_of(text), text.size, (uint64_t)id, table->long_texts.size};
    if (text.size > HEAD_SIZE) {
        bytes_append(&table->long_texts, text);
    }
    return !table->long_texts.failed || FAIL_MEMORY(error);
}

int32_t text_table_get(const struct text_table *table, struct str text) {
    const struct text_slot *slot = text.size <= TOKEN_MAX_SIZE ? find_text(table, text) : NULL;
    return slot && slot->size ? (int32_t)slot->id : -1;
}

void text_table_free(struct text_table *table) {
    free(table->slots);
    bytes_free(&table->long_texts);
}

bool pair_table_init(struct pair_table *table, size_t capacity, struct error *error) {
    const size_t count = slots_for(capacity);
    *table = (struct pair_table){allocate_slots(count, sizeof *table->slots), count - 1};
    return table->slots || FAIL_MEMORY(error);
}

bool pair_table_put(struct pair_table *table, int32_t left, int32_t right, uint32_t value, struct error *error) {
    const uint64_t key = pair_key(left, right);
    uint64_t *slot = pair_table_find(table, key);
    if (!slot) {
        return fail_crowded(error);
    }
    *slot = ~(key << PAIR_VALUE_BITS | value);
    return true;
}

void pair_table_free(struct pair_table *table) {
    free(table->slots);
}
