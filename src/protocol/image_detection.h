// Tells images from text and data, in the JSON that clients of many APIs send.
#pragma once

#include "json/json.h"

// Returns the string that holds the image if `value` is a data URL, bare base64, or a block around either. Otherwise
// returns NULL. `key` names the member that holds the value or its array, and may be empty.
const struct json *detect_image(const struct json *value, struct str key);

// Returns whether the value is an image block of OpenAI, Anthropic or Transformers, wherever its bytes are.
bool detect_image_block(const struct json *value);

// Returns the member of a state that names its image by a URL or a path, or NULL. That is a screenshot, or an image
// that is all of the state. Beside other members an image's URL is data, as in a product's record.
const struct json_member *detect_linked_image(const struct json *state);

// Returns where an image's base64 starts inside the text, or NULL. Base64 that is too short to be a file, or that soon
// ends in an ellipsis, does not count.
const char *detect_image_in_text(struct str text);
