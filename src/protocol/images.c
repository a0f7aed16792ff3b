// Images that stand in one place: in the body's `image` or `images`, or at any depth of the state. An image anywhere
// else is refused, so that no model reads base64 as text.
#include "base/base64.h"
#include "base/numbers.h"
#include "protocol/carriers.h"
#include "protocol/image_shapes.h"

const struct json images_empty_state = {.type = JSON_STRING, .text = ""};

// A walk over the values of a body.
struct search {
    struct gathering *gathering;
    struct error_step path[ERROR_PATH_DEPTH]; // the first steps to the value at hand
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
    return FAIL_AT_IMAGE(&at, search->gathering->error, "%s", message);
}

static struct search search_at(struct gathering *gathering, const char *field, const char *refusal) {
    return (struct search){gathering, {{.name = str_of(field)}}, 1, refusal};
}

bool carrier_decode(struct request_image *image, struct str text, const struct gathering *gathering) {
    struct error *error = gathering->error;
    if (str_starts_with(text, "data:")) {
        const struct str mark = STR(";base64,");
        const char *found = memmem(text.data, text.size, mark.data, mark.size);
        if (!found) {
            return FAIL_AT_IMAGE(image, error, "An image's data URL must have the form data:image/png;base64,...");
        }
        text = (struct str){found + mark.size, text.size - (size_t)(found + mark.size - text.data)};
    }
    char *file = ARENA_NEW(gathering->arena, char, base64_room(text));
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

// `may_be_prepared`: any URL will do, since it may name a prepared image.
static bool add_image(const struct search *search, const struct json *text, struct image_spot spot,
                      bool may_be_prepared) {
    struct gathering *gathering = search->gathering;
    struct request *request = gathering->request;
    struct request_image image = image_here(search);
    if (request->image_count == REQUEST_MAX_IMAGES) {
        return FAIL_AT_IMAGE(&image, gathering->error, "A request may have at most %d images", REQUEST_MAX_IMAGES);
    }
    if (!json_is(text, JSON_STRING) || text->count == 0) {
        return FAIL_AT_IMAGE(&image, gathering->error,
                             "Expected an image: a data URL, base64, {\"url\": a data URL} or {\"base64\": ...}");
    }
    image.url = may_be_prepared ? json_string(text) : image.url;
    if ((!may_be_prepared || image_shape_payload(text, STR("image"))) &&
        !carrier_decode(&image, json_string(text), gathering)) {
        return false;
    }
    if (!request->images) {
        request->images = gathering->images = ARENA_NEW(gathering->arena, struct request_image, REQUEST_MAX_IMAGES);
        request->spots = gathering->spots = ARENA_NEW(gathering->arena, struct image_spot, REQUEST_MAX_IMAGES);
    }
    if (!gathering->images || !gathering->spots) {
        return FAIL_MEMORY(gathering->error);
    }
    spot.image = request->image_count;
    gathering->images[request->image_count++] = image;
    gathering->spots[request->spot_count++] = spot;
    return true;
}

// u, or {"url": u}.
static const struct json *url_of(const struct json *value) {
    return json_is(value, JSON_OBJECT) ? json_get(value, "url") : value;
}

static bool read_listed(const struct search *search, const struct json *item) {
    const struct json *text = image_shape_payload(item, STR("images"));
    text = text ? text : json_get(item, "base64") ? json_get(item, "base64") : url_of(item);
    return add_image(search, text, (struct image_spot){.place = IMAGE_BEFORE_STATE}, false);
}

// The body's member `field`, which may be absent: a list of images, or with `may_be_one` a single image.
static bool read_list(struct gathering *gathering, const char *field, bool may_be_one) {
    const struct json *list = images_member(gathering->request->fields, field);
    struct search search = search_at(gathering, field, NULL);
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

// Whether the value at hand is the state, one of its members that hold its images, or an item of such a member.
static bool is_before_state(const struct search *search) {
    static const char *const keys[] = {"image", "images", "screenshot", "screenshots", NULL};
    return search->depth == 1 || (str_is_among(search->path[1].name, keys) &&
                                  (search->depth == 2 || (search->depth == 3 && !search->path[2].name.data)));
}

static bool is_state_item(const struct search *search) {
    return search->depth == 2 && !search->path[1].name.data;
}

// An item of the state or of a message's content leaves no text behind. An image inside other data leaves its number,
// as an asset's key does, so that {"before": ..., "after": ...} still says which is which.
static bool read_in_state(const struct search *search, const struct json *value, const struct json *text,
                          bool is_content_part) {
    const bool is_before = is_before_state(search);
    const bool is_part = is_content_part || is_state_item(search);
    const struct image_spot spot = {.place = is_before ? IMAGE_BEFORE_STATE : IMAGE_IN_STATE,
                                    .key = is_before || is_part ? (struct str){0} : json_string(text),
                                    .item = value};
    return add_image(search, text, spot, is_part && search->gathering->request->dialect == DIALECT_SINGLE_QUESTION);
}

// In a single question's state, an item may name a prepared image by any URL. NULL for any other value.
static const struct json *prepared_url(const struct search *search, const struct json *value) {
    if (search->refusal || search->gathering->request->dialect != DIALECT_SINGLE_QUESTION || !is_state_item(search)) {
        return NULL;
    }
    const bool is_part = str_is(json_string(json_get(value, "type")), "image_url");
    const struct json *image = json_get(value, "image");
    const bool is_bare = image && value->count == 1U + str_is(json_string(json_get(value, "type")), "image");
    return is_part ? url_of(json_get(value, "image_url")) : is_bare ? image : NULL;
}

static bool check_text(const struct search *search, struct str text) {
    const char *found = image_shape_find_in_text(text);
    if (!found) {
        return true;
    }
    const struct request_image at = image_here(search);
    return FAIL_AT_IMAGE(&at, search->gathering->error,
                         "The text holds an image as base64, from byte %zu on, which a model would read as letters: "
                         "take it out, or send it in \"images\"",
                         (size_t)(found - text.data) + 1);
}

// `key` is that of the member which holds the value, or with `is_item` the array that the value is in.
static bool search_value(struct search *search, const struct json *value, struct str key, bool is_item) {
    const bool is_state_with_image = search->depth == 1 && json_get(value, "image"); // its other members are data
    const struct json *text = is_state_with_image ? NULL : image_shape_payload(value, key);
    text = text ? text : prepared_url(search, value);
    if (text) {
        return search->refusal ? refuse_here(search, search->refusal)
                               : read_in_state(search, value, text, is_item && str_is(key, "content"));
    }
    const size_t known_count = search->gathering->request->image_count;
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
    if (search->gathering->request->image_count == known_count && image_shape_is_block(value) &&
        !search->gathering->has_assets) {
        return refuse_here(search, "The block holds no image's bytes. Send them as base64 or in a data URL: the server "
                                   "fetches no URL and opens no path");
    }
    return check_text(search, json_string(value));
}

// The search meets the images left to right, and those before the state come first.
static void move_leading_images_first(struct gathering *gathering) {
    struct request_image *images = gathering->images;
    struct image_spot *spots = gathering->spots;
    const size_t count = gathering->request->image_count;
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

static bool search_state(struct gathering *gathering, const char *refusal) {
    struct search search = search_at(gathering, "state", refusal);
    return !gathering->request->state || search_value(&search, gathering->request->state, STR(""), false);
}

// A single question's fields are the whole body, of which two members are the question.
static bool check_questions(struct gathering *gathering) {
    const struct request *request = gathering->request;
    const bool is_single = request->dialect == DIALECT_SINGLE_QUESTION;
    for (const struct question *question = request->questions; question < request->questions + request->question_count;
         question++) {
        struct search search = {gathering, .refusal = "A question takes an image only by the key of an asset: move it "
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
    struct gathering gathering = {.request = &none, .error = &ignored};
    return !search_value(&(struct search){&gathering, .refusal = ""}, value, STR(""), false);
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
    struct gathering gathering = {.request = request, .has_assets = assets, .arena = arena, .error = error};
    if (images_member(request->fields, "videos")) {
        const struct search at = search_at(&gathering, "videos", NULL);
        return refuse_here(&at, "No model reads videos: send frames as images");
    }
    if (!check_questions(&gathering)) {
        return false;
    }
    if (assets) {
        static const char mixed[] = "Send images in \"assets\" or in other places, not in both";
        const char *list = images_member(request->fields, "image") ? "image" : "images";
        const struct search at = search_at(&gathering, list, NULL);
        return (!images_member(request->fields, list) || refuse_here(&at, mixed)) && search_state(&gathering, mixed) &&
               assets_read(&gathering, assets);
    }
    if (!read_list(&gathering, "image", true) || !read_list(&gathering, "images", false) ||
        !search_state(&gathering, NULL)) {
        return false;
    }
    move_leading_images_first(&gathering);
    return true;
}

void images_print_scaled(struct bytes *out, const struct answers *answers) {
    size_t count = 0;
    for (size_t i = 0; i < answers->image_count; i++) {
        const struct answer_image *image = &answers->images[i];
        if (image->unscaled_tokens > 0) {
            bytes_printf(out, "%s{\"index\":%zu,\"width\":%u,\"height\":%u,\"tokens\":%u,\"unscaled_tokens\":%u}",
                         count++ ? "," : ",\"x_scaled_images\":[", i, image->width, image->height, image->tokens,
                         image->unscaled_tokens);
        }
    }
    bytes_append(out, count > 0 ? STR("]") : STR(""));
}
