// A request's images, in two steps. The family validates between them, so nothing is decoded for a bad request.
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
    const char *prepared; // the path of its features, in place of those two
};

// A zeroed one has no images. Each array has an item for each of the request's.
struct call_images {
    struct image *images;
    struct image_origin *origins;
    struct answer_image *sizes;
    size_t count;
    bool has_decoded; // any that was not in the store
};

struct attachments {
    const onepass_attachment *items;
    size_t count;
};

// Reads only headers: gives each image its key and its target size. It borrows the attachments until images_decode.
bool images_open(struct call_images *images, const struct request *request, struct attachments attachments,
                 const struct layout *layout, struct arena *arena, struct error *error);

// Gives each its pixels, and holds them.
bool images_decode(struct call_images *images, const struct request *request, const struct layout *layout,
                   struct image_store *store, double deadline, struct error *error);

// Harmless if it is called again.
void images_release(struct call_images *images);
