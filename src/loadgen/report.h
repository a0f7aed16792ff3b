// Prints a level's samples as a line of a table, as JSON or as CSV.
#pragma once

#include "loadgen/load.h"

enum { BENCH_MAX_ROUNDS = 1000 };

void bench_print_table_head(struct bytes *out);

// Times are those of the answered requests of all rounds. The rate is the median round's.
void bench_print_table_line(struct bytes *out, const struct bench_level *level);
void bench_print_json(struct bytes *out, const struct bench_level *level);

void bench_print_samples_head(struct bytes *out);
void bench_print_samples(struct bytes *out, const struct bench_level *level);
