// A quick hash of bytes. It has no key, so whoever hashes untrusted text must also bound the work of collisions.
#pragma once

#include <stdint.h>

#include "base/str.h"

static inline uint64_t hash_mix(uint64_t value) {
    value *= 0x9E3779B97F4A7C15U;
    return value ^ (value >> 32);
}

// Loads up to 8 bytes as one number, without reading past them. Different texts of one size give different numbers.
static inline uint64_t hash_load_short(const char *text, size_t size) {
    if (size >= 4) {
        uint32_t first;
        uint32_t last;
        memcpy(&first, text, 4);
        memcpy(&last, text + size - 4, 4);
        return (uint64_t)last << 32 | first;
    }
    const uint8_t *bytes = (const uint8_t *)text;
    return size ? (uint64_t)bytes[0] << 16 | (uint64_t)bytes[size / 2] << 8 | bytes[size - 1] : 0;
}

static inline uint64_t hash_text(struct str text) {
    uint64_t hash = hash_mix(text.size);
    for (; text.size > 8; text.data += 8, text.size -= 8) {
        hash = hash_mix(hash ^ hash_load_short(text.data, 8));
    }
    return hash_mix(hash_mix(hash ^ hash_load_short(text.data, text.size)));
}
