// The tools that the MCP server offers. tools.json describes them.
#pragma once

#include <stdatomic.h>

#include "base/bytes.h"
#include "onepass.h"
#include "json/json.h"

bool is_tool(struct str name);

// These functions append the members of a result, with no braces around them.
void tools_print_list(struct bytes *out);
void tool_print_failure(struct bytes *out, const char *message);

// The call gives up soon after `*is_cancelled` is set.
void tool_run(struct bytes *out, onepass *session, struct str name, const struct json *arguments,
              const atomic_bool *is_cancelled);
