#include "protocol/images.h"

#include "base/base64.h"
#include "base/numbers.h"
#include "protocol/image_detection.h"

struct image_reader {
    struct request *request;
    struct request_image *images; // [REQUEST_MAX_IMAGES]
    struct image_spot *spots;
    bool has_assets; // a block may then hold an asset's key in place of an image
    struct arena *arena;
    struct error *error;
};

#define FAIL_AT_IMAGE(image, error, ...)                                                                               \
    (error_set((error), ERROR_INVALID, __VA_ARGS__), request_image_blame((image), (error)))

static struct request_image image_at_name(struct request_image image, struct str name) {
    image.path[image.path_depth++].name = name;
    return image;
}

const struct json images_empty_state = {.type = JSON_STRING, .text = ""};

// Sets the image's file from a data URL, or from bare base64.
static bool decode_file(struct request_image *image, struct str text, const struct image_reader *reader) {
    struct error *error = reader->error;
    if (str_starts_with(text, "data:")) {
        const struct str mark = STR(";base64,");
        const char *found = memmem(text.data, text.size, mark.data, mark.size);
        if (!found) {
            return FAIL_AT_IMAGE(image, error, "An image's data URL must have the form data:image/png;base64,...");
        }
        text = (struct str){found + mark.size, text.size - (size_t)(found + mark.size - text.data)};
    }
    char *file = ARENA_NEW(reader->arena, char, base64_room(text));
    size_t size;
    if (!file) {
        return FAIL_MEMORY(error);
    }
    if (!base64_decode(file, &size, text)) {
        return FAIL_AT_IMAGE(image, error,
                             "The image is not valid base64, from character %zu on. Send its bytes, as base64 or in a "
                             "data URL: the server fetches no URL and opens no path",
                             size + 1);
    }
    image->file = (struct str){file, size};
    return size > 0 || FAIL_AT_IMAGE(image, error, "The image is empty");
}

// ---- Assets. The official SDK gives each image a key, and the image stands wherever a string holds that key.

enum { MAX_KEY_SIZE = 256 };

struct scan {
    struct image_reader *reader;
    const struct json *assets;
    size_t images[REQUEST_MAX_IMAGES]; // each asset's image index plus 1, or 0 until its key is found
    struct image_spot spot;            // holds the place that is being scanned
};

static struct request_image path_of(const struct json_member *asset) {
    return image_at_name(image_at_name((struct request_image){0}, STR("assets")), asset->name);
}

// The bytes decide the format, so "format" is not read.
static bool read_asset(struct request_image *image, const struct json_member *asset,
                       const struct image_reader *reader) {
    struct error *error = reader->error;
    const struct json *type = json_get_set(&asset->value, "type");
    const struct json *part = json_get_set(&asset->value, "part");
    const struct json *data = json_get_set(&asset->value, "data_base64");
    *image = path_of(asset);
    if (type && !str_is(json_string(type), "image")) {
        return FAIL_AT_IMAGE(image, error, "An asset's type must be \"image\"");
    }
    if (json_string(part ? part : data).size == 0) {
        return FAIL_AT_IMAGE(image, error,
                             "An asset must be an object with its image in \"data_base64\", or with the name of the "
                             "\"part\" of a multipart body that holds it");
    }
    image->part = json_string(part);
    return part || decode_file(image, json_string(data), reader);
}

static bool add_spot(struct scan *scan, size_t asset, struct str key) {
    struct image_reader *reader = scan->reader;
    struct request *request = reader->request;
    const struct json_member *member = &scan->assets->members[asset];
    if (request->spot_count == REQUEST_MAX_IMAGE_SPOTS) {
        const struct request_image at = path_of(member);
        return FAIL_AT_IMAGE(&at, reader->error,
                             "The assets' keys occur more than %d times: take keys that ordinary text does not hold",
                             REQUEST_MAX_IMAGE_SPOTS);
    }
    if (scan->images[asset] == 0) {
        if (!read_asset(&reader->images[request->image_count], member, reader)) {
            return false;
        }
        scan->images[asset] = ++request->image_count;
    }
    scan->spot.image = scan->images[asset] - 1;
    scan->spot.key = key;
    reader->spots[request->spot_count++] = scan->spot;
    return true;
}

