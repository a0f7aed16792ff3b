// Asks the same questions about every row of a table, in this process or through servers. `batch` and `eval` differ
// in what they do with the answers.
#pragma once

#include "cli/cli.h"
#include "dataset/runner/remote.h"
#include "dataset/runner/state.h"
#include "runtime/model.h"
#include "types/request.h"

// A row on its way. Everything in it lives until its `take` returns.
struct item {
    struct row row;
    struct str state;            // as JSON; an image's name where there is only an image
    const struct json *response; // a 200's body; NULL if the row was refused
    const char *refusal;         // then: why
    bool is_cut;
    struct model_identity model; // as far as the response tells it
    size_t server;               // which of the URLs gave the response

    struct arena arena;
    struct bytes body;
    struct error *failure; // that stops the run
    bool is_done;
};

struct runner_counts {
    size_t answered; // the cut ones too
    size_t refused;
    size_t cut;
};

struct runner {
    // From the command line.
    onepass_options options;
    const char *model;
    const char *input_path;
    const char *questions_path;
    struct table_options reading;
    bool asks_for_network; // every response is to say in "x_network" which weights gave it
    struct state_rule rule;
    const char *image_column;
    struct remote remote;
    unsigned concurrency;
    bool keeps_going;

    // From runner_open_questions and runner_open_table.
    struct arena arena;
    struct request request; // the questions, validated
    struct table table;
    struct str image; // the column of images' paths; no data if there is none
    struct bytes body_start;

    // From runner_open_model.
    onepass *session; // NULL if servers answer
    struct model_identity answerer;
    struct bytes trial; // the body of a request that any model that can do the run answers

    struct runner_counts counts; // the rows counted here before runner_run are passed over
    bool has_said_uncalibrated;
    atomic_bool is_stopping; // the requests in flight are to give up
};

bool take_delimiter(void *target, const char *value, struct error *error); // char
bool take_quoting(void *target, const char *value, struct error *error);   // enum quoting

// clang-format off
#define RUNNER_FLAGS(runner) \
    {"questions", "FILE", "the JSON of a request's questions", take_text, &(runner).questions_path}, \
    {"column", "NAME", "the state's column (default: text or state); several make an object", take_column, &(runner).rule}, \
    {"template", "TEXT", "the state as text, such as 'Subject: {subject}\\n{body}'", take_template, &(runner).rule}, \
    {"image-column", "NAME", "a column of images' paths, from the input's folder", take_text, &(runner).image_column}, \
    {"encoding", "NAME", "the input's, as iconv names it (default: UTF-8, or its byte-order mark's)", take_text, &(runner).reading.encoding}, \
    {"delimiter", "CHARACTER", "between the input's cells; or tab, or none (default: found out)", take_delimiter, &(runner).reading.delimiter}, \
    {"quoting", "NAME", "csv: quotes enclose cells; none: they are text (default: csv, unless in doubt)", take_quoting, &(runner).reading.quoting}, \
    {"no-header", NULL, "the input's first row is data, and its columns are named 1, 2, ...", take_switch, &(runner).reading.has_no_header}, \
    {"url", "URL", "send the rows to this server; may be repeated", take_url, &(runner).remote}, \
    {"api-key", "KEY", "the server's bearer token (default: ONEPASS_CLIENT_KEY)", take_api_key, &(runner).remote.api_key}, \
    {"timeout", "SECONDS", "stop when no server has answered for this long (default: 120)", take_seconds, &(runner).remote.timeout_seconds}, \
    {"keep-going", NULL, "refuse a row that alone keeps getting 500 or 504, instead of stopping", take_switch, &(runner).keeps_going}, \
    {"concurrency", "N", "rows in flight (default: 64; 256 for each GPU)", take_positive, &(runner).concurrency}, \
    DEVICE_FLAGS((runner).options), LAYOUT_FLAGS((runner).options), CACHE_FLAG((runner).options), CALIBRATION_FLAG((runner).options), \
    EXTRAS_FLAG((runner).options)
// clang-format on

// The operands are [MODEL] INPUT.
bool runner_open_questions(struct runner *runner, struct operands operands, struct error *error);

// The table must also have the columns of `others`, which get its spelling.
bool runner_open_table(struct runner *runner, struct str *others, size_t other_count, struct error *error);

// Fails if the files that the run will write, of which either may be NULL, or its standard streams, are one file, or
// are one that it reads: the table, the questions, a calibration or an image.
bool runner_check_outputs(struct runner *runner, const char *first, const char *second, struct error *error);

// Loads the model or reaches the servers, and tries the questions once.
bool runner_open_model(struct runner *runner, struct error *error);

// False if `model` is not the one that answers the run. Otherwise the answerer's name or fingerprint, if it was
// unknown, is taken from `model`.
bool runner_admit_model(struct runner *runner, struct model_identity model);

struct runner_handler {
    // Optional. Before a row is asked about: may set its refusal.
    void (*screen)(void *context, struct item *item);
    // For every row, in order, after it is counted. Returning false stops the run.
    bool (*take)(void *context, const struct item *item, struct error *error);
    void *context;
};

// Reports each refused row, the progress and, at the end, the counts.
bool runner_run(struct runner *runner, struct runner_handler handler, struct error *error);

// Sends item->body, and sets the response, the refusal or the failure. Thread-safe, with a connection for each thread.
void runner_ask(struct item *item, struct runner *runner, void **connection);

// Makes item->body from the row, or sets the refusal.
bool runner_make_body(struct item *item, const struct runner *runner, struct error *error);

void item_free(struct item *item);
void runner_close(struct runner *runner);
