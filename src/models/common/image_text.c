#include "models/common/image_text.h"

#include <stdlib.h>

#include "json/build.h"

struct swap {
    struct str key;
    struct str text;
};

// The spots of the state or of one question. Either all are keys inside strings, or all are JSON items.
struct replacer {
    struct swap *swaps; // the keys, sorted by address; NULL for items
    const struct image_spot *spots;
    const struct str *texts;
    size_t count;
    struct arena *arena;
};

static int compare_swaps(const void *left, const void *right) {
    const uintptr_t a = (uintptr_t)((const struct swap *)left)->key.data;
    const uintptr_t b = (uintptr_t)((const struct swap *)right)->key.data;
    return (a > b) - (a < b);
}

static bool sort_keys(struct replacer *replacer) {
    if (replacer->spots[0].key.size == 0 || replacer->spots[0].item) {
        return true;
    }
    replacer->swaps = ARENA_NEW(replacer->arena, struct swap, replacer->count);
    if (!replacer->swaps) {
        return false;
    }
    for (size_t i = 0; i < replacer->count; i++) {
        replacer->swaps[i] = (struct swap){replacer->spots[i].key, replacer->texts[i]};
    }
    qsort(replacer->swaps, replacer->count, sizeof *replacer->swaps, compare_swaps);
    return true;
}

