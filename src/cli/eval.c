// onepass eval: scores a model's answers against a file's labels, and fits a calibration to them.
#include <stdlib.h>

#include "base/numbers.h"
#include "dataset/answer.h"
#include "dataset/eval/labels.h"
#include "dataset/eval/results.h"
#include "dataset/saving.h"

static const double usual_precision = 0.9;

struct evaluation {
    struct runner runner;
    const char *labels[REQUEST_MAX_QUESTIONS]; // COLUMN or ID=COLUMN
    size_t label_count;
    const char *report_path;
    bool as_json;
    struct results results;
};

static bool take_label(void *target, const char *value, struct error *error) {
    struct evaluation *evaluation = target;
    if (evaluation->label_count == REQUEST_MAX_QUESTIONS) {
        return FAIL(error, ERROR_USAGE, "at most %d can be given", REQUEST_MAX_QUESTIONS);
    }
    evaluation->labels[evaluation->label_count++] = value;
    return true;
}

static bool take_share(void *target, const char *value, struct error *error) {
    char *end;
    const double number = strtod(value, &end);
    const bool is_percent = strcmp(end, "%") == 0;
    *(double *)target = is_percent ? number / 100 : number;
    return ((is_percent || !*end) && *(double *)target > 0 && *(double *)target <= 1) ||
           FAIL(error, ERROR_USAGE, "\"%s\" is not a share above 0, such as 0.95 or 95%%", value);
}

// A bare column belongs to the only question, or to the one of its name.
static bool match_label(struct finding *finding, const char *label, const struct request *request,
                        struct error *error) {
    const char *equals = strchr(label, '=');
    const struct str id = equals ? (struct str){label, (size_t)(equals - label)} : str_of(label);
    finding->column = str_of(equals ? equals + 1 : label);
    for (size_t i = 0; i < request->question_count; i++) {
        if (str_equal(request->questions[i].id, id) || (!equals && request->question_count == 1)) {
            finding->question = &request->questions[i];
            finding->samples.option_count = finding->question->option_count;
            return !question_has_labels(finding->question) ||
                   FAIL(error, ERROR_USAGE, "\"%.*s\" is a %s; eval scores a choice, a score or a noul",
                        STR_SHOWN(finding->question->id), question_kind_name(finding->question->kind));
        }
    }
    return FAIL(error, ERROR_USAGE, "--label %s names no question; write it as ID=COLUMN, such as %.*s=%s", label,
                STR_SHOWN(request->questions[0].id), finding->column.data);
}

static bool open_input(struct evaluation *evaluation, struct operands operands, struct error *error) {
    struct runner *runner = &evaluation->runner;
    struct results *results = &evaluation->results;
    runner->asks_for_network = results->fit_path != NULL;
    const size_t count = evaluation->label_count;
    struct str *columns = ARENA_NEW(&runner->arena, struct str, count);
    results->items = ARENA_NEW(&runner->arena, struct finding, count);
    bool ok = ((columns && results->items) || FAIL_MEMORY(error)) && runner_open_questions(runner, operands, error) &&
              (count || FAIL(error, ERROR_USAGE, "name the column of the right answers with --label"));
    for (size_t i = 0; ok && i < count; i++) {
        ok = match_label(&results->items[i], evaluation->labels[i], &runner->request, error);
        columns[i] = results->items[i].column;
        for (size_t j = 0; ok && j < i; j++) {
            ok = results->items[j].question != results->items[i].question ||
                 FAIL(error, ERROR_USAGE, "\"%.*s\" has two --label", STR_SHOWN(results->items[i].question->id));
        }
    }
    ok = ok && runner_open_table(runner, columns, count, error);
    for (; ok && results->count < count; results->count++) {
        results->items[results->count].column = columns[results->count];
    }
    return ok;
}

static bool check_outputs(struct evaluation *evaluation, struct error *error) {
    const char *fit_path = evaluation->results.fit_path;
    const char *report_path = evaluation->report_path;
    if (evaluation->results.hold_out > 90) {
        return FAIL(error, ERROR_USAGE, "--hold-out is a percentage from 1 to 90");
    }
    if (fit_path && evaluation->runner.options.calibration_count) {
        return FAIL(error, ERROR_USAGE, "--fit starts from the model's own probabilities; leave --calibration out");
    }
    return runner_check_outputs(&evaluation->runner, fit_path, report_path, error) && check_savable(fit_path, error) &&
           check_savable(report_path, error);
}

// Empty for no label.
static struct str label_text(const struct json *value) {
    switch (value ? value->type : JSON_NULL) {
    case JSON_NUMBER:
        return (struct str){value->text, value->count};
    case JSON_TRUE:
        return STR("true");
    case JSON_FALSE:
        return STR("false");
    case JSON_ARRAY:
    case JSON_OBJECT:
        return str_of(json_type_name(value));
    default:
        return str_trim(json_string(value));
    }
}

// Sets `label` to its text, and returns the option that it names.
static size_t read_label(struct str *label, const struct finding *finding, const struct row *row, struct arena *arena) {
    *label = label_text(row_get(row, finding->column, arena));
    return label->size ? label_option(finding->question, *label) : NAME_ABSENT;
}

