#include "server/http/buffers.h"

enum {
    SMALL_SIZE = 256 << 10, // a request holds this much without asking
    LARGEST_BODIES_AT_ONCE = 16,
};

bool allowance_fits_body(const struct allowance *allowance, uint64_t body_size, struct reply *reply) {
    const size_t max_body = allowance->service->options.max_body;
    return body_size <= max_body ||
           reply_refuse(reply, 413, "The body is over %zu bytes: send less, or raise the server's --max-body",
                        max_body);
}

bool allowance_cover(struct allowance *allowance, size_t held_bytes, struct reply *reply) {
    if (held_bytes <= SMALL_SIZE + allowance->taken) {
        return true;
    }
    struct service *service = allowance->service;
    const size_t more = held_bytes - SMALL_SIZE - allowance->taken;
    allowance->taken += more;
    if (atomic_fetch_add(&service->body_bytes, more) + more > LARGEST_BODIES_AT_ONCE * service->options.max_body) {
        allowance_return(allowance); // at once, so that one refusal does not bring on the others'
        return reply_refuse(reply, 529, "Too many large requests are in progress: try again shortly");
    }
    return true;
}

void allowance_return(struct allowance *allowance) {
    if (allowance->taken) {
        allowance->service->body_bytes -= allowance->taken;
        allowance->taken = 0;
    }
}

void buffer_recycle(struct bytes *buffer) {
    if (buffer->capacity > SMALL_SIZE) {
        bytes_free(buffer);
    } else {
        bytes_clear(buffer);
    }
}
