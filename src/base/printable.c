#include "base/printable.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/numbers.h"
#include "base/utf8.h"

struct short_text short_text_of(const char *format, ...) {
    struct short_text out;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out.text, sizeof out.text, format, arguments);
    va_end(arguments);
    return out;
}

void append_printable(struct bytes *out, struct str text) {
    for (size_t at = 0; at < text.size;) {
        uint32_t code_point;
        const size_t length = utf8_decode(&code_point, text.data + at, text.size - at);
        if (length == 0 || code_point < 0x20 || (code_point >= 0x7F && code_point < 0xA0)) {
            bytes_printf(out, "\\x%02x", code_point);
        } else {
            bytes_append(out, (struct str){text.data + at, length});
        }
        at += max_size(length, 1);
    }
}
