// Posts requests to one server or several in turn, and retries while they are busy or unreachable. Among several, a
// server that falls silent is left out until it answers again.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/arena.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/reporter.h"
#include "checkpoint/sha256.h"

enum { MAX_URLS = 64, ANY_SERVER = MAX_URLS };

struct remote_server {
    struct remote *remote;
    const char *endpoint;
    _Atomic double backoff_until;
    _Atomic double heard_time; // of its last response, whatever the status
    atomic_size_t changes;     // how often it was left out or taken back; odd while it is left out
    size_t reported_changes;
    bool has_watcher;
    pthread_t watcher;
};

struct remote {
    const char *urls[MAX_URLS]; // base URLs, or ending in /v1/systemone
    size_t url_count;
    const char *api_key;    // or NULL
    double timeout_seconds; // for one response, and for a silence of all servers; 0 for the default

    struct remote_server servers[MAX_URLS];
    atomic_size_t left_out_count;
    struct str probe;
    atomic_bool is_closing;
    struct curl_slist *headers;
    _Atomic double last_answer_time; // 0 until a server has answered
    atomic_size_t turn;
    const atomic_bool *is_stopping;
};

struct remote_reply {
    struct bytes body;
    size_t server;                      // its index among the URLs
    char fingerprint[SHA256_TEXT_SIZE]; // of the model's weights; empty if the server does not tell
    char setup[SHA256_TEXT_SIZE];       // as in onepass_model; empty if the server does not tell
};

// `probe` is the body of a small request, which silent servers are sent. It must last until remote_close. Once
// `*is_stopping` is set, every post gives up.
bool remote_open(struct remote *remote, struct str probe, const atomic_bool *is_stopping, struct arena *arena,
                 struct error *error);

struct json;

// Gets GET /v1/models from the first server that answers. It needs no remote_open. The list lives in `arena`.
bool remote_list_models(const struct json **list, struct remote *remote, struct arena *arena, struct error *error);

// Raises the limit on open files for `wanted` posting threads. Returns how many threads fit, and at least 1.
size_t remote_allow_threads(const struct remote *remote, size_t wanted);

// Posts to `server`, or to ANY_SERVER. Returns the status, or 0 after giving up. The only 5xx statuses returned are a
// 500 or a 504 that every retry got. A post to one server gives up when that server is left out. Each thread has
// its own `*connection`, which starts as NULL.
int remote_post(struct remote_reply *reply, struct remote *remote, size_t server, void **connection, struct str body,
                struct error *error);

bool remote_is_left_out(const struct remote *remote, size_t server);

// Names the servers that were left out or taken back since the last call. Only one thread may call this.
void remote_report_changes(struct remote *remote, const struct reporter *reporter);

void remote_disconnect(void *connection);
void remote_close(struct remote *remote);
