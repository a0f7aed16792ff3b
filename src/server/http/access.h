// Access control: the API key, and the checks against foreign web pages.
#pragma once

#include "server/http/options.h"
#include "server/http/request.h"

// A server with a key admits whoever sends it. A server without one admits anybody but a web page from another origin,
// unless the options name that origin. Puts a refusal in `reply`.
bool access_check(const struct http_options *options, const struct http_request *request, struct reply *reply);
