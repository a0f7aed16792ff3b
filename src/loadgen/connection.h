// The load generator's keep-alive HTTP client. A request costs it one write, and usually one read.
#pragma once

#include <netdb.h>

#include "base/bytes.h"
#include "base/error.h"

struct bench_target {
    const char *url;
    struct addrinfo *addresses;
    struct bytes head; // of every request, up to its Content-Length's value
    double timeout_seconds;
};

// `url` is a base URL, or ends in /v1/systemone. `api_key` may be NULL. Close the target even if this fails.
bool bench_target_open(struct bench_target *target, const char *url, const char *api_key, double timeout_seconds,
                       struct error *error);
void bench_target_close(struct bench_target *target);

// A client is ready once its target is set.
struct bench_client {
    const struct bench_target *target;
    bool connected;
    int socket;
    struct bytes head;
    struct bytes response; // the last response's body
    bool complete;
};

// Connects, unless the last connection is still open.
bool bench_client_connect(struct bench_client *client, struct error *error);

// Returns the status, or 0 if no response came. Connects first if the last response ended the connection.
int bench_client_post(struct bench_client *client, struct str body, struct error *error);

void bench_client_close(struct bench_client *client);
