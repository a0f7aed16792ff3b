// onepass ask: builds one request from flags, or reads it from standard input, and answers it in this process. The
// response is printed as bars on a terminal, and as JSON in a pipe.
#include <errno.h>
#include <langinfo.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/utf8.h"
#include "cli/cli.h"
#include "client/client.h"
#include "models/catalog.h"
#include "protocol/protocol.h"
#include "runtime/options.h"
#include "runtime/registry.h"
#include "runtime/trained_questions.h"
#include "json/build.h"

// A request that flags put together. --choice, --score and --noul each begin a question, and later flags add to it.
struct draft {
    struct bytes questions; // JSON members: all but the last question
    size_t question_count;
    struct bytes images; // JSON items

    // The last question.
    enum question_kind kind;
    const char *id; // or NULL
    const char *instructions;
    struct bytes criteria; // JSON members or items
};

static bool draft_end(struct draft *draft, struct error *error) {
    if (draft->question_count == 0) {
        return true;
    }
    const char *kind = question_kind_name(draft->kind);
    if (draft->kind != QUESTION_NOUL && draft->criteria.size == 0) {
        return FAIL(error, ERROR_USAGE, "the %s \"%.*s\" needs its options after it, such as --options %s", kind,
                    STR_SHOWN(str_of(draft->instructions)),
                    draft->kind == QUESTION_CHOICE ? "billing,shipping,sales" : "low,medium,high");
    }
    struct bytes *out = &draft->questions;
    bytes_append(out, out->size ? STR(",") : STR(""));
    if (draft->id) {
        json_print_string(out, str_of(draft->id));
    } else {
        bytes_printf(out, "\"q%zu\"", draft->question_count);
    }
    bytes_printf(out, ":{\"type\":\"%s\",\"instructions\":", kind);
    json_print_string(out, str_of(draft->instructions));
    if (draft->criteria.size) {
        bytes_printf(out, draft->kind == QUESTION_SCORE ? ",\"criteria\":[%s]" : ",\"criteria\":{%s}",
                     draft->criteria.data);
    }
    bytes_append_char(out, '}');
    return !(out->failed || draft->criteria.failed) || FAIL_MEMORY(error);
}

static bool begin_question(struct draft *draft, enum question_kind kind, const char *text, struct error *error) {
    if (!draft_end(draft, error)) {
        return false;
    }
    draft->question_count++;
    draft->kind = kind;
    draft->id = NULL;
    draft->instructions = text;
    bytes_clear(&draft->criteria);
    return true;
}

static bool take_choice(void *target, const char *value, struct error *error) {
    return begin_question(target, QUESTION_CHOICE, value, error);
}

static bool take_score(void *target, const char *value, struct error *error) {
    return begin_question(target, QUESTION_SCORE, value, error);
}

static bool take_noul(void *target, const char *value, struct error *error) {
    return begin_question(target, QUESTION_NOUL, value, error);
}

static bool has_question(const struct draft *draft, struct error *error) {
    return draft->question_count || FAIL(error, ERROR_USAGE, "it must come after its --choice, --score or --noul");
}

// `description` may be NULL.
static bool add_option(struct draft *draft, struct str name, const char *description, struct error *error) {
    if (!has_question(draft, error)) {
        return false;
    }
    if (draft->kind == QUESTION_NOUL && !description) {
        return FAIL(error, ERROR_USAGE, "a noul takes only --option true=TEXT and --option false=TEXT");
    }
    name = str_trim(name);
    if (name.size == 0) {
        return FAIL(error, ERROR_USAGE, "an option is empty");
    }
    struct bytes *out = &draft->criteria;
    print_string_after(out, out->size ? "," : "", name);
    if (description) {
        print_string_after(out, ":", str_trim(str_of(description)));
    } else if (draft->kind == QUESTION_CHOICE) {
        bytes_append(out, STR(":null"));
    }
    return true;
}

static bool take_options(void *target, const char *value, struct error *error) {
    for (;; value++) {
        const struct str name = {value, strcspn(value, ",")};
        if (!add_option(target, name, NULL, error)) {
            return false;
        }
        value += name.size;
        if (!*value) {
            return true;
        }
    }
}

