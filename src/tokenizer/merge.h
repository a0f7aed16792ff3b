// The merge loop of BPE: lowest rank first, leftmost on ties, in n log n time.
#pragma once

#include "tokenizer/tables.h"

struct merges {
    struct pair_table ranks;
    int32_t *results; // the id that the merge of each rank makes
    size_t longest;   // no token covers more symbols
};

// Returns how many uint32_t of scratch memory it takes to merge `count` symbols.
size_t merge_scratch_size(size_t count);

// Merges in place. The first token is then ids[0] and covers spans[0] symbols, the next is at that index, and so on.
void merge_symbols(int32_t *ids, uint32_t *spans, uint32_t *scratch, const struct merges *merges, size_t count);

// Shortens a very long word of which only the first `wanted` tokens matter. Returns a number of symbols that merge, on
// their own, into at least those tokens, or `count` if it finds none. Overwrites `spans`.
size_t merge_early_cut(uint32_t *spans, uint32_t *scratch, const int32_t *ids, const struct merges *merges,
                       size_t count, size_t wanted);
