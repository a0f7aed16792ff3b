#include "server/http/request.h"

#include "base/numbers.h"

static const char *const header_names[HEADER_COUNT] = {
    [HEADER_AUTHORIZATION] = "authorization",
    [HEADER_CONTENT_ENCODING] = "content-encoding",
    [HEADER_CONTENT_TYPE] = "content-type",
    [HEADER_EXPECT] = "expect",
    [HEADER_FETCH_SITE] = "sec-fetch-site",
    [HEADER_HOST] = "host",
    [HEADER_ORIGIN] = "origin",
    [HEADER_TRANSFER_ENCODING] = "transfer-encoding",
    [HEADER_CORS_HEADERS] = "access-control-request-headers",
    [HEADER_REQUEST_ID] = "x-request-id",
    [HEADER_REQUEST_TIMEOUT] = "request-timeout",
    [HEADER_SDK] = "x-typesafe-sdk",
    [HEADER_TRACEPARENT] = "traceparent",
    [HEADER_USER_AGENT] = "user-agent",
};

// ---- The grammar. A line is NUL-terminated here, and has neither its CRLF nor any control character but a tab.

#define BLANKS " \t"
#define ALPHANUMERICS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static const char *skip(const char *at, const char *characters) {
    return at + strspn(at, characters);
}

// These two functions return the end of what starts at `at`, or NULL if no such thing starts there.
static const char *skip_token(const char *at) {
    const char *end = skip(at, ALPHANUMERICS "!#$%&'*+-.^_`|~");
    return end > at ? end : NULL;
}

static const char *skip_quoted(const char *at) {
    for (at++; *at && *at != '"'; at++) {
        at += *at == '\\' && at[1];
    }
    return *at ? at + 1 : NULL;
}

// Accepts any number of ";name" and ";name=value", with blanks between the parts.
static bool is_chunk_extensions(const char *at) {
    while (at && *skip(at, BLANKS) == ';') {
        at = skip_token(skip(skip(at, BLANKS) + 1, BLANKS));
        if (at && *skip(at, BLANKS) == '=') {
            at = skip(skip(at, BLANKS) + 1, BLANKS);
            at = *at == '"' ? skip_quoted(at) : skip_token(at);
        }
    }
    return at && !*at;
}

// ---- The parser and its callbacks, which stop it by returning STOP

enum { STOP = -1 };

static bool refuse(struct http_request *request, const char *fault) {
    request->fault = fault;
    return false;
}

static bool append(struct bytes *bytes, struct str text) {
    bytes_append(bytes, text);
    return !bytes->failed;
}

static bool has_header(const struct http_request *request, enum header header) {
    return request->seen_headers & 1U << header;
}

static bool check_head(struct http_request *request) {
    const http_parser *parser = &request->parser;
    if (parser->http_major != 1) {
        return refuse(request, "only HTTP/1.0 and HTTP/1.1 are spoken here");
    }
    if (parser->http_minor > 0 && !has_header(request, HEADER_HOST)) {
        return refuse(request, "HTTP/1.1 needs a Host header");
    }
    if (*skip(http_request_header(request, HEADER_HOST).data, ALPHANUMERICS "-._~!$&'()*+,;=%:[]")) {
        return refuse(request, "the Host header is not a host and a port");
    }
    const struct str coding = http_request_header(request, HEADER_TRANSFER_ENCODING);
    return !has_header(request, HEADER_TRANSFER_ENCODING) ||
           (parser->flags & F_CHUNKED && str_is_any_case(coding, "chunked")) ||
           refuse(request, "the only Transfer-Encoding is chunked");
}

static int on_target(http_parser *parser, const char *text, size_t size) {
    return append(&((struct http_request *)parser->data)->target, (struct str){text, size}) ? 0 : STOP;
}

static int on_head_end(http_parser *parser) {
    struct http_request *request = parser->data;
    if (!check_head(request)) {
        return STOP;
    }
    parser->upgrade = 0; // an offer of HTTP/2, which Java's client makes by default, is passed over
    request->announced_size = request->data_left = parser->flags & F_CONTENTLENGTH ? parser->content_length : 0;
    // HTTP/1.0 has no chunks, so a proxy in front may have taken the body for further requests.
    request->keep_alive = http_should_keep_alive(parser) && !(parser->http_minor == 0 && parser->flags & F_CHUNKED);
    request->line_kind = LINE_CHUNK_SIZE;
    request->stage = PARSE_BODY;
    return 0;
}

static int on_chunk(http_parser *parser) {
    struct http_request *request = parser->data;
    if (__builtin_add_overflow(request->announced_size, parser->content_length, &request->announced_size)) {
        request->announced_size = UINT64_MAX;
    }
    request->data_left = parser->content_length;
    request->line_kind = request->data_left ? LINE_CHUNK_END : LINE_TRAILER;
    return 0;
}

static int on_body(http_parser *parser, const char *data, size_t size) {
    return append(&((struct http_request *)parser->data)->body, (struct str){data, size}) ? 0 : STOP;
}

static int on_end(http_parser *parser) {
    ((struct http_request *)parser->data)->stage = PARSE_DONE;
    return 0;
}

// From here on, a function that fails without setting `fault` has run out of memory.
static bool parse(struct http_request *request, struct str text) {
    static const http_parser_settings callbacks = {
        .on_url = on_target,
        .on_headers_complete = on_head_end,
        .on_chunk_header = on_chunk,
        .on_body = on_body,
        .on_message_complete = on_end,
    };
    if (text.size > 0) { // the parser takes no text for the end of the input
        http_parser_execute(&request->parser, &callbacks, text.data, text.size);
    }
    const enum http_errno status = HTTP_PARSER_ERRNO(&request->parser);
    const bool is_from_callback = status >= HPE_CB_message_begin && status <= HPE_CB_chunk_complete;
    return status == HPE_OK || (!is_from_callback && refuse(request, http_errno_description(status)));
}

