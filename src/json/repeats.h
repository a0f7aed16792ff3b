// Finds repeated keys among an object's members, in n log n time whatever the keys are.
#pragma once

#include "json/json.h"

// A member of an object that is still being parsed.
struct open_member {
    struct json_member member;
    uint32_t offset; // of its key in the source
    bool repeated;   // an earlier member has the same key
};

// Marks each repeat, and gives a key's last value to its first member. False when out of memory.
bool json_mark_repeats(struct open_member *members, size_t count);
