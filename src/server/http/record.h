// What the metrics and the log know of one answered request. Nothing in it is the client's text.
#pragma once

#include "server/http/reply.h"

enum { STATUS_CLIENT_LEFT = 499 };

struct record {
    struct request_id id;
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
