// The counts of tokens, or of an image's patches, that have graphs. A batch runs in the first that holds it, or else in
// the last. A bucket only picks grids and tilings: rows past the batch are never computed.
#pragma once

#include <stddef.h>

enum { BUCKET_COUNT = 44 };

static inline size_t bucket_tokens(size_t bucket) {
    static const unsigned short tokens[BUCKET_COUNT] = {
        16,   32,   48,   64,   96,   128,  144,  192,  256,  320,  384,  448,  512,   640,   768,
        896,  960,  1024, 1152, 1280, 1408, 1536, 1664, 1792, 1920, 2048, 2176, 2304,  2560,  2816,
        3072, 3328, 3584, 3840, 4096, 4224, 4608, 5120, 5632, 6144, 7168, 8192, 12288, 16384,
    };
    return tokens[bucket];
}

static inline size_t bucket_of(size_t tokens) {
    size_t bucket = 0;
    while (bucket + 1 < BUCKET_COUNT && bucket_tokens(bucket) < tokens) {
        bucket++;
    }
    return bucket;
}
