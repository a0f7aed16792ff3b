// onepass ask: one request, from flags or from standard input, answered in this process.
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/ask/bars.h"
#include "cli/ask/draft.h"
#include "cli/cli.h"
#include "models/catalog.h"
#include "protocol/protocol.h"
#include "runtime/registry.h"
#include "server/client/local_post.h"
#include "server/client/refusal.h"

enum { MAX_INPUT_SIZE = 32 << 20, READ_SIZE = 64 << 10 };

struct asking {
    onepass_options options;
    const char *model;
    const char *state;
    struct draft draft;
    bool as_json;
    struct bytes body;
    struct request request;
    struct arena arena;
};

static bool read_input(struct bytes *input, struct error *error) {
    if (isatty(STDIN_FILENO)) {
        return FAIL(error, ERROR_USAGE,
                    "give --state and a question, or pipe in a request or a state (see onepass ask --help)");
    }
    while (!feof(stdin)) {
        if (!bytes_reserve(input, READ_SIZE)) {
            return FAIL_MEMORY(error);
        }
        input->size += fread(input->data + input->size, 1, READ_SIZE, stdin);
        if (ferror(stdin)) {
            return FAIL(error, ERROR_FILE, "cannot read standard input: %s", strerror(errno));
        }
        if (input->size > MAX_INPUT_SIZE) {
            return FAIL(error, ERROR_USAGE, "standard input is over %d MiB", MAX_INPUT_SIZE >> 20);
        }
    }
    return input->size || FAIL(error, ERROR_USAGE, "standard input is empty (see onepass ask --help)");
}

static bool make_body(struct asking *asking, struct error *error) {
    if (asking->draft.images.size && !asking->state) {
        asking->state = "";
    }
    if (asking->draft.question_count == 0) {
        return asking->state
                   ? FAIL(error, ERROR_USAGE, "--state or --image needs a question: --choice, --score or --noul")
                   : read_input(&asking->body, error);
    }
    struct bytes input = {0};
    const bool ok = draft_end(&asking->draft, error) && (asking->state || read_input(&input, error));
    struct str state = asking->state ? str_of(asking->state) : bytes_str(&input);
    while (!asking->state && state.size && state.data[state.size - 1] == '\n') { // as the shell's $(...) does
        state.size--;
    }
    draft_print(&asking->body, &asking->draft, state);
    bytes_free(&input);
    return ok && (!asking->body.failed || FAIL_MEMORY(error));
}

static void say_refusal(const struct json *response) {
    struct bytes line = {0};
    append_refusal(&line, response);
    say("%s", bytes_str(&line).data);
    bytes_free(&line);
}

static int show_response(struct asking *asking, int status, struct str json) {
    struct error error;
    const struct json_rules rules = {.max_values = 2 * (size_t)PROTOCOL_MAX_VALUES};
    const struct json *response = json_parse(json, rules, &asking->arena, &error);
    struct bytes out = {0};
    // A legend nests deeper than in its request, and may be too deep to parse.
    if (asking->as_json || !response || asking->request.dialect != DIALECT_STANDARD) {
        bytes_append(&out, json);
        bytes_append_char(&out, '\n');
    } else if (status == 200) {
        bars_print(&out, &asking->request, response);
    }
    if (status != 200) {
        say_refusal(response);
    }
    say_uncalibrated(response);
    fwrite(bytes_str(&out).data, 1, out.size, stdout);
    const bool printed = !out.failed || FAIL_MEMORY(&error);
    bytes_free(&out);
    return !printed ? say_error(&error) : status == 200 ? EXIT_OK : status < 500 ? EXIT_USAGE : EXIT_FAILED;
}

static int show_error(struct asking *asking, const struct error *error) {
    struct bytes json = {0};
    const int status = protocol_print_outcome(&json, &(struct outcome){&asking->request, .error = error});
    const int exit_code = show_response(asking, status, bytes_str(&json));
    bytes_free(&json);
    return exit_code;
}

static int ask(struct asking *asking) {
    struct error error;
    if (!make_body(asking, &error)) {
        return say_error(&error);
    }
    const unsigned dialects = asking->model ? ~0U : 0; // which one the model answers is known once it is open
    if (!protocol_read_request(&asking->request, bytes_str(&asking->body), dialects, &asking->arena, &error)) {
        const char *cause = strstr(error.message, ": ");
        if (asking->draft.question_count && !asking->request.fields && cause) { // the user never saw that JSON
            error_set(&error, ERROR_INVALID, "the state and the questions make no request%s", cause);
        }
        return show_error(asking, &error);
    }
    if (!asking->model && !registry_means_default_model(asking->request.model)) {
        asking->model = arena_copy(&asking->arena, asking->request.model);
    }
    asking->options.models = &asking->model;
    asking->options.model_count = asking->model != NULL;
    onepass_error open_error;
    onepass *session = onepass_open(&asking->options, &open_error);
    if (!session) {
        return say_open_error(&open_error);
    }
    struct bytes response = {0};
    const int status = local_post(&response, session, bytes_str(&asking->body), NULL, &error);
    const int exit_code = status ? show_response(asking, status, bytes_str(&response)) : say_error(&error);
    bytes_free(&response);
    onepass_close(session);
    return exit_code;
}

static int run(const struct command *command, int argc, char **argv) {
    struct asking asking = {.options = terminal_options(), .as_json = !isatty(STDOUT_FILENO)};
    struct draft *draft = &asking.draft;
    const struct flag flags[] = {
        {"state", "TEXT", "what the questions are about (default: standard input)", take_text, &asking.state},
        {"image", "FILE", "a PNG, JPEG or WebP before the state; may be repeated", take_image, draft},
        {"choice", "QUESTION", "ask which of its options fits", take_choice, draft},
        {"score", "QUESTION", "ask for a level; its options are the levels, lowest first", take_score, draft},
        {"noul", "QUESTION", "ask for yes or no", take_noul, draft},
        {"options", "A,B,C", "options of the question before it", take_options, draft},
        {"option", "NAME[=TEXT]", "one option, which may hold commas, and its description", take_option, draft},
        {"id", "NAME", "the id of the question before it (default: q1, q2, ...)", take_id, draft},
        {"json", NULL, "print JSON on a terminal too", take_switch, &asking.as_json},
        DEVICE_FLAGS(asking.options),
        LAYOUT_FLAGS(asking.options),
        CACHE_FLAG(asking.options),
        CALIBRATION_FLAG(asking.options),
        DEADLINE_FLAG(asking.options),
        {0},
    };
    struct operands models;
    int exit_code;
    if (parse_arguments(&models, &exit_code, command, flags, 1, argc, argv)) {
        asking.model = models.count ? models.items[0] : NULL;
        exit_code = finish_output(ask(&asking));
    }
    draft_free(draft);
    bytes_free(&asking.body);
    arena_free(&asking.arena);
    return exit_code;
}

const struct command ask_command = {
    .name = "ask",
    .operands = "[MODEL]",
    .summary = "Answer one request: bars on a terminal, JSON in a pipe",
    .details = "With no question among the flags, standard input is a whole request, as for POST /v1/systemone.\n"
               "The default MODEL is the request's, or else " DEFAULT_MODEL ".\n\n"
               "  onepass ask --state \"I was charged twice.\" \\\n"
               "      --choice \"What is this about?\" --options billing,shipping,sales \\\n"
               "      --score \"How urgent is it?\" --options low,medium,high \\\n"
               "      --noul \"Is a refund due?\"",
    .run = run,
};
