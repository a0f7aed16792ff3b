#include "tokenizer/added_tokens.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "tokenizer/fields.h"
#include "tokenizer/unicode.h"

enum { ADDED_MAX_SIZE = 256, ADDED_MAX_TOTAL_SIZE = ID_LIMIT - 1 };

struct added_node {
    int32_t id;
    bool is_token;
    bool single_word;
    bool strips_left;
    bool strips_right;
};

// A token that has been read, and is not yet in its set.
struct entry {
    struct added_node node;
    struct added_set *set;
    struct str sought;
};

struct reading {
    struct added_tokens *tokens;
    const struct vocabulary *vocabulary;
    const struct steps *normalizer;
    bool tags_are_control;
    struct step_memory memory;
    struct arena arena;
    struct entry *entry;
    struct error *error;
};

static bool keep_normalized(void *context, struct piece piece) {
    struct reading *reading = context;
    reading->entry->sought = (struct str){arena_copy(&reading->arena, piece.text), piece.text.size};
    return reading->entry->sought.data || FAIL_MEMORY(reading->error);
}

// Like `tokenizers`, this goes by the vocabulary and the order of the list, and not by the "id" that is written.
static bool assign_id(int32_t *id, struct reading *reading, struct str content) {
    struct added_tokens *tokens = reading->tokens;
    if (text_table_get(&tokens->ids, content) >= 0) {
        return FAIL(reading->error, ERROR_FILE, "\"%.*s\" is listed twice", STR_SHOWN(content));
    }
    *id = text_table_get(&reading->vocabulary->ids, content);
    if (*id < 0) {
        *id = (int32_t)max_size(tokens->id_limit, reading->vocabulary->count);
    }
    if (*id >= ID_LIMIT) {
        return FAIL(reading->error, ERROR_FILE, "its id is over the limit of %d", ID_LIMIT - 1);
    }
    tokens->id_limit = max_size(tokens->id_limit, (size_t)*id + 1);
    return text_table_put(&tokens->ids, content, *id, reading->error);
}

static bool read_entry(struct reading *reading, const struct json *config) {
    struct entry *entry = reading->entry;
    struct error *error = reading->error;
    struct str content;
    bool normalized = false;
    bool special = false;
    if (!field_string(&content, config, "content", error) || !field_flag(&normalized, config, "normalized", error) ||
        !field_flag(&special, config, "special", error) ||
        !field_flag(&entry->node.single_word, config, "single_word", error) ||
        !field_flag(&entry->node.strips_left, config, "lstrip", error) ||
        !field_flag(&entry->node.strips_right, config, "rstrip", error)) {
        return false;
    }
    if (content.size == 0) {
        return true;
    }
    entry->sought = normalized ? STR("") : content;
    if (!assign_id(&entry->node.id, reading, content) ||
        (normalized && !steps_run(reading->normalizer, (struct piece){.text = content}, keep_normalized, reading,
                                  &reading->memory, error))) {
        return false;
    }
    if (entry->sought.size == 0 || entry->sought.size > ADDED_MAX_SIZE) {
        return FAIL(error, ERROR_FILE, "\"%.*s\" must have 1 to %d bytes%s", STR_SHOWN(content), ADDED_MAX_SIZE,
                    normalized ? " once normalized" : "");
    }
    if (special || (reading->tags_are_control && content.data[0] == '<' && content.data[content.size - 1] == '>')) {
        id_set_add(reading->tokens->control, entry->node.id);
    }
    entry->node.is_token = true;
    entry->set = normalized ? &reading->tokens->normalized : &reading->tokens->raw;
    return true;
}

static bool insert(struct added_set *set, const struct entry *entry, struct error *error) {
    const uint8_t *bytes = (const uint8_t *)entry->sought.data;
    uint32_t node = 0;
    for (size_t i = 0; i < entry->sought.size; i++) {
        uint32_t child = pair_table_get(&set->children, (int32_t)node, bytes[i]);
        if (child == PAIR_ABSENT) {
            child = (uint32_t)set->node_count++;
            if (!pair_table_put(&set->children, (int32_t)node, bytes[i], child, error)) {
                return false;
            }
        }
        node = child;
    }
    if (set->nodes[node].is_token) {
        return FAIL(error, ERROR_FILE, "added_tokens: two of them normalize to \"%.*s\"", STR_SHOWN(entry->sought));
    }
    set->nodes[node] = entry->node;
    for (size_t second = 0; second < 256; second++) {
        set->openings[bytes[0]][second] |= entry->sought.size == 1 || second == bytes[1];
    }
    return true;
}

static bool build_set(struct added_set *set, const struct entry *entries, size_t count, struct error *error) {
    size_t total_size = 0;
    for (size_t i = 0; i < count; i++) {
        total_size += entries[i].set == set ? entries[i].sought.size : 0;
    }
    if (total_size > ADDED_MAX_TOTAL_SIZE) {
        return FAIL(error, ERROR_FILE, "added_tokens: %zu bytes in all, over the limit of %d", total_size,
                    ADDED_MAX_TOTAL_SIZE);
    }
    set->nodes = calloc(total_size + 1, sizeof *set->nodes);
    set->node_count = 1;
    bool ok = set->nodes ? pair_table_init(&set->children, total_size, error) : FAIL_MEMORY(error);
    for (size_t i = 0; ok && i < count; i++) {
        ok = entries[i].set != set || insert(set, &entries[i], error);
    }
    return ok;
}

