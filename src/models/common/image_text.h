// Takes a request's images out of its text.
#pragma once

#include "types/request.h"
#include "json/json.h"

// A copy of the request in whose state and questions spot i has become `texts[i]`, which is UTF-8. Where that is empty,
// an item that carried an image is dropped; a spot before the state takes no text. Beside an image, the state's
// {"type":"text"} items become their strings, and a state that held nothing else becomes "". NULL when out of memory.
const struct request *image_text_replace(const struct request *request, const struct str *texts, struct arena *arena);

// The same with no text for any spot.
const struct request *image_text_removed(const struct request *request, struct arena *arena);

// Whether such a state still holds more than blank strings, at any depth.
bool image_text_says_anything(const struct json *value);

// image_text_replace for a model that takes all its images first: a spot with a key becomes "[image N]", from 1.
const struct request *image_text_numbered(const struct request *request, struct arena *arena);

// For a model that has no place for this spot. Returns false.
bool image_text_refuse_in_question(const struct request *request, const struct image_spot *spot, struct error *error);
