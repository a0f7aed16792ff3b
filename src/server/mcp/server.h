// A Model Context Protocol server on standard input and output.
#pragma once

#include "onepass.h"

enum mcp_outcome {
    MCP_FINISHED,
    MCP_FAILED,        // the options' on_note was told why
    MCP_STILL_LOADING, // a load cannot be stopped, so the caller must end the process
};

// Serves until standard input ends. A process may call this function once.
enum mcp_outcome mcp_serve(const onepass_options *options);