// A row counts for the questions that it has a label for.
static void screen_row(void *context, struct item *item) {
    const struct results *results = &((struct evaluation *)context)->results;
    bool has_label = false;
    for (const struct finding *finding = results->items; finding < results->items + results->count; finding++) {
        struct str label;
        const size_t option = read_label(&label, finding, &item->row, &item->arena);
        has_label |= label.size > 0;
        if (label.size && option >= finding->question->option_count) {
            const char *refusal =
                arena_printf(&item->arena, "its label \"%.*s\" names %s option of \"%.*s\"", STR_SHOWN(label),
                             option == NAME_ABSENT ? "no" : "more than one", STR_SHOWN(finding->question->id));
            item->refusal = refusal ? refusal : "its label is not an option";
        }
    }
    item->refusal = has_label ? item->refusal : "it has no label";
}

static bool keep_row(void *context, const struct item *item, struct error *error) {
    struct evaluation *evaluation = context;
    struct results *results = &evaluation->results;
    struct arena arena = {0};
    bool ok = true;
    for (size_t i = 0; ok && item->response && i < results->count; i++) {
        struct finding *finding = &results->items[i];
        struct str label;
        const size_t option = read_label(&label, finding, &item->row, &arena);
        struct sample *sample = option < finding->question->option_count ? samples_add(&finding->samples) : NULL;
        if (sample) {
            sample->label = (uint32_t)option;
            ok = !results->fit_path || results_place(sample, results, item, &evaluation->runner.arena, error);
            answer_read(sample->probabilities, item->response, finding->question);
        }
        const struct json *mark = json_find(json_get(item->response, "x_calibrated"), finding->question->id);
        ok = ok && (!finding->samples.data.failed || FAIL_MEMORY(error)) &&
             (!results->fit_path || !json_is(mark, JSON_TRUE) ||
              FAIL(error, ERROR_USAGE, "the server calibrates \"%.*s\" already; fit through one without --calibration",
                   STR_SHOWN(finding->question->id)));
    }
    arena_free(&arena);
    return ok;
}

// To standard output if `path` is NULL.
static bool publish(const char *path, void (*print)(struct bytes *, const struct results *),
                    const struct results *results, struct error *error) {
    struct bytes text = {0};
    print(&text, results);
    const bool ok = (!text.failed || FAIL_MEMORY(error)) && (!path || save_file(path, bytes_str(&text), error));
    if (ok && path) {
        say("wrote %s", path);
    } else if (ok) {
        fwrite(text.data, 1, text.size, stdout);
    }
    bytes_free(&text);
    return ok;
}

static int evaluate(struct evaluation *evaluation, struct operands operands) {
    struct runner *runner = &evaluation->runner;
    struct results *results = &evaluation->results;
    struct error error;
    bool ok = open_input(evaluation, operands, &error) && check_outputs(evaluation, &error) &&
              runner_open_model(runner, &error) &&
              runner_run(runner, (struct runner_handler){screen_row, keep_row, evaluation}, &error);
    for (size_t i = 0; ok && i < results->count; i++) {
        ok = finding_measure(&results->items[i], results, &runner->arena, &error);
    }
    ok = ok && (!results->fit_path || publish(results->fit_path, results_print_calibration, results, &error)) &&
         (!evaluation->report_path || publish(evaluation->report_path, results_print_page, results, &error)) &&
         publish(NULL, evaluation->as_json ? results_print_json : results_print_text, results, &error);
    return !ok ? say_error(&error) : runner->counts.refused ? EXIT_ROWS_REFUSED : EXIT_OK;
}

static int run(const struct command *command, int argc, char **argv) {
    struct evaluation evaluation = {.runner.options = terminal_options(),
                                    .results = {.runner = &evaluation.runner, .precision = usual_precision}};
    struct results *results = &evaluation.results;
    const struct flag flags[] = {
        {"label", "[ID=]COLUMN", "the right answers to a question; may be repeated", take_label, &evaluation},
        {"want-precision", "SHARE", "what the threshold must reach (default: 0.9)", take_share, &results->precision},
        {"json", NULL, "print JSON instead of text", take_switch, &evaluation.as_json},
        {"report", "FILE", "also write an HTML page with plots", take_text, &evaluation.report_path},
        {"fit", "FILE", "fit a calibration, and write it for --calibration", take_text, &results->fit_path},
        {"hold-out", "PERCENT", "keep these rows from the fit, to score it (default: each fifth in turn)",
         take_positive, &results->hold_out},
        RUNNER_FLAGS(evaluation.runner),
        {0},
    };
    struct operands operands;
    int exit_code;
    if (parse_arguments(&operands, &exit_code, command, flags, 2, argc, argv)) {
        exit_code = finish_output(evaluate(&evaluation, operands));
    }
    for (size_t i = 0; i < results->count; i++) {
        bytes_free(&results->items[i].samples.data);
    }
    runner_close(&evaluation.runner);
    return exit_code;
}

const struct command eval_command = {
    .name = "eval",
    .operands = "[MODEL] INPUT",
    .summary = "Score the answers on a labelled file, find a threshold, and fit a calibration",
    .details =
        "INPUT is read as by onepass batch. For a folder of images, --label folder takes the subfolders' names.\n"
        "Exit code 4: some rows were refused.\n\n"
        "  onepass eval --questions questions.json --label team tickets.csv --report report.html --fit fit.json",
    .run = run,
};
