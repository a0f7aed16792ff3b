// One request and its response, as a route sees them. A connection reuses one for all its requests.
#pragma once

#include "server/http/decompressor.h"
#include "server/http/incoming.h"

struct exchange {
    struct service *service;
    bool surplus; // the connection is beyond the server's limit
    struct incoming request;
    struct allowance allowance;
    struct decompressor decompressor;
    struct reply reply;

    const struct http_route *route; // NULL if the path is unknown
    enum encoding encoding;

    int socket;
    int done_event;    // the call has ended
    bool opening_sent; // REPLY_OPENING is already on its way
    bool client_left;
};

// Submits the body to the session and waits for the response, which becomes the reply. If the client leaves
// meanwhile, drops the work and sets `client_left`.
void exchange_decide(struct exchange *exchange, onepass *session, onepass_request request);

// Sets a 503 unless the session can take work. A lost device stops the server, for a supervisor to restart.
bool exchange_check_available(struct exchange *exchange, const onepass *session);
