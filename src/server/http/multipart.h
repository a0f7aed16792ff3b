// Parses multipart/form-data, as the official SDK sends it: the JSON in the part "request", and a part for each image.
#pragma once

#include "base/error.h"
#include "onepass.h"
#include "types/request.h"

enum { MULTIPART_MAX_NAME = 256 };

// A parsed form borrows from the body.
struct multipart {
    struct str json;
    onepass_attachment attachments[REQUEST_MAX_IMAGES];
    size_t attachment_count;
    char names[REQUEST_MAX_IMAGES][MULTIPART_MAX_NAME + 1];
};

bool multipart_is_content_type(struct str content_type);

// A fault is ERROR_INVALID.
bool multipart_read(struct multipart *form, struct str content_type, struct str body, struct error *error);
