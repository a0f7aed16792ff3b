// Waiting and writing on sockets, with time limits. Times are clock_now()'s, and may be INFINITY.
#pragma once

#include <poll.h>
#include <stdbool.h>

#include "base/str.h"

// Works like poll(), but resumes after a signal. Returns false once the time has passed with no event.
bool poll_until(struct pollfd *watched, size_t count, double time);

// Sends both texts, in one write if there is room. Returns false if the peer is gone or the time has passed.
bool socket_send(int socket, struct str first, struct str second, double time);

// Turns off Nagle's delay, which would hold back the last packet of a message.
void socket_send_at_once(int socket);

// Writes the peer's numeric address, or "unknown".
void socket_describe_peer(char *text, size_t size, int socket);
