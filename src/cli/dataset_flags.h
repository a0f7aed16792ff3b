// The flags and operands that `batch` and `eval` share.
#pragma once

#include "cli/cli.h"
#include "dataset/runner.h"

bool take_state_column(void *target, const char *value, struct error *error);   // struct state_rule
bool take_state_template(void *target, const char *value, struct error *error); // struct state_rule
bool take_delimiter(void *target, const char *value, struct error *error);      // char
bool take_quoting(void *target, const char *value, struct error *error);        // enum quoting
bool take_url(void *target, const char *value, struct error *error);            // struct remote

// clang-format off
#define DATASET_FLAGS(runner) \
    {"questions", "FILE", "the JSON of a request's questions", take_text, &(runner).dataset.questions_path}, \
    {"column", "NAME", "the state's column (default: text or state); several make an object", take_state_column, &(runner).dataset.rule}, \
    {"template", "TEXT", "the state as text, such as 'Subject: {subject}\\n{body}'", take_state_template, &(runner).dataset.rule}, \
    {"image-column", "NAME", "a column of images' paths, from the input's folder", take_text, &(runner).dataset.image_column}, \
    {"encoding", "NAME", "the input's, as iconv names it (default: UTF-8, or its byte-order mark's)", take_text, &(runner).dataset.reading.encoding}, \
    {"delimiter", "CHARACTER", "between the input's cells; or tab, or none (default: found out)", take_delimiter, &(runner).dataset.reading.csv.delimiter}, \
    {"quoting", "NAME", "csv: quotes enclose cells; none: they are text (default: csv, unless in doubt)", take_quoting, &(runner).dataset.reading.csv.quoting}, \
    {"no-header", NULL, "the input's first row is data, and its columns are named 1, 2, ...", take_switch, &(runner).dataset.reading.csv.has_no_header}, \
    {"url", "URL", "send the rows to this server; may be repeated", take_url, &(runner).remote}, \
    {"api-key", "KEY", "the server's bearer token (default: ONEPASS_CLIENT_KEY)", take_api_key, &(runner).remote.api_key}, \
    {"timeout", "SECONDS", "stop when no server has answered for this long (default: 120)", take_seconds, &(runner).remote.timeout_seconds}, \
    {"keep-going", NULL, "refuse a row that alone keeps getting 500 or 504, instead of stopping", take_switch, &(runner).keeps_going}, \
    {"concurrency", "N", "rows in flight (default: 64; 256 for each GPU)", take_positive, &(runner).concurrency}, \
    MODEL_FLAGS((runner).options), CALIBRATION_FLAG((runner).options), EXTRAS_FLAG((runner).options)
// clang-format on

// Takes the operands, [MODEL] INPUT, checks the flags against each other, and reads the questions.
bool open_questions(struct runner *runner, struct operands operands, struct error *error);