// Finds keys from left to right, the longest first. Each key's next place is remembered, so the text is read once.
static bool scan_text(struct scan *scan, struct str text) {
    const struct json_member *assets = scan->assets->members;
    const char *places[REQUEST_MAX_IMAGES];
    for (size_t done = 0; done < text.size;) {
        struct str found = {0};
        size_t found_asset = 0;
        for (size_t i = 0; i < scan->assets->count; i++) {
            const struct str key = assets[i].name;
            if (done == 0 || (places[i] && places[i] < text.data + done)) {
                places[i] = memmem(text.data + done, text.size - done, key.data, key.size);
            }
            if (places[i] &&
                (!found.data || places[i] < found.data || (places[i] == found.data && key.size > found.size))) {
                found = (struct str){places[i], key.size};
                found_asset = i;
            }
        }
        if (found.data && !add_spot(scan, found_asset, found)) {
            return false;
        }
        done = found.data ? (size_t)(found.data - text.data) + found.size : text.size;
    }
    return true;
}

static bool scan_value(struct scan *scan, const struct json *value) {
    const bool is_array = json_is(value, JSON_ARRAY);
    for (size_t i = 0; (is_array || json_is(value, JSON_OBJECT)) && i < value->count; i++) {
        if (!scan_value(scan, is_array ? &value->items[i] : &value->members[i].value)) {
            return false;
        }
    }
    return scan_text(scan, json_string(value));
}

static bool scan_request(struct scan *scan, const struct request *request) {
    scan->spot.place = IMAGE_IN_STATE;
    bool ok = scan_value(scan, request->state);
    scan->spot.place = IMAGE_IN_QUESTION;
    const char *options = request->dialect == DIALECT_SINGLE_QUESTION ? "options" : "criteria";
    for (size_t i = 0; ok && i < request->question_count; i++) {
        scan->spot.question = i;
        ok = scan_value(scan, request->questions[i].instructions) &&
             scan_value(scan, json_get(request->questions[i].fields, options));
    }
    return ok;
}

static bool check_keys(const struct json *assets, struct error *error) {
    struct request_image at = image_at_name((struct request_image){0}, STR("assets"));
    if (assets->type != JSON_OBJECT) {
        return FAIL_AT_IMAGE(&at, error, "Expected an object of images by their keys, not %s", json_type_name(assets));
    }
    if (assets->count > REQUEST_MAX_IMAGES) {
        return FAIL_AT_IMAGE(&at, error, "A request may have at most %d images", REQUEST_MAX_IMAGES);
    }
    for (size_t i = 0; i < assets->count; i++) {
        if (assets->members[i].name.size == 0 || assets->members[i].name.size > MAX_KEY_SIZE) {
            return FAIL_AT_IMAGE(&at, error, "An asset's key must have 1 to %d bytes", MAX_KEY_SIZE);
        }
    }
    return true;
}

static bool read_assets(struct image_reader *reader, const struct json *assets) {
    struct request *request = reader->request;
    struct error *error = reader->error;
    if (!check_keys(assets, error)) {
        return false;
    }
    request->images = reader->images = ARENA_NEW(reader->arena, struct request_image, assets->count);
    request->spots = reader->spots = ARENA_NEW(reader->arena, struct image_spot, REQUEST_MAX_IMAGE_SPOTS);
    struct scan scan = {.reader = reader, .assets = assets};
    if (!((reader->images && reader->spots) || FAIL_MEMORY(error)) || !scan_request(&scan, request)) {
        return false;
    }
    for (size_t i = 0; i < assets->count; i++) {
        if (scan.images[i] == 0) {
            const struct request_image at = path_of(&assets->members[i]);
            return FAIL_AT_IMAGE(&at, error,
                                 "The asset's key occurs in no string of the state, the instructions or the criteria: "
                                 "put it where the image belongs");
        }
    }
    return true;
}

