#include "runtime/images.h"

#include "base/interrupt.h"
#include "base/large_block.h"
#include "base/numbers.h"
#include "base/option_names.h"
#include "checkpoint/sha256.h"
#include "image/resize.h"

// The limit over all of a body's files. A small file can hold a huge image, and every pixel takes time to decode.
enum { REQUEST_MAX_PIXELS = 1 << 30 };

static bool attach(struct call_images *images, const struct request *request, struct attachments attachments,
                   struct error *error) {
    if (attachments.count > REQUEST_MAX_IMAGES) {
        return FAIL(error, ERROR_INVALID, "A request may have at most %d images", REQUEST_MAX_IMAGES);
    }
    for (size_t i = 0; i < attachments.count; i++) {
        const onepass_attachment *attachment = attachments.items ? &attachments.items[i] : NULL;
        if (!attachment || !attachment->name || (!attachment->data && attachment->data_size > 0)) {
            return FAIL(error, ERROR_USAGE, "Attachment %zu has no name or no data", i + 1);
        }
        const struct str name = str_of(attachment->name);
        size_t image = 0;
        while (image < images->count && (images->origins[image].file.data || !request->images[image].part.size ||
                                         !str_equal(request->images[image].part, name))) {
            image++;
        }
        if (image == images->count) {
            return FAIL(error, ERROR_INVALID,
                        "No asset claims the part \"%.*s\": each part needs an asset of its own that names it",
                        STR_SHOWN(name));
        }
        images->origins[image].file = (struct str){attachment->data ? attachment->data : "", attachment->data_size};
    }
    return true;
}

static bool refuse_missing_file(const struct request_image *sent, const struct layout *layout, struct error *error) {
    if (sent->part.size > 0) {
        return FAIL(error, ERROR_INVALID, "The request has no part \"%.*s\" for this asset alone",
                    STR_SHOWN(sent->part));
    }
    return FAIL(error, ERROR_INVALID, "The image \"%.*s\" is %sno data URL, and the server fetches no URL",
                STR_SHOWN(sent->url), layout->prepared_images ? "not among the prepared ones and " : "");
}

static bool open_image(struct call_images *images, size_t index, const struct request_image *sent,
                       const struct layout *layout, struct arena *arena, struct error *error) {
    struct image *image = &images->images[index];
    struct image_origin *origin = &images->origins[index];
    if (layout->prepared_images && sent->url.size > 0 &&
        !prepared_image_find(image, &origin->prepared, layout, sent->url, arena, error)) {
        return false;
    }
    if (origin->prepared) {
        return true;
    }
    if (layout->net.images != IMAGES_VISION_ENCODER) {
        return FAIL(error, ERROR_INVALID, "The image is not among the prepared ones, and no vision tower is loaded");
    }
    origin->file = sent->file.data ? sent->file : origin->file;
    if (!origin->file.data) {
        return refuse_missing_file(sent, layout, error);
    }
    struct image_header *header = &origin->header;
    struct image_target target;
    if (!image_read_header(header, origin->file, error) ||
        !image_choose_target(&target, header->width, header->height, layout->image_rule, layout->max_image_tokens,
                             error)) {
        return false;
    }
    *image = (struct image){.target_width = target.width, .target_height = target.height};
    images->sizes[index] =
        (struct answer_image){target.width, target.height, image_tokens(image), target.uncapped_tokens};
    const uint32_t size[] = {target.width, target.height};
    struct sha256 hash = {0};
    sha256_add(&hash, (struct str){(const char *)size, sizeof size});
    sha256_add(&hash, origin->file);
    return sha256_finish(image->key, &hash, error);
}

// Returns false if the totals have the image already.
static bool add_key(struct image_totals *totals, const struct image *image) {
    for (size_t i = 0; i < totals->key_count; i++) {
        if (memcmp(totals->keys[i], image->key, IMAGE_KEY_SIZE) == 0) {
            return false;
        }
    }
    memcpy(totals->keys[totals->key_count++], image->key, IMAGE_KEY_SIZE);
    return true;
}

static bool is_resized_on_host(const struct image_header *header) {
    return (size_t)header->width * header->height > IMAGE_MAX_DEVICE_PIXELS;
}

static size_t kept_bytes(const struct image *image, const struct image_origin *origin, const struct layout *layout) {
    if (origin->prepared) {
        return prepared_image_bytes(image, layout);
    }
    return is_resized_on_host(&origin->header) ? image_pixel_bytes(image->target_width, image->target_height)
                                               : image_pixel_bytes(origin->header.width, origin->header.height);
}

// Returns the memory that decoding needs only while it runs.
static size_t temporary_bytes(const struct image_header *header) {
    return header->working_bytes + (is_resized_on_host(header) ? image_pixel_bytes(header->width, header->height) : 0);
}

