// Opens a tokenizer and runs its stages, in this order: raw added tokens, normalizer, normalized added tokens,
// pre-tokenizer, model. Each stage passes its pieces of text to the next through a callback.
#include "tokenizer/tokenizer.h"

#include <stdlib.h>

#include "base/interrupt.h"
#include "base/numbers.h"
#include "tokenizer/added_tokens.h"
#include "tokenizer/bpe.h"
#include "tokenizer/fields.h"
#include "tokenizer/frame.h"
#include "tokenizer/unigram.h"
#include "tokenizer/word_list.h"
#include "tokenizer/wordpiece.h"
#include "json/print.h"

enum model_kind { MODEL_BPE, MODEL_WORDPIECE, MODEL_UNIGRAM };

struct tokenizer {
    struct steps normalizer;
    struct steps pre_tokenizer;
    struct vocabulary vocabulary;
    enum model_kind kind; // which of the next three is in use
    struct bpe bpe;
    struct wordpiece wordpiece;
    struct unigram unigram;
    struct added_tokens added;
    struct token_frame frames[2]; // of one text, and of a pair
    struct error frame_errors[2]; // ERROR_NONE where the frame could be read
};

// The members of tokenizer.json that options can change. Each may be NULL.
struct pipeline {
    const struct json *normalizer;
    const struct json *pre_tokenizer;
    const struct json *added_tokens;
};

static bool is_byte_level(const struct json *pre_tokenizer) {
    const struct json *parts = json_get(pre_tokenizer, "pretokenizers");
    const bool is_sequence = json_is(parts, JSON_ARRAY) && parts->count > 0;
    return str_is(json_string(json_get(is_sequence ? &parts->items[parts->count - 1] : pre_tokenizer, "type")),
                  "ByteLevel");
}

// Prints a class's normalizer and pre-tokenizer as tokenizer.json would hold them, in a list of two.
static void print_class_pipeline(struct bytes *text, struct tokenizer_options options) {
    const struct json *prefix_space = json_get(options.class_settings, "add_prefix_space");
    if (options.split == TOKENIZER_SPLIT_GPT2) {
        bytes_printf(text, "[null, {\"type\": \"ByteLevel\", \"add_prefix_space\": %s}]",
                     json_is(prefix_space, JSON_TRUE) ? "true" : "false");
    } else if (options.split == TOKENIZER_SPLIT_GEMMA) {
        bytes_append(
            text, STR("[{\"type\": \"Replace\", \"pattern\": {\"String\": \" \"}, \"content\": \"\\u2581\"}, null]"));
    } else if (options.split == TOKENIZER_SPLIT_LLAMA) {
        const bool is_legacy = json_is(json_get(options.class_settings, "legacy"), JSON_TRUE);
        bytes_printf(text,
                     "[null, {\"type\": \"Metaspace\", \"replacement\": \"\\u2581\", \"split\": false, "
                     "\"prepend_scheme\": \"%s\"}]",
                     json_is(prefix_space, JSON_FALSE) ? "never"
                     : is_legacy                       ? "always"
                                                       : "first");
    } else {
        bytes_append(text, STR("[{\"type\": \"NFC\"}, {\"type\": \"Sequence\", \"pretokenizers\": ["
                               "{\"type\": \"Split\", \"behavior\": \"Isolated\", \"pattern\": {\"Regex\": "));
        json_print_string(text, options.split == TOKENIZER_SPLIT_QWEN2 ? STR(QWEN2_PATTERN) : STR(QWEN35_PATTERN));
        bytes_append(text, STR("}}, {\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"use_regex\": false}]}]"));
    }
}

