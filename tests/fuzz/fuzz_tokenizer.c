// An input is a tokenizer.json or a vocab.txt and, after a NUL, a text. An accepted file gives ids and ranges that are
// in bounds.
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"
#include "tokenizer/tokenizer.h"

static void check_trusting(const struct tokenizer *tokenizer, struct str text, struct token_range trusted) {
    struct arena arena = {0};
    struct error error;
    struct tokens tokens;
    const struct encode_options options = {.ranges = true, .trusted = &trusted, .trusted_count = 1};
    if (tokenizer_encode(&tokens, tokenizer, text, options, &arena, &error)) {
        for (size_t i = 0; i < tokens.count; i++) {
            REQUIRE((size_t)tokens.ids[i] < tokenizer_id_limit(tokenizer));
            REQUIRE(tokens.ranges[i].start <= tokens.ranges[i].end && tokens.ranges[i].end <= text.size);
        }
    }
    arena_free(&arena);
}

static void check_encoding(const struct tokenizer *tokenizer, struct str text) {
    check_trusting(tokenizer, text, (struct token_range){0, (uint32_t)text.size});
    check_trusting(tokenizer, text, (struct token_range){(uint32_t)text.size / 3, (uint32_t)text.size / 2});
}

static void check_frame(const struct tokenizer *tokenizer, bool is_pair) {
    struct error error;
    const struct token_frame *frame = tokenizer_frame(tokenizer, is_pair, &error);
    if (!frame) {
        require_refusal(&error, ERROR_FILE);
        return;
    }
    REQUIRE(token_frame_size(frame) <= FRAME_MAX_TOKENS && (is_pair || frame->between == 0));
    for (size_t i = 0; i < token_frame_size(frame); i++) {
        REQUIRE((size_t)frame->ids[i] < tokenizer_id_limit(tokenizer));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const uint8_t *nul = memchr(data, 0, size);
    const size_t file_size = nul ? (size_t)(nul - data) : size;
    const int file = memfd_create("tokenizer.json", 0);
    REQUIRE(file >= 0 && write(file, data, file_size) == (ssize_t)file_size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    struct error error;
    struct tokenizer *tokenizer =
        size && data[0] == '[' ? tokenizer_open_word_list(path, NULL, &error) : tokenizer_open(path, &error);
    close(file);
    if (!tokenizer) {
        require_refusal(&error, ERROR_FILE);
        return 0;
    }
    check_frame(tokenizer, false);
    check_frame(tokenizer, true);
    check_encoding(tokenizer, STR("a ab  abc <mask> It's 123\n\te\xCC\x81 \xE6\x97\xA5\xF0\x9F\x99\x82"));
    if (nul) {
        check_encoding(tokenizer, (struct str){(const char *)nul + 1, size - file_size - 1});
    }
    tokenizer_close(tokenizer);
    return 0;
}
