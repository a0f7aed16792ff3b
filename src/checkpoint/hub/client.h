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

struct client *client_open(struct reporter reporter, struct error *error);
void client_close(struct client *client);

// Returns the hub's scheme, host and port, for messages.
const char *client_origin(const struct client *client);

// Returns whether the last request failed because the hub hides the repository from this user.
bool client_was_denied(const struct client *client);

// Each request fills the reply even if it fails. A refusal is ERROR_HUB_REFUSED, and any other fault ERROR_NETWORK.
enum attempt client_head(struct reply *reply, struct client *client, struct hub_address address, struct error *error);
enum attempt client_get(struct reply *reply, struct client *client, struct hub_address address, uint64_t first_byte,
                        struct sink sink, struct error *error);

// Gets one page of the list of a revision's files. `address.name` is not used.
enum attempt client_get_tree(struct reply *reply, struct client *client, struct hub_address address, const char *query,
                             struct sink sink, struct error *error);

// The failures in a row of one request. The caller sets the first two members.
struct backoff {
    size_t max_attempts; // on a server that cannot be reached; one that says it is in trouble gets more
    bool is_hurried;     // the cache can stand in, so no server gets more, and no long wait is kept
    size_t failures;
    double waited_seconds;
};

// Counts a failure, and sleeps before the next attempt, longer each time. False if there should be none.
bool client_back_off(struct backoff *backoff, const struct client *client, const struct reply *reply,
                     struct error *error);
