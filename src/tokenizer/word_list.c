#include "tokenizer/word_list.h"

#include "base/file.h"
#include "base/numbers.h"
#include "tokenizer/fields.h"
#include "json/print.h"

enum { FILE_MAX_SIZE = 16 << 20 };

enum { UNKNOWN, FIRST, SEPARATOR, PADDING, MASK, SPECIAL_COUNT };

struct special_token {
    struct str text;
    int64_t id; // -1 if the file lacks it
};

static void name_special_tokens(struct special_token *out, const struct json *config) {
    static const char *const names[SPECIAL_COUNT][2] = {{"unk_token", "[UNK]"},
                                                        {"cls_token", "[CLS]"},
                                                        {"sep_token", "[SEP]"},
                                                        {"pad_token", "[PAD]"},
                                                        {"mask_token", "[MASK]"}};
    for (size_t i = 0; i < SPECIAL_COUNT; i++) {
        const struct json *given = json_get_set(config, names[i][0]);
        given = json_is(given, JSON_OBJECT) ? json_get(given, "content") : given;
        out[i] = (struct special_token){given ? json_string(given) : str_of(names[i][1]), -1};
    }
}

// Each token keeps its line, so that the JSON parser's message about invalid UTF-8 gives the line in vocab.txt.
static void print_model(struct bytes *out, struct special_token *specials, struct str lines) {
    bytes_append(out, STR("{\"model\":{\"type\":\"WordPiece\",\"continuing_subword_prefix\":\"##\","
                          "\"max_input_chars_per_word\":100,\"unk_token\":"));
    json_print_string(out, specials[UNKNOWN].text);
    bytes_append(out, STR(",\"vocab\":{"));
    for (size_t id = 0, at = 0; at < lines.size; id++) {
        const char *line_end = memchr(lines.data + at, '\n', lines.size - at);
        struct str token = {lines.data + at, line_end ? (size_t)(line_end - lines.data) - at : lines.size - at};
        at += token.size + 1;
        token.size -= str_ends_with(token, "\r");
        json_print_key(out, id ? ",\n" : "", token);
        json_print_count(out, id);
        for (size_t i = 0; i < SPECIAL_COUNT; i++) {
            specials[i].id = str_equal(token, specials[i].text) ? (int64_t)id : specials[i].id;
        }
    }
    bytes_append(out, STR("}}"));
}

static void print_stages(struct bytes *out, const struct special_token *specials, const struct json *config) {
    static const char *const flags[][2] = {{"do_lower_case", "lowercase"},
                                           {"tokenize_chinese_chars", "handle_chinese_chars"},
                                           {"strip_accents", "strip_accents"}};
    bytes_append(out, STR(",\"normalizer\":{\"type\":\"BertNormalizer\""));
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        json_print_key(out, ",", str_of(flags[i][1]));
        json_print(out, json_get(config, flags[i][0]));
    }
    bytes_printf(out,
                 "},\"pre_tokenizer\":{\"type\":\"BertPreTokenizer\"},\"post_processor\":{\"type\":\"BertProcessing\","
                 "\"cls\":[\"\",%lld],\"sep\":[\"\",%lld]},\"added_tokens\":[",
                 (long long)specials[FIRST].id, (long long)specials[SEPARATOR].id);
    for (size_t i = 0; i < SPECIAL_COUNT; i++) {
        if (specials[i].id >= 0) {
            bytes_printf(out, "%s{\"id\":%lld,\"special\":true,\"content\":", i ? "," : "", (long long)specials[i].id);
            json_print_string(out, specials[i].text);
            bytes_append_char(out, '}');
        }
    }
    bytes_append(out, STR("]}"));
}

static const struct json *convert(struct str lines, const struct json *config, struct arena *arena,
                                  struct error *error) {
    static const char *const classes[] = {"BertTokenizer", "BertTokenizerFast", "DistilBertTokenizer",
                                          "DistilBertTokenizerFast", NULL};
    const struct json *class = json_get_set(config, "tokenizer_class");
    if (class && !str_is_among(json_string(class), classes)) {
        error_set(error, ERROR_FILE, "the tokenizer_class \"%.*s\" is not supported without a tokenizer.json",
                  STR_SHOWN(json_string(class)));
        return NULL;
    }
    struct special_token specials[SPECIAL_COUNT];
    struct bytes printed = {0};
    name_special_tokens(specials, config);
    print_model(&printed, specials, lines);
    print_stages(&printed, specials, config);
    const struct str text = bytes_move_to_arena(&printed, arena);
    bool ok = text.data || FAIL_MEMORY(error);
    for (size_t i = UNKNOWN; ok && i <= SEPARATOR; i++) {
        ok = specials[i].id >= 0 || FAIL(error, ERROR_FILE, "no line is \"%.*s\"", STR_SHOWN(specials[i].text));
    }
    return ok ? json_parse(text, (struct json_rules){.python_output = true}, arena, error) : NULL;
}

const struct json *word_list_read(const char *path, const struct json *config, struct arena *arena,
                                  struct error *error) {
    struct str lines;
    if (!file_read(&lines, path, FILE_MAX_SIZE, arena, error)) {
        return NULL;
    }
    const struct json *root = convert(lines, config, arena, error);
    if (!root) {
        error_prefix(error, "%s", path);
    }
    return root;
}
