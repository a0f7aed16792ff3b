// The HTTP server: a thread for each connection, in front of one session of include/onepass.h.
#pragma once

#include "base/error.h"
#include "onepass.h"

enum log_format { LOG_OFF, LOG_TEXT, LOG_JSON };

struct http_options {
    const char *host;       // a name, or an IPv4 or IPv6 address
    unsigned port;          // 0 picks a free one
    const char *api_key;    // NULL lets everybody in
    bool allow_no_key;      // on an address other than loopback
    size_t max_body;        // bytes, before and after decompression
    size_t max_connections; // 0: 1,024, or as many as the limit on open files allows
    double upload_seconds;  // for a request to arrive, from its first byte; and for a response to leave
    enum log_format log;
};

// Opens the port. The options' strings must outlive the server.
struct http_server *http_server_open(const struct http_options *options, struct error *error);

// "http://127.0.0.1:8080"
const char *http_server_url(const struct http_server *server);

// Until this call, from any thread, the server says that it is loading.
void http_server_set_session(struct http_server *server, onepass *session);

// Serves until `stop_descriptor` is readable (-1 for none), http_server_stop is called or the session's device is
// lost. Then closes the port, and returns while accepted requests are still being answered.
void http_server_run(struct http_server *server, int stop_descriptor);

// From any thread.
void http_server_stop(struct http_server *server);

// After http_server_run: waits for the last accepted request's response.
void http_server_drain(struct http_server *server);

// After http_server_drain, if the server ran.
void http_server_close(struct http_server *server);
