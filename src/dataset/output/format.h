// A row and its answers as a line of CSV, TSV or JSON Lines (docs/batch.md).
#pragma once

#include "dataset/runner/runner.h"

enum { BATCH_VERSION = 1 }; // of the output's layout, and of its record

struct batch_format {
    char delimiter; // 0 for JSON Lines
    bool has_probabilities;
    bool has_mark; // a byte-order mark, without which Excel does not take UTF-8
};

// `name` is "csv", "tsv", "jsonl" or "ndjson", in any case.
bool batch_format_read(struct batch_format *format, const char *name);

void batch_print_header(struct bytes *out, const struct batch_format *format, struct runner *runner);
void batch_print_row(struct bytes *out, const struct batch_format *format, const struct runner *runner,
                     const struct item *item);
