// Lets the web pages of the origins in the options call the server, by the Fetch standard's CORS protocol.
#pragma once

#include "server/http/options.h"
#include "server/http/request.h"

// Adds an origin to the options, in the spelling that a browser sends. Refuses anything but a scheme, a host and a
// port.
bool cors_add_origin(struct http_options *options, const char *origin, struct error *error);

bool cors_allows(const struct http_options *options, const struct http_request *request);

// Adds the headers that let an allowed page read the reply, whatever its status.
void cors_add_headers(const struct http_options *options, const struct http_request *request, struct reply *reply);

// A browser asks for leave before a page's request, and sends no key with that question.
bool cors_is_preflight(const struct http_request *request);
void cors_answer_preflight(const struct http_options *options, const struct http_request *request, struct reply *reply);
