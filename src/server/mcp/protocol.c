#include "server/mcp/protocol.h"

#include <stdio.h>

#include "base/numbers.h"
#include "server/mcp/tools.h"
#include "json/print.h"

#define STATELESS_VERSION "2026-07-28"
#define SERVER_INFO "{\"name\":\"onepass\",\"version\":\"" ONEPASS_VERSION "\"}"
#define CAPABILITIES "\"capabilities\":{\"tools\":{}}"
#define CACHING ",\"ttlMs\":0,\"cacheScope\":\"private\""

static const char *const handshake_versions[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};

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

// Frees the line. False if it could not be made.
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

void rpc_send_error(const struct json *message, enum rpc_code code, const char *text) {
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

void rpc_send_result(const struct json *message, const struct bytes *members) {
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

// The client's, or else our latest.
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

bool mcp_answer(const struct json *message) {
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
