#include "tokenizer/wordpiece.h"

#include "tokenizer/fields.h"

bool wordpiece_read(struct wordpiece *out, struct vocabulary *vocabulary, const struct json *config,
                    struct error *error) {
    struct str unknown;
    struct str prefix;
    int64_t longest_word;
    if (!field_string(&unknown, config, "unk_token", error) ||
        !field_string(&prefix, config, "continuing_subword_prefix", error)) {
        return false;
    }
    if (prefix.size > WORDPIECE_MAX_PREFIX) {
        return FAIL(error, ERROR_FILE, "continuing_subword_prefix is over the limit of %d bytes", WORDPIECE_MAX_PREFIX);
    }
    if (!json_integer(&longest_word, json_get(config, "max_input_chars_per_word")) || longest_word < 0 ||
        longest_word > WORDPIECE_MAX_WORD) {
        return FAIL(error, ERROR_FILE, "max_input_chars_per_word must be a whole number from 0 to %d",
                    WORDPIECE_MAX_WORD);
    }
    *out =
        (struct wordpiece){.vocabulary = vocabulary, .prefix_size = prefix.size, .longest_word = (size_t)longest_word};
    memcpy(out->prefix, prefix.data, prefix.size);
    return vocabulary_read(vocabulary, config, error);
}

struct found_token {
    int32_t id; // -1 for none
    uint32_t end;
};

static struct found_token longest_token(const struct wordpiece *model, struct str word, size_t start) {
    char spelling[WORDPIECE_MAX_PREFIX + 4 * WORDPIECE_MAX_WORD];
    const size_t prefix_size = start ? model->prefix_size : 0;
    size_t end = start;
    for (size_t i = 0; i < model->vocabulary->longest && end < word.size; i++) {
        end = utf8_end(word, end + 1);
    }
    memcpy(spelling, model->prefix, WORDPIECE_MAX_PREFIX);
    memcpy(spelling + prefix_size, word.data + start, end - start);
    for (; end > start; end = utf8_start(word, end - 1)) {
        const int32_t id = text_table_get(&model->vocabulary->ids, (struct str){spelling, prefix_size + end - start});
        if (id >= 0) {
            return (struct found_token){id, (uint32_t)end};
        }
    }
    return (struct found_token){.id = -1};
}

// Returns the number of tokens, or 0 if some part of the word has none.
static size_t split_word(struct found_token *out, const struct wordpiece *model, struct str word) {
    size_t count = 0;
    for (size_t at = 0; at < word.size; at = out[count++].end) {
        out[count] = longest_token(model, word, at);
        if (out[count].id < 0) {
            return 0;
        }
    }
    return count;
}

bool wordpiece_encode(struct token_list *list, const struct wordpiece *model, struct piece word) {
    struct found_token found[WORDPIECE_MAX_WORD];
    const bool fits = word.text.size <= model->longest_word || character_count(word.text) <= model->longest_word;
    const size_t count = fits ? split_word(found, model, word.text) : 0;
    for (size_t i = 0; i < count; i++) {
        if (!token_list_add(list, found[i].id, word, i ? found[i - 1].end : 0, found[i].end)) {
            return false;
        }
    }
    return count > 0 || token_list_add(list, model->vocabulary->unknown_id, word, 0, word.text.size);
}
