// A finding's two plots, as SVG for the page. Both axes run from 0 to 100%.
#pragma once

#include "dataset/eval/results.h"

void plot_reliability(struct bytes *out, const struct results *results, const struct finding *finding);
void plot_coverage(struct bytes *out, const struct results *results, const struct finding *finding);
