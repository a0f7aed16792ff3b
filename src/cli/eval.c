// onepass eval: scores a model's answers against a file's labels, and fits a calibration to them.
#include <stdlib.h>

#include "cli/dataset_flags.h"
#include "dataset/eval/results.h"
#include "dataset/saving.h"

static const double default_precision = 0.9;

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

// Prints the results to a file, or to standard output if `path` is NULL.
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
    bool ok =
        open_questions(runner, operands, &error) &&
        (evaluation->label_count || FAIL(&error, ERROR_USAGE, "name the column of the right answers with --label")) &&
        results_open(results, evaluation->labels, evaluation->label_count, &error) &&
        check_outputs(evaluation, &error) && runner_open_model(runner, &error) && results_collect(results, &error);
    ok = ok && (!results->fit_path || publish(results->fit_path, results_print_calibration, results, &error)) &&
         (!evaluation->report_path || publish(evaluation->report_path, results_print_html, results, &error)) &&
         publish(NULL, evaluation->as_json ? results_print_json : results_print_text, results, &error);
    return !ok ? say_error(&error) : runner->counts.refused ? EXIT_RECORDS_REFUSED : EXIT_OK;
}

static int run(struct arguments arguments) {
    struct evaluation evaluation = {.runner = {.options = terminal_options(), .reporter = record_reporter},
                                    .results = {.runner = &evaluation.runner, .precision = default_precision}};
    struct results *results = &evaluation.results;
    const struct flag flags[] = {
        {"label", "[ID=]COLUMN", "the right answers to a question; may be repeated", take_label, &evaluation},
        {"want-precision", "SHARE", "what the threshold must reach (default: 0.9)", take_share, &results->precision},
        {"json", NULL, "print JSON instead of text", take_switch, &evaluation.as_json},
        {"report", "FILE", "also write an HTML page with plots", take_text, &evaluation.report_path},
        {"fit", "FILE", "fit a calibration, and write it for --calibration", take_text, &results->fit_path},
        {"hold-out", "PERCENT", "keep these rows from the fit, to score it (default: each fifth in turn)",
         take_positive, &results->hold_out},
        DATASET_FLAGS(evaluation.runner),
        {0},
    };
    const struct operands operands = parse_arguments(arguments, flags, 2);
    evaluation.runner.dataset.asks_for_network = results->fit_path != NULL;
    const int exit_code = finish_output(evaluate(&evaluation, operands));
    results_free(results);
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
