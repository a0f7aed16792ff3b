// The table of routes, and what a request must pass to reach one.
#pragma once

#include "server/http/answers/answers.h"

enum route_kind {
    ROUTE_PLAIN,
    ROUTE_OPEN,   // needs no key, and answers at all times: while loading or stopping, and beyond the connection limit
    ROUTE_REPORT, // the same, but needs the key
    ROUTE_DECISION, // is refused unread under overload
};

struct http_route {
    const char *path;
    enum http_method method; // a GET route also takes HEAD
    enum route_kind kind;
    route_answer *answer;
    enum reply_style style;
};

// Sets the exchange's route and its reply's style, once the head has arrived.
void routes_find(struct exchange *exchange);

// Decides from the head alone whether the body is worth reading. If not, sets the reply and returns false.
bool routes_admit(struct exchange *exchange);

// Sets the reply to an admitted and complete request.
void routes_answer(struct exchange *exchange);
