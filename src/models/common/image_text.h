// Rewrites a request so that text stands where its images were. The functions that return a request return NULL when
// out of memory.
#pragma once

#include "types/request.h"
#include "json/json.h"

// Returns a copy of the request in which spot i has become the UTF-8 `texts[i]`. An item that carried an image is
// dropped if its text is empty, or if its image comes before the state. Beside an image, the state's {"type":"text"}
// items become their strings. A state that held only images becomes "".
const struct request *image_text_replace(const struct request *request, const struct str *texts, struct arena *arena);

// Replaces every spot with nothing.
const struct request *image_text_removed(const struct request *request, struct arena *arena);

// Returns whether a value holds more than blank strings, at any depth.
bool image_text_says_anything(const struct json *value);

// Replaces each image's key with "[image N]", from 1, for a model that takes its images before the text.
const struct request *image_text_numbered(const struct request *request, struct arena *arena);

// Refuses an image that stands in a question. Returns false.
bool image_text_refuse_in_question(const struct request *request, const struct image_spot *spot, struct error *error);
