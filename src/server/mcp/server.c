// Each line is one JSON-RPC message. The server speaks the protocol's revisions that begin with `initialize`, and the
// one in which every request names its version. The models load on a thread of their own, since a client gives a
// server only seconds to greet it. Each tool call also has a thread, and all other messages are answered at once.
#include "server/mcp/server.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "client/client.h"
#include "protocol/protocol.h"
#include "runtime/options.h"
#include "server/mcp/line.h"

#define STATELESS_VERSION "2026-07-28"
#define SERVER_INFO "{\"name\":\"onepass\",\"version\":\"" ONEPASS_VERSION "\"}"
#define CAPABILITIES "\"capabilities\":{\"tools\":{}}"
#define CACHING ",\"ttlMs\":0,\"cacheScope\":\"private\""

enum rpc_code {
    RPC_NOT_JSON = -32700,
    RPC_BAD_REQUEST = -32600,
    RPC_NO_METHOD = -32601,
    RPC_BAD_PARAMETERS = -32602,
    RPC_INTERNAL = -32603,
    RPC_BAD_VERSION = -32022,
};

static const char *const handshake_versions[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};

// The tools are described in tools.json. Their functions append the members of a result, without braces.
extern const struct str mcp_tools;

static bool is_tool(struct str name) {
    return str_is(name, "decide") || str_is(name, "list_models");
}

static void tools_print_list(struct bytes *out) {
    struct arena arena = {0};
    struct error error;
    const struct json *tools = json_parse(mcp_tools, (struct json_rules){0}, &arena, &error);
    bytes_append(out, STR("\"tools\":"));
    if (tools) {
        json_print(out, tools); // on one line
    }
    out->failed |= !tools;
    arena_free(&arena);
}

static void print_content(struct bytes *out, struct str text) {
    print_string_after(out, "\"content\":[{\"type\":\"text\",\"text\":", text);
    bytes_append(out, STR("}]"));
}

// A failure is a result and not a protocol error, so that the agent reads it and can correct its call.
static void tool_print_failure(struct bytes *out, const char *message) {
    print_content(out, str_of(message));
    bytes_append(out, STR(",\"isError\":true"));
}

static void print_success(struct bytes *out, struct str json) {
    print_content(out, json);
    bytes_append(out, STR(",\"isError\":false,\"structuredContent\":"));
    bytes_append(out, json);
}

static bool print_images(struct bytes *body, const struct json *images, struct arena *arena, struct error *error) {
    if (images->count > REQUEST_MAX_IMAGES) {
        return FAIL(error, ERROR_USAGE, "images: At most %d are allowed", REQUEST_MAX_IMAGES);
    }
    bool ok = true;
    bytes_append_char(body, '[');
    for (size_t i = 0; ok && i < images->count; i++) {
        const struct str text = json_string(&images->items[i]);
        bytes_append(body, i ? STR(",") : STR(""));
        if (text.size == 0 || str_starts_with(text, "data:")) {
            json_print(body, &images->items[i]);
        } else {
            const char *path = arena_copy(arena, text);
            ok = (path || FAIL_MEMORY(error)) && append_image_file(body, path, error);
        }
    }
    bytes_append_char(body, ']');
    return ok;
}

static bool print_request(struct bytes *body, const struct json *arguments, struct arena *arena, struct error *error) {
    bool ok = true;
    bytes_append_char(body, '{');
    for (size_t i = 0; ok && json_is(arguments, JSON_OBJECT) && i < arguments->count; i++) {
        const struct json_member *member = &arguments->members[i];
        json_print_key(body, i ? "," : "", member->name);
        if (str_is(member->name, "images") && member->value.type == JSON_ARRAY) {
            ok = print_images(body, &member->value, arena, error);
        } else {
            json_print(body, &member->value);
        }
    }
    bytes_append_char(body, '}');
    return ok && (!body->failed || FAIL_MEMORY(error));
}

static void print_refusal(struct bytes *out, struct str json, struct arena *arena) {
    struct error ignored;
    struct bytes message = {0};
    append_refusal(&message, json_parse(json, (struct json_rules){0}, arena, &ignored));
    tool_print_failure(out, message.size ? message.data : json.data);
    bytes_free(&message);
}

static void decide(struct bytes *out, onepass *session, const struct json *arguments, const atomic_bool *is_cancelled) {
    struct arena arena = {0};
    struct bytes body = {0};
    struct bytes response = {0};
    struct error error;
    const int status = print_request(&body, arguments, &arena, &error)
                           ? local_post(&response, session, bytes_str(&body), is_cancelled, &error)
                           : 0;
    if (status == 200) {
        print_success(out, bytes_str(&response));
    } else if (status) {
        print_refusal(out, bytes_str(&response), &arena);
    } else {
        tool_print_failure(out, error.message);
    }
    bytes_free(&response);
    bytes_free(&body);
    arena_free(&arena);
}

