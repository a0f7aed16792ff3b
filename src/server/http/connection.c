#include "server/http/connection.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/option_names.h"
#include "server/http/routes.h"

enum { READ_SIZE = 64 << 10 };

// Longer than the SDKs' 30 s and common load balancers' 60 s, so that the client closes an idle connection first.
static const double IDLE_SECONDS = 75;
// How long a connection that is about to be closed may stay silent.
static const double LINGER_SECONDS = 1;

struct connection {
    struct exchange exchange;
    struct request_id id;
    struct str unread; // within `input`
    char input[];      // READ_SIZE bytes
};

enum arrival { ARRIVED, PEER_CLOSED, TIMED_OUT, SERVER_STOPPING };

struct connection *connection_open(struct service *service, int socket, uint64_t number) {
    const int done_event = os_event_open();
    struct connection *connection = done_event < 0 ? NULL : malloc(sizeof *connection + READ_SIZE);
    if (!connection) {
        close(socket);
        if (done_event >= 0) {
            close(done_event);
        }
        return NULL;
    }
    socket_send_at_once(socket);
    *connection = (struct connection){
        .exchange = {.service = service, .budget = {.service = service}, .socket = socket, .done_event = done_event},
        .id = {.run = service->run_id, .connection = number},
    };
    socket_describe_peer(connection->exchange.client, sizeof connection->exchange.client, socket);
    service->connection_count++;
    http_request_reset(&connection->exchange.request);
    return connection;
}

// Reads the socket into `unread`. A stopping server still takes what has arrived, so that it can answer 503.
static enum arrival receive(struct connection *connection, double time, bool heed_stop) {
    const struct exchange *exchange = &connection->exchange;
    struct pollfd watched[] = {{.fd = exchange->socket, .events = POLLIN},
                               {.fd = heed_stop ? exchange->service->stop_event : -1, .events = POLLIN}};
    while (clock_now() < time && poll_until(watched, 2, time)) {
        if (!watched[0].revents) {
            return SERVER_STOPPING;
        }
        const ssize_t size = recv(exchange->socket, connection->input, READ_SIZE, MSG_DONTWAIT);
        if (size > 0) {
            connection->unread = (struct str){connection->input, (size_t)size};
            return ARRIVED;
        }
        if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
            return PEER_CLOSED;
        }
    }
    return TIMED_OUT;
}

// Waits for a request's first byte, skipping blank lines. Returns false if none comes.
static bool await_request(struct connection *connection) {
    struct str *unread = &connection->unread;
    const double time = clock_now() + IDLE_SECONDS;
    do {
        for (; unread->size; unread->data++, unread->size--) {
            if (*unread->data != '\r' && *unread->data != '\n') {
                return true;
            }
        }
    } while (receive(connection, time, true) == ARRIVED);
    return false;
}

static bool receive_more(struct connection *connection, double time) {
    struct reply *reply = &connection->exchange.reply;
    switch (receive(connection, time, true)) {
    case ARRIVED:
        return true;
    case PEER_CLOSED:
        return reply_refuse(reply, 400, "The connection was closed before the request's end");
    case TIMED_OUT:
        return reply_refuse(reply, 408, "The request did not arrive within %g s (the server's %s)",
                            connection->exchange.service->options.upload_seconds, option_name("upload_seconds"));
    default:
        return reply_refuse(reply, 503, "The server is shutting down");
    }
}

static bool read_until(struct connection *connection, enum parse_stage stage, double time) {
    struct exchange *exchange = &connection->exchange;
    struct http_request *request = &exchange->request;
    while (request->stage < stage) {
        if ((connection->unread.size == 0 && !receive_more(connection, time)) ||
            !http_request_feed(request, &connection->unread, &exchange->reply) ||
            !body_check_size(&exchange->budget, request->announced_size, &exchange->reply) ||
            !body_reserve(&exchange->budget, request->body.size, &exchange->reply)) {
            return false;
        }
    }
    return true;
}

static bool send_continue(struct exchange *exchange, double time) {
    return socket_send(exchange->socket, STR(REPLY_OPENING "100 Continue\r\n\r\n"), STR(""), time) ||
           reply_refuse(&exchange->reply, 400, "The client does not read its responses");
}

// Reads and admits a request, or sets the reply and returns false. A refusal before the body's end costs the
// connection, so a small body is read in any case. A large one takes from the shared budget, so only a decision that
// has been admitted reads it.
static bool read_request(struct connection *connection) {
    struct exchange *exchange = &connection->exchange;
    const struct http_request *request = &exchange->request;
    const double time = clock_now() + exchange->service->options.upload_seconds;
    const bool has_head = read_until(connection, PARSE_BODY, time);
    routes_find(exchange);
    if (!has_head) {
        return false;
    }
    const bool is_admitted = routes_admit(exchange);
    const bool expects_continue =
        request->parser.http_minor > 0 && str_is_any_case(http_request_header(request, HEADER_EXPECT), "100-continue");
    if (!expects_continue && !(request->parser.flags & F_CHUNKED) && request->announced_size <= READ_SIZE) {
        return read_until(connection, PARSE_DONE, time) && is_admitted;
    }
    if (!is_admitted || exchange->route->kind != ROUTE_DECISION) {
        return is_admitted;
    }
    return (!expects_continue || send_continue(exchange, time)) && read_until(connection, PARSE_DONE, time);
}

