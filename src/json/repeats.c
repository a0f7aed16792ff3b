#include "json/repeats.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/numbers.h"

enum { FEW_MEMBERS = 12, PROBES_PER_MEMBER = 8 };

static bool few_are_distinct(const struct open_member *members, size_t count) {
    for (size_t later = 1; later < count; later++) {
        for (size_t earlier = 0; earlier < later; earlier++) {
            if (str_equal(members[earlier].member.name, members[later].member.name)) {
                return false;
            }
        }
    }
    return true;
}

// False means only that it cannot tell: keys that crowd the table use up a fixed budget, and are then sorted.
static bool hashes_are_distinct(const struct open_member *members, size_t count) {
    size_t size = 32;
    while (size < 2 * count) {
        size *= 2;
    }
    uint64_t *table = calloc(size, sizeof *table);
    size_t probes_left = PROBES_PER_MEMBER * count;
    bool distinct = table != NULL;
    for (size_t i = 0; distinct && i < count; i++) {
        const uint64_t hash = hash_text(members[i].member.name) | UINT64_C(1) << 63;
        size_t slot = hash & (size - 1);
        for (; distinct && table[slot]; slot = (slot + 1) & (size - 1)) {
            distinct = table[slot] != hash && --probes_left > 0;
        }
        table[slot] = hash;
    }
    free(table);
    return distinct;
}

static int compare_keys(const struct open_member *a, const struct open_member *b) {
    const struct str left = a->member.name;
    const struct str right = b->member.name;
    return left.size != right.size ? (left.size < right.size ? -1 : 1) : memcmp(left.data, right.data, left.size);
}

// A stable merge sort; qsort promises no bound for crafted input. Returns whichever array ends up sorted.
static struct open_member **sort_by_key(struct open_member **from, struct open_member **to, size_t count) {
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t start = 0; start < count; start += 2 * width) {
            const size_t middle = min_size(start + width, count);
            const size_t end = min_size(middle + width, count);
            for (size_t at = start, left = start, right = middle; at < end; at++) {
                const bool take_left = right == end || (left < middle && compare_keys(from[left], from[right]) <= 0);
                to[at] = from[take_left ? left++ : right++];
            }
        }
        struct open_member **sorted = to;
        to = from;
        from = sorted;
    }
    return from;
}

bool json_mark_repeats(struct open_member *members, size_t count) {
    if (count <= FEW_MEMBERS ? few_are_distinct(members, count) : hashes_are_distinct(members, count)) {
        return true;
    }
    struct open_member **order = calloc(2 * count, sizeof *order);
    if (!order) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        order[i] = &members[i];
    }
    struct open_member **sorted = sort_by_key(order, order + count, count);
    for (size_t first = 0, i = 1; i < count; i++) {
        if (compare_keys(sorted[first], sorted[i]) == 0) {
            sorted[first]->member.value = sorted[i]->member.value;
            sorted[i]->repeated = true;
        } else {
            first = i;
        }
    }
    free(order);
    return true;
}
