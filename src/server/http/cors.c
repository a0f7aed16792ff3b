#include "server/http/cors.h"

#include <ctype.h>

#include "base/option_names.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789.-"

static void remove_suffix(char *text, const char *suffix) {
    if (str_ends_with(str_of(text), suffix)) {
        text[strlen(text) - strlen(suffix)] = '\0';
    }
}

static bool is_origin(const char *text) {
    const char *scheme_end = text + strspn(text, NAME_CHARACTERS "+");
    if (scheme_end == text || !str_starts_with(str_of(scheme_end), "://")) {
        return false;
    }
    const char *host = scheme_end + strlen("://");
    return *host && !host[strspn(host, NAME_CHARACTERS "_:[]")];
}

bool cors_add_origin(struct http_options *options, const char *origin, struct error *error) {
    if (options->cors_origin_count == MAX_CORS_ORIGINS) {
        return FAIL(error, ERROR_USAGE, "at most %d origins can be given", MAX_CORS_ORIGINS);
    }
    char *kept = options->cors_origins[options->cors_origin_count];
    const size_t size = strlen(origin) < ORIGIN_SIZE ? strlen(origin) : 0;
    for (size_t i = 0; i < size; i++) {
        kept[i] = (char)tolower((unsigned char)origin[i]);
    }
    kept[size] = '\0';
    remove_suffix(kept, "/");
    if (str_starts_with(str_of(kept), "http://") || str_starts_with(str_of(kept), "https://")) {
        remove_suffix(kept, kept[strlen("http")] == 's' ? ":443" : ":80");
    }
    if (!is_origin(kept)) {
        return FAIL(error, ERROR_USAGE,
                    "\"%.*s\" is not an origin, such as https://app.example or http://localhost:3000; give no path and "
                    "no wildcard",
                    STR_SHOWN(str_of(origin)));
    }
    options->cors_origin_count++;
    return true;
}

bool cors_allows(const struct http_options *options, const struct http_request *request) {
    for (size_t i = 0; i < options->cors_origin_count; i++) {
        if (str_is(http_request_header(request, HEADER_ORIGIN), options->cors_origins[i])) {
            return true;
        }
    }
    return false;
}

void cors_add_headers(const struct http_options *options, const struct http_request *request, struct reply *reply) {
    if (options->cors_origin_count > 0) {
        bytes_append(&reply->cors_headers, STR("Vary: Origin\r\n"));
    }
    if (cors_allows(options, request)) {
        bytes_printf(&reply->cors_headers, "Access-Control-Allow-Origin: %s\r\nAccess-Control-Expose-Headers: *\r\n",
                     http_request_header(request, HEADER_ORIGIN).data);
    }
}

bool cors_is_preflight(const struct http_request *request) {
    return request->parser.method == HTTP_OPTIONS && http_request_header(request, HEADER_ORIGIN).size > 0;
}

void cors_answer_preflight(const struct http_options *options, const struct http_request *request,
                           struct reply *reply) {
    if (!cors_allows(options, request)) {
        reply_refuse(reply, 403, "Pages from %.*s may not call this server: name the origin with %s",
                     STR_SHOWN(http_request_header(request, HEADER_ORIGIN)), option_name("cors_origins"));
        return;
    }
    // A wildcard would not cover Authorization, so the page gets the headers that it asks for.
    bytes_printf(&reply->cors_headers,
                 "Access-Control-Allow-Methods: GET, HEAD, POST\r\nAccess-Control-Allow-Headers: %s\r\n"
                 "Access-Control-Allow-Private-Network: true\r\nAccess-Control-Max-Age: 7200\r\n",
                 http_request_header(request, HEADER_CORS_HEADERS).data);
    reply->status = 200;
    bytes_append(&reply->body, STR("{}"));
}
