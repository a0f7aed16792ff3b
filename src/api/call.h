// What `onepass_call` is behind the public header.
#pragma once

#include <stdatomic.h>

#include "api/session.h"
#include "protocol/envelope.h"

// One request of a call. A batch has one for each state.
struct part {
    onepass_call *call;
    struct route route;
    const struct model *model; // the network that answers
    struct arena arena;        // its own, since two devices may finish two parts at once
    struct call_images images;
    struct decision decision;
    struct job job;
};

struct onepass_call {
    onepass *session;
    const struct served_model *served;
    struct arena arena;
    struct envelope envelope;
    struct part *parts; // one for each of the envelope's requests; `lone_part` unless there are several
    size_t part_count;
    struct part lone_part;
    atomic_size_t open_parts;
    double start_time;
    double deadline;
    double parsed_time; // these two are 0 if the call did not get so far
    double queued_time;
    void (*on_done)(void *context);
    void *context;
    struct bytes body;
    onepass_response response; // its status is 0 until it is printed
};

// Once every part has ended. It is left to the waiting thread, so that the worker goes straight back to its device.
void call_print_response(onepass_call *call);
