// An HTTP client that costs one write, and usually one read, for each request.
#include "loadgen/loadgen.h"

#include <errno.h>
#include <http_parser.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/http/socket.h"

enum { MAX_URL_SIZE = 2048, READ_SIZE = 16 << 10 };

static struct str url_part(const char *url, const struct http_parser_url *parts, enum http_parser_url_fields field) {
    return (struct str){url + parts->field_data[field].off, parts->field_data[field].len};
}

static void print_head(struct bytes *head, const char *url, const struct http_parser_url *parts, const char *api_key) {
    const struct str base = endpoint_base(url_part(url, parts, UF_PATH));
    const char *authority = url + STR("http://").size;
    bytes_printf(head, "POST %.*s" ENDPOINT_ROUTE " HTTP/1.1\r\nHost: %.*s\r\nUser-Agent: " ENDPOINT_USER_AGENT "\r\n",
                 (int)base.size, base.data, (int)strcspn(authority, "/"), authority);
    if (api_key) {
        bytes_printf(head, "Authorization: Bearer %s\r\n", api_key);
    }
    bytes_append(head, STR("Content-Type: application/json\r\nContent-Length: "));
}

bool bench_target_open(struct bench_target *target, const char *url, const char *api_key, double timeout_seconds,
                       struct error *error) {
    *target = (struct bench_target){.url = url, .timeout_seconds = timeout_seconds};
    struct http_parser_url parts = {0};
    if (!str_starts_with(str_of(url), "http://") || strlen(url) > MAX_URL_SIZE ||
        http_parser_parse_url(url, strlen(url), 0, &parts) != 0 ||
        parts.field_set & (1 << UF_USERINFO | 1 << UF_QUERY | 1 << UF_FRAGMENT)) {
        return FAIL(error, ERROR_USAGE, "\"%s\" is not a plain HTTP address, such as http://127.0.0.1:8080", url);
    }
    char host[MAX_URL_SIZE];
    char port[8];
    const struct str host_part = url_part(url, &parts, UF_HOST);
    snprintf(host, sizeof host, "%.*s", (int)host_part.size, host_part.data);
    snprintf(port, sizeof port, "%u", parts.field_set & 1 << UF_PORT ? parts.port : 80U);
    const int status = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &target->addresses);
    if (status != 0) {
        return FAIL(error, ERROR_NETWORK, "cannot find %s: %s", host, gai_strerror(status));
    }
    print_head(&target->head, url, &parts, api_key);
    return !target->head.failed || FAIL_MEMORY(error);
}

void bench_target_close(struct bench_target *target) {
    if (target->addresses) {
        freeaddrinfo(target->addresses);
    }
    bytes_free(&target->head);
}

static void disconnect(struct bench_client *client) {
    if (client->connected) {
        close(client->socket);
        client->connected = false;
    }
}

bool bench_client_connect(struct bench_client *client, struct error *error) {
    // Anything to read on an idle connection means that the server has ended it.
    if (client->connected && !poll_until(&(struct pollfd){.fd = client->socket, .events = POLLIN}, 1, 0)) {
        return true;
    }
    disconnect(client);
    const double seconds = client->target->timeout_seconds;
    const struct timeval timeout = {(time_t)seconds, (suseconds_t)(fmod(seconds, 1) * 1e6)};
    int cause = 0;
    for (const struct addrinfo *address = client->target->addresses; address; address = address->ai_next) {
        client->socket = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        client->connected = client->socket >= 0;
        if (client->connected && setsockopt(client->socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0 &&
            setsockopt(client->socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
            connect(client->socket, address->ai_addr, address->ai_addrlen) == 0) {
            socket_send_at_once(client->socket);
            return true;
        }
        cause = errno == EINPROGRESS ? ETIMEDOUT : errno;
        disconnect(client);
    }
    return FAIL(error, ERROR_NETWORK, "cannot connect to %s: %s", client->target->url, strerror(cause));
}

static int on_body(http_parser *parser, const char *data, size_t size) {
    struct bytes *response = &((struct bench_client *)parser->data)->response;
    bytes_append(response, (struct str){data, size});
    return response->failed || response->size > ENDPOINT_MAX_RESPONSE_SIZE ? -1 : 0;
}

static int on_end(http_parser *parser) {
    if (parser->status_code >= 200) { // a 1xx is followed by the real response
        ((struct bench_client *)parser->data)->complete = true;
        http_parser_pause(parser, 1);
    }
    return 0;
}

static bool read_response(struct bench_client *client, http_parser *parser, double time, struct error *error) {
    static const http_parser_settings callbacks = {.on_body = on_body, .on_message_complete = on_end};
    const char *url = client->target->url;
    for (;;) {
        char input[READ_SIZE];
        const ssize_t size = recv(client->socket, input, sizeof input, 0);
        const int cause = size < 0 ? errno : 0;
        if (size >= 0) {
            http_parser_execute(parser, &callbacks, input, (size_t)size);
        }
        if (client->complete) {
            return true;
        }
        if (cause == EAGAIN || clock_now() > time) {
            return FAIL(error, ERROR_NETWORK, "%s did not answer within %g s", url, client->target->timeout_seconds);
        }
        if (size <= 0 && cause != EINTR) {
            return FAIL(error, ERROR_NETWORK, "%s closed the connection before its response's end", url);
        }
        if (HTTP_PARSER_ERRNO(parser) != HPE_OK) {
            return FAIL(error, ERROR_NETWORK, "%s sent a malformed or oversize response: %s", url,
                        http_errno_description(HTTP_PARSER_ERRNO(parser)));
        }
    }
}

int bench_client_post(struct bench_client *client, struct str body, struct error *error) {
    if (!client->connected && !bench_client_connect(client, error)) {
        return 0;
    }
    bytes_clear(&client->head);
    bytes_append(&client->head, bytes_str(&client->target->head));
    bytes_printf(&client->head, "%zu\r\n\r\n", body.size);
    bytes_clear(&client->response);
    client->complete = false;
    http_parser parser = {.data = client};
    http_parser_init(&parser, HTTP_RESPONSE);

    // A server that stops reading may have said why, so the response is read either way.
    const double time = clock_now() + client->target->timeout_seconds;
    const bool sent = socket_send(client->socket, bytes_str(&client->head), body, time);
    const bool answered = read_response(client, &parser, time, error);
    if (!sent || !answered || !http_should_keep_alive(&parser)) {
        disconnect(client);
    }
    return answered ? (int)parser.status_code : 0;
}

void bench_client_close(struct bench_client *client) {
    disconnect(client);
    bytes_free(&client->head);
    bytes_free(&client->response);
}
