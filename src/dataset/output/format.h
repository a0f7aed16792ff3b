// Prints a record and its answers as a line of CSV, TSV or JSON Lines.
#pragma once

#include "dataset/runner.h"

enum { BATCH_VERSION = 1 }; // of the output's layout, and of its resume file

struct batch_format {
    char delimiter; // 0 for JSON Lines
    bool has_probabilities;
    bool has_bom;      // without a byte-order mark, Excel does not read UTF-8
    double threshold;  // a less likely answer is marked for review; 0 for none
    bool has_verdicts; // says of each answer whether it is correct
};

// `name` is "csv", "tsv", "jsonl" or "ndjson", in any case.
bool batch_format_read(struct batch_format *format, const char *name);

// Fails if the questions would need too many columns.
bool batch_format_check(const struct batch_format *format, const struct request *request, struct error *error);

void batch_print_header(struct bytes *out, const struct batch_format *format, const struct dataset *dataset);

// With verdicts, `labels` holds each question's right option, or NAME_ABSENT. Otherwise it may be NULL.
void batch_print_record(struct bytes *out, const struct batch_format *format, const struct dataset *dataset,
                        const struct item *item, const size_t *labels);
