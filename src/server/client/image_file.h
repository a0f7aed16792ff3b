// An image file as a request carries it.
#pragma once

#include "base/bytes.h"
#include "base/error.h"

// Appends a JSON string with the file's data URL. Fails unless it is a PNG, JPEG or WebP of at most 16 MiB.
bool append_image_file(struct bytes *out, const char *path, struct error *error);
