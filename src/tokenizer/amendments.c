#include "tokenizer/amendments.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "tokenizer/tables.h"
#include "tokenizer/word_scan.h"
#include "json/print.h"

static bool use_qwen_pipeline(struct amendable *parts, struct str pattern, struct arena *arena, struct error *error) {
    struct bytes text = {0};
    bytes_append(&text, STR("[{\"type\": \"NFC\"}, {\"type\": \"Sequence\", \"pretokenizers\": ["
                            "{\"type\": \"Split\", \"behavior\": \"Isolated\", \"pattern\": {\"Regex\": "));
    json_print_string(&text, pattern);
    bytes_append(&text, STR("}}, {\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"use_regex\": false}]}]"));
    const char *kept = bytes_move_to_arena(&text, arena).data;
    const struct json *both =
        kept || FAIL_MEMORY(error) ? json_parse(str_of(kept), (struct json_rules){0}, arena, error) : NULL;
    if (both) {
        parts->normalizer = &both->items[0];
        parts->pre_tokenizer = &both->items[1];
    }
    return both != NULL;
}

struct numbered_token {
    int64_t id;
    size_t order; // tokenizer_config.json's come first
    const struct json *token;
};

static int compare_numbered(const void *left, const void *right) {
    const struct numbered_token *a = left;
    const struct numbered_token *b = right;
    return a->id != b->id ? (a->id > b->id) - (a->id < b->id) : (a->order > b->order) - (a->order < b->order);
}

static bool read_decimal_id(int64_t *id, struct str text) {
    *id = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] > '9' || *id >= ID_LIMIT) {
            return false;
        }
        *id = *id * 10 + (text.data[i] - '0');
    }
    return text.size > 0;
}

static bool number_tokens(struct numbered_token *all, const struct json *by_id, const struct json *list,
                          struct error *error) {
    for (size_t i = 0; i < by_id->count; i++) {
        all[i] = (struct numbered_token){.order = i, .token = &by_id->members[i].value};
        if (!read_decimal_id(&all[i].id, by_id->members[i].name)) {
            return FAIL(error, ERROR_FILE, "tokenizer_config.json's added_tokens_decoder: \"%.*s\" is not an id",
                        STR_SHOWN(by_id->members[i].name));
        }
    }
    for (size_t i = 0; list && i < list->count; i++) {
        struct numbered_token *token = &all[by_id->count + i];
        *token = (struct numbered_token){.order = by_id->count + i, .token = &list->items[i]};
        if (!json_integer(&token->id, json_get(token->token, "id"))) {
            return FAIL(error, ERROR_FILE, "added_tokens[%zu]: id must be a whole number", i);
        }
    }
    return true;
}

// The union, in the order of the ids. Where both files list a token, the flags are tokenizer_config.json's.
static bool join_added_tokens(struct amendable *parts, const struct json *by_id, struct arena *arena,
                              struct error *error) {
    const struct json *list = parts->added_tokens;
    if (by_id->type != JSON_OBJECT || (list && list->type != JSON_ARRAY)) {
        return FAIL(error, ERROR_FILE,
                    "added_tokens must be an array, and tokenizer_config.json's added_tokens_decoder an object");
    }
    const size_t count = (size_t)by_id->count + (list ? list->count : 0);
    struct numbered_token *all = ARENA_NEW(arena, struct numbered_token, count);
    struct json *items = ARENA_NEW(arena, struct json, count);
    struct json *joined = ARENA_NEW(arena, struct json, 1);
    if (!all || !items || !joined) {
        return FAIL_MEMORY(error);
    }
    if (!number_tokens(all, by_id, list, error)) {
        return false;
    }
    qsort(all, count, sizeof *all, compare_numbered);
    *joined = (struct json){.type = JSON_ARRAY, .items = items};
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || all[i].id != all[i - 1].id) {
            items[joined->count++] = *all[i].token;
        } else if (!str_equal(json_string(json_get(all[i].token, "content")),
                              json_string(json_get(all[i - 1].token, "content")))) {
            return FAIL(error, ERROR_FILE,
                        "added token %lld is another one in tokenizer_config.json; take both files from one release",
                        (long long)all[i].id);
        }
    }
    parts->added_tokens = joined;
    return true;
}

static bool leave_out(struct amendable *parts, const struct json *names, struct arena *arena, struct error *error) {
    const struct json *list = parts->added_tokens;
    if (!json_is(list, JSON_ARRAY)) {
        return true;
    }
    struct json *items = ARENA_NEW(arena, struct json, list->count);
    struct json *kept = ARENA_NEW(arena, struct json, 1);
    if (!items || !kept) {
        return FAIL_MEMORY(error);
    }
    *kept = (struct json){.type = JSON_ARRAY, .items = items};
    for (size_t i = 0; i < list->count; i++) {
        if (!json_find(names, json_string(json_get(&list->items[i], "content")))) {
            items[kept->count++] = list->items[i];
        }
    }
    parts->added_tokens = kept;
    return true;
}

bool amend(struct amendable *parts, struct tokenizer_options options, struct arena *arena, struct error *error) {
    const struct str pattern = options.split == TOKENIZER_SPLIT_QWEN2 ? STR(QWEN2_PATTERN) : STR(QWEN35_PATTERN);
    return (options.split == TOKENIZER_SPLIT_AS_FILE || use_qwen_pipeline(parts, pattern, arena, error)) &&
           (!options.added_tokens_decoder || join_added_tokens(parts, options.added_tokens_decoder, arena, error)) &&
           (!options.left_out || leave_out(parts, options.left_out, arena, error));
}
