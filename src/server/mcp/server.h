// A Model Context Protocol server on standard input and output.
#pragma once

#include "onepass.h"

enum mcp_outcome {
    MCP_FINISHED,
    MCP_FAILED,     // the options' on_note was told why
    MCP_STILL_BUSY, // a load or a forward pass cannot be stopped, so the caller must end the process
};

// Serves until standard input ends, and at most a second longer. A process may call this function once.
enum mcp_outcome mcp_serve(const onepass_options *options);