// ---- Images in "image", in "images" or at any depth of the state

// A depth-first search through the values of a body.
struct search {
    struct image_reader *reader;
    struct error_step path[ERROR_PATH_DEPTH]; // the first steps to the current value
    size_t depth;
    const char *refusal; // the message for any image that is met; NULL where images are read
};

static void enter(struct search *search, struct error_step step) {
    if (search->depth < ERROR_PATH_DEPTH) {
        search->path[search->depth] = step;
    }
    search->depth++;
}

static struct request_image image_here(const struct search *search) {
    struct request_image image = {.path_depth = min_size(search->depth, ERROR_PATH_DEPTH)};
    memcpy(image.path, search->path, sizeof image.path);
    return image;
}

static bool refuse_here(const struct search *search, const char *message) {
    const struct request_image at = image_here(search);
    return FAIL_AT_IMAGE(&at, search->reader->error, "%s", message);
}

static struct search search_at(struct image_reader *reader, const char *field, const char *refusal) {
    return (struct search){reader, {{.name = str_of(field)}}, 1, refusal};
}

// With `may_be_prepared`, any URL is accepted, since it may name a prepared image.
static bool add_image(const struct search *search, const struct json *text, struct image_spot spot,
                      bool may_be_prepared) {
    struct image_reader *reader = search->reader;
    struct request *request = reader->request;
    struct request_image image = image_here(search);
    if (request->image_count == REQUEST_MAX_IMAGES) {
        return FAIL_AT_IMAGE(&image, reader->error, "A request may have at most %d images", REQUEST_MAX_IMAGES);
    }
    if (!json_is(text, JSON_STRING) || text->count == 0) {
        return FAIL_AT_IMAGE(&image, reader->error,
                             "Expected an image: a data URL, base64, {\"url\": a data URL} or {\"base64\": ...}");
    }
    image.url = may_be_prepared ? json_string(text) : image.url;
    if ((!may_be_prepared || detect_image(text, STR("image"))) && !decode_file(&image, json_string(text), reader)) {
        return false;
    }
    if (!request->images) {
        request->images = reader->images = ARENA_NEW(reader->arena, struct request_image, REQUEST_MAX_IMAGES);
        request->spots = reader->spots = ARENA_NEW(reader->arena, struct image_spot, REQUEST_MAX_IMAGES);
    }
    if (!reader->images || !reader->spots) {
        return FAIL_MEMORY(reader->error);
    }
    spot.image = request->image_count;
    reader->images[request->image_count++] = image;
    reader->spots[request->spot_count++] = spot;
    return true;
}

// Accepts a URL, or {"url": a URL}.
static const struct json *url_of(const struct json *value) {
    return json_is(value, JSON_OBJECT) ? json_get(value, "url") : value;
}

static bool read_listed(const struct search *search, const struct json *item) {
    const struct json *text = detect_image(item, STR("images"));
    text = text ? text : json_get(item, "base64") ? json_get(item, "base64") : url_of(item);
    return add_image(search, text, (struct image_spot){.place = IMAGE_BEFORE_STATE}, false);
}

// Reads the body's optional member `field`: a list of images, or with `may_be_one` a single image.
static bool read_list(struct image_reader *reader, const char *field, bool may_be_one) {
    const struct json *list = images_member(reader->request->fields, field);
    struct search search = search_at(reader, field, NULL);
    if (list && list->type != JSON_ARRAY) {
        return may_be_one ? read_listed(&search, list) : refuse_here(&search, "Expected an array of images");
    }
    for (size_t i = 0; list && i < list->count; i++) {
        enter(&search, (struct error_step){.index = i});
        if (!read_listed(&search, &list->items[i])) {
            return false;
        }
        search.depth--;
    }
    return true;
}

