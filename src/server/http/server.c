// Accepts connections, gives each a thread, and joins the threads as they end.
#include "server/http/server.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "server/http/connection.h"
#include "server/http/listener.h"

enum {
    DEFAULT_CONNECTIONS = 1024,
    // Connections beyond the limit, which get one response: a 529, or a health check's. Later ones wait to be accepted.
    SURPLUS_CONNECTIONS = 64,
    DESCRIPTORS_PER_CONNECTION = 2,
    OTHER_DESCRIPTORS = 256, // models' files, downloads, devices
    STACK_SIZE = 2 << 20,
};

static const double SHORTAGE_PAUSE_SECONDS = 0.05;

struct client {
    struct client *next;
    struct http_server *server;
    struct connection *connection;
    bool surplus;
    pthread_t thread;
    atomic_bool ended;
};

struct http_server {
    struct service service;
    char url[LISTENER_URL_SIZE];
    int listener;
    int ended_event; // some client's thread has ended
    // Only the accepting thread uses the rest.
    struct client *clients;
    size_t admitted_count;
    size_t surplus_count;
    uint64_t accepted_count;
};

static bool allow_connections(size_t *count, struct error *error) {
    const size_t reserved = SURPLUS_CONNECTIONS * DESCRIPTORS_PER_CONNECTION + OTHER_DESCRIPTORS;
    const size_t wanted = *count ? *count : DEFAULT_CONNECTIONS;
    const size_t needed = reserved + wanted * DESCRIPTORS_PER_CONNECTION;
    const size_t allowed = descriptors_allow(needed);
    const size_t possible = allowed > reserved ? (allowed - reserved) / DESCRIPTORS_PER_CONNECTION : 0;
    if (*count && possible < wanted) {
        return FAIL(error, ERROR_USAGE,
                    "%zu connections need %zu open files, and %zu are allowed: raise `ulimit -n` or lower "
                    "--max-connections",
                    wanted, needed, allowed);
    }
    *count = max_size(possible, 1);
    return true;
}

struct http_server *http_server_open(const struct http_options *options, struct error *error) {
    size_t max_connections = options->max_connections;
    if (!allow_connections(&max_connections, error)) {
        return NULL;
    }
    struct http_server *server = calloc(1, sizeof *server);
    if (!server) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    struct service *service = &server->service;
    service->options = *options;
    service->options.max_connections = max_connections;
    service->log.format = options->log;
    pthread_mutex_init(&service->log.lock, NULL);
    pthread_mutex_init(&service->metrics.lock, NULL);
    service->stop_event = os_event_open();
    server->ended_event = os_event_open();
    server->listener = -1;
    if (service->stop_event < 0 || server->ended_event < 0 || !os_random(&service->run_id)) {
        error_set(error, ERROR_INTERNAL, "cannot start the server: %s", strerror(errno));
    } else {
        server->listener = listener_open(server->url, options, error);
    }
    if (server->listener < 0) {
        http_server_close(server);
        return NULL;
    }
    return server;
}

const char *http_server_url(const struct http_server *server) {
    return server->url;
}

void http_server_set_session(struct http_server *server, onepass *session) {
    server->service.session = session;
}

static void *serve_client(void *argument) {
    struct client *client = argument;
    connection_serve(client->connection);
    connection_close(client->connection);
    client->ended = true;
    os_event_signal(client->server->ended_event);
    return NULL;
}

static bool start_thread(struct client *client) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    const bool started = pthread_create(&client->thread, &attributes, serve_client, client) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

// False if the system is short of memory, files or threads.
static bool accept_client(struct http_server *server) {
    const int socket = os_accept(server->listener);
    if (socket < 0) {
        return errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM;
    }
    const bool surplus = server->admitted_count >= server->service.options.max_connections;
    struct connection *connection = connection_open(&server->service, socket, server->accepted_count++, surplus);
    if (!connection) {
        return false;
    }
    struct client *client = malloc(sizeof *client);
    if (client) {
        *client = (struct client){server->clients, server, connection, .surplus = surplus};
    }
    if (!client || !start_thread(client)) {
        connection_close(connection);
        free(client);
        return false;
    }
    server->clients = client;
    ++*(surplus ? &server->surplus_count : &server->admitted_count);
    return true;
}

static void join_clients(struct http_server *server, bool only_ended) {
    for (struct client **link = &server->clients; *link;) {
        struct client *client = *link;
        if (only_ended && !client->ended) {
            link = &client->next;
            continue;
        }
        pthread_join(client->thread, NULL);
        --*(client->surplus ? &server->surplus_count : &server->admitted_count);
        *link = client->next;
        free(client);
    }
}

void http_server_run(struct http_server *server, int stop_descriptor) {
    for (bool shortage = false;;) {
        const bool full = server->admitted_count >= server->service.options.max_connections &&
                          server->surplus_count >= SURPLUS_CONNECTIONS;
        struct pollfd watched[] = {
            {.fd = stop_descriptor, .events = POLLIN},
            {.fd = server->service.stop_event, .events = POLLIN},
            {.fd = server->ended_event, .events = POLLIN},
            {.fd = full || shortage ? -1 : server->listener, .events = POLLIN},
        };
        poll_until(watched, COUNT_OF(watched), shortage ? clock_now() + SHORTAGE_PAUSE_SECONDS : INFINITY);
        if (watched[0].revents || watched[1].revents) {
            break;
        }
        if (watched[2].revents) {
            os_event_clear(server->ended_event);
            join_clients(server, true);
        }
        shortage = watched[3].revents && !accept_client(server);
    }
    close(server->listener);
    server->listener = -1;
    http_server_stop(server);
}

void http_server_stop(struct http_server *server) {
    service_stop(&server->service);
}

void http_server_drain(struct http_server *server) {
    join_clients(server, false);
}

void http_server_close(struct http_server *server) {
    const int descriptors[] = {server->listener, server->ended_event, server->service.stop_event};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++) {
        if (descriptors[i] >= 0) {
            close(descriptors[i]);
        }
    }
    pthread_mutex_destroy(&server->service.log.lock);
    pthread_mutex_destroy(&server->service.metrics.lock);
    free(server);
}
