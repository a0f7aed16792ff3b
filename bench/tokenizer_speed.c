// Times the tokenizer on one thread: opening a file, 512 tokens of a text, and one word of 30 MB.
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "tokenizer/tokenizer.h"

enum { TOKENS = 512, LONG_WORD_SIZE = 30 * 1000 * 1000, WINDOW = 8192 };

static bool time_opening(const char *path, struct error *error) {
    double best = INFINITY;
    for (size_t i = 0; i < 5; i++) {
        const double start = clock_now();
        struct tokenizer *tokenizer = tokenizer_open(path, error);
        if (!tokenizer) {
            return false;
        }
        best = fmin(best, clock_now() - start);
        tokenizer_close(tokenizer);
    }
    printf("%-28s %10.3f ms\n", "open", best * 1e3);
    return true;
}

static bool time_encoding(const char *name, const struct tokenizer *tokenizer, struct str text,
                          struct encode_options options, size_t repeats, struct error *error) {
    double best = INFINITY;
    struct tokens tokens = {0};
    for (size_t i = 0; i < repeats; i++) {
        struct arena arena = {0};
        const double start = clock_now();
        const bool ok = tokenizer_encode(&tokens, tokenizer, text, options, &arena, error);
        arena_free(&arena);
        if (!ok) {
            return false;
        }
        best = fmin(best, clock_now() - start);
    }
    printf("%-28s %10.3f ms for %zu tokens\n", name, best * 1e3, tokens.count);
    return true;
}

static bool time_text(const struct tokenizer *tokenizer, const char *path, struct arena *arena, struct error *error) {
    struct str text;
    struct tokens tokens;
    if (!file_read(&text, path, LONG_WORD_SIZE, arena, error) ||
        !tokenizer_encode(&tokens, tokenizer, text, (struct encode_options){.ranges = true, .enough = TOKENS}, arena,
                          error)) {
        return false;
    }
    text.size = tokens.count > TOKENS ? tokens.ranges[TOKENS - 1].end : text.size;
    return time_encoding("text", tokenizer, text, (struct encode_options){0}, 2000, error) &&
           time_encoding("text, with offsets", tokenizer, text, (struct encode_options){.ranges = true}, 2000, error);
}

static bool time_long_word(const struct tokenizer *tokenizer, struct arena *arena, struct error *error) {
    char *letters = arena_alloc(arena, LONG_WORD_SIZE, 1);
    if (!letters) {
        return FAIL_MEMORY(error);
    }
    const struct str word = {memset(letters, 'a', LONG_WORD_SIZE), LONG_WORD_SIZE};
    return time_encoding("30 MB word, one window", tokenizer, word, (struct encode_options){.enough = WINDOW}, 1,
                         error) &&
           time_encoding("30 MB word, all of it", tokenizer, word, (struct encode_options){0}, 1, error);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s TOKENIZER_JSON TEXT_FILE\n", argv[0]);
        return 2;
    }
    struct error error;
    struct arena arena = {0};
    struct tokenizer *tokenizer = time_opening(argv[1], &error) ? tokenizer_open(argv[1], &error) : NULL;
    const bool ok =
        tokenizer && time_text(tokenizer, argv[2], &arena, &error) && time_long_word(tokenizer, &arena, &error);
    if (!ok) {
        fprintf(stderr, "%s\n", error.message);
    }
    tokenizer_close(tokenizer);
    arena_free(&arena);
    return !ok;
}
