// The settings of an HTTP server.
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum log_format { LOG_OFF, LOG_TEXT, LOG_JSON };

enum { MAX_CORS_ORIGINS = 64, ORIGIN_SIZE = 320 };

struct http_options {
    const char *host;       // a name, or an IPv4 or IPv6 address
    unsigned port;          // 0 picks a free one
    const char *api_key;    // NULL lets everybody in
    bool allow_no_key;      // on an address other than loopback
    size_t max_body;        // bytes, before and after decompression
    size_t max_connections; // 0: 1,024, or as many as the limit on open files allows
    double upload_seconds;  // for a request to arrive, from its first byte; and for a response to leave
    enum log_format log;
    char cors_origins[MAX_CORS_ORIGINS][ORIGIN_SIZE]; // cors_add_origin fills these in
    size_t cors_origin_count;
};
