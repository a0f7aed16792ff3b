// The cells of the summary table and the sentences on a fit, which the text and the page share.
#pragma once

#include "dataset/eval/results.h"

enum { FIGURE_COUNT = 10, FIGURE_SIZE = 64 };
extern const char *const view_titles[VIEW_COUNT];
void figure_title(char text[FIGURE_SIZE], size_t figure, double precision);
void figure_text(char text[FIGURE_SIZE], size_t figure, const struct metrics *metrics);

// Rounded down, so that the row that set it is kept.
void threshold_text(char text[FIGURE_SIZE], struct cut cut);

// Plain sentences on what was fitted for one of the findings' networks, and what was left as it was.
void describe_fit(struct bytes *out, const struct results *results, const struct finding *finding, unsigned network);

// A percentage, or "-" if the whole is 0.
void share_text(char text[FIGURE_SIZE], size_t part, size_t whole);