// Refuses a request that could never fit the store, which must not be told to try again.
bool images_add_to_totals(struct image_totals *totals, const struct call_images *images, const struct layout *layout,
                          struct error *error) {
    totals->count += images->count;
    if (totals->count > REQUEST_MAX_IMAGES) {
        return FAIL(error, ERROR_INVALID, "A request may have at most %d images", REQUEST_MAX_IMAGES);
    }
    for (size_t i = 0; i < images->count; i++) {
        const struct image_origin *origin = &images->origins[i];
        if (add_key(totals, &images->images[i])) {
            totals->tokens += image_tokens(&images->images[i]);
            totals->pixels += (size_t)origin->header.width * origin->header.height;
            totals->kept_bytes += max_size(kept_bytes(&images->images[i], origin, layout), IMAGE_STORE_LEAST_BYTES);
            totals->temporary_bytes = max_size(totals->temporary_bytes, temporary_bytes(&origin->header));
        }
    }
    const size_t bytes = totals->kept_bytes + totals->temporary_bytes;
    if (totals->tokens > PLAN_MAX_IMAGE_TOKENS) {
        return FAIL(error, ERROR_TOO_MANY_TOKENS,
                    "The images take %zu tokens, and a request's may take %d. Send fewer or smaller ones, or run "
                    "onepass with a lower %s",
                    totals->tokens, PLAN_MAX_IMAGE_TOKENS, option_name("max_image_tokens"));
    }
    return (totals->pixels <= REQUEST_MAX_PIXELS && bytes <= IMAGES_BUSY_BYTES) ||
           FAIL(error, ERROR_INVALID,
                "The images have %zu pixels and take %zu MiB to decode. A request's limits are %d and %zu MiB: scale "
                "them down",
                totals->pixels, bytes >> 20, REQUEST_MAX_PIXELS, IMAGES_BUSY_BYTES >> 20);
}

static bool blame(const struct request_image *image, struct error *error) {
    return error->kind == ERROR_INVALID && request_image_blame(image, error);
}

bool images_open(struct call_images *images, const struct request *request, struct attachments attachments,
                 const struct layout *layout, struct arena *arena, struct error *error) {
    const size_t count = request->image_count;
    if (count == 0) {
        return attach(images, request, attachments, error);
    }
    if (layout->net.images == IMAGES_NONE) {
        error_set(error, ERROR_INVALID, "This model reads only text%s: send the request without images",
                  layout->why_text_only ? layout->why_text_only : "");
        return blame(request->images, error);
    }
    images->images = ARENA_NEW(arena, struct image, count);
    images->origins = ARENA_NEW(arena, struct image_origin, count);
    images->sizes = ARENA_NEW(arena, struct answer_image, count);
    if (!images->images || !images->origins || !images->sizes) {
        return FAIL_MEMORY(error);
    }
    images->count = count;
    if (!attach(images, request, attachments, error)) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (!open_image(images, i, &request->images[i], layout, arena, error)) {
            return blame(&request->images[i], error);
        }
    }
    return images_add_to_totals(&(struct image_totals){0}, images, layout, error);
}

_Static_assert(IMAGE_STAGING_BYTES / IMAGE_CHANNELS < IMAGE_MAX_DEVICE_PIXELS,
               "an image that is resized here is never staged");

static bool resize_on_host(struct stored_pixels *entry, struct error *error) {
    struct image *image = &entry->image;
    uint8_t *resized = large_block_take(image_pixel_bytes(image->target_width, image->target_height));
    if (!resized) {
        return FAIL_MEMORY(error);
    }
    image_resize_rows(resized, image, 0, image->target_height);
    large_block_free(entry->data);
    arena_free(&entry->arena);
    image->pixels = entry->data = resized;
    image->width = image->target_width;
    image->height = image->target_height;
    image->across = image->down = (struct resize_axis){0};
    return true;
}

static bool fill(struct stored_pixels *entry, const struct image_origin *origin, const struct layout *layout,
                 struct error *error) {
    struct image *image = &entry->image;
    if (origin->prepared) {
        image->features = entry->data = prepared_image_load(image, origin->prepared, layout, error);
        return entry->data != NULL;
    }
    image->width = origin->header.width;
    image->height = origin->header.height;
    uint8_t *pixels = image_store_alloc_pixels(entry, image_decoding_room(image->width, image->height));
    image->pixels = pixels;
    return ((pixels && image_plan_resize(image, &entry->arena)) || FAIL_MEMORY(error)) &&
           image_decode(pixels, &origin->header, origin->file, error) &&
           (!is_resized_on_host(&origin->header) || resize_on_host(entry, error));
}

bool images_decode(struct call_images *images, const struct request *request, const struct layout *layout,
                   struct image_store *store, struct error *error) {
    for (size_t i = 0; i < images->count; i++) {
        if (!interrupt_check(error)) {
            return false;
        }
        struct image *image = &images->images[i];
        const struct image_origin *origin = &images->origins[i];
        struct stored_pixels *entry = image_store_find(store, image->key);
        if (!entry) {
            const size_t bytes = kept_bytes(image, origin, layout);
            entry = image_store_reserve(store, image, bytes + temporary_bytes(&origin->header), error);
            image->keeper = entry ? &entry->keeper : NULL;
            if (!entry || !fill(entry, origin, layout, error)) {
                return blame(&request->images[i], error);
            }
            image_store_publish(entry, bytes);
            images->has_decoded = true;
        }
        *image = entry->image;
    }
    return true;
}

void images_release(struct call_images *images) {
    for (size_t i = 0; i < images->count; i++) {
        struct image_keeper *keeper = images->images[i].keeper;
        if (keeper) {
            keeper->release(keeper);
        }
    }
    images->count = 0;
}
