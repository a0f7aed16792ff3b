#include "server/http/request.h"

static const char *const header_names[HEADER_COUNT] = {
    [HEADER_AUTHORIZATION] = "authorization",
    [HEADER_CONTENT_ENCODING] = "content-encoding",
    [HEADER_CONTENT_TYPE] = "content-type",
    [HEADER_EXPECT] = "expect",
    [HEADER_FETCH_SITE] = "sec-fetch-site",
    [HEADER_HOST] = "host",
    [HEADER_ORIGIN] = "origin",
    [HEADER_TRANSFER_ENCODING] = "transfer-encoding",
};

// The parser's callbacks get their text in pieces, and stop the parser by returning this.
enum { STOP = -1 };

static int refuse(struct http_request *request, const char *fault) {
    request->fault = fault;
    return STOP;
}

static int append(struct bytes *bytes, const char *text, size_t size) {
    bytes_append(bytes, (struct str){text, size});
    return bytes->failed ? STOP : 0;
}

static int on_begin(http_parser *parser) {
    ((struct http_request *)parser->data)->stage = PARSE_HEAD;
    return 0;
}

static int on_target(http_parser *parser, const char *text, size_t size) {
    return append(&((struct http_request *)parser->data)->target, text, size);
}

static int on_name(http_parser *parser, const char *text, size_t size) {
    struct http_request *request = parser->data;
    if (request->in_value) {
        request->in_value = false;
        bytes_clear(&request->name);
    }
    // The parser lets "Content-Length : 5" through, which a proxy in front might read differently.
    if (memchr(text, ' ', size)) {
        return refuse(request, "a header's name holds a space");
    }
    return append(&request->name, text, size);
}

static enum header header_named(struct str name) {
    enum header header = 0;
    while (header < HEADER_COUNT && !str_is_any_case(name, header_names[header])) {
        header++;
    }
    return header;
}

static int on_value(http_parser *parser, const char *text, size_t size) {
    struct http_request *request = parser->data;
    if (!request->in_value) {
        request->in_value = true;
        const bool is_trailer = request->stage != PARSE_HEAD;
        request->header = is_trailer ? HEADER_COUNT : header_named(bytes_str(&request->name));
        if (request->header < HEADER_COUNT && request->seen_headers & 1U << request->header) {
            return refuse(request, "a header that takes one value is repeated");
        }
        request->seen_headers |= 1U << request->header;
    }
    if (size && (unsigned char)text[0] < ' ' && text[0] != '\t') { // the parser checks all bytes but the first
        return refuse(request, "a header's value holds a control character");
    }
    return request->header < HEADER_COUNT ? append(&request->headers[request->header], text, size) : 0;
}

static int on_head_end(http_parser *parser) {
    struct http_request *request = parser->data;
    if (parser->http_major != 1) {
        return refuse(request, "only HTTP/1.0 and HTTP/1.1 are spoken here");
    }
    if (request->seen_headers & 1U << HEADER_TRANSFER_ENCODING &&
        !(parser->flags & F_CHUNKED &&
          str_is_any_case(http_request_header(request, HEADER_TRANSFER_ENCODING), "chunked"))) {
        return refuse(request, "the only Transfer-Encoding is chunked");
    }
    parser->upgrade = 0; // an offer of HTTP/2, which Java's client makes by default, is passed over
    request->announced_size = parser->flags & F_CONTENTLENGTH ? parser->content_length : 0;
    request->keep_alive = http_should_keep_alive(parser);
    request->stage = PARSE_BODY;
    http_parser_pause(parser, 1);
    return 0;
}

static int on_chunk(http_parser *parser) {
    struct http_request *request = parser->data;
    if (__builtin_add_overflow(request->announced_size, parser->content_length, &request->announced_size)) {
        request->announced_size = UINT64_MAX;
    }
    return 0;
}

// The parser takes any two bytes for the CRLF after a chunk, which a proxy in front might read differently.
static bool check_chunk_end(struct http_request *request, const char *at) {
    for (; *request->chunk_end && at < request->input_end; at++, request->chunk_end++) {
        if (*at != *request->chunk_end) {
            request->fault = "a chunk is longer than its size says";
            return false;
        }
    }
    return true;
}

static int on_body(http_parser *parser, const char *data, size_t size) {
    struct http_request *request = parser->data;
    if (parser->flags & F_CHUNKED && parser->content_length == 0) {
        request->chunk_end = "\r\n";
    }
    return check_chunk_end(request, data + size) ? append(&request->body, data, size) : STOP;
}

static int on_end(http_parser *parser) {
    ((struct http_request *)parser->data)->stage = PARSE_DONE;
    http_parser_pause(parser, 1);
    return 0;
}

bool http_request_feed(struct http_request *request, struct str *input, struct reply *reply) {
    static const http_parser_settings callbacks = {
        .on_message_begin = on_begin,
        .on_url = on_target,
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_headers_complete = on_head_end,
        .on_chunk_header = on_chunk,
        .on_body = on_body,
        .on_message_complete = on_end,
    };
    request->input_end = input->data + input->size;
    if (check_chunk_end(request, input->data)) {
        const size_t used = http_parser_execute(&request->parser, &callbacks, input->data, input->size);
        *input = (struct str){input->data + used, input->size - used};
    }
    if (request->fault) {
        return reply_refuse(reply, 400, "Malformed HTTP: %s", request->fault);
    }
    const enum http_errno status = HTTP_PARSER_ERRNO(&request->parser);
    if (status == HPE_OK || status == HPE_PAUSED) {
        http_parser_pause(&request->parser, 0);
        return true;
    }
    if (status == HPE_HEADER_OVERFLOW) {
        return reply_refuse(reply, 431, "The request's headers are over %d bytes", HTTP_MAX_HEADER_SIZE);
    }
    if (status >= HPE_CB_message_begin && status <= HPE_CB_chunk_complete) {
        return reply_out_of_memory(reply);
    }
    return reply_refuse(reply, 400, "Malformed HTTP: %s", http_errno_description(status));
}

struct str http_request_header(const struct http_request *request, enum header header) {
    return str_trim(bytes_str(&request->headers[header]));
}

struct str http_request_path(const struct http_request *request) {
    const struct str target = bytes_str(&request->target);
    struct http_parser_url url = {0};
    if (target.size > UINT16_MAX || http_parser_parse_url(target.data, target.size, 0, &url) != 0) {
        return target;
    }
    return (struct str){target.data + url.field_data[UF_PATH].off, url.field_data[UF_PATH].len};
}

static void for_each_buffer(struct http_request *request, void (*apply)(struct bytes *)) {
    apply(&request->body);
    apply(&request->target);
    apply(&request->name);
    for (size_t i = 0; i < HEADER_COUNT; i++) {
        apply(&request->headers[i]);
    }
}

void http_request_reset(struct http_request *request) {
    for_each_buffer(request, buffer_recycle);
    http_parser_init(&request->parser, HTTP_REQUEST);
    request->parser.data = request;
    request->stage = PARSE_IDLE;
    request->announced_size = 0;
    request->keep_alive = false;
    request->seen_headers = 0;
    request->in_value = false;
    request->chunk_end = "";
    request->fault = NULL;
}

void http_request_free(struct http_request *request) {
    for_each_buffer(request, bytes_free);
}
