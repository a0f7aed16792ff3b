// The thread of `onepass serve` that loads the models, and loads them again on SIGHUP.
//
// A reload opens a whole new session beside the one that serves. Only a session that is warm takes the old one's place,
// so a failure of any kind leaves the server as it was. That needs room for both. The other way, unloading first, would
// keep requests waiting for the whole load, and would leave nothing to serve if the load failed.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "server/http/server.h"

enum loader_state { LOADER_BUSY, LOADER_IDLE, LOADER_STOPPED };

struct loader {
    onepass_options options;
    struct http_server *server;
    int hangups; // an event for SIGHUP

    // The caller may read these two once loader_stop has succeeded.
    onepass *session;    // NULL if the first load failed, which stops the server
    onepass_error error; // of the first load

    pthread_t thread;
    int stop_event;
    _Atomic(enum loader_state) state;
    int terminals; // how many of the standard streams were terminals at the start
};

// The first three members must be set. Returns false, and sets errno, on failure.
bool loader_start(struct loader *loader);

// Ends the thread. A load cannot be interrupted, so this returns false if one is under way, and the process must exit.
bool loader_stop(struct loader *loader);
