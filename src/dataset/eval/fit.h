// Fits a calibration's temperature and biases to labelled samples.
#pragma once

#include "dataset/eval/samples.h"
#include "runtime/calibration.h"

// Uses the samples that the fold does not hold out. There must be at least one.
bool fit_adjustment(struct adjustment *adjustment, const struct samples *samples, struct fold fold,
                    struct error *error);
