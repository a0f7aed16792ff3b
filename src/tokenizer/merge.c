// Each symbol holds the rank of its merge with the next. Above those ranks stands a tree of minimums, which for an
// ordinary word has no levels at all, and unlike a heap never holds stale entries.
#include "tokenizer/merge.h"

#include "base/numbers.h"

enum { FAN_OUT = 16, MAX_LEVELS = 8 };

struct rank_tree {
    uint32_t *levels[MAX_LEVELS]; // each padded to whole blocks
    size_t top;                   // the level that is one block
};

size_t merge_scratch_size(size_t count) {
    return count + count / (FAN_OUT - 1) + MAX_LEVELS * (FAN_OUT + 1);
}

static inline uint32_t least_of(const uint32_t *block) {
    int32_t least = PAIR_ABSENT; // signed, for the sake of SSE2
    for (size_t i = 0; i < FAN_OUT; i++) {
        least = (int32_t)block[i] < least ? (int32_t)block[i] : least;
    }
    return (uint32_t)least;
}

// The first `count` ranks are already at the start of `scratch`.
static void build_tree(struct rank_tree *tree, uint32_t *scratch, size_t count) {
    for (tree->top = 0;; tree->top++) {
        const size_t blocks = max_size(1, divide_up(count, FAN_OUT));
        tree->levels[tree->top] = scratch;
        for (size_t i = count; i < blocks * FAN_OUT; i++) {
            scratch[i] = PAIR_ABSENT;
        }
        if (blocks == 1) {
            return;
        }
        for (size_t i = 0; i < blocks; i++) {
            scratch[blocks * FAN_OUT + i] = least_of(scratch + i * FAN_OUT);
        }
        scratch += blocks * FAN_OUT;
        count = blocks;
    }
}

static inline void set_rank(struct rank_tree *tree, size_t index, uint32_t rank) {
    for (size_t level = 0; level < tree->top; level++) {
        const uint32_t old = tree->levels[level][index];
        tree->levels[level][index] = rank;
        index /= FAN_OUT;
        const uint32_t least = tree->levels[level + 1][index];
        if (rank >= least && (old > least || (rank = least_of(tree->levels[level] + index * FAN_OUT)) == least)) {
            return;
        }
    }
    tree->levels[tree->top][index] = rank;
}

static inline size_t leftmost_with(const struct rank_tree *tree, uint32_t rank) {
    size_t index = 0;
    for (size_t level = tree->top + 1; level-- > 0;) {
        index *= FAN_OUT;
        while (tree->levels[level][index] != rank) {
            index++;
        }
    }
    return index;
}

void merge_symbols(int32_t *ids, uint32_t *spans, uint32_t *scratch, const struct merges *merges, size_t count) {
    for (size_t i = 0; i < count; i++) {
        spans[i] = 1;
        scratch[i] = i + 1 < count ? pair_table_get(&merges->ranks, ids[i], ids[i + 1]) : PAIR_ABSENT;
    }
    struct rank_tree tree;
    build_tree(&tree, scratch, count);
    for (uint32_t rank; (rank = least_of(tree.levels[tree.top])) != PAIR_ABSENT;) {
        const size_t left = leftmost_with(&tree, rank);
        const size_t right = left + spans[left];
        const size_t next = right + spans[right];
        ids[left] = merges->results[rank];
        spans[left] = spans[next - 1] = (uint32_t)(next - left); // at both ends, to step either way
        set_rank(&tree, right, PAIR_ABSENT);
        set_rank(&tree, left, next < count ? pair_table_get(&merges->ranks, ids[left], ids[next]) : PAIR_ABSENT);
        if (left > 0) {
            const size_t previous = left - spans[left - 1];
            set_rank(&tree, previous, pair_table_get(&merges->ranks, ids[previous], ids[left]));
        }
    }
}

// Merges a copy, which it keeps in `spans` after the first `count`.
static void merge_copy(uint32_t *spans, uint32_t *scratch, const int32_t *ids, const struct merges *merges,
                       size_t count) {
    merge_symbols(memcpy(spans + count, ids, count * sizeof *ids), spans, scratch, merges, count);
}

// Returns whether the first token is certain, whatever follows. Tokens are a word's encoding exactly when each two
// neighbours are their own encoding. Any `longest` symbols in a row hold a token boundary, so the first token is
// certain if it comes out for every end within one such range.
static bool first_token_stands(uint32_t *spans, uint32_t *scratch, const int32_t *ids, const struct merges *merges,
                               size_t span) {
    for (size_t end = 2 * merges->longest; end < 3 * merges->longest; end++) {
        merge_copy(spans, scratch, ids, merges, end);
        if (spans[0] != span) {
            return false;
        }
    }
    return true;
}

size_t merge_early_cut(uint32_t *spans, uint32_t *scratch, const int32_t *ids, const struct merges *merges,
                       size_t count, size_t wanted) {
    const size_t margin = 3 * merges->longest;
    if (count < margin * merges->longest || wanted > count) {
        return count; // the proof would cost more than it saves
    }
    for (size_t window = 2 * (wanted + margin); window <= count / 2; window *= 2) {
        merge_copy(spans, scratch, ids, merges, window);
        size_t last = 0;
        for (size_t found = 1; found < wanted && last + margin <= window; found++) {
            last += spans[last];
        }
        if (last + margin <= window) {
            const size_t span = spans[last];
            return first_token_stands(spans, scratch, ids + last, merges, span) ? last + span : count;
        }
    }
    return count;
}
