// onepass serve: opens the port, loads the models behind it, and serves until a signal comes.
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/os.h"
#include "cli/cli.h"
#include "cli/loader.h"
#include "models/catalog.h"
#include "runtime/registry.h"
#include "server/http/cors.h"

enum { MAX_BODY_SIZE = 1 << 30, PORT_NOT_SET = 1 << 16, HOST_SIZE = 256 };

static bool take_port(void *target, const char *value, struct error *error) {
    return (take_unsigned(target, value, error) && *(unsigned *)target <= UINT16_MAX) ||
           FAIL(error, ERROR_USAGE, "\"%s\" is not a port from 0 to %d", value, UINT16_MAX);
}

static bool take_body_size(void *target, const char *value, struct error *error) {
    size_t *size = target;
    return (read_size(size, value, MAX_BODY_SIZE) && *size > 0) ||
           FAIL(error, ERROR_USAGE, "\"%s\" is not a size from 1 to 1G, such as 65536, 512K or 64M", value);
}

static bool take_log_format(void *target, const char *value, struct error *error) {
    static const char *const names[] = {[LOG_OFF] = "off", [LOG_TEXT] = "text", [LOG_JSON] = "json"};
    for (enum log_format format = LOG_OFF; format <= LOG_JSON; format++) {
        if (strcmp(value, names[format]) == 0) {
            *(enum log_format *)target = format;
            return true;
        }
    }
    return FAIL(error, ERROR_USAGE, "\"%s\" is not text, json or off", value);
}

static bool take_origin(void *target, const char *value, struct error *error) {
    return cors_add_origin(target, value, error);
}

// Takes the host and the port that no flag gave from OMNI_JEV_BIND, or else 127.0.0.1:8080. `host` is storage.
static bool default_address(struct http_options *options, char host[HOST_SIZE], struct error *error) {
    if (options->host && options->port != PORT_NOT_SET) {
        return true;
    }
    const char *address = getenv("OMNI_JEV_BIND");
    if (!address || !*address) {
        address = "127.0.0.1:8080";
    }
    const char *colon = strrchr(address, ':');
    struct str name = {address, colon ? (size_t)(colon - address) : 0};
    if (name.size >= 2 && name.data[0] == '[' && name.data[name.size - 1] == ']') {
        name = (struct str){name.data + 1, name.size - 2};
    }
    unsigned port;
    if (name.size == 0 || name.size >= HOST_SIZE || !take_port(&port, colon + 1, error)) {
        return FAIL(error, ERROR_USAGE, "OMNI_JEV_BIND: \"%s\" is not HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080",
                    address);
    }
    snprintf(host, HOST_SIZE, "%.*s", (int)name.size, name.data);
    options->host = options->host ? options->host : host;
    options->port = options->port != PORT_NOT_SET ? options->port : port;
    return true;
}

// Returns a descriptor that either signal makes readable. Threads that start later inherit the mask.
static int catch_signals(int first, int second) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, first);
    sigaddset(&signals, second);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    return os_event_open_for_signals(&signals);
}

// A second Ctrl-C ends the process at once. A second SIGTERM does not, since supervisors often send two.
static void heed_next_interrupt(int signals) {
    os_event_clear(signals);
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    pthread_sigmask(SIG_UNBLOCK, &interrupt, NULL);
}

// Ends the process without freeing anything.
static _Noreturn void leave(int exit_code) {
    terminal_flush();
    _exit(exit_code);
}

static int say_start_error(void) {
    say("cannot start the server: %s", strerror(errno));
    return EXIT_FAILED;
}

static int serve(struct loader *loader, int stop_signals) {
    if (!loader_start(loader)) {
        return say_start_error();
    }
    if (http_server_run(loader->server, stop_signals)) {
        say("stopping once the accepted requests are answered");
    }
    heed_next_interrupt(stop_signals);
    http_server_drain(loader->server);
    const bool is_loading = !loader_stop(loader);
    const char *fatal_error = http_server_fatal_error(loader->server);
    if (fatal_error) { // freeing what a lost device holds may never return
        say("%s", fatal_error);
        leave(EXIT_FAILED);
    }
    if (is_loading) { // a download resumes on the next start
        say("stopped while loading");
        leave(EXIT_OK);
    }
    if (!loader->session) {
        return say_open_error(&loader->error);
    }
    onepass_close(loader->session);
    return EXIT_OK;
}

