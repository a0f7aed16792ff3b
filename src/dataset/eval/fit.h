// Finds a temperature and biases that make probabilities mean what they say (docs/eval.md).
#pragma once

#include "dataset/eval/samples.h"
#include "runtime/calibration.h"

// From the samples that the fold does not hold out, of which there is one or more.
bool fit_adjustment(struct adjustment *adjustment, const struct samples *samples, struct fold fold,
                    struct error *error);
