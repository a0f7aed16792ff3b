// Reads images whose features another program computed. Each image is a folder with grid.json and emb.safetensors. The
// folder is named by the SHA-256 of the image's URL, so a request never names a path.
#pragma once

#include "models/common/family.h"

// Sets layout->prepared_images, if the user gave a folder. Call it after decoder_open.
bool prepared_images_open(struct layout *layout, struct source *source, struct layout_options options,
                          struct settings *settings);

// Sets the image's key and size, and the path of its features. Sets nothing if the image was not prepared.
bool prepared_image_find(struct image *image, const char **path, const struct layout *layout, struct str url,
                         struct arena *arena, struct error *error);

size_t prepared_image_bytes(const struct image *image, const struct layout *layout);

// Returns the features, which the caller frees.
float *prepared_image_load(const struct image *image, const char *path, const struct layout *layout,
                           struct error *error);
