#include "tokenizer/vocabulary.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "tokenizer/fields.h"
#include "tokenizer/piece.h"

bool vocabulary_init(struct vocabulary *out, size_t count, struct error *error) {
    *out = (struct vocabulary){.count = count, .unknown_id = -1};
    memset(out->fallback_ids, -1, sizeof out->fallback_ids);
    return count <= ID_LIMIT ? text_table_init(&out->ids, count, error)
                             : FAIL(error, ERROR_FILE, "vocab: %zu tokens are over the limit of %d", count, ID_LIMIT);
}

bool vocabulary_add(struct vocabulary *vocabulary, struct str token, int32_t id, struct error *error) {
    vocabulary->id_limit = max_size(vocabulary->id_limit, (size_t)id + 1);
    vocabulary->longest = max_size(vocabulary->longest, character_count(token));
    return text_table_put(&vocabulary->ids, token, id, error);
}

void vocabulary_free(struct vocabulary *vocabulary) {
    text_table_free(&vocabulary->ids);
}

static bool read_ids(struct vocabulary *out, const struct json *ids, struct error *error) {
    uint8_t *taken = calloc(ID_LIMIT / 8, 1);
    bool ok = taken ? vocabulary_init(out, ids->count, error) : FAIL_MEMORY(error);
    for (size_t i = 0; ok && i < ids->count; i++) {
        const struct json_member *entry = &ids->members[i];
        int64_t id;
        if (!json_integer(&id, &entry->value) || id < 0 || id >= ID_LIMIT) {
            ok = FAIL(error, ERROR_FILE, "vocab: the id of \"%.*s\" must be a whole number from 0 to %d",
                      STR_SHOWN(entry->name), ID_LIMIT - 1);
        } else if (id_set_has(taken, (int32_t)id)) {
            ok = FAIL(error, ERROR_FILE, "vocab: \"%.*s\" has id %d, like an earlier token", STR_SHOWN(entry->name),
                      (int)id);
        } else {
            id_set_add(taken, (int32_t)id);
            ok = vocabulary_add(out, entry->name, (int32_t)id, error);
        }
    }
    free(taken);
    return ok;
}

bool vocabulary_read(struct vocabulary *out, const struct json *model, struct error *error) {
    const struct json *ids = field_of_type(model, "vocab", JSON_OBJECT, error);
    if (!ids || !read_ids(out, ids, error)) {
        return false;
    }
    const struct json *unknown = json_get_set(model, "unk_token");
    if (unknown && !vocabulary_find(&out->unknown_id, out, json_string(unknown), error)) {
        error_prefix(error, "unk_token");
        return false;
    }
    return true;
}

bool vocabulary_read_fallback(struct vocabulary *vocabulary, const struct json *model, struct error *error) {
    bool byte_fallback = false;
    if (!field_flag(&byte_fallback, model, "byte_fallback", error)) {
        return false;
    }
    for (unsigned byte = 0; byte_fallback && byte < 256; byte++) {
        char text[8];
        snprintf(text, sizeof text, "<0x%02X>", byte);
        vocabulary->fallback_ids[byte] = text_table_get(&vocabulary->ids, str_of(text));
    }
    return true;
}

bool vocabulary_find(int32_t *id, const struct vocabulary *vocabulary, struct str token, struct error *error) {
    *id = text_table_get(&vocabulary->ids, token);
    return *id >= 0 || FAIL(error, ERROR_FILE, "\"%.*s\" is not in vocab", STR_SHOWN(token));
}
