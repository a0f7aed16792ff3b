// Parses one request as its bytes arrive. It keeps the method, the path, the few headers that matter, and the body.
//
// http-parser accepts framing that RFC 9112 forbids, and that a proxy in front might read differently. So it is given
// only whole lines that request.c has checked against the RFC's grammar, and the data between those lines.
#pragma once

#include <http_parser.h>

#include "base/bytes.h"
#include "server/http/reply.h"

enum header {
    HEADER_AUTHORIZATION,
    HEADER_CONTENT_ENCODING,
    HEADER_CONTENT_TYPE,
    HEADER_EXPECT,
    HEADER_FETCH_SITE,
    HEADER_HOST,
    HEADER_ORIGIN,
    HEADER_TRANSFER_ENCODING,
    // The headers from here on may be repeated, and their values are then joined with commas.
    HEADER_CORS_HEADERS,
    HEADER_REQUEST_ID,
    HEADER_REQUEST_TIMEOUT,
    HEADER_SDK,
    HEADER_TRACEPARENT,
    HEADER_USER_AGENT,
    HEADER_COUNT,
};

enum parse_stage { PARSE_HEAD, PARSE_BODY, PARSE_DONE };

enum line_kind { LINE_REQUEST, LINE_HEADER, LINE_CHUNK_SIZE, LINE_CHUNK_END, LINE_TRAILER };

// A zeroed request needs http_request_reset before its first use.
struct http_request {
    enum parse_stage stage;
    struct bytes body;
    uint64_t announced_size; // of the body, by its Content-Length or its chunks so far
    bool keep_alive;

    http_parser parser; // also holds the method and the version
    struct bytes target;
    struct bytes headers[HEADER_COUNT];
    unsigned seen_headers;    // a bit for each
    uint64_t data_left;       // bytes of the body that come before the next line
    enum line_kind line_kind; // of the next line
    struct bytes line;        // as much of it as has arrived
    size_t section_size;      // of the earlier lines of the head, or of the trailers
    const char *fault;        // what our own checks found wrong
};

// Prepares for the next request. Keeps small buffers and frees large ones.
void http_request_reset(struct http_request *request);
void http_request_free(struct http_request *request);

// Takes bytes from the front of `input`, and stops at the end of the head and at the end of the request.
// On bad framing, puts the refusal in `reply` and returns false.
bool http_request_feed(struct http_request *request, struct str *input, struct reply *reply);

// Returns empty text for an absent header.
struct str http_request_header(const struct http_request *request, enum header header);

// Returns the path without its query.
struct str http_request_path(const struct http_request *request);