static bool take_option(void *target, const char *value, struct error *error) {
    const struct draft *draft = target;
    const char *equals = draft->kind == QUESTION_SCORE ? NULL : strchr(value, '=');
    return equals ? add_option(target, (struct str){value, (size_t)(equals - value)}, equals + 1, error)
                  : add_option(target, str_of(value), NULL, error);
}

static bool take_id(void *target, const char *value, struct error *error) {
    struct draft *draft = target;
    draft->id = value;
    return has_question(draft, error);
}

static bool take_image(void *target, const char *value, struct error *error) {
    struct draft *draft = target;
    bytes_append(&draft->images, draft->images.size ? STR(",") : STR(""));
    return append_image_file(&draft->images, value, error) && (!draft->images.failed || FAIL_MEMORY(error));
}

static void draft_print(struct bytes *body, const struct draft *draft, struct str state) {
    print_string_after(body, "{\"state\":", state);
    if (draft->images.size) {
        bytes_printf(body, ",\"images\":[%s]", draft->images.data);
    }
    bytes_printf(body, ",\"questions\":{%s}}", bytes_str(&draft->questions).data);
}

enum { BAR_CELLS = 24, MAX_OPTIONS_SHOWN = 10, MAX_TEXT_SIZE = 160 };

// Each line of bars has its figure first and the user's text last, so that no text can shift or reorder a figure.
struct canvas {
    struct bytes *out;
    bool has_blocks; // the terminal takes UTF-8
    const char *bold;
    const char *plain;
};

static struct canvas canvas_for(struct bytes *out) {
    const locale_t locale = newlocale(LC_CTYPE_MASK, "", (locale_t)0);
    const bool has_blocks = locale && strcmp(nl_langinfo_l(CODESET, locale), "UTF-8") == 0;
    if (locale) {
        freelocale(locale);
    }
    const char *no_color = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    const bool styled = !(no_color && *no_color) && terminal && strcmp(terminal, "dumb") != 0;
    return (struct canvas){out, has_blocks, styled ? "\033[1m" : "", styled ? "\033[0m" : ""};
}

static void print_text(struct bytes *out, struct str text) {
    const size_t size = utf8_end(text, min_size(text.size, MAX_TEXT_SIZE));
    append_printable(out, (struct str){text.data, size});
    bytes_append(out, size < text.size ? STR("...") : STR(""));
}

static void print_value(struct bytes *out, const struct json *value) {
    struct bytes json = {0};
    if (value->type != JSON_STRING) {
        json_print(&json, value);
    }
    print_text(out, value->type == JSON_STRING ? json_string(value) : bytes_str(&json));
    bytes_free(&json);
}

