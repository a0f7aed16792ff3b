// What the command line cannot reach. tests/e2e/test_tokenizer.py compares ids and offsets with `tokenizers`.
#include "unit.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/numbers.h"
#include "tokenizer/merge.h"
#include "tokenizer/pattern.h"
#include "tokenizer/tokenizer.h"

enum { LETTERS = 3, MERGES = 12, MAX_WORD = 3000, MAX_SPAN = 6 };

static size_t random_below(uint64_t *seed, size_t limit) {
    return hash_mix(hash_mix(++*seed)) % limit;
}

// Each merge makes a new token of earlier ones, and the ranks are in no order.
static void make_merges(struct merges *out, int32_t results[MERGES], uint64_t *seed) {
    struct error error;
    *out = (struct merges){.results = results, .longest = MAX_SPAN};
    assert_true(pair_table_init(&out->ranks, MERGES, &error));
    size_t spans[LETTERS + MERGES] = {1, 1, 1};
    const size_t step = random_below(seed, 2) ? 1 : 5;
    for (size_t id = LETTERS; id < LETTERS + MERGES; id++) {
        size_t left;
        size_t right;
        do {
            left = random_below(seed, id);
            right = random_below(seed, id);
            spans[id] = spans[left] + spans[right];
        } while (spans[id] > MAX_SPAN);
        const uint32_t rank = (uint32_t)((id - LETTERS) * step % MERGES);
        results[rank] = (int32_t)id;
        assert_true(pair_table_put(&out->ranks, (int32_t)left, (int32_t)right, rank, &error));
    }
}

// The slow, obvious twin. Returns how many tokens are left.
static size_t merge_plainly(int32_t *ids, const struct merges *merges, size_t count) {
    for (;; count--) {
        uint32_t best_rank = PAIR_ABSENT;
        size_t best = 0;
        for (size_t i = 0; i + 1 < count; i++) {
            const uint32_t rank = pair_table_get(&merges->ranks, ids[i], ids[i + 1]);
            if (rank < best_rank) {
                best_rank = rank;
                best = i;
            }
        }
        if (best_rank == PAIR_ABSENT) {
            return count;
        }
        ids[best] = merges->results[best_rank];
        memmove(ids + best + 1, ids + best + 2, (count - best - 2) * sizeof *ids);
    }
}

// Merges a seeded word, or only as much of it as `wanted` tokens need. Returns whether it was cut.
static bool check_word(uint64_t *seed, size_t count, size_t wanted) {
    struct merges merges;
    int32_t results[MERGES];
    make_merges(&merges, results, seed);
    struct arena arena = {0};
    int32_t *ids = ARENA_NEW(&arena, int32_t, count);
    int32_t *expected = ARENA_NEW(&arena, int32_t, count);
    uint32_t *spans = ARENA_NEW(&arena, uint32_t, count);
    uint32_t *scratch = ARENA_NEW(&arena, uint32_t, merge_scratch_size(count));
    const size_t letters = 1 + random_below(seed, LETTERS);
    for (size_t i = 0; i < count; i++) {
        ids[i] = expected[i] = (int32_t)random_below(seed, letters);
    }
    const size_t expected_count = merge_plainly(expected, &merges, count);
    const size_t cut = wanted ? merge_early_cut(spans, scratch, ids, &merges, count, wanted) : count;
    merge_symbols(ids, spans, scratch, &merges, cut);
    size_t found = 0;
    for (size_t i = 0; i < cut; i += spans[i]) {
        assert_int_equal(ids[i], expected[found++]);
    }
    assert_int_equal(found, cut < count ? wanted : expected_count);
    pair_table_free(&merges.ranks);
    arena_free(&arena);
    return cut < count;
}

static void merging_equals_its_twin(void **state) {
    (void)state;
    uint64_t seed = 0;
    for (size_t count = 0; count < MAX_WORD; count += 1 + count / 40) {
        check_word(&seed, count, 0);
    }
}

static void an_early_cut_keeps_the_first_tokens(void **state) {
    (void)state;
    uint64_t seed = 0;
    size_t cuts = 0;
    for (size_t i = 0; i < 300; i++) {
        cuts += check_word(&seed, 400, 1 + i % 20);
    }
    assert_true(cuts > 250);
}

// Ranks fall from left to right, so symbols pair up from the word's end, and its length decides its first token.
static void no_cut_is_made_where_the_end_decides(void **state) {
    (void)state;
    enum { COUNT = 200 };
    struct error error;
    int32_t ids[COUNT];
    int32_t results[COUNT];
    uint32_t spans[COUNT];
    uint32_t scratch[2 * COUNT];
    struct merges merges = {.results = results, .longest = 2};
    assert_true(merge_scratch_size(COUNT) <= COUNT_OF(scratch) && pair_table_init(&merges.ranks, COUNT, &error));
    for (int32_t i = 0; i < COUNT; i++) {
        ids[i] = i;
        results[i] = 2 * COUNT + i;
        assert_true(pair_table_put(&merges.ranks, i, i + 1, (uint32_t)(COUNT - 1 - i), &error));
    }
    assert_int_equal(merge_early_cut(spans, scratch, ids, &merges, COUNT, 3), COUNT);
    pair_table_free(&merges.ranks);
}

static int open_small(void **state) {
    static const char config[] =
        "{\"added_tokens\":[{\"content\":\"<s>\"}],"
        "\"pre_tokenizer\":{\"type\":\"ByteLevel\",\"add_prefix_space\":false},"
        "\"model\":{\"vocab\":{\"a\":0,\"b\":1,\"ab\":2,\"\xC4\xA0\":3},\"merges\":[\"a b\"]}}";
    char path[] = "/tmp/onepass-tokenizer-XXXXXX";
    const int descriptor = mkstemp(path);
    assert_int_equal(write(descriptor, config, strlen(config)), strlen(config));
    close(descriptor);
    struct error error;
    *state = tokenizer_open(path, &error);
    unlink(path);
    return *state == NULL;
}

