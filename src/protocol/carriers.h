// What the readers of each kind of carrier share. `image` is a draft, which so far has only its path.
#pragma once

#include "protocol/images.h"

struct gathering {
    struct request *request;
    struct request_image *images; // [REQUEST_MAX_IMAGES]
    struct image_spot *spots;
    bool has_assets; // a block may then hold an asset's key in place of an image
    struct arena *arena;
    struct error *error;
};

#define FAIL_AT_IMAGE(image, error, ...)                                                                               \
    (error_set((error), ERROR_INVALID, __VA_ARGS__), request_image_blame((image), (error)))

static inline struct request_image image_at_name(struct request_image image, struct str name) {
    image.path[image.path_depth++].name = name;
    return image;
}

// Sets the file from a data URL, or from bare base64.
bool carrier_decode(struct request_image *image, struct str text, const struct gathering *gathering);

// assets.c
bool assets_read(struct gathering *gathering, const struct json *assets);
