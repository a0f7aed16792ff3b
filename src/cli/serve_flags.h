// The values that only a server takes, from flags or else from the environment: an address, a size, a log.
#pragma once

#include "server/http/server.h"

enum { PORT_NOT_SET = 1 << 16, HOST_SIZE = 256 };

bool take_port(void *target, const char *value, struct error *error);       // unsigned
bool take_body_size(void *target, const char *value, struct error *error);  // size_t
bool take_log_format(void *target, const char *value, struct error *error); // enum log_format

// Sets the host and the port that no flag gave, from OMNI_JEV_BIND or else to loopback's 8080. May keep `host`.
bool default_address(struct http_options *options, char host[HOST_SIZE], struct error *error);
