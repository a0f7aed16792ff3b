// HTTP to the hub: one request with its redirects, and when to try again. Only this file sees libcurl, and it
// decides who is sent the token.
#pragma once

#include "base/reporter.h"
#include "checkpoint/hub/reply.h"

struct client;

// One file at one revision. The names have passed checkpoint/names.h.
struct hub_address {
    const char *repository;
    const char *revision;
    const char *name;
};

// Takes the pieces of a successful reply's body. Returning false ends the request for good.
struct sink {
    bool (*write)(void *context, const struct reply *reply, struct str piece, struct error *error);
    void *context;
};

enum attempt { ATTEMPT_SUCCEEDED, ATTEMPT_MAY_REPEAT, ATTEMPT_FAILED };

struct client *client_open(struct error *error);
void client_close(struct client *client);

// Returns the hub's scheme, host and port, for messages.
const char *client_origin(const struct client *client);

// Each request fills the reply even if it fails. A refusal is ERROR_HUB_REFUSED, and any other fault ERROR_NETWORK.
enum attempt client_head(struct reply *reply, struct client *client, struct hub_address address, struct error *error);
enum attempt client_get(struct reply *reply, struct client *client, struct hub_address address, uint64_t first_byte,
                        struct sink sink, struct error *error);

// Gets one page of the list of a revision's files. `address.name` is not used.
enum attempt client_get_tree(struct reply *reply, struct client *client, struct hub_address address, const char *query,
                             struct sink sink, struct error *error);

// Sleeps before the next attempt, longer after each failure. False if there should be none.
bool client_back_off(const struct reply *reply, size_t failures, size_t max_attempts, const struct reporter *reporter,
                     struct error *error);
