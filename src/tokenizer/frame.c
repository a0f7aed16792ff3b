#include "tokenizer/frame.h"

#include "tokenizer/fields.h"

// A frame that is being read, from left to right.
struct reading {
    struct token_frame *frame;
    bool is_pair;
    size_t id_limit;
    size_t texts; // how many have been passed
    struct error *error;
};

static bool add_id(struct reading *reading, const struct json *value) {
    struct token_frame *frame = reading->frame;
    const size_t count = token_frame_size(frame);
    int64_t id;
    if (!json_integer(&id, value) || id < 0 || (uint64_t)id >= reading->id_limit) {
        return FAIL(reading->error, ERROR_FILE, "a special token's id is not in the vocabulary");
    }
    if (count == FRAME_MAX_TOKENS) {
        return FAIL(reading->error, ERROR_FILE, "more special tokens than the limit of %d", FRAME_MAX_TOKENS);
    }
    frame->ids[count] = (int32_t)id;
    uint8_t *part = reading->texts == 0                       ? &frame->before
                    : reading->texts == 1 && reading->is_pair ? &frame->between
                                                              : &frame->after;
    ++*part;
    return true;
}

static bool add_named(struct reading *reading, const struct json *config, const char *name) {
    const struct json *pair = json_get(config, name);
    return json_is(pair, JSON_ARRAY) && pair->count == 2
               ? add_id(reading, &pair->items[1])
               : FAIL(reading->error, ERROR_FILE, "%s must be a token and its id", name);
}

// BERT puts one separator between a pair and gives the second text type 1. RoBERTa puts two, and has one type.
static bool read_separated(struct reading *reading, const struct json *config, bool is_roberta) {
    bool ok = add_named(reading, config, "cls");
    reading->texts++;
    if (reading->is_pair) {
        ok = ok && add_named(reading, config, "sep") && (!is_roberta || add_named(reading, config, "sep"));
        reading->frame->second_has_type_1 = !is_roberta;
        reading->texts++;
    }
    return ok && add_named(reading, config, "sep");
}

static bool read_template_item(struct reading *reading, const struct json *item, const struct json *special_tokens) {
    const struct json *text = json_get(item, "Sequence");
    const struct json *fields = text ? text : json_get(item, "SpecialToken");
    const struct str name = json_string(json_get(fields, "id"));
    int64_t type;
    if (!json_integer(&type, json_get(fields, "type_id"))) {
        return FAIL(reading->error, ERROR_FILE, "each item must be a Sequence or a SpecialToken, with a type_id");
    }
    if (text && !str_is(name, reading->texts ? "B" : "A")) {
        return FAIL(reading->error, ERROR_FILE, "the texts must be A and then B");
    }
    if (text && ++reading->texts == 2) {
        reading->frame->second_has_type_1 = type == 1;
    }
    if (type != reading->frame->second_has_type_1) {
        return FAIL(reading->error, ERROR_FILE, "type_id must be 0 before the text B, and 0 or 1 from there on");
    }
    if (text) {
        return true;
    }
    const struct json *ids = json_get(json_find(special_tokens, name), "ids");
    bool ok = json_is(ids, JSON_ARRAY) ||
              FAIL(reading->error, ERROR_FILE, "\"%.*s\" has no ids in special_tokens", STR_SHOWN(name));
    for (size_t i = 0; ok && i < ids->count; i++) {
        ok = add_id(reading, &ids->items[i]);
    }
    return ok;
}

static bool read_template(struct reading *reading, const struct json *config) {
    const char *name = reading->is_pair ? "pair" : "single";
    const struct json *items = field_of_type(config, name, JSON_ARRAY, reading->error);
    bool ok = items != NULL;
    for (size_t i = 0; ok && i < items->count; i++) {
        ok = read_template_item(reading, &items->items[i], json_get(config, "special_tokens"));
    }
    return ok && (reading->texts == 1U + reading->is_pair ||
                  FAIL(reading->error, ERROR_FILE, "%s must hold each of its texts once", name));
}

static bool read_processor(struct reading *reading, const struct json *config) {
    struct str type;
    if (!field_string(&type, config, "type", reading->error)) {
        return false;
    }
    if (str_is(type, "ByteLevel")) { // it changes only offsets
        return true;
    }
    if (str_is(type, "Sequence")) {
        const struct json *list = field_of_type(config, "processors", JSON_ARRAY, reading->error);
        bool ok = list != NULL;
        for (size_t i = 0; ok && i < list->count; i++) {
            ok = read_processor(reading, &list->items[i]);
        }
        return ok;
    }
    if (reading->texts) {
        return FAIL(reading->error, ERROR_FILE, "a second processor that adds tokens is not supported");
    }
    if (str_is(type, "BertProcessing") || str_is(type, "RobertaProcessing")) {
        return read_separated(reading, config, str_is(type, "RobertaProcessing"));
    }
    return str_is(type, "TemplateProcessing")
               ? read_template(reading, config)
               : FAIL(reading->error, ERROR_FILE, "type \"%.*s\" is not supported", STR_SHOWN(type));
}

bool frame_read(struct token_frame *out, const struct json *config, bool is_pair, size_t id_limit,
                struct error *error) {
    *out = (struct token_frame){0};
    struct reading reading = {.frame = out, .is_pair = is_pair, .id_limit = id_limit, .error = error};
    if (config && !read_processor(&reading, config)) {
        return false;
    }
    out->second_has_type_1 |= is_pair && reading.texts == 0;
    return true;
}