static int open_and_serve(const struct http_options *http, const onepass_options *options) {
    os_return_large_blocks();
    signal(SIGPIPE, SIG_IGN); // a closed log must not end the server
    const int stop_signals = catch_signals(SIGTERM, SIGINT);
    struct loader loader = {.options = *options, .hangups = catch_signals(SIGHUP, SIGHUP)};
    if (stop_signals < 0 || loader.hangups < 0 || !terminal_stop_waiting()) {
        return say_start_error();
    }
    struct error error;
    loader.server = http_server_open(http, &error);
    if (!loader.server) {
        return say_error(&error);
    }
    say("listening on %s (%s)", http_server_url(loader.server), http->api_key ? "with an API key" : "no API key");
    const int exit_code = serve(&loader, stop_signals);
    http_server_close(loader.server);
    return exit_code;
}

static int run(struct arguments arguments) {
    onepass_options options = terminal_options();
    struct http_options http = {.port = PORT_NOT_SET, .max_body = 32 << 20, .upload_seconds = 60, .log = LOG_TEXT};
    unsigned max_queued_tokens = 0;
    unsigned max_connections = 0;
    const struct flag flags[] = {
        {"host", "ADDRESS", "listen here (default: 127.0.0.1); 0.0.0.0 or :: for every interface", take_text,
         &http.host},
        {"port", "N", "(default: 8080); 0 picks a free one", take_port, &http.port},
        {"api-key", "KEY", "require this bearer token (default: $ONEPASS_API_KEY)", take_api_key, &http.api_key},
        {"allow-no-key", NULL, "listen beyond loopback without a key", take_switch, &http.allow_no_key},
        {"cors-origin", "ORIGIN", "let web pages from here call the server; may be repeated", take_origin, &http},
        MODEL_FLAGS(options),
        CALIBRATION_FLAG(options),
        EXTRAS_FLAG(options),
        DEADLINE_FLAG(options),
        {"max-body", "SIZE", "bytes in a body, such as 65536, 512K or 64M (default: 32M)", take_body_size,
         &http.max_body},
        {"max-connections", "N", "open connections (default: 1024)", take_positive, &max_connections},
        {"max-questions", "N", "questions in a request (default, and at most: 1024)", take_positive,
         &options.max_questions},
        {"max-queued-tokens", "N", "give 529 while this many wait (default: 16777216)", take_positive,
         &max_queued_tokens},
        {"log", "FORMAT", "a line for each request, on standard output: text (default), json or off", take_log_format,
         &http.log},
        {"upload-timeout", "SECONDS", "for a request to arrive whole (default: 60)", take_seconds,
         &http.upload_seconds},
        {0},
    };
    const struct operands models = parse_arguments(arguments, flags, MAX_MODELS);
    options.models = models.items;
    options.model_count = models.count;
    options.max_queued_tokens = max_queued_tokens;
    http.max_connections = max_connections;
    char host[HOST_SIZE];
    struct error error;
    if (!default_address(&http, host, &error) || !default_api_key(&http.api_key, "ONEPASS_API_KEY", &error)) {
        return say_error(&error);
    }
    const int exit_code = open_and_serve(&http, &options);
    terminal_flush();
    return exit_code;
}

const struct command serve_command = {
    .name = "serve",
    .operands = "[[NAME=]MODEL...]",
    .summary = "Answer POST /v1/systemone over HTTP",
    .details =
        "MODEL is a short name, a hub id with an optional @revision, or a folder. The first is the default\n"
        "model; with none it is " DEFAULT_MODEL ". OMNI_JEV_BIND (HOST:PORT) stands in for --host and --port.\n"
        "NAME is the name that requests use. SIGHUP loads the models and calibrations again, and loses no request.\n"
        "SIGTERM or Ctrl-C stops the server once the accepted requests are answered.",
    .run = run,
};