// Refusals take their time from the answers, so clients are told to stay away for longer when there are very many.
static unsigned count_refusal(struct service *service) {
    enum { REFUSALS_PER_STEP = 32, MAX_RETRY_SECONDS = 5 };
    return (unsigned)min_size(1 + service->refusals++ / REFUSALS_PER_STEP, MAX_RETRY_SECONDS);
}

static bool send_reply(struct connection *connection, bool keep_alive) {
    struct exchange *exchange = &connection->exchange;
    const struct http_request *request = &exchange->request;
    const char *persistence = !keep_alive ? "close" : request->parser.http_minor == 0 ? "keep-alive" : NULL;
    exchange->reply.retry_seconds = exchange->reply.status == 529 ? count_refusal(exchange->service) : 0;
    if (!reply_print_head(&exchange->reply, connection->id, persistence)) {
        return false;
    }
    const size_t sent = exchange->opening_sent ? STR(REPLY_OPENING).size : 0;
    const struct str head = {exchange->reply.head.data + sent, exchange->reply.head.size - sent};
    const bool head_only = request->target.size && request->parser.method == HTTP_HEAD;
    return socket_send(exchange->socket, head, head_only ? STR("") : reply_body(&exchange->reply),
                       clock_now() + exchange->service->options.upload_seconds);
}

struct moments {
    double start;
    double read;
    double answered;
};

static void record_request(const struct connection *connection, bool was_sent, struct moments moments) {
    const struct exchange *exchange = &connection->exchange;
    const struct reply *reply = &exchange->reply;
    const double now = clock_now();
    const struct record record = {
        .id = connection->id,
        .callers_id = http_request_header(&exchange->request, HEADER_REQUEST_ID),
        .traceparent = http_request_header(&exchange->request, HEADER_TRACEPARENT),
        .client = exchange->client,
        .method = exchange->request.target.size ? http_method_str(exchange->request.parser.method) : NULL,
        .route = exchange->route ? exchange->route->path : "other",
        .status = was_sent ? reply->status : STATUS_CLIENT_LEFT,
        .error_type = !was_sent         ? "cancelled"
                      : reply->response ? reply->response->error_type
                                        : reply->error_type,
        .response = reply->response,
        .request_bytes = exchange->request.body.size,
        .response_bytes = was_sent ? reply_body(reply).size : 0,
        .read_seconds = moments.read - moments.start,
        .write_seconds = now - moments.answered,
        .seconds = now - moments.start,
    };
    metrics_count(&exchange->service->metrics, &record);
    request_log_write(exchange->service->log, exchange->service->options.log, &record);
}

static void reset_exchange(struct exchange *exchange) {
    reply_reset(&exchange->reply);
    current_session_return(&exchange->service->current, exchange->session);
    exchange->session = NULL;
    http_request_reset(&exchange->request);
    decompressor_reset(&exchange->decompressor);
    body_release(&exchange->budget);
    exchange->route = NULL;
    exchange->opening_sent = false;
}

// Closing with unread input resets the connection, which can destroy the response before a client that is still
// sending has read it. So we read on until the client is done.
static void linger(struct connection *connection) {
    const struct service *service = connection->exchange.service;
    shutdown(connection->exchange.socket, SHUT_WR);
    double end = clock_now() + fmax(service->options.upload_seconds, LINGER_SECONDS);
    while (receive(connection, fmin(end, clock_now() + LINGER_SECONDS), false) == ARRIVED) {
        if (service->stopping) {
            end = fmin(end, clock_now() + LINGER_SECONDS);
        }
    }
}

static void serve_requests(struct connection *connection) {
    struct exchange *exchange = &connection->exchange;
    for (; await_request(connection); connection->id.request++) {
        struct moments moments = {.start = clock_now()};
        const bool is_admitted = read_request(connection);
        moments.read = clock_now();
        if (is_admitted) {
            routes_answer(exchange);
        }
        moments.answered = clock_now();
        const bool keep_alive = exchange->request.stage == PARSE_DONE && exchange->request.keep_alive &&
                                !exchange->over_limit && !exchange->service->stopping;
        const bool sent = !exchange->client_left && send_reply(connection, keep_alive);
        record_request(connection, sent, moments);
        reset_exchange(exchange);
        if (!sent) {
            return;
        }
        if (!keep_alive) {
            linger(connection);
            return;
        }
    }
}

void connection_serve(struct connection *connection) {
    struct exchange *exchange = &connection->exchange;
    connection_limit_enter(&exchange->service->limit, &exchange->place, exchange->socket);
    serve_requests(connection);
    connection_limit_leave(&exchange->service->limit, &exchange->place);
}

void connection_close(struct connection *connection) {
    struct exchange *exchange = &connection->exchange;
    reply_free(&exchange->reply);
    http_request_free(&exchange->request);
    decompressor_free(&exchange->decompressor);
    close(exchange->socket);
    close(exchange->done_event);
    exchange->service->connection_count--;
    free(connection);
}
