// onepass pull: downloads the files that a model needs.
#include <stdio.h>

#include "cli/cli.h"
#include "models/catalog.h"
#include "runtime/options.h"
#include "runtime/registry.h"

static int pull(const char *argument, const onepass_options *options) {
    struct registry registry = {0};
    struct error error;
    const bool ok = registry_add(&registry, argument, layout_options_of(options), reporter_of(options), &error) &&
                    registry_open_weights(&registry, &error);
    if (ok) {
        puts(source_folder(registry.networks[0]->source));
    }
    registry_close(&registry);
    return ok ? EXIT_OK : say_error(&error);
}

static int run(struct arguments arguments) {
    onepass_options options = terminal_options();
    const struct flag flags[] = {ZERO_SHOT_FLAG(options), {0}};
    const struct operands models = parse_arguments(arguments, flags, MAX_MODELS);
    int exit_code = EXIT_OK;
    if (models.count == 0) {
        exit_code = pull(DEFAULT_MODEL, &options);
    }
    for (size_t i = 0; i < models.count && exit_code == EXIT_OK; i++) {
        exit_code = pull(models.items[i], &options);
    }
    return finish_output(exit_code);
}

const struct command pull_command = {
    .name = "pull",
    .operands = "[MODEL...]",
    .summary = "Download models into the Hugging Face cache, and print their folders",
    .details = "MODEL is a short name or a hub id, with an optional @revision. The default is " DEFAULT_MODEL ".\n"
               "It reads HF_HOME, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE. Exit code 3: the hub refused the model.",
    .run = run,
};
