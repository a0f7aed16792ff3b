// The reference backend, against which the self-test checks the others. It is slow and obvious: one thread, sums in
// double, functions from libm, and every buffer in FP32. It ignores the options' threads, precision and isa.
#pragma once

#include "backends/backend.h"

struct backend *reference_backend_open(const struct backend_options *options, struct error *error);
