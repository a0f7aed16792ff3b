#include "server/http/multipart.h"

#include "base/numbers.h"

enum { MAX_BOUNDARY = 70 };

#define FAIL_FORM(error, ...) FAIL((error), ERROR_INVALID, "The multipart body " __VA_ARGS__)

static struct str skip(struct str text, size_t count) {
    return (struct str){text.data + count, text.size - count};
}

// Moves the text before the separator from `rest` to `taken`. With no separator, takes everything and returns false.
static bool take_until(struct str *taken, struct str *rest, struct str separator) {
    const char *found = rest->size ? memmem(rest->data, rest->size, separator.data, separator.size) : NULL;
    *taken = (struct str){rest->data, found ? (size_t)(found - rest->data) : rest->size};
    *rest = rest->size ? skip(*rest, taken->size + (found ? separator.size : 0)) : *rest;
    return found != NULL;
}

// Finds a parameter in a header value such as `form-data; name="a"`. The result's data is NULL if there is none.
static struct str find_parameter(struct str header, const char *lower_case_name) {
    struct str taken;
    take_until(&taken, &header, STR(";"));
    struct str name;
    while (take_until(&name, &header, STR("="))) {
        struct str value;
        header = str_trim(header);
        if (str_starts_with(header, "\"")) {
            header = skip(header, 1);
            take_until(&value, &header, STR("\""));
            take_until(&taken, &header, STR(";"));
        } else {
            take_until(&value, &header, STR(";"));
            value = str_trim(value);
        }
        if (str_is_any_case(str_trim(name), lower_case_name)) {
            return value;
        }
    }
    return (struct str){0};
}

bool multipart_is_content_type(struct str content_type) {
    struct str type;
    take_until(&type, &content_type, STR(";"));
    return str_is_any_case(str_trim(type), "multipart/form-data");
}

static struct str find_part_name(struct str headers) {
    while (headers.size > 0) {
        struct str line;
        struct str name;
        take_until(&line, &headers, STR("\r\n"));
        if (take_until(&name, &line, STR(":")) && str_is_any_case(name, "content-disposition")) {
            return find_parameter(line, "name");
        }
    }
    return (struct str){0};
}

// `part` starts with what is left of its boundary's line. An image's format is found from its bytes, not its type.
static bool add_part(struct multipart *form, struct str part, struct error *error) {
    struct str headers;
    const struct str name = take_until(&headers, &part, STR("\r\n\r\n")) ? find_part_name(headers) : (struct str){0};
    if (name.size == 0 || name.size > MULTIPART_MAX_NAME || memchr(name.data, '\0', name.size)) {
        return FAIL_FORM(error, "has a part without a Content-Disposition that names it in 1 to %d bytes",
                         MULTIPART_MAX_NAME);
    }
    if (str_is(name, "request")) {
        const bool is_first = !form->json.data;
        form->json = part;
        return is_first || FAIL_FORM(error, "has two parts named \"request\"");
    }
    if (form->attachment_count == REQUEST_MAX_IMAGES) {
        return FAIL_FORM(error, "has more than %d images", REQUEST_MAX_IMAGES);
    }
    char *copy = memcpy(form->names[form->attachment_count], name.data, name.size);
    copy[name.size] = '\0';
    form->attachments[form->attachment_count++] = (onepass_attachment){copy, part.data, part.size};
    return true;
}

bool multipart_read(struct multipart *form, struct str content_type, struct str body, struct error *error) {
    form->json = (struct str){0};
    form->attachment_count = 0;
    const struct str boundary = find_parameter(content_type, "boundary");
    if (boundary.size == 0 || boundary.size > MAX_BOUNDARY) {
        return FAIL_FORM(error, "needs a boundary of 1 to %d characters in its Content-Type", MAX_BOUNDARY);
    }
    char text[4 + MAX_BOUNDARY] = {'\r', '\n', '-', '-'};
    memcpy(text + 4, boundary.data, boundary.size);
    const struct str delimiter = {text, 4 + boundary.size};
    const struct str opening = skip(delimiter, 2);
    struct str part;
    if (str_equal((struct str){body.data, min_size(body.size, opening.size)}, opening)) {
        body = skip(body, opening.size);
    } else if (!take_until(&part, &body, delimiter)) {
        return FAIL_FORM(error, "never has the boundary that its Content-Type names");
    }
    while (!str_starts_with(body, "--")) {
        if (!take_until(&part, &body, delimiter)) {
            return FAIL_FORM(error, "is cut short: it lacks its closing boundary");
        }
        if (!add_part(form, part, error)) {
            return false;
        }
    }
    return form->json.data || FAIL_FORM(error, "lacks the part \"request\", which holds the JSON");
}
