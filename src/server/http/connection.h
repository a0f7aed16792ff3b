// One client's socket: requests are read, answered and written one after the other, each within its time limit.
#pragma once

#include "server/http/service.h"

// Takes ownership of the socket, even on failure.
struct connection *connection_open(struct service *service, int socket, uint64_t number);

// Returns when either side ends the connection.
void connection_serve(struct connection *connection);

void connection_close(struct connection *connection);