static void list_models(struct bytes *out, const onepass *session) {
    struct bytes json = {0};
    for (size_t i = 0; onepass_model_at(session, i); i++) {
        print_string_after(&json,
                           i ? "},{\"name\":" : "{\"models\":[{\"name\":", str_of(onepass_model_at(session, i)->name));
        print_string_after(&json, ",\"description\":", str_of(onepass_model_at(session, i)->description));
        if (onepass_model_at(session, i)->questions) {
            bytes_printf(&json, ",\"x_questions\":%s", onepass_model_at(session, i)->questions);
        }
    }
    bytes_append(&json, STR("}]}"));
    print_success(out, bytes_str(&json));
    out->failed |= json.failed;
    bytes_free(&json);
}

static void tool_run(struct bytes *out, onepass *session, struct str name, const struct json *arguments,
                     const atomic_bool *is_cancelled) {
    if (str_is(name, "decide")) {
        decide(out, session, arguments, is_cancelled);
    } else {
        list_models(out, session);
    }
}

static const struct json *named_version(const struct json *message) {
    return json_get(json_get(json_get(message, "params"), "_meta"), "io.modelcontextprotocol/protocolVersion");
}

static const struct json *id_of(const struct json *message) {
    const struct json *id = json_get(message, "id");
    return json_is(id, JSON_STRING) || json_is(id, JSON_NUMBER) ? id : NULL;
}

static void begin_line(struct bytes *line, const struct json *message) {
    bytes_append(line, STR("{\"jsonrpc\":\"2.0\",\"id\":"));
    json_print(line, id_of(message));
}

// Writes and frees the line, from any thread. Returns false if memory ran out while the line was made.
static bool send_line(struct bytes *line) {
    bytes_append(line, STR("}}\n"));
    const bool is_whole = !line->failed;
    if (is_whole) {
        fwrite(line->data, 1, line->size, stdout);
        fflush(stdout);
    }
    bytes_free(line);
    return is_whole;
}

// `message` is the request, or NULL if it is unreadable.
static void rpc_send_error(const struct json *message, enum rpc_code code, const char *text) {
    struct bytes line = {0};
    begin_line(&line, message);
    bytes_printf(&line, ",\"error\":{\"code\":%d,\"message\":", code);
    json_print_string(&line, str_of(text));
    if (code == RPC_BAD_VERSION) {
        bytes_append(&line, STR(",\"data\":{\"supported\":[\"" STATELESS_VERSION "\"],\"requested\":"));
        json_print_string(&line, json_string(named_version(message)));
        bytes_append_char(&line, '}');
    }
    send_line(&line);
}

static void rpc_send_result(const struct json *message, const struct bytes *members) {
    struct bytes line = {.failed = members->failed};
    begin_line(&line, message);
    bytes_append(&line, STR(",\"result\":{"));
    bytes_append(&line, bytes_str(members));
    if (named_version(message)) {
        bytes_printf(&line,
                     "%s\"resultType\":\"complete\",\"_meta\":{\"io.modelcontextprotocol/serverInfo\":" SERVER_INFO "}",
                     members->size ? "," : "");
    }
    if (!send_line(&line)) {
        rpc_send_error(message, RPC_INTERNAL, "out of memory");
    }
}

// Returns the client's version if the server knows it, or else the latest.
static const char *agreed_version(const struct json *parameters) {
    const char *version = handshake_versions[0];
    for (size_t i = 0; i < COUNT_OF(handshake_versions); i++) {
        version = str_is(json_string(json_get(parameters, "protocolVersion")), handshake_versions[i])
                      ? handshake_versions[i]
                      : version;
    }
    return version;
}

static bool print_result(struct bytes *members, struct str method, const struct json *message) {
    if (str_is(method, "initialize")) {
        bytes_printf(members, "\"protocolVersion\":\"%s\",\"serverInfo\":" SERVER_INFO "," CAPABILITIES,
                     agreed_version(json_get(message, "params")));
    } else if (str_is(method, "server/discover")) {
        bytes_append(members, STR("\"supportedVersions\":[\"" STATELESS_VERSION "\"]," CAPABILITIES CACHING));
    } else if (str_is(method, "tools/list")) {
        tools_print_list(members);
        bytes_append(members, named_version(message) ? STR(CACHING) : STR(""));
    } else {
        return str_is(method, "ping");
    }
    return true;
}

