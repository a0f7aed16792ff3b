// A string is an image by its data URL's type, by the first bytes that its base64 spells, or by the key that holds it.
// A block is an object that holds one such string and, beside it, only members that describe the file.
#include "protocol/image_detection.h"

#include "base/numbers.h"

// The fewest base64 digits that count as an image.
enum {
    LEAST_ALONE = 40,     // in a string of their own; the smallest GIF and WebP files have about 48
    LEAST_IN_TEXT = 88,   // inside a text; the smallest PNG file has 90
    LEAST_UNMARKED = 512, // with no signature, or before an ellipsis
};

enum { LONGEST_URL_HEADER = 128, DEEPEST_BLOCK = 3 };

// How PNG, JPEG (in both alphabets), WebP, GIF and TIFF files start in base64.
static const char *const signatures[] = {"iVBORw0KGg", "/9j/", "_9j_", "UklGR", "R0lGOD", "SUkqA", "TU0AK"};

static const char *const image_keys[] = {"image", "images", "image_url", "screenshot", "screenshots", NULL};

// payload_keys lead to a block's image. file_keys describe the file, with a media type or one of file_words.
static const char *const payload_keys[] = {"image", "image_url", "url",         "source",      "data",       "base64",
                                           "bytes", "b64_json",  "data_base64", "inline_data", "inlineData", NULL};
static const char *const file_keys[] = {"type",      "detail",   "format",       "media_type",  "mediaType",
                                        "mime_type", "mimeType", "content_type", "source_type", NULL};
static const char *const file_words[] = {"image",  "image_url", "input_image", "computer_screenshot",
                                         "base64", "url",       "auto",        "low",
                                         "high",   "original",  "png",         "jpg",
                                         "jpeg",   "webp",      "gif",         NULL};

static bool is_digit64(char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || (letter >= '0' && letter <= '9') ||
           letter == '+' || letter == '/' || letter == '-' || letter == '_';
}

static struct str from(struct str text, const char *start) {
    return (struct str){start, text.size - (size_t)(start - text.data)};
}

// Counts the digits at the start of the text, up to `most`, and moves past them. Mail breaks base64 into lines, and
// JSON inside a string puts backslashes into it.
static size_t take_digits(struct str *text, size_t most) {
    size_t count = 0;
    for (; text->size > 0 && count < most; *text = from(*text, text->data + 1)) {
        const char letter = text->data[0];
        if (is_digit64(letter)) {
            count++;
        } else if (letter != '\n' && letter != '\r' && letter != '\\') {
            break;
        }
    }
    return count;
}

// Returns what follows the header of the base64 data URL at the text's start. `data` is NULL if there is no such URL.
static struct str url_payload(struct str text) {
    const struct str mark = STR(";base64,");
    const char *found = str_starts_with(text, "data:")
                            ? memmem(text.data, min_size(text.size, LONGEST_URL_HEADER), mark.data, mark.size)
                            : NULL;
    return found ? from(text, found + mark.size) : (struct str){0};
}

// Also knows formats that no model reads, so that they get the decoder's refusal: PDF, SVG, BMP by its reserved zeros,
// and AVIF and HEIC by the "ftyp" after their first four bytes.
static bool has_signature(struct str base64) {
    if (str_starts_with(base64, "JVBERi0") || str_starts_with(base64, "PHN2Zy") ||
        (base64.size >= LEAST_ALONE && ((str_starts_with(base64, "Qk") && memcmp(base64.data + 8, "AAAAA", 5) == 0) ||
                                        memcmp(base64.data + 5, "GZ0eX", 5) == 0))) {
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        if (str_starts_with(base64, signatures[i])) {
            return true;
        }
    }
    return false;
}

static bool is_image_string(struct str text, bool is_named_image) {
    const bool is_image_url = str_starts_with(text, "data:image/");
    if (is_image_url && is_named_image) {
        return true;
    }
    if (text.size < LEAST_ALONE) {
        return false;
    }
    struct str rest = url_payload(text);
    rest = rest.data ? rest : text;
    const bool is_marked = is_image_url || has_signature(rest);
    if (!is_marked && !is_named_image) {
        return false;
    }
    const size_t count = take_digits(&rest, SIZE_MAX);
    while (str_starts_with(rest, "=")) {
        rest = from(rest, rest.data + 1);
    }
    return str_trim(rest).size == 0 && count >= (is_marked ? LEAST_ALONE : LEAST_UNMARKED);
}

// A member that describes the file is dropped with the image, so the sender's own text, such as {"detail": "A dent"},
// must not count.
static bool describes_file(const struct json_member *member) {
    const struct str word = json_string(&member->value);
    return member->value.type == JSON_NULL ||
           (str_is(member->name, "cache_control") && member->value.type == JSON_OBJECT) ||
           (str_is_among(member->name, file_keys) &&
            (str_is_among_any_case(word, file_words) || str_starts_with(word, "image/")));
}