static void begin_line(const struct canvas *canvas, double probability, bool is_top) {
    static const char *const eighths[] = {" ", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
    bytes_printf(canvas->out, "%s%7.1f%% ", is_top ? canvas->bold : "", 100 * probability);
    const size_t length = (size_t)lround(probability * BAR_CELLS * 8);
    for (size_t cell = 0; cell < BAR_CELLS; cell++) {
        const size_t filled = length > 8 * cell ? min_size(length - 8 * cell, 8) : 0;
        bytes_append(canvas->out, str_of(canvas->has_blocks ? eighths[filled] : filled >= 4 ? "#" : " "));
    }
    bytes_append_char(canvas->out, ' ');
}

static void end_line(const struct canvas *canvas, bool is_top) {
    bytes_printf(canvas->out, "%s\n", is_top ? canvas->plain : "");
}

static double number_of(const struct json *value) {
    double number = 0;
    return json_number(&number, value) ? number : 0;
}

static void print_noul(const struct canvas *canvas, double yes) {
    for (size_t side = 0; side < 2; side++) {
        const double probability = side ? 1 - yes : yes;
        begin_line(canvas, probability, probability > 0.5);
        bytes_append(canvas->out, side ? STR("no") : STR("yes"));
        end_line(canvas, probability > 0.5);
    }
}

// Prints the likeliest options first, and overwrites the probabilities.
static void print_choice(const struct canvas *canvas, const struct question *question, double *probabilities) {
    const size_t shown = min_size(question->option_count, MAX_OPTIONS_SHOWN);
    double rest = 1;
    for (size_t rank = 0; rank < shown; rank++) {
        const size_t top = likeliest_option(probabilities, question->option_count);
        begin_line(canvas, probabilities[top], rank == 0);
        print_text(canvas->out, question->options[top].name);
        end_line(canvas, rank == 0);
        rest -= probabilities[top];
        probabilities[top] = -1;
    }
    if (shown < question->option_count) {
        bytes_printf(canvas->out, "%7.1f%% for the other %zu\n", 100 * fmax(rest, 0), question->option_count - shown);
    }
}

static void print_levels(const struct canvas *canvas, const struct question *question, const double *probabilities) {
    const size_t top = likeliest_option(probabilities, question->option_count);
    for (size_t level = 0; level < question->option_count; level++) {
        begin_line(canvas, probabilities[level], level == top);
        bytes_printf(canvas->out, "%zu: ", level);
        print_value(canvas->out, question->options[level].description);
        end_line(canvas, level == top);
    }
}

// The labels that pass the threshold are bold.
static void print_set(const struct canvas *canvas, const struct question *question, const struct json *response) {
    const double threshold = number_of(json_find(json_get(response, "thresholds"), question->id));
    const struct json *labels = json_get(json_find(json_get(response, "sets"), question->id), "probabilities");
    for (size_t i = 0; i < labels->count; i++) {
        const double probability = number_of(&labels->members[i].value);
        begin_line(canvas, probability, probability > threshold);
        print_text(canvas->out, labels->members[i].name);
        end_line(canvas, probability > threshold);
    }
    bytes_printf(canvas->out, "         threshold %.1f%%\n", 100 * threshold);
}

static void print_spans(const struct canvas *canvas, const struct json *spans) {
    for (const struct json *span = spans->items; span < spans->items + spans->count; span++) {
        begin_line(canvas, number_of(json_get(span, "probability")), false);
        bytes_printf(canvas->out, "%.0f-%.0f ", number_of(json_get(span, "start")), number_of(json_get(span, "end")));
        print_value(canvas->out, json_get(span, "label"));
        bytes_append(canvas->out, STR(": "));
        print_value(canvas->out, json_get(span, "text"));
        end_line(canvas, false);
    }
    bytes_append(canvas->out, spans->count ? STR("") : STR("         no spans\n"));
}

static void print_answer(const struct canvas *canvas, const struct question *question, const struct json *response) {
    if (question->instructions && question->instructions->count) {
        print_value(canvas->out, question->instructions);
    } else {
        print_text(canvas->out, question->id);
    }
    bytes_append_char(canvas->out, '\n');
    if (question->kind == QUESTION_SET) {
        print_set(canvas, question, response);
        return;
    }
    if (question->kind == QUESTION_SPAN) {
        print_spans(canvas, json_find(json_get(response, "spans"), question->id));
        return;
    }
    const struct json *answer = json_find(json_get(response, "answers"), question->id);
    if (question->kind == QUESTION_NOUL) {
        print_noul(canvas, number_of(json_get(answer, "noul")));
        return;
    }
    double probabilities[QUESTION_MAX_OPTIONS];
    answer_read(probabilities, response, question);
    if (question->kind == QUESTION_CHOICE) {
        print_choice(canvas, question, probabilities);
        bytes_append(canvas->out, STR("         "));
    } else {
        print_levels(canvas, question, probabilities);
        bytes_printf(canvas->out, "         score %.2f, ", number_of(json_get(answer, "score")));
    }
    bytes_printf(canvas->out, "confidence %.2f\n", number_of(json_get(answer, "confidence")));
}

static void bars_print(struct bytes *out, const struct request *request, const struct json *response) {
    const struct canvas canvas = canvas_for(out);
    for (size_t i = 0; i < request->question_count; i++) {
        bytes_append(out, i ? STR("\n") : STR(""));
        print_answer(&canvas, &request->questions[i], response);
        if (json_is(json_find(json_get(response, "x_review"), request->questions[i].id), JSON_TRUE)) {
            bytes_append(out, STR("         needs review\n"));
        }
    }
    const struct json *cut = json_get(response, "x_truncated");
    for (size_t i = 0; cut && i < cut->count; i++) {
        const struct str end = json_string(json_get(&cut->members[i].value, "cut_from"));
        bytes_printf(out, "%sCut %.0f tokens from %s of the state for ", i ? "" : "\n",
                     number_of(json_get(&cut->members[i].value, "state_tokens_dropped")),
                     str_is(end, "start")  ? "the start"
                     : str_is(end, "both") ? "both ends"
                                           : "the end");
        print_text(out, cut->members[i].name);
        bytes_append_char(out, '\n');
    }
}

enum { MAX_INPUT_SIZE = 32 << 20, READ_SIZE = 64 << 10 };

struct ask {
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

// Standard input loses its last line ends, as in the shell's $(...).
static struct str state_of(const struct ask *task, struct str input) {
    while (input.size && input.data[input.size - 1] == '\n') {
        input.size--;
    }
    return task->state ? str_of(task->state) : input;
}

// A trained model is asked its own questions, about a state or about a request that has none. The body holds standard
// input, unless there is --state.
static bool add_trained_questions(struct ask *task, struct error *error) {
    const struct str input = bytes_move_to_arena(&task->body, &task->arena);
    if (!input.data) {
        return FAIL_MEMORY(error);
    }
    const struct json *fields = input.size ? protocol_parse(input, &task->arena, error) : NULL;
    // Input that is meant as a request is never read as a state, so that a fault in it is reported.
    const bool is_meant =
        !task->state && (fields ? json_get(fields, "questions") != NULL : str_starts_with(str_trim(input), "{"));
    struct trained_questions trained = {0};
    if (!is_meant && !trained_questions_find(&trained, task->model, &task->options, &task->arena, error)) {
        return false;
    }
    if (!trained.questions) {
        bytes_append(&task->body, input);
        return !task->state ||
               FAIL(error, ERROR_USAGE, "--state or --image needs a question: --choice, --score or --noul");
    }
    const struct json_member questions = {STR("questions"), *trained.questions};
    if (json_get(fields, "state")) {
        const struct json *request = json_with_members(fields, &questions, 1, &task->arena);
        json_print(&task->body, request);
        return request || FAIL_MEMORY(error);
    }
    for (size_t i = 0; i < questions.value.count; i++) {
        json_print_key(&task->draft.questions, i ? "," : "", questions.value.members[i].name);
        json_print(&task->draft.questions, &questions.value.members[i].value);
    }
    draft_print(&task->body, &task->draft, state_of(task, input));
    return true;
}

static bool make_body(struct ask *task, struct error *error) {
    if (task->draft.images.size && !task->state) {
        task->state = "";
    }
    if (task->draft.question_count == 0) {
        return (task->state || read_input(&task->body, error)) && add_trained_questions(task, error) &&
               (!task->body.failed || FAIL_MEMORY(error));
    }
    struct bytes input = {0};
    const bool ok = draft_end(&task->draft, error) && (task->state || read_input(&input, error));
    draft_print(&task->body, &task->draft, state_of(task, bytes_str(&input)));
    bytes_free(&input);
    return ok && (!task->body.failed || FAIL_MEMORY(error));
}

static void say_refusal(const struct json *response) {
    struct bytes line = {0};
    append_refusal(&line, response);
    say("%s", bytes_str(&line).data);
    bytes_free(&line);
}

static int show_response(struct ask *task, int status, struct str json) {
    struct error error;
    const struct json_rules rules = {.max_values = 2 * (size_t)PROTOCOL_MAX_VALUES};
    const struct json *response = json_parse(json, rules, &task->arena, &error);
    struct bytes out = {0};
    // A score's legend nests deeper in the response than in the request, so the response may be too deep to parse.
    if (task->as_json || !response || task->request.dialect != DIALECT_STANDARD) {
        bytes_append(&out, json);
        bytes_append_char(&out, '\n');
    } else if (status == 200) {
        bars_print(&out, &task->request, response);
    }
    if (status != 200) {
        say_refusal(response);
    }
    const struct reporter reporter = reporter_of(&task->options);
    report_uncalibrated(&reporter, response);
    fwrite(bytes_str(&out).data, 1, out.size, stdout);
    const bool printed = !out.failed || FAIL_MEMORY(&error);
    bytes_free(&out);
    return !printed ? say_error(&error) : status == 200 ? EXIT_OK : status < 500 ? EXIT_USAGE : EXIT_FAILED;
}

static int show_error(struct ask *task, const struct error *error) {
    struct bytes json = {0};
    const int status = protocol_print_outcome(&json, &(struct outcome){&task->request, .error = error});
    const int exit_code = show_response(task, status, bytes_str(&json));
    bytes_free(&json);
    return exit_code;
}

static int ask(struct ask *task) {
    struct error error;
    if (!make_body(task, &error)) {
        return say_error(&error);
    }
    const unsigned dialects = task->model ? ~0U : 0; // a named model's dialect is unknown until it is open
    if (!protocol_read_request(&task->request, bytes_str(&task->body), dialects, &task->arena, &error)) {
        const struct json_rules rules = {.max_values = PROTOCOL_MAX_VALUES};
        struct json_fault fault;
        // The user never saw the JSON that the flags made, so a place in it would not help.
        if (task->draft.question_count && !json_try_parse(bytes_str(&task->body), rules, &task->arena, &fault)) {
            error_set(&error, ERROR_INVALID, "the state and the questions make no request: %s", fault.cause);
        }
        return show_error(task, &error);
    }
    const struct str named = registry_without_tag(task->request.model);
    if (!task->model && !registry_means_default_model(named)) {
        task->model = arena_copy(&task->arena, named);
    }
    task->options.models = &task->model;
    task->options.model_count = task->model != NULL;
    onepass_error open_error;
    onepass *session = onepass_open(&task->options, &open_error);
    if (!session) {
        return say_open_error(&open_error);
    }
    struct bytes response = {0};
    const int status = local_post(&response, session, bytes_str(&task->body), NULL, &error);
    const int exit_code = status ? show_response(task, status, bytes_str(&response)) : say_error(&error);
    bytes_free(&response);
    onepass_close(session);
    return exit_code;
}

static int run(struct arguments arguments) {
    struct ask task = {.options = terminal_options(), .as_json = !isatty(STDOUT_FILENO)};
    struct draft *draft = &task.draft;
    const struct flag flags[] = {
        {"state", "TEXT", "what the questions are about (default: standard input)", take_text, &task.state},
        {"image", "FILE", "a PNG, JPEG or WebP before the state; may be repeated", take_image, draft},
        {"choice", "QUESTION", "ask which of its options fits", take_choice, draft},
        {"score", "QUESTION", "ask for a level; its options are the levels, lowest first", take_score, draft},
        {"noul", "QUESTION", "ask for yes or no", take_noul, draft},
        {"options", "A,B,C", "options of the question before it", take_options, draft},
        {"option", "NAME[=TEXT]", "one option, which may hold commas, and its description", take_option, draft},
        {"id", "NAME", "the id of the question before it (default: q1, q2, ...)", take_id, draft},
        {"json", NULL, "print JSON on a terminal too", take_switch, &task.as_json},
        MODEL_FLAGS(task.options),
        CALIBRATION_FLAG(task.options),
        DEADLINE_FLAG(task.options),
        {0},
    };
    const struct operands models = parse_arguments(arguments, flags, 1);
    task.model = models.count ? models.items[0] : NULL;
    const int exit_code = finish_output(ask(&task));
    bytes_free(&draft->questions);
    bytes_free(&draft->criteria);
    bytes_free(&draft->images);
    bytes_free(&task.body);
    arena_free(&task.arena);
    return exit_code;
}

const struct command ask_command = {
    .name = "ask",
    .operands = "[MODEL]",
    .summary = "Answer one request: bars on a terminal, JSON in a pipe",
    .details = "With no question among the flags, standard input is a whole request, as for POST /v1/systemone.\n"
               "A trained MODEL needs no question: give it only a state.\n"
               "The default MODEL is the request's, or else " DEFAULT_MODEL ".\n\n"
               "  onepass ask --state \"I was charged twice.\" \\\n"
               "      --choice \"What is this about?\" --options billing,shipping,sales \\\n"
               "      --score \"How urgent is it?\" --options low,medium,high \\\n"
               "      --noul \"Is a refund due?\"",
    .run = run,
};
