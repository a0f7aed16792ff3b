// The Model Context Protocol's messages: JSON-RPC, one on each line. It speaks the revisions that begin with
// `initialize`, and the one in which every request names its version.
#pragma once

#include "base/bytes.h"
#include "json/json.h"

enum rpc_code {
    RPC_NOT_JSON = -32700,
    RPC_BAD_REQUEST = -32600,
    RPC_NO_METHOD = -32601,
    RPC_BAD_PARAMETERS = -32602,
    RPC_INTERNAL = -32603,
    RPC_BAD_VERSION = -32022,
};

// These write a whole line to standard output, from any thread. `message` is the request, or NULL if it is unreadable.
void rpc_send_error(const struct json *message, enum rpc_code code, const char *text);
void rpc_send_result(const struct json *message, const struct bytes *members);

// Answers a message if it can. True if it is a call of one of our tools, which is left to the caller.
bool mcp_answer(const struct json *message);
