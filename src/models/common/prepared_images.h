// Images whose features another program worked out beforehand. Each is a folder, named by the SHA-256 of the URL that
// requests give for it, with grid.json and emb.safetensors. So no request names a path.
#pragma once

#include "models/common/family.h"

// Sets layout->prepared_images, if the user gave a folder. The decoder's config is read. Faults go to settings->error.
bool prepared_images_open(struct layout *layout, struct source *source, struct layout_options options,
                          struct settings *settings);

// Sets the image's key and size, and the path of its features; or leaves them, if it was not prepared.
bool prepared_image_find(struct image *image, const char **path, const struct layout *layout, struct str url,
                         struct arena *arena, struct error *error);

size_t prepared_image_bytes(const struct image *image, const struct layout *layout);

// For the caller to free.
float *prepared_image_load(const struct image *image, const char *path, const struct layout *layout,
                           struct error *error);
