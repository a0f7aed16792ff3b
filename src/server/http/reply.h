// A response: its status, its body and its head.
#pragma once

#include <inttypes.h>
#include <time.h>

#include "base/bytes.h"
#include "base/error.h"
#include "onepass.h"

// Every response begins with this, so it can be sent before the status is known.
#define REPLY_OPENING "HTTP/1.1 "

// Tells clients which weights answered, which a model's name does not.
#define FINGERPRINT_HEADER "x-onepass-fingerprint"

// The shape of errors, and the header that carries the request's id.
enum reply_style { REPLY_STANDARD, REPLY_OPENAI };

// A zeroed one is empty.
struct reply {
    int status;
    enum reply_style style;
    struct bytes body;
    const char *content_type;         // NULL for JSON
    const char *headers;              // more of them, each with its CRLF; or NULL
    const char *error_type;           // of a refusal
    const char *allow;                // for a 405: the route's methods
    const char *fingerprint;          // of the model that the request was for; or NULL
    onepass_call *call;               // owned
    const onepass_response *response; // the call's. If set, it stands in for `body`

    struct bytes head;
    time_t date_time; // `date` is formatted once a second
    char date[32];
};

struct request_id {
    uint64_t run;
    uint64_t connection;
    uint64_t request;
};

#define REQUEST_ID_FORMAT "req_%016" PRIx64 "-%" PRIu64 "-%" PRIu64
#define REQUEST_ID_PARTS(id) (id).run, (id).connection, (id).request

// Sets an error whose error_type follows from the status. Both return false.
bool reply_refuse(struct reply *reply, int status, const char *format, ...) __attribute__((format(printf, 3, 4)));
bool reply_out_of_memory(struct reply *reply);

// Sets the response that the library would give for the error. Returns false.
bool reply_fail(struct reply *reply, const struct error *error);

struct str reply_body(const struct reply *reply);

// Fills `head`. `connection` is that header's value, or NULL for none. False when out of memory.
bool reply_print_head(struct reply *reply, struct request_id id, const char *connection);

// Releases the call, and makes ready for the next response.
void reply_reset(struct reply *reply);
void reply_free(struct reply *reply);
