// How much memory requests' bodies may hold: each alone, all together, and between requests.
#pragma once

#include "base/bytes.h"
#include "server/http/reply.h"
#include "server/http/service.h"

// A request's share of the memory for large bodies. Without it, a few kilobytes of compressed zeros on each
// connection would fill the machine.
struct allowance {
    struct service *service;
    size_t taken;
};

// Each puts the refusal in `reply` and returns false. `held_bytes` is all that the request holds by now.
bool allowance_fits_body(const struct allowance *allowance, uint64_t body_size, struct reply *reply);
bool allowance_cover(struct allowance *allowance, size_t held_bytes, struct reply *reply);

void allowance_return(struct allowance *allowance);

// Empties a buffer, and keeps its memory only if it is small.
void buffer_recycle(struct bytes *buffer);