static size_t count_keys_before(uintptr_t address, const struct replacer *replacer) {
    size_t low = 0;
    for (size_t high = replacer->swaps ? replacer->count : 0; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if ((uintptr_t)replacer->swaps[middle].key.data < address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static char *append(char *out, struct str text) {
    return text.size ? mempcpy(out, text.data, text.size) : out;
}

static bool replace_keys(struct str *text, const struct replacer *replacer) {
    const size_t first = count_keys_before((uintptr_t)text->data, replacer);
    const size_t end = count_keys_before((uintptr_t)text->data + text->size, replacer);
    if (!replacer->swaps || first == end) {
        return true;
    }
    size_t size = text->size;
    for (size_t i = first; i < end; i++) {
        size = size - replacer->swaps[i].key.size + replacer->swaps[i].text.size;
    }
    char *copy = ARENA_NEW(replacer->arena, char, size);
    if (!copy) {
        return false;
    }
    char *out = copy;
    const char *rest = text->data;
    for (const struct swap *swap = replacer->swaps + first; swap < replacer->swaps + end; swap++) {
        out = append(append(out, (struct str){rest, (size_t)(swap->key.data - rest)}), swap->text);
        rest = swap->key.data + swap->key.size;
    }
    append(out, (struct str){rest, (size_t)(text->data + text->size - rest)});
    *text = (struct str){copy, size};
    return true;
}

// Returns the text that replaces a value which carries an image, or NULL for any other value.
static const struct str *text_for_item(const struct json *value, const struct replacer *replacer) {
    static const struct str nothing;
    for (size_t i = 0; !replacer->swaps && i < replacer->count; i++) {
        if (replacer->spots[i].item == value) {
            return replacer->spots[i].place == IMAGE_BEFORE_STATE ? &nothing : &replacer->texts[i];
        }
    }
    return NULL;
}

static bool replace(struct json *out, const struct json *value, const struct replacer *replacer);

static bool replace_items(struct json *out, const struct json *array, const struct replacer *replacer) {
    struct json *items = ARENA_NEW(replacer->arena, struct json, array->count);
    *out = (struct json){.type = JSON_ARRAY, .items = items};
    for (size_t i = 0; items && i < array->count; i++) {
        const struct str *text = text_for_item(&array->items[i], replacer);
        if (text && text->size > 0) {
            items[out->count++] = json_of_string(*text);
        } else if (!text && !replace(&items[out->count++], &array->items[i], replacer)) {
            return false;
        }
    }
    return items != NULL;
}

// Returns whether the value lists only images that come before the state.
static bool is_leading_list(const struct json *value, const struct replacer *replacer) {
    size_t count = 0;
    for (size_t i = 0; value->type == JSON_ARRAY && i < replacer->count && count < value->count; i++) {
        count += replacer->spots[i].place == IMAGE_BEFORE_STATE && replacer->spots[i].item == &value->items[count];
    }
    return count > 0 && count == value->count;
}

static bool replace_members(struct json *out, const struct json *object, const struct replacer *replacer) {
    struct json_member *members = ARENA_NEW(replacer->arena, struct json_member, object->count);
    *out = (struct json){.type = JSON_OBJECT, .members = members};
    for (size_t i = 0; members && i < object->count; i++) {
        const struct json *value = &object->members[i].value;
        const struct str *text = text_for_item(value, replacer);
        if (text ? text->size == 0 : !replacer->swaps && is_leading_list(value, replacer)) {
            continue;
        }
        struct json_member *member = &members[out->count++];
        member->name = object->members[i].name;
        if (text) {
            member->value = json_of_string(*text);
        } else if (!replace(&member->value, value, replacer)) {
            return false;
        }
    }
    return members != NULL;
}

static bool replace(struct json *out, const struct json *value, const struct replacer *replacer) {
    if (value->type == JSON_ARRAY) {
        return replace_items(out, value, replacer);
    }
    if (value->type == JSON_OBJECT) {
        return replace_members(out, value, replacer);
    }
    struct str text = json_string(value);
    const bool ok = replace_keys(&text, replacer);
    *out = value->type == JSON_STRING ? json_of_string(text) : *value;
    return ok;
}

static bool replace_in_place(const struct json **value, const struct replacer *replacer) {
    if (!*value) {
        return true;
    }
    const struct json *original = *value;
    struct json *copy = ARENA_NEW(replacer->arena, struct json, 1);
    *value = copy;
    return copy && replace(copy, original, replacer);
}

static bool carries_image_directly(const struct json *state, const struct replacer *replacer) {
    for (size_t i = 0; json_is(state, JSON_ARRAY) && i < state->count; i++) {
        if (text_for_item(&state->items[i], replacer)) {
            return true;
        }
    }
    for (size_t i = 0; json_is(state, JSON_OBJECT) && i < replacer->count; i++) {
        if (replacer->spots[i].place == IMAGE_BEFORE_STATE && replacer->spots[i].item) {
            return true;
        }
    }
    return false;
}

static bool replace_in_state(const struct json **state, const struct replacer *replacer) {
    static const struct json empty = {.type = JSON_STRING, .text = ""};
    if (*state && text_for_item(*state, replacer)) {
        *state = &empty;
        return true;
    }
    const bool is_carrier = *state && carries_image_directly(*state, replacer);
    if (!replace_in_place(state, replacer)) {
        return false;
    }
    for (size_t i = 0; is_carrier && (*state)->type == JSON_ARRAY && i < (*state)->count; i++) {
        struct json *item = (struct json *)&(*state)->items[i]; // the copy's own
        const struct json *text = json_get(item, "text");
        if (str_is(json_string(json_get(item, "type")), "text") && json_is(text, JSON_STRING)) {
            *item = *text;
        }
    }
    if (is_carrier && (*state)->count == 0) {
        *state = &empty;
    }
    return true;
}

static bool replace_in_question(struct question *question, const struct replacer *replacer) {
    struct question_option *options = ARENA_NEW(replacer->arena, struct question_option, question->option_count);
    for (size_t i = 0; options && i < question->option_count; i++) {
        options[i] = question->options[i];
        if (!replace_keys(&options[i].name, replacer) || !replace_in_place(&options[i].description, replacer)) {
            return false;
        }
    }
    question->options = options;
    return options && replace_in_place(&question->instructions, replacer);
}

const struct request *image_text_replace(const struct request *request, const struct str *texts, struct arena *arena) {
    if (request->spot_count == 0) {
        return request;
    }
    struct request *copy = ARENA_NEW(arena, struct request, 1);
    struct question *questions = ARENA_NEW(arena, struct question, request->question_count);
    if (!copy || !questions) {
        return NULL;
    }
    *copy = *request;
    copy->questions = memcpy(questions, request->questions, request->question_count * sizeof *questions);
    const struct image_spot *spots = request->spots;
    for (size_t start = 0, end = 0; start < request->spot_count; start = end) {
        const bool in_question = spots[start].place == IMAGE_IN_QUESTION;
        while (end < request->spot_count &&
               (in_question ? spots[end].question == spots[start].question : spots[end].place != IMAGE_IN_QUESTION)) {
            end++;
        }
        struct replacer replacer = {NULL, spots + start, texts + start, end - start, arena};
        if (!sort_keys(&replacer) || !(in_question ? replace_in_question(&questions[spots[start].question], &replacer)
                                                   : replace_in_state(&copy->state, &replacer))) {
            return NULL;
        }
    }
    return copy;
}

const struct request *image_text_removed(const struct request *request, struct arena *arena) {
    const struct str *texts = ARENA_NEW(arena, struct str, request->spot_count);
    return texts ? image_text_replace(request, texts, arena) : NULL;
}

const struct request *image_text_numbered(const struct request *request, struct arena *arena) {
    struct str *texts = ARENA_NEW(arena, struct str, request->spot_count);
    for (size_t i = 0; texts && i < request->spot_count; i++) {
        const struct image_spot *spot = &request->spots[i];
        const char *text = spot->key.size > 0 ? arena_printf(arena, "[image %zu]", spot->image + 1) : "";
        if (!text) {
            return NULL;
        }
        texts[i] = str_of(text);
    }
    return texts ? image_text_replace(request, texts, arena) : NULL;
}

bool image_text_refuse_in_question(const struct request *request, const struct image_spot *spot, struct error *error) {
    error_set(error, ERROR_INVALID,
              "This model takes images in the state, and this one is in question \"%.*s\": move its key",
              STR_SHOWN(request->questions[spot->question].id));
    return request_image_blame(&request->images[spot->image], error);
}

bool image_text_says_anything(const struct json *value) {
    for (size_t i = 0; (value->type == JSON_ARRAY || value->type == JSON_OBJECT) && i < value->count; i++) {
        if (image_text_says_anything(value->type == JSON_ARRAY ? &value->items[i] : &value->members[i].value)) {
            return true;
        }
    }
    return value->type == JSON_STRING ? str_trim(json_string(value)).size > 0
                                      : value->type != JSON_ARRAY && value->type != JSON_OBJECT;
}
