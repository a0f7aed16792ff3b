#include "json/build.h"

const struct json *json_with_members(const struct json *object, const struct json_member *members, size_t count,
                                     struct arena *arena) {
    const size_t others = object ? object->count : 0;
    struct json *merged = ARENA_NEW(arena, struct json, 1);
    struct json_member *all = ARENA_NEW(arena, struct json_member, count + others);
    if (!merged || !all) {
        return NULL;
    }
    memcpy(all, members, count * sizeof *members);
    size_t total = count;
    for (size_t i = 0; i < others; i++) {
        bool is_replaced = false;
        for (size_t given = 0; given < count; given++) {
            is_replaced |= str_equal(members[given].name, object->members[i].name);
        }
        if (!is_replaced) {
            all[total++] = object->members[i];
        }
    }
    *merged = json_of_members(all, total);
    return merged;
}
