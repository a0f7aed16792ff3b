// Post-processors and vocab.txt, which `onepass tokenize` does not show.
#include "scratch_folder.h"

#include "tokenizer/tokenizer.h"
#include "json/json.h"

#define MODEL "\"model\": {\"vocab\": {\"a\": 0, \"b\": 1, \"c\": 2}, \"merges\": []}"
#define NAMED "\"cls\": [\"b\", 1], \"sep\": [\"c\", 2]"
#define TEXT(name, type) "{\"Sequence\": {\"id\": \"" name "\", \"type_id\": " #type "}}"
#define SPECIAL(type) "{\"SpecialToken\": {\"id\": \"S\", \"type_id\": " #type "}}"
#define TEMPLATE(single, pair)                                                                                         \
    "{\"type\": \"TemplateProcessing\", \"single\": [" single "], \"pair\": [" pair                                    \
    "], \"special_tokens\": {\"S\": {\"ids\": [2, 1]}}}"

// Returns a frame in the form "1 A 2 B:1 2", or the message of its error.
static const char *describe(struct folder *folder, const struct tokenizer *tokenizer, bool is_pair) {
    struct error error;
    const struct token_frame *frame = tokenizer_frame(tokenizer, is_pair, &error);
    if (!frame) {
        return arena_copy(&folder->arena, str_of(error.message));
    }
    const char *text = "";
    for (size_t i = 0; i <= token_frame_size(frame); i++) {
        const char *second = frame->second_has_type_1 ? " B:1" : " B";
        text = arena_printf(&folder->arena, "%s%s%s", text, i == frame->before ? " A" : "",
                            is_pair && i == (size_t)frame->before + frame->between ? second : "");
        text = i < token_frame_size(frame) ? arena_printf(&folder->arena, "%s %d", text, frame->ids[i]) : text;
    }
    return text + 1;
}

static const char *frame_of(struct folder *folder, const char *processor, bool is_pair) {
    struct error error;
    put(folder, "tokenizer.json",
        str_of(arena_printf(&folder->arena, "{" MODEL ", \"post_processor\": %s}", processor)));
    struct tokenizer *tokenizer = tokenizer_open(path_in(folder, "tokenizer.json"), &error);
    assert_non_null(tokenizer);
    const char *text = describe(folder, tokenizer, is_pair);
    tokenizer_close(tokenizer);
    return text;
}

static void each_post_processor_gives_its_frames(void **state) {
    static const char *const cases[][3] = {
        {"null", "A", "A B:1"},
        {"{\"type\": \"BertProcessing\", " NAMED "}", "1 A 2", "1 A 2 B:1 2"},
        {"{\"type\": \"Sequence\", \"processors\": [{\"type\": \"ByteLevel\"}, {\"type\": \"RobertaProcessing\", " NAMED
         "}]}",
         "1 A 2", "1 A 2 2 B 2"},
        {TEMPLATE(TEXT("A", 0) "," SPECIAL(0), SPECIAL(0) "," TEXT("A", 0) "," TEXT("B", 1) "," SPECIAL(1)), "A 2 1",
         "2 1 A B:1 2 1"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_string_equal(frame_of(*state, cases[i][0], false), cases[i][1]);
        assert_string_equal(frame_of(*state, cases[i][0], true), cases[i][2]);
    }
}

static void a_frame_that_cannot_be_followed_is_refused(void **state) {
    static const char *const cases[][2] = {
        {"{\"type\": \"Other\"}", "post_processor: type \"Other\" is not supported"},
        {"{\"type\": \"BertProcessing\", \"cls\": [\"d\", 3]}", "not in the vocabulary"},
        {TEMPLATE("", TEXT("B", 0) "," TEXT("A", 0)), "A and then B"},
        {TEMPLATE("", TEXT("A", 0)), "each of its texts once"},
        {TEMPLATE("", TEXT("A", 0) "," SPECIAL(1) "," TEXT("B", 1)), "type_id must be 0 before"},
        {TEMPLATE("", SPECIAL(0) "," SPECIAL(0) "," SPECIAL(0) "," SPECIAL(0) "," SPECIAL(0)), "the limit of 8"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_contains(frame_of(*state, cases[i][0], true), cases[i][1]);
    }
}

static struct tokenizer *open_list(struct folder *folder, const char *lines, const char *config, struct error *error) {
    put(folder, "vocab.txt", str_of(lines));
    const struct json *tree = json_parse(str_of(config), (struct json_rules){0}, &folder->arena, error);
    return tokenizer_open_word_list(path_in(folder, "vocab.txt"), tree, error);
}

static void a_word_list_follows_its_config(void **state) {
    static const struct {
        const char *lines;
        const char *config;
        int32_t ids[4];
    } cases[] = {
        {"[UNK]\n[CLS]\n[SEP]\na\n##b\nxy\n\"\n", "{}", {3, 4, 6, 2}},
        {"[UNK]\r\n[CLS]\r\n[SEP]\r\na\r\n##b\r\n\r\na", "{}", {6, 4, 0, 2}},
        {"?\n[CLS]\n[SEP]\nA\n##b\n", "{\"do_lower_case\": false, \"unk_token\": {\"content\": \"?\"}}", {3, 4, 0, 2}},
    };
    struct folder *folder = *state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct error error;
        struct tokens tokens;
        struct tokenizer *tokenizer = open_list(folder, cases[i].lines, cases[i].config, &error);
        assert_non_null(tokenizer);
        assert_true(
            tokenizer_encode(&tokens, tokenizer, STR("Ab\"[SEP]"), encode_all_trusted(), &folder->arena, &error));
        assert_int_equal(tokens.count, 4);
        assert_memory_equal(tokens.ids, cases[i].ids, sizeof cases[i].ids);
        assert_string_equal(describe(folder, tokenizer, true), "1 A 2 B:1 2");
        tokenizer_close(tokenizer);
    }
}

static void a_bad_word_list_is_refused(void **state) {
    static const char *const cases[][3] = {
        {"[UNK]\n[CLS]\n", "{}", "vocab.txt: no line is \"[SEP]\""},
        {"[UNK]\n[CLS]\n[SEP]\n\xE9\n", "{}", "line 4"},
        {"[UNK]\n[CLS]\n[SEP]\n", "{\"tokenizer_class\": \"BertJapaneseTokenizer\"}", "is not supported"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct error error;
        assert_null(open_list(*state, cases[i][0], cases[i][1], &error));
        assert_contains(error.message, cases[i][2]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(each_post_processor_gives_its_frames),
        IN_FOLDER(a_frame_that_cannot_be_followed_is_refused),
        IN_FOLDER(a_word_list_follows_its_config),
        IN_FOLDER(a_bad_word_list_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
