// onepass mcp: serves the models to an agent over standard input and output. The models load beside the conversation,
// since clients give a server only seconds to greet them, and each call of a tool has a thread.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/cli.h"
#include "models/catalog.h"
#include "protocol/protocol.h"
#include "runtime/registry.h"
#include "server/mcp/protocol.h"
#include "server/mcp/tools.h"

enum { MAX_CALLS = 256, MAX_MESSAGE_SIZE = 32 << 20 };

struct tool_call {
    struct agent_server *server;
    struct arena arena;
    const struct json *message; // NULL while the place is free
    atomic_bool is_cancelled;
    bool has_thread; // to be joined
    pthread_t thread;
};

struct agent_server {
    onepass_options options;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool is_loading;
    onepass *session; // NULL if the load failed
    onepass_error load_error;
    struct tool_call calls[MAX_CALLS];
};

static void *load(void *context) {
    struct agent_server *server = context;
    onepass *session = onepass_open(&server->options, &server->load_error);
    say("%s", session ? "ready" : server->load_error.message);
    pthread_mutex_lock(&server->mutex);
    server->session = session;
    server->is_loading = false;
    pthread_cond_broadcast(&server->changed);
    pthread_mutex_unlock(&server->mutex);
    return NULL;
}

static void *answer_call(void *context) {
    struct tool_call *call = context;
    struct agent_server *server = call->server;
    pthread_mutex_lock(&server->mutex);
    while (server->is_loading && !call->is_cancelled) {
        pthread_cond_wait(&server->changed, &server->mutex);
    }
    pthread_mutex_unlock(&server->mutex);

    const struct json *parameters = json_get(call->message, "params");
    struct bytes members = {0};
    if (!call->is_cancelled && server->session) {
        tool_run(&members, server->session, json_string(json_get(parameters, "name")),
                 json_get(parameters, "arguments"), &call->is_cancelled);
    } else if (!call->is_cancelled) {
        tool_print_failure(&members, server->load_error.message);
    }
    if (!call->is_cancelled) {
        rpc_send_result(call->message, &members);
    }
    bytes_free(&members);

    pthread_mutex_lock(&server->mutex);
    arena_free(&call->arena);
    call->message = NULL;
    pthread_cond_broadcast(&server->changed);
    pthread_mutex_unlock(&server->mutex);
    return NULL;
}

static void join_call(struct tool_call *call) {
    if (call->has_thread) {
        pthread_join(call->thread, NULL);
    }
    call->has_thread = false;
}

// Takes the arena over. Waits while every place is in use.
static void start_call(struct agent_server *server, const struct json *message, struct arena *arena) {
    pthread_mutex_lock(&server->mutex);
    struct tool_call *call = server->calls;
    while (call->message) {
        if (++call == server->calls + MAX_CALLS) {
            pthread_cond_wait(&server->changed, &server->mutex);
            call = server->calls;
        }
    }
    pthread_mutex_unlock(&server->mutex);
    join_call(call);
    *call = (struct tool_call){.server = server, .arena = *arena, .message = message};
    call->has_thread = pthread_create(&call->thread, NULL, answer_call, call) == 0;
    if (call->has_thread) {
        *arena = (struct arena){0};
    } else {
        call->message = NULL;
        rpc_send_error(message, RPC_INTERNAL, "cannot start a thread");
    }
}

static void cancel_call(struct agent_server *server, const struct json *id) {
    pthread_mutex_lock(&server->mutex);
    for (struct tool_call *call = server->calls; id && call < server->calls + MAX_CALLS; call++) {
        const struct json *own = json_get(call->message, "id");
        if (json_is(own, id->type) &&
            str_equal((struct str){own->text, own->count}, (struct str){id->text, id->count})) {
            call->is_cancelled = true;
        }
    }
    pthread_cond_broadcast(&server->changed);
    pthread_mutex_unlock(&server->mutex);
}

static void take_line(struct agent_server *server, struct str line) {
    struct arena arena = {0};
    struct error error;
    const struct str copy = {arena_copy(&arena, line), line.size};
    const struct json *message =
        copy.data || FAIL_MEMORY(&error)
            ? json_parse(copy, (struct json_rules){.max_values = PROTOCOL_MAX_VALUES}, &arena, &error)
            : NULL;
    if (!message) {
        rpc_send_error(NULL, RPC_NOT_JSON, error.message);
    } else if (str_is(json_string(json_get(message, "method")), "notifications/cancelled")) {
        cancel_call(server, json_get(json_get(message, "params"), "requestId"));
    } else if (mcp_answer(message)) {
        start_call(server, message, &arena);
    }
    arena_free(&arena);
}

static void read_messages(struct agent_server *server) {
    struct bytes line = {0};
    for (int character = 0; character != EOF;) {
        character = getchar_unlocked();
        if (character != '\n' && character != EOF) {
            line.failed |= line.size == MAX_MESSAGE_SIZE;
            bytes_append_char(&line, (char)character);
            continue;
        }
        if (line.failed) {
            rpc_send_error(NULL, RPC_BAD_REQUEST, "The message is over 32 MiB");
        } else if (str_trim(bytes_str(&line)).size) {
            take_line(server, bytes_str(&line));
        }
        bytes_clear(&line);
    }
    bytes_free(&line);
}

static int serve_agent(struct agent_server *server) {
    pthread_t loader;
    if (pthread_create(&loader, NULL, load, server) != 0) {
        say("cannot start a thread");
        return EXIT_FAILED;
    }
    read_messages(server);
    for (size_t i = 0; i < MAX_CALLS; i++) {
        join_call(&server->calls[i]);
    }
    pthread_mutex_lock(&server->mutex);
    if (server->is_loading) {
        _exit(finish_output(EXIT_OK)); // a load cannot be stopped, and a download goes on next time
    }
    pthread_mutex_unlock(&server->mutex);
    pthread_join(loader, NULL);
    const int exit_code = server->session ? finish_output(EXIT_OK) : EXIT_FAILED;
    onepass_close(server->session);
    return exit_code;
}

static int run(const struct command *command, int argc, char **argv) {
    struct agent_server server = {terminal_options(), PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                                  .is_loading = true};
    const struct flag flags[] = {
        DEVICE_FLAGS(server.options),
        LAYOUT_FLAGS(server.options),
        CACHE_FLAG(server.options),
        CALIBRATION_FLAG(server.options),
        EXTRAS_FLAG(server.options),
        DEADLINE_FLAG(server.options),
        {0},
    };
    struct operands models;
    int exit_code;
    if (!parse_arguments(&models, &exit_code, command, flags, MAX_MODELS, argc, argv)) {
        return exit_code;
    }
    server.options.models = models.items;
    server.options.model_count = models.count;
    return serve_agent(&server);
}

const struct command mcp_command = {
    .name = "mcp",
    .operands = "[MODEL...]",
    .summary = "Serve models to an agent, by the Model Context Protocol on standard input and output",
    .details =
        "The tools are decide and list_models. The default MODEL is " DEFAULT_MODEL ". In a client's settings:\n\n"
        "  {\"mcpServers\": {\"onepass\": {\"command\": \"onepass\", \"args\": [\"mcp\", \"" DEFAULT_MODEL "\"]}}}",
    .run = run,
};
