// A response: its status, body and head, and the record of it that the metrics and the log read.
#pragma once

#include <inttypes.h>
#include <time.h>

#include "base/bytes.h"
#include "base/error.h"
#include "onepass.h"

// Every response begins with this, so it can be sent before the status is known.
#define REPLY_OPENING "HTTP/1.1 "

// The shape of errors, and the header that carries the request's id.
enum reply_style { REPLY_STANDARD, REPLY_OPENAI };

// A zeroed reply is empty.
struct reply {
    int status;
    enum reply_style style;
    struct bytes body;
    const char *content_type; // NULL for JSON
    const char *headers;      // extra headers, each with its CRLF; or NULL
    const char *error_type;   // of a refusal
    const char *allow;        // for a 405: the route's methods
    unsigned retry_seconds;   // for a 529: when to try again
    struct bytes cors_headers;
    onepass_call *call;               // owned
    const onepass_response *response; // the call's response; if set, it replaces `body`

    struct bytes head;
    struct {
        time_t time;
        char text[32];
    } date; // formatted once a second
};

struct request_id {
    uint64_t run;
    uint64_t connection;
    uint64_t request;
};

#define REQUEST_ID_FORMAT "req_%016" PRIx64 "-%" PRIu64 "-%" PRIu64
#define REQUEST_ID_PARTS(id) (id).run, (id).connection, (id).request

// These two set an error whose error_type follows from the status, and return false.
bool reply_refuse(struct reply *reply, int status, const char *format, ...) __attribute__((format(printf, 3, 4)));
bool reply_out_of_memory(struct reply *reply);

// Sets the response that the library would give for the error. Returns false.
bool reply_fail(struct reply *reply, const struct error *error);

struct str reply_body(const struct reply *reply);

// Fills `head`. `connection` is the Connection header's value, or NULL. Returns false when out of memory.
bool reply_print_head(struct reply *reply, struct request_id id, const char *connection);

// Releases the call, and prepares for the next response.
void reply_reset(struct reply *reply);
void reply_free(struct reply *reply);

// A request may hold this many bytes without a reservation, and a connection keeps a buffer of this size for reuse.
enum { SMALL_BUFFER_SIZE = 256 << 10 };

// Empties a buffer, and keeps its memory only if it is small.
void buffer_recycle(struct bytes *buffer);

// The stages of a call, under the names that Server-Timing, the metrics and the log give them.
enum { STAGE_COUNT = 5 };

static const char *const stage_names[STAGE_COUNT] = {"parse", "prepare", "queue", "device", "print"};

struct stages {
    double seconds[STAGE_COUNT];
};

static inline struct stages stages_of(const onepass_response *response) {
    return (struct stages){{response->parse_seconds, response->prepare_seconds, response->queue_seconds,
                            response->device_seconds, response->print_seconds}};
}

static inline void print_milliseconds(struct bytes *out, double seconds) {
    const uint64_t microseconds = (uint64_t)(seconds * 1e6);
    bytes_printf(out, "%" PRIu64 ".%03" PRIu64, microseconds / 1000, microseconds % 1000);
}

enum { STATUS_CLIENT_LEFT = 499 };

// What the metrics and the log know of one answered request. Only the two `struct str` are the client's text.
struct record {
    struct request_id id;
    struct str callers_id; // the request's x-request-id
    struct str traceparent;
    const char *client; // its address
    const char *method;
    const char *route; // "other" for an unknown path, which might hold anything
    int status;
    const char *error_type;           // NULL for none
    const onepass_response *response; // NULL unless the library answered
    size_t request_bytes;             // of the body, as it was sent
    size_t response_bytes;
    double read_seconds; // from the first byte until the body is whole
    double write_seconds;
    double seconds; // in all
};