// Answers any message but a valid tool call, for which it returns true.
static bool mcp_answer(const struct json *message) {
    const struct str method = json_string(json_get(message, "method"));
    if (method.size ? !json_get(message, "id") : json_get(message, "result") || json_get(message, "error")) {
        return false; // a notification, or a response
    }
    struct bytes members = {0};
    if (!method.size || !id_of(message) || !str_is(json_string(json_get(message, "jsonrpc")), "2.0")) {
        rpc_send_error(message, RPC_BAD_REQUEST, "A request is one JSON-RPC 2.0 object, with an id and a method");
    } else if (named_version(message) && !str_is(json_string(named_version(message)), STATELESS_VERSION)) {
        rpc_send_error(message, RPC_BAD_VERSION, "Unsupported protocol version");
    } else if (str_is(method, "tools/call")) {
        if (is_tool(json_string(json_get(json_get(message, "params"), "name")))) {
            return true;
        }
        rpc_send_error(message, RPC_BAD_PARAMETERS, "Unknown tool; there are decide and list_models");
    } else if (print_result(&members, method, message)) {
        rpc_send_result(message, &members);
    } else {
        rpc_send_error(message, RPC_NO_METHOD, "Method not found");
    }
    bytes_free(&members);
    return false;
}

static void fail_call(const struct json *message, const char *cause) {
    struct bytes members = {0};
    tool_print_failure(&members, cause);
    rpc_send_result(message, &members);
    bytes_free(&members);
}

enum { MAX_CALLS = 256 };

// Running calls get this long after the input's end. The official clients kill a server 2 s after they close it.
static const double grace_seconds = 1;
static const char input_ended[] = "The input ended before this call was answered: keep it open until then";

struct tool_call {
    struct agent_server *server;
    struct arena arena;
    const struct json *message; // NULL while the slot is free
    atomic_bool is_settled;     // cancelled or answered
    bool has_thread;            // to be joined
    pthread_t thread;
};

struct agent_server {
    onepass_options options;
    struct reporter reporter;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool is_loading;
    onepass *session; // NULL if the load failed
    onepass_error load_error;
    bool has_loader; // to be joined
    pthread_t loader;
    bool has_cancelled; // the forward pass of a cancelled call may still be running
    double end_time;    // of the grace; INFINITY while the input is open
    struct tool_call calls[MAX_CALLS];
};

static void *load(void *context) {
    struct agent_server *server = context;
    onepass_error error;
    onepass *session = onepass_open(&server->options, &error);
    report_note(&server->reporter, "%s", session ? "ready" : error.message);
    pthread_mutex_lock(&server->mutex);
    server->session = session;
    server->load_error = error;
    server->is_loading = false;
    pthread_cond_broadcast(&server->changed);
    pthread_mutex_unlock(&server->mutex);
    return NULL;
}

// Starts a load unless one is running or has succeeded. The caller holds the mutex.
static void start_loading(struct agent_server *server) {
    if (server->is_loading || server->session) {
        return;
    }
    if (server->has_loader) {
        pthread_join(server->loader, NULL);
    }
    server->is_loading = server->has_loader = pthread_create(&server->loader, NULL, load, server) == 0;
    server->load_error = (onepass_error){ONEPASS_FAILED, "cannot start a thread"};
}

static void *answer_call(void *context) {
    struct tool_call *call = context;
    struct agent_server *server = call->server;
    struct bytes members = {0};
    pthread_mutex_lock(&server->mutex);
    while (server->is_loading && !call->is_settled) {
        pthread_cond_wait(&server->changed, &server->mutex);
    }
    onepass *session = server->session;
    if (!session) {
        tool_print_failure(&members, server->load_error.message);
    }
    pthread_mutex_unlock(&server->mutex);

    const struct json *parameters = json_get(call->message, "params");
    if (session && !call->is_settled) {
        tool_run(&members, session, json_string(json_get(parameters, "name")), json_get(parameters, "arguments"),
                 &call->is_settled);
    }
    flockfile(stdout); // so that the process does not end between the next two steps
    if (!atomic_exchange(&call->is_settled, true)) {
        rpc_send_result(call->message, &members);
    }
    funlockfile(stdout);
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

static void begin_grace(struct agent_server *server) {
    server->end_time = fmin(server->end_time, clock_now() + grace_seconds);
}

// Waits while every slot is in use, and returns NULL if the grace ends first. The caller holds the mutex.
static struct tool_call *find_slot(struct agent_server *server) {
    for (;;) {
        for (struct tool_call *call = server->calls; call < server->calls + MAX_CALLS; call++) {
            if (!call->message) {
                return call;
            }
        }
        if (poll(&(struct pollfd){.fd = STDIN_FILENO}, 1, 0) > 0) { // the client has hung up behind unread lines
            begin_grace(server);
        }
        if (clock_now() >= server->end_time) {
            return NULL;
        }
        clock_wait_until(&server->changed, &server->mutex, clock_now() + grace_seconds / 10);
    }
}

// The call takes over the arena.
static void start_call(struct agent_server *server, const struct json *message, struct arena *arena) {
    pthread_mutex_lock(&server->mutex);
    struct tool_call *call = find_slot(server);
    start_loading(server);
    pthread_mutex_unlock(&server->mutex);
    if (!call) {
        fail_call(message, input_ended);
        return;
    }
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
            call->is_settled = server->has_cancelled = true;
        }
    }
    pthread_cond_broadcast(&server->changed);
    pthread_mutex_unlock(&server->mutex);
}

