// onepass mcp: serves the models to an agent over standard input and output.
#include <unistd.h>

#include "cli/cli.h"
#include "models/catalog.h"
#include "runtime/registry.h"
#include "server/mcp/server.h"

static int run(struct arguments arguments) {
    onepass_options options = terminal_options();
    const struct flag flags[] = {
        MODEL_FLAGS(options), CALIBRATION_FLAG(options), EXTRAS_FLAG(options), DEADLINE_FLAG(options), {0},
    };
    const struct operands models = parse_arguments(arguments, flags, MAX_MODELS);
    options.models = models.items;
    options.model_count = models.count;
    const enum mcp_outcome outcome = mcp_serve(&options);
    if (outcome == MCP_STILL_BUSY) {
        _exit(finish_output(EXIT_OK)); // a download resumes on the next start
    }
    return outcome == MCP_FINISHED ? finish_output(EXIT_OK) : EXIT_FAILED;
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