static const struct json *find_payload(const struct json *value, bool is_named_image, size_t depth) {
    if (value->type != JSON_OBJECT || depth == DEEPEST_BLOCK) {
        return is_image_string(json_string(value), is_named_image) ? value : NULL;
    }
    const struct json_member *inner = NULL;
    for (size_t i = 0; i < value->count; i++) {
        const struct json_member *member = &value->members[i];
        if (describes_file(member)) {
            is_named_image |= str_starts_with(json_string(&member->value), "image");
        } else if (!inner && str_is_among(member->name, payload_keys)) {
            inner = member;
        } else {
            return NULL;
        }
    }
    return inner ? find_payload(&inner->value, is_named_image || str_is_among(inner->name, image_keys), depth + 1)
                 : NULL;
}

const struct json *detect_image(const struct json *value, struct str key) {
    const struct str text = json_string(value);
    const bool is_too_short = value->type != JSON_OBJECT && text.size < LEAST_ALONE && !str_starts_with(text, "data:");
    return is_too_short ? NULL : find_payload(value, str_is_among(key, image_keys), 0);
}

bool detect_image_block(const struct json *value) {
    const struct str type = json_string(json_get(value, "type"));
    if (type.size == 0) {
        return false;
    }
    if (str_is(type, "image")) {
        const struct str source = json_string(json_get(json_get(value, "source"), "type"));
        // Transformers' block has only a type and a place. With further members it is the sender's own data.
        const bool has_place =
            json_get_set(value, "url") || json_get_set(value, "path") || json_get_set(value, "image");
        return (has_place && value->count == 2) ||
               str_is_among(source, (const char *const[]){"base64", "url", "file", NULL});
    }
    return str_is_among(type, (const char *const[]){"image_url", "input_image", "computer_screenshot", NULL}) &&
           (json_get_set(value, "image_url") || json_get_set(value, "file_id"));
}

static bool is_link(struct str text) {
    static const char *const extensions[] = {"png", "jpg", "jpeg", "webp", "gif", "bmp", "tiff", "heic", NULL};
    size_t stem = text.size;
    while (stem > 0 && text.data[stem - 1] != '.') {
        stem--;
    }
    return str_starts_with(text, "http://") || str_starts_with(text, "https://") ||
           (stem > 0 && str_is_among_any_case(from(text, text.data + stem), extensions));
}

const struct json_member *detect_linked_image(const struct json *state) {
    for (size_t i = 0; json_is(state, JSON_OBJECT) && i < state->count; i++) {
        const struct json_member *member = &state->members[i];
        const bool is_list = member->value.type == JSON_ARRAY && member->value.count > 0;
        if (str_is_among(member->name, image_keys) &&
            (state->count == 1 || str_starts_with(member->name, "screenshot")) &&
            is_link(json_string(is_list ? &member->value.items[0] : &member->value))) {
            return member;
        }
    }
    return NULL;
}

static bool starts_with_file(struct str base64) {
    const size_t count = take_digits(&base64, LEAST_UNMARKED);
    return count == LEAST_UNMARKED ||
           (count >= LEAST_IN_TEXT && !str_starts_with(base64, "...") && !str_starts_with(base64, "\u2026"));
}

// `mark` is the start of a data URL, or a signature. A signature inside other base64 is ignored.
static const char *find_marked(struct str text, struct str mark, bool is_url) {
    struct str rest = text;
    for (const char *found; (found = memmem(rest.data, rest.size, mark.data, mark.size));) {
        rest = from(text, found);
        if (is_url ? starts_with_file(url_payload(rest))
                   : (found == text.data || !is_digit64(found[-1])) && starts_with_file(rest)) {
            return found;
        }
        rest = from(text, found + mark.size);
    }
    return NULL;
}

// Prose has no room for a file between its spaces. Finding that out is far quicker than searching for each mark.
static bool has_room_for_file(struct str text) {
    while (text.size >= LEAST_IN_TEXT) {
        const char *space = memrchr(text.data, ' ', LEAST_IN_TEXT);
        if (!space) {
            return true;
        }
        text = from(text, space + 1);
    }
    return false;
}

const char *detect_image_in_text(struct str text) {
    if (!has_room_for_file(text)) {
        return NULL;
    }
    const char *found = find_marked(text, STR("data:image/"), true);
    for (size_t i = 0; !found && i < COUNT_OF(signatures); i++) {
        found = find_marked(text, str_of(signatures[i]), false);
    }
    return found;
}