bool added_tokens_read(struct added_tokens *out, const struct json *list, const struct vocabulary *vocabulary,
                       const struct steps *normalizer, bool tags_are_control, struct error *error) {
    if (list && list->type != JSON_ARRAY) {
        return FAIL(error, ERROR_FILE, "added_tokens must be an array, but is %s", json_type_name(list));
    }
    const size_t count = list ? list->count : 0;
    struct reading reading = {.tokens = out,
                              .vocabulary = vocabulary,
                              .normalizer = normalizer,
                              .tags_are_control = tags_are_control,
                              .error = error};
    struct entry *entries = ARENA_NEW(&reading.arena, struct entry, count);
    bool ok = entries ? text_table_init(&out->ids, count, error) : FAIL_MEMORY(error);
    for (size_t i = 0; ok && i < count; i++) {
        reading.entry = &entries[i];
        ok = read_entry(&reading, &list->items[i]);
        if (!ok) {
            error_prefix(error, "added_tokens[%zu]", i);
        }
    }
    ok = ok && build_set(&out->raw, entries, count, error) && build_set(&out->normalized, entries, count, error);
    step_memory_free(&reading.memory, normalizer);
    arena_free(&reading.arena);
    return ok;
}

static void free_set(struct added_set *set) {
    pair_table_free(&set->children);
    free(set->nodes);
}

void added_tokens_free(struct added_tokens *tokens) {
    free_set(&tokens->raw);
    free_set(&tokens->normalized);
    text_table_free(&tokens->ids);
}

// Returns the longest token that starts at `at`, or NULL.
static const struct added_node *longest_at(size_t *end, const struct added_set *set, struct str text, size_t at) {
    const struct added_node *longest = NULL;
    for (uint32_t node = 0; at < text.size;) {
        node = pair_table_get(&set->children, (int32_t)node, (uint8_t)text.data[at++]);
        if (node == PAIR_ABSENT) {
            break;
        }
        if (set->nodes[node].is_token) {
            longest = &set->nodes[node];
            *end = at;
        }
    }
    return longest;
}

// Replaces `match` with the first one after it.
static const struct added_node *find_next(struct match *match, const struct added_set *set, struct str text) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    for (size_t at = match->end; at < text.size; at++) {
        while (at + 1 < text.size && !set->openings[bytes[at]][bytes[at + 1]]) {
            at++;
        }
        const struct added_node *token = longest_at(&match->end, set, text, at);
        if (token) {
            match->start = at;
            return token;
        }
    }
    return NULL;
}

// Returns the character that holds byte `at`.
static uint32_t character_around(struct str text, size_t at) {
    uint32_t code_point;
    character_read(&code_point, text, utf8_start(text, at));
    return code_point;
}

static bool touches_word(struct str text, struct match match) {
    return (match.start > 0 && unicode_is_word(character_around(text, match.start - 1))) ||
           (match.end < text.size && unicode_is_word(character_around(text, match.end)));
}

enum trust { TRUST_NONE, TRUST_PART, TRUST_WHOLE };

// Returns how much of a range of the original text lies in one trusted range.
static enum trust trust_in(struct token_range bytes, const struct encode_options *options) {
    size_t low = 0;
    for (size_t high = options->trusted_count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (options->trusted[middle].end <= bytes.start) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    if (low == options->trusted_count || options->trusted[low].start >= bytes.end) {
        return TRUST_NONE;
    }
    const struct token_range range = options->trusted[low];
    return range.start <= bytes.start && bytes.end <= range.end ? TRUST_WHOLE : TRUST_PART;
}

// As in `tokenizers`, the search goes on from a token's own end, and so may find another in the space that it took.
bool added_set_cut(struct token_list *list, const struct added_tokens *tokens, const struct added_set *set,
                   struct piece piece, piece_sink *sink, void *context) {
    const struct str text = piece.text;
    struct match match = {0, 0};
    size_t done = 0;
    size_t spaces_end = 0; // remembered, so that no run is walked twice
    for (const struct added_node *token; set->node_count > 1 && (token = find_next(&match, set, text));) {
        if (token->single_word && touches_word(text, match)) {
            continue;
        }
        const enum trust trust = id_set_has(tokens->control, token->id)
                                     ? trust_in(piece_origin(piece, match.start, match.end), &list->options)
                                     : TRUST_WHOLE;
        if (trust == TRUST_PART) { // it must not swallow a trusted token that starts inside it
            match.end = match.start + 1;
            continue;
        }
        if (trust == TRUST_NONE) {
            const size_t first = max_size(match.start, done);
            if ((done < first && !sink(context, piece_slice(piece, done, first))) ||
                (first < match.end && !sink(context, piece_slice(piece, first, match.end)))) {
                return false;
            }
            done = max_size(done, match.end);
            continue;
        }
        size_t start = token->strips_left ? max_size(match.start, done) : match.start;
        while (token->strips_left && start > done && unicode_is_space(character_around(text, start - 1))) {
            start--;
        }
        spaces_end = max_size(spaces_end, match.end);
        while (token->strips_right && spaces_end < text.size && unicode_is_space(character_around(text, spaces_end))) {
            spaces_end++;
        }
        const size_t end = token->strips_right ? spaces_end : match.end;
        if ((done < start && !sink(context, piece_slice(piece, done, start))) ||
            (start < end && !token_list_add(list, token->id, piece, start, end))) {
            return false;
        }
        done = end;
    }
    return done == text.size || sink(context, piece_slice(piece, done, text.size));
}