static bool use_class_pipeline(struct pipeline *parts, struct tokenizer_options options, struct arena *arena,
                               struct error *error) {
    if (options.split == TOKENIZER_SPLIT_AS_FILE ||
        (options.split == TOKENIZER_SPLIT_LLAMA && is_byte_level(parts->pre_tokenizer))) {
        return true;
    }
    struct bytes text = {0};
    print_class_pipeline(&text, options);
    const char *kept = bytes_move_to_arena(&text, arena).data;
    const struct json *both =
        kept || FAIL_MEMORY(error) ? json_parse(str_of(kept), (struct json_rules){0}, arena, error) : NULL;
    if (both) {
        parts->normalizer = both->items[0].type == JSON_NULL ? NULL : &both->items[0];
        parts->pre_tokenizer = both->items[1].type == JSON_NULL ? NULL : &both->items[1];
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

// Joins both files' added tokens in the order of their ids. tokenizer_config.json's flags win where both list one.
static bool join_added_tokens(struct pipeline *parts, const struct json *by_id, struct arena *arena,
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

static bool leave_out(struct pipeline *parts, const struct json *names, struct arena *arena, struct error *error) {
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

// Applies to tokenizer.json's tree what Transformers' tokenizer classes change in it.
static bool apply_options(struct pipeline *parts, struct tokenizer_options options, struct arena *arena,
                          struct error *error) {
    return use_class_pipeline(parts, options, arena, error) &&
           (!options.added_tokens_decoder || join_added_tokens(parts, options.added_tokens_decoder, arena, error)) &&
           (!options.left_out || leave_out(parts, options.left_out, arena, error));
}

static bool within(const char *name, bool ok, struct error *error) {
    if (!ok) {
        error_prefix(error, "%s", name);
    }
    return ok;
}

// Old files give no type, and `tokenizers` then goes by the members that the model has.
static struct str model_type(const struct json *model) {
    const struct json *type = json_get(model, "type");
    return type                                            ? json_string(type)
           : json_get(model, "merges")                     ? STR("BPE")
           : json_is(json_get(model, "vocab"), JSON_ARRAY) ? STR("Unigram")
                                                           : STR("WordPiece");
}

static bool read_model(struct tokenizer *out, const struct json *model, struct error *error) {
    const struct str type = model_type(model);
    if (str_is(type, "BPE")) {
        out->kind = MODEL_BPE;
        return bpe_read(&out->bpe, &out->vocabulary, model, out->pre_tokenizer.byte_level, error);
    }
    if (!str_is(type, "WordPiece") && !str_is(type, "Unigram")) {
        return FAIL(error, ERROR_FILE, "type \"%.*s\" is not supported, only BPE, WordPiece and Unigram",
                    STR_SHOWN(type));
    }
    if (out->pre_tokenizer.byte_level) {
        return FAIL(error, ERROR_FILE, "ByteLevel is supported only with BPE");
    }
    out->kind = str_is(type, "Unigram") ? MODEL_UNIGRAM : MODEL_WORDPIECE;
    return out->kind == MODEL_UNIGRAM ? unigram_read(&out->unigram, &out->vocabulary, model, error)
                                      : wordpiece_read(&out->wordpiece, &out->vocabulary, model, error);
}

static bool read_stages(struct tokenizer *out, const struct json *root, struct tokenizer_options options,
                        struct arena *arena, struct error *error) {
    const struct json *model = field_of_type(root, "model", JSON_OBJECT, error);
    struct pipeline parts = {json_get_set(root, "normalizer"), json_get_set(root, "pre_tokenizer"),
                             json_get_set(root, "added_tokens")};
    return model && apply_options(&parts, options, arena, error) &&
           within("normalizer", steps_read_normalizer(&out->normalizer, parts.normalizer, error), error) &&
           within("pre_tokenizer", steps_read_pre_tokenizer(&out->pre_tokenizer, parts.pre_tokenizer, error), error) &&
           within("model", read_model(out, model, error), error) &&
           added_tokens_read(&out->added, parts.added_tokens, &out->vocabulary, &out->normalizer,
                             options.tags_are_control, error);
}

// `root` is NULL after a failure to read the file. This frees the arena.
static struct tokenizer *open_tree(const struct json *root, const char *path, struct tokenizer_options options,
                                   struct arena *arena, struct error *error) {
    struct tokenizer *tokenizer = root ? calloc(1, sizeof *tokenizer) : NULL;
    if (!root || !(tokenizer || FAIL_MEMORY(error)) ||
        !within(path, read_stages(tokenizer, root, options, arena, error), error)) {
        error->kind = error->kind == ERROR_MEMORY ? ERROR_MEMORY : ERROR_FILE;
        tokenizer_close(tokenizer);
        tokenizer = NULL;
    }
    for (size_t is_pair = 0; tokenizer && is_pair < 2; is_pair++) {
        struct error *kept = &tokenizer->frame_errors[is_pair];
        if (!frame_read(&tokenizer->frames[is_pair], json_get_set(root, "post_processor"), is_pair,
                        tokenizer_id_limit(tokenizer), kept)) {
            error_prefix(kept, "%s: post_processor", path);
        }
    }
    arena_free(arena);
    return tokenizer;
}

struct tokenizer *tokenizer_open(const char *path, struct error *error) {
    return tokenizer_open_with(path, (struct tokenizer_options){0}, error);
}

struct tokenizer *tokenizer_open_with(const char *path, struct tokenizer_options options, struct error *error) {
    struct arena arena = {0};
    return open_tree(json_parse_file(path, &arena, error), path, options, &arena, error);
}

struct tokenizer *tokenizer_open_word_list(const char *path, const struct json *config, struct error *error) {
    struct arena arena = {0};
    const struct tokenizer_options options = {.added_tokens_decoder = json_get_set(config, "added_tokens_decoder")};
    return open_tree(word_list_read(path, config, &arena, error), path, options, &arena, error);
}

void tokenizer_close(struct tokenizer *tokenizer) {
    if (tokenizer) {
        steps_free(&tokenizer->normalizer);
        steps_free(&tokenizer->pre_tokenizer);
        vocabulary_free(&tokenizer->vocabulary);
        bpe_free(&tokenizer->bpe);
        unigram_free(&tokenizer->unigram);
        added_tokens_free(&tokenizer->added);
        free(tokenizer);
    }
}

void tokenizer_mark_control(struct tokenizer *tokenizer, int32_t id) {
    if (id >= 0 && (size_t)id < tokenizer_id_limit(tokenizer)) {
        id_set_add(tokenizer->added.control, id);
    }
}

static bool skip_piece(void *context, struct piece piece) {
    (void)context, (void)piece;
    return true;
}

bool tokenizer_mark_spelled(struct tokenizer *tokenizer, struct str text, struct error *error) {
    struct arena arena = {0};
    struct token_list list = {.options = encode_all_trusted(), .arena = &arena, .error = error};
    list.options.ranges = true;
    const struct added_tokens *added = &tokenizer->added;
    const struct piece piece = {.text = text};
    const bool ok = token_list_reserve(&list, 1) && added_set_cut(&list, added, &added->raw, piece, skip_piece, NULL) &&
                    added_set_cut(&list, added, &added->normalized, piece, skip_piece, NULL);
    for (size_t i = 0; ok && i < list.tokens.count; i++) {
        const struct token_range range = list.tokens.ranges[i];
        if (str_trim((struct str){text.data + range.start, range.end - range.start}).size > 0) {
            tokenizer_mark_control(tokenizer, list.tokens.ids[i]);
        }
    }
    arena_free(&arena);
    return ok;
}

enum { WORDS_PER_INTERRUPT_CHECK = 256 };

struct encoding {
    const struct tokenizer *tokenizer;
    bool is_all_trusted;
    struct token_list list;
    struct step_memory normalizer;
    struct step_memory pre_tokenizer;
    struct bpe_memory bpe;
    struct bytes unigram;
    size_t word_count;
};

// The unknown token is flagged special, and yet it is the only way to say a character that the vocabulary lacks.
static bool has_control_token(const struct tokenizer *tokenizer, const struct tokens *tokens, size_t first) {
    for (size_t i = first; i < tokens->count; i++) {
        if (id_set_has(tokenizer->added.control, tokens->ids[i]) &&
            tokens->ids[i] != tokenizer->vocabulary.unknown_id) {
            return true;
        }
    }
    return false;
}

static bool run_model(struct encoding *encoding, struct piece word) {
    const struct tokenizer *tokenizer = encoding->tokenizer;
    if (tokenizer->kind == MODEL_BPE) {
        return bpe_encode(&encoding->list, &tokenizer->bpe, word, &encoding->bpe);
    }
    if (tokenizer->kind == MODEL_WORDPIECE) {
        return wordpiece_encode(&encoding->list, &tokenizer->wordpiece, word);
    }
    const uint8_t *barred = encoding->is_all_trusted ? NULL : tokenizer->added.control;
    return unigram_encode(&encoding->list, &tokenizer->unigram, word, barred, &encoding->unigram);
}

// A control token may be in the vocabulary too, where the model can reach it. An untrusted word that comes to one is
// encoded again, one character at a time.
static bool encode_word(void *context, struct piece word) {
    struct encoding *encoding = context;
    struct token_list *list = &encoding->list;
    const size_t first = list->tokens.count;
    if (encoding->word_count++ % WORDS_PER_INTERRUPT_CHECK == 0 && !interrupt_check(list->error)) {
        return false;
    }
    bool ok = run_model(encoding, word);
    if (encoding->is_all_trusted || !(ok || list->tokens.stopped_early) ||
        !has_control_token(encoding->tokenizer, &list->tokens, first)) {
        return ok;
    }
    list->tokens.count = first;
    list->tokens.stopped_early = false;
    ok = true;
    for (size_t at = 0, next; ok && at < word.text.size; at = next) {
        uint32_t code_point;
        next = character_read(&code_point, word.text, at);
        ok = run_model(encoding, piece_slice(word, at, next));
    }
    return ok;
}

static bool pre_tokenize(void *context, struct piece piece) {
    struct encoding *encoding = context;
    return steps_run(&encoding->tokenizer->pre_tokenizer, piece, encode_word, encoding, &encoding->pre_tokenizer,
                     encoding->list.error);
}

static bool cut_normalized(void *context, struct piece piece) {
    struct encoding *encoding = context;
    const struct added_tokens *added = &encoding->tokenizer->added;
    return added_set_cut(&encoding->list, added, &added->normalized, piece, pre_tokenize, encoding);
}

static bool normalize(void *context, struct piece piece) {
    struct encoding *encoding = context;
    return steps_run(&encoding->tokenizer->normalizer, piece, cut_normalized, encoding, &encoding->normalizer,
                     encoding->list.error);
}

// Checks the size and the UTF-8, which no later stage does again.
static bool check_text(struct str text, struct error *error) {
    if (text.size > PIECE_MAX_SIZE) {
        return FAIL(error, ERROR_TOO_MANY_TOKENS, "the text is over the tokenizer's limit of %d MiB",
                    PIECE_MAX_SIZE >> 20);
    }
    for (size_t at = skip_ascii(text, 0); at < text.size;) {
        uint32_t code_point;
        const size_t next = character_read(&code_point, text, at);
        if (next == at) {
            return FAIL(error, ERROR_INVALID, "the text is not valid UTF-8 at byte %zu", at);
        }
        at = skip_ascii(text, next);
    }
    return true;
}

bool tokenizer_encode(struct tokens *out, const struct tokenizer *tokenizer, struct str text,
                      struct encode_options options, struct arena *arena, struct error *error) {
    const bool is_all_trusted =
        options.trusted_count == 1 && options.trusted->start == 0 && options.trusted->end >= text.size;
    if (is_all_trusted) { // the range must also cover normalized text, which may be longer
        options.trusted = encode_all_trusted().trusted;
    }
    // A token found in normalized text is trusted or not by its origin.
    const bool tracks_origins =
        options.ranges || tokenizer->pre_tokenizer.needs_origins ||
        (options.trusted_count > 0 && !is_all_trusted && tokenizer->added.normalized.node_count > 1);
    struct encoding encoding = {.tokenizer = tokenizer,
                                .is_all_trusted = is_all_trusted,
                                .list = {.options = options, .arena = arena, .error = error},
                                .normalizer.tracks_origins = tracks_origins,
                                .pre_tokenizer = {.tracks_origins = tracks_origins, .continues = options.continues}};
    const size_t likely_count = min_size(text.size / 3, options.enough ? options.enough : SIZE_MAX) + 8;
    const bool ok = check_text(text, error) && token_list_reserve(&encoding.list, likely_count) &&
                    added_set_cut(&encoding.list, &tokenizer->added, &tokenizer->added.raw,
                                  (struct piece){.text = text}, normalize, &encoding);
    step_memory_free(&encoding.normalizer, &tokenizer->normalizer);
    step_memory_free(&encoding.pre_tokenizer, &tokenizer->pre_tokenizer);
    bpe_memory_free(&encoding.bpe);
    bytes_free(&encoding.unigram);
    *out = encoding.list.tokens;
    return ok || out->stopped_early;
}

const struct token_frame *tokenizer_frame(const struct tokenizer *tokenizer, bool is_pair, struct error *error) {
    if (tokenizer->frame_errors[is_pair].kind != ERROR_NONE) {
        *error = tokenizer->frame_errors[is_pair];
        return NULL;
    }
    return &tokenizer->frames[is_pair];
}

int32_t tokenizer_id_of(const struct tokenizer *tokenizer, struct str token) {
    const int32_t id = text_table_get(&tokenizer->added.ids, token);
    return id >= 0 ? id : text_table_get(&tokenizer->vocabulary.ids, token);
}

size_t tokenizer_id_limit(const struct tokenizer *tokenizer) {
    return max_size(tokenizer->vocabulary.id_limit, tokenizer->added.id_limit);
}
