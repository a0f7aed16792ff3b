// An input is a Content-Type and, after a line feed, a body. Every part of an accepted form lies inside the body.
#include "fuzz.h"
#include "server/http/multipart.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *text = (const char *)data;
    const char *line_end = memchr(text, '\n', size);
    if (!line_end) {
        return -1;
    }
    // A copy, so that a read past its end is seen.
    const size_t type_size = (size_t)(line_end - text);
    char *type = memcpy(malloc(type_size), text, type_size);
    const struct str body = {line_end + 1, size - type_size - 1};
    struct multipart form;
    struct error error;
    if (multipart_is_content_type((struct str){type, type_size})) {
        const bool ok = multipart_read(&form, (struct str){type, type_size}, body, &error);
        if (ok) {
            REQUIRE(lies_within(form.json.data, form.json.size, body) && form.attachment_count <= REQUEST_MAX_IMAGES);
        } else {
            require_refusal(&error, ERROR_INVALID);
        }
        for (size_t i = 0; ok && i < form.attachment_count; i++) {
            const onepass_attachment *part = &form.attachments[i];
            REQUIRE(lies_within(part->data, part->data_size, body) && strlen(part->name) <= MULTIPART_MAX_NAME);
        }
    }
    free(type);
    return 0;
}
