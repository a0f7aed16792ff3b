// onepass batch: answers the same questions for every row of a file.
#include <signal.h>

#include "dataset/output/output.h"
#include "models/catalog.h"

struct batch_run {
    struct runner runner;
    const char *format_name;
    struct batch_format format;
    struct batch_output output;
};

static bool choose_format(struct batch_run *batch, struct error *error) {
    if (batch->output.path && strcmp(batch->output.path, "-") == 0) {
        batch->output.path = NULL;
    }
    if (batch->format_name) {
        return batch_format_read(&batch->format, batch->format_name) ||
               FAIL(error, ERROR_USAGE, "--format is csv, tsv or jsonl, not \"%s\"", batch->format_name);
    }
    const char *dot = batch->output.path ? strrchr(batch->output.path, '.') : ".jsonl";
    return (dot && batch_format_read(&batch->format, dot + 1)) ||
           FAIL(error, ERROR_USAGE, "%s must end in .csv, .tsv or .jsonl, unless --format is given",
                batch->output.path);
}

static bool check_width(const struct batch_run *batch, struct error *error) {
    size_t options = 0;
    for (size_t i = 0; i < batch->runner.request.question_count; i++) {
        options += batch->runner.request.questions[i].option_count;
    }
    return !batch->format.delimiter || !batch->format.has_probabilities || options <= MAX_COLUMNS ||
           FAIL(error, ERROR_USAGE, "--probabilities would add %zu columns, over the limit of %d; write JSON Lines",
                options, MAX_COLUMNS);
}

static bool write_row(void *context, const struct item *item, struct error *error) {
    struct batch_run *batch = context;
    batch_print_row(&batch->output.pending, &batch->format, &batch->runner, item);
    return batch_output_flush(&batch->output, &batch->runner, false, error);
}

static int answer_rows(struct batch_run *batch, struct operands operands) {
    struct runner *runner = &batch->runner;
    struct batch_output *output = &batch->output;
    struct error error;
    if (!choose_format(batch, &error) || !runner_open_questions(runner, operands, &error) ||
        !check_width(batch, &error) || !runner_open_table(runner, NULL, 0, &error) ||
        !batch_output_open(output, runner, &batch->format, &error) || !runner_open_model(runner, &error) ||
        !batch_output_start(output, runner, &batch->format, &error)) {
        return say_error(&error);
    }
    const bool is_whole = runner_run(runner, (struct runner_handler){.take = write_row, .context = batch}, &error);
    const int exit_code = !is_whole ? say_error(&error) : runner->counts.refused ? EXIT_ROWS_REFUSED : EXIT_OK;
    if (!output->is_broken && !batch_output_flush(output, runner, true, &error)) {
        return say_error(&error);
    }
    if (!is_whole && output->path && exit_code != EXIT_USAGE) {
        say("the same command goes on from where %s ends", output->path);
    }
    return exit_code;
}

static int run(const struct command *command, int argc, char **argv) {
    struct batch_run batch = {.runner.options = terminal_options()};
    const struct flag flags[] = {
        {"output", "FILE", "or -o: a .csv, .tsv or .jsonl file (default: standard output)", take_text,
         &batch.output.path},
        {"format", "NAME", "csv, tsv or jsonl (default: by the output's name, or jsonl)", take_text,
         &batch.format_name},
        {"probabilities", NULL, "in CSV, a column for every option", take_switch, &batch.format.has_probabilities},
        {"excel", NULL, "start CSV with the mark by which Excel knows UTF-8", take_switch, &batch.format.has_mark},
        {"overwrite", NULL, "replace the output, instead of going on where it ends", take_switch,
         &batch.output.overwrites},
        RUNNER_FLAGS(batch.runner),
        {0},
    };
    struct operands operands;
    int exit_code;
    if (parse_arguments(&operands, &exit_code, command, flags, 2, argc, argv)) {
        signal(SIGXFSZ, SIG_IGN); // a limit on file size is then an error like a full disk
        exit_code = answer_rows(&batch, operands);
    }
    batch_output_close(&batch.output);
    runner_close(&batch.runner);
    return exit_code;
}

const struct command batch_command = {
    .name = "batch",
    .operands = "[MODEL] INPUT",
    .summary = "Answer the same questions for every row of a file",
    .details = "INPUT is CSV, TSV, JSON Lines, a folder of images, or - for standard input. The default MODEL "
               "is\n" DEFAULT_MODEL
               ", or the server's. After a kill, the same command goes on. Exit code 4: some rows were refused.\n\n"
               "  onepass batch --questions questions.json --column message tickets.csv -o answers.csv",
    .run = run,
};
