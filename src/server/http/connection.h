// One client's socket: requests are read, answered and written one after the other, each within its time limit.
#pragma once

#include "server/http/service.h"

// Takes the socket, also when it fails. A `surplus` connection is beyond the server's limit, and gets one response.
struct connection *connection_open(struct service *service, int socket, uint64_t number, bool surplus);

// Returns when either side ends the connection.
void connection_serve(struct connection *connection);

void connection_close(struct connection *connection);
