#include "server/client/image_file.h"

#include "base/base64.h"
#include "base/file.h"

enum { MAX_IMAGE_FILE_SIZE = 16 << 20 };

static const char *format_of(struct str file) {
    const bool is_webp = file.size >= 12 && str_starts_with(file, "RIFF") && memcmp(file.data + 8, "WEBP", 4) == 0;
    return str_starts_with(file, "\x89PNG")        ? "png"
           : str_starts_with(file, "\xFF\xD8\xFF") ? "jpeg"
           : is_webp                               ? "webp"
                                                   : NULL;
}

bool append_image_file(struct bytes *out, const char *path, struct error *error) {
    struct arena arena = {0};
    struct str file;
    const bool ok = file_read(&file, path, MAX_IMAGE_FILE_SIZE, &arena, error) &&
                    (format_of(file) || FAIL(error, ERROR_USAGE, "%s is not a PNG, JPEG or WebP image", path));
    if (ok) {
        bytes_printf(out, "\"data:image/%s;base64,", format_of(file));
        base64_append(out, file);
        bytes_append_char(out, '"');
    }
    arena_free(&arena);
    return ok;
}
