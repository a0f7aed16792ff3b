// The routes. routes.c holds their handlers, then their table, then the checks that a request must pass to reach one. A
// handler gets an admitted and complete request, and fills the exchange's reply, whose status starts as 200.
#pragma once

#include "server/http/body.h"
#include "server/http/request.h"

// One request and its response. A connection reuses one exchange for all its requests.
struct exchange {
    struct service *service;
    char client[64]; // the peer's numeric address
    struct place place;
    bool over_limit;  // the connection could not become a member, and ends after this response
    onepass *session; // borrowed from routes_answer until the reply is reset; NULL while the models load
    struct http_request request;
    struct body_budget budget;
    struct decompressor decompressor;
    struct reply reply;

    const struct http_route *route; // NULL if the path is unknown
    enum encoding encoding;

    int socket;
    int done_event;    // the call has ended
    bool opening_sent; // REPLY_OPENING is already on its way
    bool client_left;
    double submit_time;
};

enum route_kind {
    ROUTE_PLAIN,
    ROUTE_OPEN,     // needs no key, and answers even while loading, stopping or at the connection limit
    ROUTE_METRICS,  // answers at those times too, but needs the key
    ROUTE_DECISION, // runs a model; no other kind reads a large body, and under overload not even this one
};

struct http_route {
    const char *path;
    enum http_method method; // a GET route also takes HEAD
    enum route_kind kind;
    void (*handle)(struct exchange *exchange, onepass *session); // `session` is NULL while the models load
    enum reply_style style;
};

// Sets the exchange's route, and its reply's style and CORS headers, once the head has arrived.
void routes_find(struct exchange *exchange);

// Decides from the head alone whether the request goes to its handler. If not, sets the reply and returns false.
bool routes_admit(struct exchange *exchange);

// Sets the reply to an admitted and complete request.
void routes_answer(struct exchange *exchange);