// Returns whether the current value is the state, a member of the state that lists images, or an item of that list.
static bool is_before_state(const struct search *search) {
    static const char *const keys[] = {"image", "images", "screenshot", "screenshots", NULL};
    return search->depth == 1 || (str_is_among(search->path[1].name, keys) &&
                                  (search->depth == 2 || (search->depth == 3 && !search->path[2].name.data)));
}

static bool is_state_item(const struct search *search) {
    return search->depth == 2 && !search->path[1].name.data;
}

// An image that is an item of the state or of a message's content leaves no text behind. An image inside other data
// leaves its number, as an asset's key does, so that {"before": ..., "after": ...} still says which is which.
static bool read_in_state(const struct search *search, const struct json *value, const struct json *text,
                          bool is_content_part) {
    const bool is_before = is_before_state(search);
    const bool is_part = is_content_part || is_state_item(search);
    const struct image_spot spot = {.place = is_before ? IMAGE_BEFORE_STATE : IMAGE_IN_STATE,
                                    .key = is_before || is_part ? (struct str){0} : json_string(text),
                                    .item = value};
    return add_image(search, text, spot, is_part && search->reader->request->dialect == DIALECT_SINGLE_QUESTION);
}

// In a single question's state, an item may name a prepared image by any URL. Returns that URL, or NULL.
static const struct json *prepared_url(const struct search *search, const struct json *value) {
    if (search->refusal || search->reader->request->dialect != DIALECT_SINGLE_QUESTION || !is_state_item(search)) {
        return NULL;
    }
    const bool is_part = str_is(json_string(json_get(value, "type")), "image_url");
    const struct json *image = json_get(value, "image");
    const bool is_bare = image && value->count == 1U + str_is(json_string(json_get(value, "type")), "image");
    return is_part ? url_of(json_get(value, "image_url")) : is_bare ? image : NULL;
}

static bool check_text(const struct search *search, struct str text) {
    const char *found = detect_image_in_text(text);
    if (!found) {
        return true;
    }
    const struct request_image at = image_here(search);
    return FAIL_AT_IMAGE(&at, search->reader->error,
                         "The text holds an image as base64, from byte %zu on, which a model would read as letters: "
                         "take it out, or send it in \"images\"",
                         (size_t)(found - text.data) + 1);
}

// `key` names the member that holds the value or, with `is_item`, the value's array.
static bool search_value(struct search *search, const struct json *value, struct str key, bool is_item) {
    const bool is_state_with_image = search->depth == 1 && json_get(value, "image"); // its other members are data
    const struct json *text = is_state_with_image ? NULL : detect_image(value, key);
    text = text ? text : prepared_url(search, value);
    if (text) {
        return search->refusal ? refuse_here(search, search->refusal)
                               : read_in_state(search, value, text, is_item && str_is(key, "content"));
    }
    const size_t known_count = search->reader->request->image_count;
    const bool is_array = value->type == JSON_ARRAY;
    for (size_t i = 0; (is_array || value->type == JSON_OBJECT) && i < value->count; i++) {
        const struct json_member *member = is_array ? NULL : &value->members[i];
        if (member && !check_text(search, member->name)) {
            return false;
        }
        enter(search, member ? (struct error_step){.name = member->name} : (struct error_step){.index = i});
        if (!search_value(search, member ? &member->value : &value->items[i], member ? member->name : key, is_array)) {
            return false;
        }
        search->depth--;
    }
    if (search->reader->request->image_count == known_count && detect_image_block(value) &&
        !search->reader->has_assets) {
        return refuse_here(search, "The block holds no image's bytes. Send them as base64 or in a data URL: the server "
                                   "fetches no URL and opens no path");
    }
    return check_text(search, json_string(value));
}

