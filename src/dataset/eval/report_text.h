// Prints an evaluation's results for a terminal. The HTML report shares these figures and sentences.
#pragma once

#include "base/printable.h"
#include "dataset/eval/results.h"

enum { FIGURE_COUNT = 10 };
const char *view_title(const struct results *results, size_t view);
struct short_text figure_title(size_t figure, double precision);
struct short_text figure_text(size_t figure, const struct metrics *metrics);

// The threshold is rounded down, so that the record that set it is kept.
struct short_text threshold_text(struct cutoff cutoff);

// Appends sentences on what was fitted for one network, and what was left as it was.
void describe_fit(struct bytes *out, const struct results *results, const struct question_result *result,
                  unsigned network);

// Appends a sentence on how the question was trained, and one on the marks for review, where there is anything to say.
// Each stands between `before` and `after`. The sentences hold no text of the user's.
void describe_training_and_review(struct bytes *out, const struct results *results,
                                  const struct question_result *result, const char *before, const char *after);

// Returns a percentage, or "-" if the whole is 0.
struct short_text share_text(size_t part, size_t whole);
