// Prepares a request's images in two steps: images_open reads headers, and images_decode reads pixels. The model's
// family validates the request between the two, so nothing is decoded for a bad request.
#pragma once

#include "image/decode.h"
#include "models/common/prepared_images.h"
#include "onepass.h"
#include "runtime/image_store.h"

#define IMAGES_BUSY_BYTES ((size_t)2 << 30)
#define IMAGES_IDLE_BYTES ((size_t)256 << 20)

struct image_origin {
    struct str file;
    struct image_header header;
    const char *prepared; // the path of prepared features, which replace `file` and `header`
};

// Each array has an item for each image of the request. A zeroed struct holds no images.
struct call_images {
    struct image *images;
    struct image_origin *origins;
    struct answer_image *sizes;
    size_t count;
    bool has_decoded; // whether any image was missing from the store
};

struct attachments {
    const onepass_attachment *items;
    size_t count;
};

// Gives each image its key and its target size. The attachments are borrowed until images_decode returns.
bool images_open(struct call_images *images, const struct request *request, struct attachments attachments,
                 const struct layout *layout, struct arena *arena, struct error *error);

// The sums over a body's images, in which a repeated image costs nothing more. They start zeroed.
struct image_totals {
    size_t count;
    size_t tokens;
    size_t pixels;
    size_t kept_bytes;
    size_t temporary_bytes; // the most that one decoding needs
    uint8_t keys[REQUEST_MAX_IMAGES][IMAGE_KEY_SIZE];
    size_t key_count;
};

// Adds opened images, and fails if the totals pass a request's limits.
bool images_add_to_totals(struct image_totals *totals, const struct call_images *images, const struct layout *layout,
                          struct error *error);

// Gives each image its pixels, and holds them until images_release.
bool images_decode(struct call_images *images, const struct request *request, const struct layout *layout,
                   struct image_store *store, struct error *error);

// A second call does nothing.
void images_release(struct call_images *images);
