// onepass train: learns questions from a file's labels, and writes a model's folder.
#include "cli/dataset_flags.h"
#include "dataset/train/training.h"
#include "models/catalog.h"

static bool check_flags(const struct training *training, const struct scoring *scoring, struct operands operands,
                        struct error *error) {
    if (operands.count == 0 || !training->path || !*training->path) {
        return FAIL(error, ERROR_USAGE, "give the labelled file, and the model's folder with -o");
    }
    return scoring->label_count || scoring->results.runner->dataset.questions_path ||
           FAIL(error, ERROR_USAGE, "name the column of the right answers with --label");
}

static int train(struct training *training, struct scoring *scoring, struct operands operands) {
    struct runner *runner = scoring->results.runner;
    struct error error;
    runner->dataset.input_path = operands.count ? operands.items[0] : NULL;
    if (!check_flags(training, scoring, operands, &error) ||
        !training_open(training, scoring->labels, scoring->label_count, scoring->report_path, &error) ||
        !training_run(training, &error)) {
        return say_error(&error);
    }
    // A short name wins over a folder of that name.
    say("wrote %s; serve it with: onepass serve %s%s", training->path, catalog_find(training->path) ? "./" : "",
        training->path);
    return !publish_scores(scoring, &error) ? say_error(&error)
           : runner->counts.refused         ? EXIT_RECORDS_REFUSED
                                            : EXIT_OK;
}

static int run(struct arguments arguments) {
    struct runner runner = {.options = terminal_options(), .reporter = record_reporter};
    struct scoring scoring = {.results = {.runner = &runner, .precision = DEFAULT_PRECISION}};
    struct training training = {.results = &scoring.results};
    const struct flag flags[] = {
        {"output", "FOLDER", "or -o: where to write the model", take_text, &training.path},
        {"overwrite", NULL, "replace a model that is there", take_switch, &training.overwrites},
        {"model", "MODEL", "the encoder to build on (default: " DEFAULT_ENCODER ")", take_text, &runner.model},
        SCORING_FLAGS(scoring),
        TABLE_FLAGS(runner),
        DEVICE_FLAGS(runner.options),
        {"max-len", "N", "tokens in a window (default: the encoder's own)", take_positive, &runner.options.max_len},
        {0},
    };
    const struct operands operands = parse_arguments(arguments, flags, 1);
    const int exit_code = finish_output(train(&training, &scoring, operands));
    training_free(&training);
    results_free(&scoring.results);
    runner_close(&runner);
    return exit_code;
}

const struct command train_command = {
    .name = "train",
    .operands = "INPUT",
    .summary = "Teach a model from a labelled file, and score it on held-out rows",
    .details =
        "INPUT is read as by onepass batch. Without --questions, each --label makes a choice among its column's\n"
        "values. Exit code 4: some rows were refused, and the model was trained on the rest.\n\n"
        "  onepass train tickets.csv --label team -o teams",
    .run = run,
};
