// onepass inspect: what a model is and needs, or why it is refused; or the token rows that requests become.
#include <stdio.h>

#include "cli/cli.h"
#include "cli/inspect/facts.h"
#include "cli/inspect/rows.h"
#include "models/catalog.h"
#include "runtime/options.h"

static int run(const struct command *command, int argc, char **argv) {
    onepass_options options = terminal_options();
    bool each_tensor = false;
    bool rows = false;
    const struct flag flags[] = {
        {"tensors", NULL, "list every tensor", take_switch, &each_tensor},
        {"rows", NULL, "read requests, one a line, and print the token rows of each one's first round", take_switch,
         &rows},
        DEVICE_FLAGS(options),
        LAYOUT_FLAGS(options),
        CACHE_FLAG(options),
        {0},
    };
    struct operands operands;
    int exit_code;
    if (!parse_arguments(&operands, &exit_code, command, flags, 1, argc, argv)) {
        return exit_code;
    }
    struct registry registry = {0};
    struct error error;
    bool ok = registry_add(&registry, operands.count ? operands.items[0] : DEFAULT_MODEL, layout_options_of(&options),
                           reporter_of(&options), &error);
    if (rows) {
        exit_code = ok ? inspect_rows(&registry) : say_error(&error);
    } else {
        struct bytes out = {0};
        ok = inspect_facts(&out, &registry, ok, &options, each_tensor, &error);
        fputs(bytes_str(&out).data, stdout);
        bytes_free(&out);
        exit_code = finish_output(EXIT_OK);
        exit_code = ok ? exit_code : say_error(&error);
    }
    registry_close(&registry);
    return exit_code;
}

const struct command inspect_command = {
    .name = "inspect",
    .operands = "[MODEL]",
    .summary = "Show a model's structure and the memory it needs, or why it is refused",
    .run = run,
};
