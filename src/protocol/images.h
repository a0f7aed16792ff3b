// Finds a body's images: in "image", "images" or "assets", or at any depth of the state. An image anywhere else is
// refused, so that no model reads base64 as text. Nothing here fetches a URL, opens a path or looks inside a file.
#pragma once

#include "types/request.h"
#include "json/json.h"

extern const struct json images_empty_state;

// Returns the body's "image", "images", "assets" or "videos", or NULL if that is absent, null, "", [] or {}.
const struct json *images_member(const struct json *fields, const char *name);

// Returns whether the body lists images outside the state. Such a body needs no state.
bool images_are_listed(const struct json *fields);

// Sets the request's images and their places, once the state and the questions are read. Videos are refused.
bool images_read(struct request *request, struct arena *arena, struct error *error);

// Returns whether the value holds an image at any depth, as a string, as a block or inside a text.
bool images_occur_in(const struct json *value);
