// Tells images from text and data, in the JSON that clients of many APIs send.
#pragma once

#include "json/json.h"

// The string with the image, if `value` is nothing but an image: a data URL, bare base64, or a block around one of
// them. Otherwise NULL. `key` is that of the member which holds the value, or the array that it is in; or empty.
const struct json *detect_image(const struct json *value, struct str key);

// Whether the value is a content block of OpenAI's or Anthropic's that stands for an image, wherever its bytes are.
bool detect_image_block(const struct json *value);

// Where an image's base64 starts inside the text, or NULL. Base64 that is too short to be a file, or that soon ends in
// an ellipsis, only mentions an image.
const char *detect_image_in_text(struct str text);
