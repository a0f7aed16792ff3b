// The summary's figures and sentences, which the text report and the HTML report share.
#pragma once

#include "dataset/eval/results.h"

enum { FIGURE_COUNT = 10, FIGURE_SIZE = 64 };
extern const char *const view_titles[VIEW_COUNT];
void figure_title(char text[FIGURE_SIZE], size_t figure, double precision);
void figure_text(char text[FIGURE_SIZE], size_t figure, const struct metrics *metrics);

// The threshold is rounded down, so that the record that set it is kept.
void threshold_text(char text[FIGURE_SIZE], struct cutoff cutoff);

// Appends sentences on what was fitted for one network, and what was left as it was.
void describe_fit(struct bytes *out, const struct results *results, const struct question_result *result,
                  unsigned network);

// Prints a percentage, or "-" if the whole is 0.
void share_text(char text[FIGURE_SIZE], size_t part, size_t whole);