// Sorts the images that go before the state to the front, and otherwise keeps the order of the search.
static void move_leading_images_first(struct image_reader *reader) {
    struct request_image *images = reader->images;
    struct image_spot *spots = reader->spots;
    const size_t count = spots ? reader->request->image_count : 0;
    for (size_t i = 1; i < count; i++) {
        for (size_t j = i; j > 0 && spots[j].place < spots[j - 1].place; j--) {
            const struct request_image image = images[j];
            const struct image_spot spot = spots[j];
            images[j] = images[j - 1];
            spots[j] = spots[j - 1];
            images[j - 1] = image;
            spots[j - 1] = spot;
        }
    }
    for (size_t i = 0; i < count; i++) {
        spots[i].image = i;
    }
}

static bool search_state(struct image_reader *reader, const char *refusal) {
    struct search search = search_at(reader, "state", refusal);
    const struct request *request = reader->request;
    if (request->state && !search_value(&search, request->state, STR(""), false)) {
        return false;
    }
    const struct json_member *link =
        request->image_count == 0 && !reader->has_assets ? detect_linked_image(request->state) : NULL;
    if (link) {
        enter(&search, (struct error_step){.name = link->name});
        return refuse_here(&search, "Send the image as base64 or in a data URL, or leave this member out: the server "
                                    "fetches no URL and opens no path");
    }
    return true;
}

// A single question's fields are the whole body, of which two members are the question.
static bool check_questions(struct image_reader *reader) {
    const struct request *request = reader->request;
    const bool is_single = request->dialect == DIALECT_SINGLE_QUESTION;
    for (const struct question *question = request->questions; question < request->questions + request->question_count;
         question++) {
        struct search search = {reader, .refusal = "A question takes an image only by the key of an asset: move it "
                                                   "to the state, to \"images\" or to \"assets\""};
        if (!is_single) {
            enter(&search, (struct error_step){.name = STR("questions")});
            enter(&search, (struct error_step){.name = question->id});
            enter(&search, (struct error_step){.name = str_of(question_kind_name(question->kind))});
        }
        for (size_t i = 0; i < question->fields->count; i++) {
            const struct json_member *member = &question->fields->members[i];
            enter(&search, (struct error_step){.name = member->name});
            if ((!is_single || str_is(member->name, "question") || str_is(member->name, "options")) &&
                !search_value(&search, &member->value, member->name, false)) {
                return false;
            }
            search.depth--;
        }
    }
    return true;
}

bool images_occur_in(const struct json *value) {
    struct error ignored;
    struct request none = {.dialect = DIALECT_STANDARD};
    struct image_reader reader = {.request = &none, .error = &ignored};
    return !search_value(&(struct search){&reader, .refusal = ""}, value, STR(""), false);
}

const struct json *images_member(const struct json *fields, const char *name) {
    const struct json *value = json_get_set(fields, name);
    return value && value->type >= JSON_STRING && value->count == 0 ? NULL : value;
}

bool images_are_listed(const struct json *fields) {
    return images_member(fields, "image") || images_member(fields, "images") || images_member(fields, "assets") ||
           images_member(fields, "videos");
}

bool images_read(struct request *request, struct arena *arena, struct error *error) {
    const struct json *assets = images_member(request->fields, "assets");
    struct image_reader reader = {.request = request, .has_assets = assets, .arena = arena, .error = error};
    if (images_member(request->fields, "videos")) {
        const struct search at = search_at(&reader, "videos", NULL);
        return refuse_here(&at, "No model reads videos: send frames as images");
    }
    if (!check_questions(&reader)) {
        return false;
    }
    if (assets) {
        static const char mixed[] = "Send images in \"assets\" or in other places, not in both";
        const char *list = images_member(request->fields, "image") ? "image" : "images";
        const struct search at = search_at(&reader, list, NULL);
        return (!images_member(request->fields, list) || refuse_here(&at, mixed)) && search_state(&reader, mixed) &&
               read_assets(&reader, assets);
    }
    if (!read_list(&reader, "image", true) || !read_list(&reader, "images", false) || !search_state(&reader, NULL)) {
        return false;
    }
    move_leading_images_first(&reader);
    return true;
}
