#include "server/http/incoming.h"

#include "server/http/buffers.h"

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

static int refuse(struct incoming *incoming, const char *fault) {
    incoming->fault = fault;
    return STOP;
}

static int append(struct bytes *bytes, const char *text, size_t size) {
    bytes_append(bytes, (struct str){text, size});
    return bytes->failed ? STOP : 0;
}

static int on_begin(http_parser *parser) {
    ((struct incoming *)parser->data)->stage = INCOMING_HEAD;
    return 0;
}

static int on_target(http_parser *parser, const char *text, size_t size) {
    return append(&((struct incoming *)parser->data)->target, text, size);
}

static int on_name(http_parser *parser, const char *text, size_t size) {
    struct incoming *incoming = parser->data;
    if (incoming->in_value) {
        incoming->in_value = false;
        bytes_clear(&incoming->name);
    }
    // The parser lets "Content-Length : 5" through, which a proxy in front might read differently.
    if (memchr(text, ' ', size)) {
        return refuse(incoming, "a header's name holds a space");
    }
    return append(&incoming->name, text, size);
}

static enum header header_named(struct str name) {
    enum header header = 0;
    while (header < HEADER_COUNT && !str_is_any_case(name, header_names[header])) {
        header++;
    }
    return header;
}

static int on_value(http_parser *parser, const char *text, size_t size) {
    struct incoming *incoming = parser->data;
    if (!incoming->in_value) {
        incoming->in_value = true;
        const bool is_trailer = incoming->stage != INCOMING_HEAD;
        incoming->header = is_trailer ? HEADER_COUNT : header_named(bytes_str(&incoming->name));
        if (incoming->header < HEADER_COUNT && incoming->seen_headers & 1U << incoming->header) {
            return refuse(incoming, "a header that takes one value is repeated");
        }
        incoming->seen_headers |= 1U << incoming->header;
    }
    if (size && (unsigned char)text[0] < ' ' && text[0] != '\t') { // the parser checks all bytes but the first
        return refuse(incoming, "a header's value holds a control character");
    }
    return incoming->header < HEADER_COUNT ? append(&incoming->headers[incoming->header], text, size) : 0;
}

static int on_head_end(http_parser *parser) {
    struct incoming *incoming = parser->data;
    if (parser->http_major != 1) {
        return refuse(incoming, "only HTTP/1.0 and HTTP/1.1 are spoken here");
    }
    if (incoming->seen_headers & 1U << HEADER_TRANSFER_ENCODING &&
        !(parser->flags & F_CHUNKED &&
          str_is_any_case(incoming_header(incoming, HEADER_TRANSFER_ENCODING), "chunked"))) {
        return refuse(incoming, "the only Transfer-Encoding is chunked");
    }
    parser->upgrade = 0; // an offer of HTTP/2, which Java's client makes by default, is passed over
    incoming->announced_size = parser->flags & F_CONTENTLENGTH ? parser->content_length : 0;
    incoming->keep_alive = http_should_keep_alive(parser);
    incoming->stage = INCOMING_BODY;
    http_parser_pause(parser, 1);
    return 0;
}

static int on_chunk(http_parser *parser) {
    struct incoming *incoming = parser->data;
    if (__builtin_add_overflow(incoming->announced_size, parser->content_length, &incoming->announced_size)) {
        incoming->announced_size = UINT64_MAX;
    }
    return 0;
}

// The parser takes any two bytes for the CRLF after a chunk, which a proxy in front might read differently.
static bool check_chunk_end(struct incoming *incoming, const char *at) {
    for (; *incoming->chunk_end && at < incoming->input_end; at++, incoming->chunk_end++) {
        if (*at != *incoming->chunk_end) {
            incoming->fault = "a chunk is longer than its size says";
            return false;
        }
    }
    return true;
}

static int on_body(http_parser *parser, const char *data, size_t size) {
    struct incoming *incoming = parser->data;
    if (parser->flags & F_CHUNKED && parser->content_length == 0) {
        incoming->chunk_end = "\r\n";
    }
    return check_chunk_end(incoming, data + size) ? append(&incoming->body, data, size) : STOP;
}

static int on_end(http_parser *parser) {
    ((struct incoming *)parser->data)->stage = INCOMING_COMPLETE;
    http_parser_pause(parser, 1);
    return 0;
}

bool incoming_feed(struct incoming *incoming, struct str *input, struct reply *reply) {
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
    incoming->input_end = input->data + input->size;
    if (check_chunk_end(incoming, input->data)) {
        const size_t used = http_parser_execute(&incoming->parser, &callbacks, input->data, input->size);
        *input = (struct str){input->data + used, input->size - used};
    }
    if (incoming->fault) {
        return reply_refuse(reply, 400, "Malformed HTTP: %s", incoming->fault);
    }
    const enum http_errno status = HTTP_PARSER_ERRNO(&incoming->parser);
    if (status == HPE_OK || status == HPE_PAUSED) {
        http_parser_pause(&incoming->parser, 0);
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

struct str incoming_header(const struct incoming *incoming, enum header header) {
    return str_trim(bytes_str(&incoming->headers[header]));
}

struct str incoming_path(const struct incoming *incoming) {
    const struct str target = bytes_str(&incoming->target);
    struct http_parser_url url = {0};
    if (target.size > UINT16_MAX || http_parser_parse_url(target.data, target.size, 0, &url) != 0) {
        return target;
    }
    return (struct str){target.data + url.field_data[UF_PATH].off, url.field_data[UF_PATH].len};
}

static void for_each_buffer(struct incoming *incoming, void (*apply)(struct bytes *)) {
    apply(&incoming->body);
    apply(&incoming->target);
    apply(&incoming->name);
    for (size_t i = 0; i < HEADER_COUNT; i++) {
        apply(&incoming->headers[i]);
    }
}

void incoming_reset(struct incoming *incoming) {
    for_each_buffer(incoming, buffer_recycle);
    http_parser_init(&incoming->parser, HTTP_REQUEST);
    incoming->parser.data = incoming;
    incoming->stage = INCOMING_NOTHING;
    incoming->announced_size = 0;
    incoming->keep_alive = false;
    incoming->seen_headers = 0;
    incoming->in_value = false;
    incoming->chunk_end = "";
    incoming->fault = NULL;
}

void incoming_free(struct incoming *incoming) {
    for_each_buffer(incoming, bytes_free);
}
