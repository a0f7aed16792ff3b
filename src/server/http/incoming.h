// One request as its bytes arrive: the method, the path, the few headers that matter, and the body without its chunks.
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
    HEADER_COUNT,
};

enum incoming_stage { INCOMING_NOTHING, INCOMING_HEAD, INCOMING_BODY, INCOMING_COMPLETE };

// A zeroed one needs incoming_reset before its first use.
struct incoming {
    enum incoming_stage stage;
    struct bytes body;
    uint64_t announced_size; // of the body, by its Content-Length or its chunks so far
    bool keep_alive;

    http_parser parser; // also holds the method and the version
    struct bytes target;
    struct bytes headers[HEADER_COUNT];
    unsigned seen_headers; // a bit for each
    struct bytes name;     // of the header being read
    bool in_value;         // its name is complete
    enum header header;    // which it is; HEADER_COUNT for one that does not matter
    const char *chunk_end; // what must come next, of the CRLF after a chunk
    const char *input_end;
    const char *fault; // what our own checks found wrong
};

// Makes ready for the next request. Keeps small buffers and frees large ones.
void incoming_reset(struct incoming *incoming);
void incoming_free(struct incoming *incoming);

// Takes bytes from the front of `input`, and stops at the end of the head and at the end of the request.
// On bad framing, puts the refusal in `reply` and returns false.
bool incoming_feed(struct incoming *incoming, struct str *input, struct reply *reply);

// Empty if absent.
struct str incoming_header(const struct incoming *incoming, enum header header);

// Without the query.
struct str incoming_path(const struct incoming *incoming);