// Answers a line that cannot be parsed. If the fault lies in a call's arguments, the call itself is told.
static void refuse_line(const struct line *line, enum rpc_code code, const char *cause, struct arena *arena) {
    struct error ignored;
    const struct json *message =
        line->outline.failed ? NULL : json_parse(bytes_str(&line->outline), (struct json_rules){0}, arena, &ignored);
    if (!message) {
        rpc_send_error(NULL, code, cause);
    } else if (mcp_answer(message)) {
        fail_call(message, cause);
    }
}

static void take_line(struct agent_server *server, const struct line *line) {
    struct arena arena = {0};
    struct error error;
    const struct str copy = {line->text.failed ? NULL : arena_copy(&arena, bytes_str(&line->text)), line->text.size};
    const struct json *message =
        copy.data || FAIL_MEMORY(&error)
            ? json_parse(copy, (struct json_rules){.max_values = PROTOCOL_MAX_VALUES}, &arena, &error)
            : NULL;
    if (line->text.size == LINE_MAX_SIZE && line->text.failed) {
        refuse_line(line, RPC_BAD_REQUEST, "The message is over 32 MiB", &arena);
    } else if (!message) {
        refuse_line(line, RPC_NOT_JSON, error.message, &arena);
    } else if (str_is(json_string(json_get(message, "method")), "notifications/cancelled")) {
        cancel_call(server, json_get(json_get(message, "params"), "requestId"));
    } else if (mcp_answer(message)) {
        start_call(server, message, &arena);
    }
    arena_free(&arena);
}

static void read_messages(struct agent_server *server) {
    struct line line = {0};
    for (bool has_more = true; has_more;) {
        has_more = line_read(&line, stdin);
        if (line.text.failed || str_trim(bytes_str(&line.text)).size) {
            take_line(server, &line);
        }
    }
    line_free(&line);
}

static bool has_calls(const struct agent_server *server) {
    for (size_t i = 0; i < MAX_CALLS; i++) {
        if (server->calls[i].message) {
            return true;
        }
    }
    return false;
}

// Waits out the grace, and fails the calls that are left. Returns false if a thread is still at work.
static bool finish_calls(struct agent_server *server) {
    begin_grace(server);
    pthread_mutex_lock(&server->mutex);
    while (has_calls(server) && clock_wait_until(&server->changed, &server->mutex, server->end_time)) {
    }
    for (struct tool_call *call = server->calls; call < server->calls + MAX_CALLS; call++) {
        if (call->message && !atomic_exchange(&call->is_settled, true)) {
            fail_call(call->message, input_ended);
        }
    }
    const bool is_idle = !has_calls(server) && !server->is_loading && !(server->has_cancelled && server->session);
    pthread_mutex_unlock(&server->mutex);
    return is_idle;
}

enum mcp_outcome mcp_serve(const onepass_options *options) {
    // The server's threads may outlive this call.
    static struct agent_server server = {.mutex = PTHREAD_MUTEX_INITIALIZER, .end_time = INFINITY};
    clock_condition_init(&server.changed);
    server.options = *options;
    server.reporter = reporter_of(options);
    pthread_mutex_lock(&server.mutex);
    start_loading(&server);
    pthread_mutex_unlock(&server.mutex);
    read_messages(&server);
    if (!finish_calls(&server)) {
        return MCP_STILL_BUSY;
    }
    for (size_t i = 0; i < MAX_CALLS; i++) {
        join_call(&server.calls[i]);
    }
    if (server.has_loader) {
        pthread_join(server.loader, NULL);
    }
    const enum mcp_outcome outcome = server.session ? MCP_FINISHED : MCP_FAILED;
    onepass_close(server.session);
    return outcome;
}