static int close_small(void **state) {
    tokenizer_close(*state);
    return 0;
}

static void ids_are_found_by_text(void **state) {
    assert_int_equal(tokenizer_id_of(*state, STR("ab")), 2);
    assert_int_equal(tokenizer_id_of(*state, STR("<s>")), 4);
    assert_int_equal(tokenizer_id_of(*state, STR("ba")), -1);
    assert_int_equal(tokenizer_id_of(*state, STR("")), -1);
    assert_int_equal(tokenizer_id_limit(*state), 5);
}

static void stopping_early_gives_the_start_and_says_so(void **state) {
    char text[300] = "ab a<s>b ";
    for (size_t i = strlen(text); i + 1 < sizeof text; i++) {
        text[i] = "abb"[i % 3];
    }
    struct arena arena = {0};
    struct error error;
    struct tokens all;
    assert_true(tokenizer_encode(&all, *state, str_of(text), (struct encode_options){.ranges = true}, &arena, &error));
    for (size_t enough = 1; enough <= all.count + 1; enough++) {
        struct tokens some;
        assert_true(tokenizer_encode(&some, *state, str_of(text),
                                     (struct encode_options){.ranges = true, .enough = enough}, &arena, &error));
        assert_int_equal(some.count, enough < all.count ? enough + 1 : all.count);
        assert_int_equal(some.stopped_early, some.count < all.count);
        assert_memory_equal(some.ids, all.ids, some.count * sizeof *all.ids);
        assert_memory_equal(some.ranges, all.ranges, some.count * sizeof *all.ranges);
    }
    arena_free(&arena);
}

// The small vocabulary has no letters for "<s>", so a spelling that stays text gives no token.
static void a_control_token_must_lie_within_one_trusted_range(void **state) {
    const struct {
        struct token_range trusted[2];
        size_t trusted_count;
        size_t found;
    } cases[] = {
        {{{0, 0}}, 0, 0},         {{{0, 8}}, 1, 2}, {{{1, 4}}, 1, 1}, {{{1, 4}, {5, 8}}, 2, 2},
        {{{1, 2}, {2, 4}}, 2, 0}, {{{2, 7}}, 1, 0}, {{{3, 8}}, 1, 1},
    };
    tokenizer_mark_control(*state, 4);
    struct arena arena = {0};
    struct error error;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const struct encode_options options = {.trusted = cases[i].trusted, .trusted_count = cases[i].trusted_count};
        struct tokens tokens;
        assert_true(tokenizer_encode(&tokens, *state, STR("a<s>b<s>"), options, &arena, &error));
        assert_int_equal(tokens.count, 2 + cases[i].found);
        assert_int_equal(tokens.ids[0], 0);
    }
    arena_free(&arena);
}

static void broken_utf8_is_refused(void **state) {
    struct arena arena = {0};
    struct error error;
    struct tokens tokens;
    assert_false(tokenizer_encode(&tokens, *state, STR("ab\xE4\xBD"), (struct encode_options){0}, &arena, &error));
    assert_contains(error.message, "not valid UTF-8 at byte 2");
    assert_true(tokenizer_encode(&tokens, *state, (struct str){0}, (struct encode_options){0}, &arena, &error));
    assert_int_equal(tokens.count, 0);
    arena_free(&arena);
}

static void a_regex_takes_a_run_of_30_megabytes(void **state) {
    (void)state;
    enum { SIZE = 30 << 20 };
    struct arena arena = {0};
    char *text = arena_alloc(&arena, SIZE + 64, 1); // PCRE2's compiled code reads whole vectors
    struct error error;
    struct pattern pattern;
    struct matcher matcher = {0};
    assert_true(pattern_compile(&pattern, STR("\\p{L}+|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"), &error));
    for (const char *character = "a "; *character; character++) {
        struct match match;
        assert_true(
            pattern_find(&match, &pattern, (struct str){memset(text, *character, SIZE), SIZE}, 0, &matcher, &error));
        assert_int_equal(match.end - match.start, SIZE);
    }
    matcher_free(&matcher);
    pattern_free(&pattern);
    arena_free(&arena);
}

static void keys_made_to_collide_are_refused(void **state) {
    (void)state;
    struct error error;
    struct pair_table table;
    assert_true(pair_table_init(&table, TABLE_MAX_PROBES + 1, &error));
    size_t count = 0;
    for (int32_t id = 0; count <= TABLE_MAX_PROBES; id++) {
        if ((hash_mix(hash_mix(pair_key(0, id))) & table.mask) == 0) {
            assert_int_equal(pair_table_put(&table, 0, id, 1, &error), ++count <= TABLE_MAX_PROBES);
        }
    }
    assert_contains(error.message, "colliding hashes");
    pair_table_free(&table);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merging_equals_its_twin),
        cmocka_unit_test(an_early_cut_keeps_the_first_tokens),
        cmocka_unit_test(no_cut_is_made_where_the_end_decides),
        cmocka_unit_test(ids_are_found_by_text),
        cmocka_unit_test(stopping_early_gives_the_start_and_says_so),
        cmocka_unit_test(broken_utf8_is_refused),
        cmocka_unit_test(a_control_token_must_lie_within_one_trusted_range),
        cmocka_unit_test(a_regex_takes_a_run_of_30_megabytes),
        cmocka_unit_test(keys_made_to_collide_are_refused),
    };
    return cmocka_run_group_tests(tests, open_small, close_small);
}
