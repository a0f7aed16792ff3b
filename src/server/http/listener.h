// The listening socket, and the rule that only loopback is open to clients without a key.
#pragma once

#include "server/http/server.h"

enum { LISTENER_URL_SIZE = 128 };

// Returns a socket that does not block, or -1.
int listener_open(char url[LISTENER_URL_SIZE], const struct http_options *options, struct error *error);
