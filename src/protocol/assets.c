// The official SDK's carrier: `assets` gives each image a key, and it stands wherever a string holds that key.
#include "protocol/carriers.h"

enum { MAX_KEY_SIZE = 256 };

struct scan {
    struct gathering *gathering;
    const struct json *assets;
    size_t images[REQUEST_MAX_IMAGES]; // for each asset, one more than its image's index; 0 until it is met
    struct image_spot spot;            // with the place that is being scanned
};

static struct request_image path_of(const struct json_member *asset) {
    return image_at_name(image_at_name((struct request_image){0}, STR("assets")), asset->name);
}

// The bytes decide the format, so "format" is not read.
static bool read_asset(struct request_image *image, const struct json_member *asset,
                       const struct gathering *gathering) {
    struct error *error = gathering->error;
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
    return part || carrier_decode(image, json_string(data), gathering);
}

static bool add_spot(struct scan *scan, size_t asset, struct str key) {
    struct gathering *gathering = scan->gathering;
    struct request *request = gathering->request;
    const struct json_member *member = &scan->assets->members[asset];
    if (request->spot_count == REQUEST_MAX_IMAGE_SPOTS) {
        const struct request_image at = path_of(member);
        return FAIL_AT_IMAGE(&at, gathering->error,
                             "The assets' keys occur more than %d times: take keys that ordinary text does not hold",
                             REQUEST_MAX_IMAGE_SPOTS);
    }
    if (scan->images[asset] == 0) {
        if (!read_asset(&gathering->images[request->image_count], member, gathering)) {
            return false;
        }
        scan->images[asset] = ++request->image_count;
    }
    scan->spot.image = scan->images[asset] - 1;
    scan->spot.key = key;
    gathering->spots[request->spot_count++] = scan->spot;
    return true;
}

// Left to right, and the longest key first. Each key's next place is remembered, so it goes over the text only once.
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

bool assets_read(struct gathering *gathering, const struct json *assets) {
    struct request *request = gathering->request;
    struct error *error = gathering->error;
    if (!check_keys(assets, error)) {
        return false;
    }
    request->images = gathering->images = ARENA_NEW(gathering->arena, struct request_image, assets->count);
    request->spots = gathering->spots = ARENA_NEW(gathering->arena, struct image_spot, REQUEST_MAX_IMAGE_SPOTS);
    struct scan scan = {.gathering = gathering, .assets = assets};
    if (!((gathering->images && gathering->spots) || FAIL_MEMORY(error)) || !scan_request(&scan, request)) {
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