static bool parse_line(struct http_request *request, struct str line) {
    return parse(request, line) && parse(request, STR("\r\n"));
}

// ---- Lines

static const char too_large[] = "too large";

static bool keep_header(struct http_request *request, struct str name, struct str value) {
    enum header header = 0;
    while (header < HEADER_COUNT && !str_is_any_case(name, header_names[header])) {
        header++;
    }
    if (header == HEADER_COUNT) {
        return true;
    }
    const bool is_repeated = has_header(request, header);
    if (is_repeated && header < HEADER_CORS_HEADERS) {
        return refuse(request, "a header that takes one value is repeated");
    }
    request->seen_headers |= 1U << header;
    return (!is_repeated || append(&request->headers[header], STR(", "))) && append(&request->headers[header], value);
}

// A trailer is checked and passed over.
static bool take_field(struct http_request *request, struct str line) {
    const char *colon = skip_token(line.data);
    if (!colon || *colon != ':') {
        return refuse(request, "a header's line does not start with a name and a colon");
    }
    const struct str name = {line.data, (size_t)(colon - line.data)};
    return request->line_kind == LINE_TRAILER ||
           (keep_header(request, name, str_trim(str_of(colon + 1))) && parse_line(request, str_trim(line)));
}

static bool take_line(struct http_request *request, struct str line) {
    switch (request->line_kind) {
    case LINE_REQUEST:
        request->line_kind = LINE_HEADER;
        return strchr(line.data, '\t') ? refuse(request, "the request line holds a tab") : parse_line(request, line);
    case LINE_CHUNK_SIZE:
        request->section_size = 0;
        line.size = strspn(line.data, "0123456789abcdefABCDEF");
        return line.size && is_chunk_extensions(line.data + line.size)
                   ? parse_line(request, line)
                   : refuse(request, "a chunk's line is not a hexadecimal size and its extensions");
    case LINE_CHUNK_END:
        request->line_kind = LINE_CHUNK_SIZE;
        return parse_line(request, line);
    default:
        return line.size ? take_field(request, line) : parse_line(request, line);
    }
}

// Checks each byte as it arrives, so that a client of another protocol, such as TLS, is refused at once.
static bool feed_line(struct http_request *request, struct str *input) {
    struct bytes *line = &request->line;
    const bool is_chunk_line = request->line_kind == LINE_CHUNK_SIZE || request->line_kind == LINE_CHUNK_END;
    const size_t room = HTTP_MAX_HEADER_SIZE - line->size - (is_chunk_line ? 0 : request->section_size);
    char last = (char)(line->size ? line->data[line->size - 1] : ' ');
    size_t size = 0;
    for (; size < input->size && last != '\n'; last = input->data[size++]) {
        const unsigned char byte = (unsigned char)input->data[size];
        const bool is_line_end = byte == '\r' || byte == '\n';
        if ((last == '\r') != (byte == '\n')) {
            return refuse(request, "a line holds a CR or an LF that is not part of a CRLF");
        }
        if (request->line_kind == LINE_CHUNK_END && !is_line_end) {
            return refuse(request, "a chunk is longer than its size says");
        }
        if ((byte < ' ' && byte != '\t' && !is_line_end) || byte == 0x7F) {
            return refuse(request, "a line holds a control character");
        }
        if (size == room) {
            return refuse(request, too_large);
        }
    }
    const bool ok = append(line, (struct str){input->data, size});
    *input = (struct str){input->data + size, input->size - size};
    if (!ok || last != '\n') {
        return ok;
    }
    const struct str text = {line->data, line->size - STR("\r\n").size};
    request->section_size += line->size;
    line->data[text.size] = '\0';
    line->size = 0;
    return take_line(request, text);
}

static bool feed_data(struct http_request *request, struct str *input) {
    const struct str data = {input->data, min_size(input->size, request->data_left)};
    *input = (struct str){input->data + data.size, input->size - data.size};
    request->data_left -= data.size;
    return parse(request, data);
}

bool http_request_feed(struct http_request *request, struct str *input, struct reply *reply) {
    bool ok = true;
    for (const enum parse_stage stage = request->stage; ok && input->size && request->stage == stage;) {
        ok = request->data_left ? feed_data(request, input) : feed_line(request, input);
    }
    if (request->fault == too_large) {
        return reply_refuse(reply, 431, "The request's headers are over %d bytes", HTTP_MAX_HEADER_SIZE);
    }
    return ok || (request->fault ? reply_refuse(reply, 400, "Malformed HTTP: %s", request->fault)
                                 : reply_out_of_memory(reply));
}

struct str http_request_header(const struct http_request *request, enum header header) {
    const struct bytes *value = &request->headers[header];
    return value->size ? bytes_str(value) : STR("");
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
    apply(&request->line);
    for (size_t i = 0; i < HEADER_COUNT; i++) {
        apply(&request->headers[i]);
    }
}

void http_request_reset(struct http_request *request) {
    for_each_buffer(request, buffer_recycle);
    http_parser_init(&request->parser, HTTP_REQUEST);
    request->parser.data = request;
    request->stage = PARSE_HEAD;
    request->announced_size = 0;
    request->keep_alive = false;
    request->seen_headers = 0;
    request->data_left = 0;
    request->line_kind = LINE_REQUEST;
    request->section_size = 0;
    request->fault = NULL;
}

void http_request_free(struct http_request *request) {
    for_each_buffer(request, bytes_free);
}
