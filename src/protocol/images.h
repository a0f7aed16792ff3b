// The places where the dialects carry images. Nothing here fetches a URL, opens a path or looks inside a file.
#pragma once

#include "types/request.h"
#include "json/json.h"

extern const struct json images_empty_state;

// The body's member "image", "images", "assets" or "videos". NULL if it is absent, null, "", [] or {}.
const struct json *images_member(const struct json *fields, const char *name);

// Whether the body holds an image that the state need not name, and so may leave the state out.
bool images_are_listed(const struct json *fields);

// Sets the images and their spots, once the state and the questions are read. Videos are refused.
bool images_read(struct request *request, struct arena *arena, struct error *error);

// Whether the value holds an image at any depth, as a string, as a block or inside a text.
bool images_occur_in(const struct json *value);
