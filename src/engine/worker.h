// A worker is the thread that drives one device. It asks the scheduler for a batch, starts the forward pass, waits for
// the logits and hands them back. A GPU runs passes on its own, so its worker builds the next batch shortly before the
// running one is predicted to end, and the device does not idle in between. A CPU runs a pass on the worker's own
// thread, and calls back now and then, so that the worker can run shorter batches inside a long one.
#pragma once

#include "engine/scheduler.h"

struct worker;

// Adds the device's networks, one for each model, to the scheduler, and warms each up to measure its cost model.
// Returns NULL on failure.
struct worker *worker_create(struct scheduler *scheduler, size_t device, struct backend *backend,
                             struct net *const *nets, size_t model_count, struct error *error);

// Takes NULL.
void worker_destroy(struct worker *worker);

// The body of the worker's thread. It returns once the scheduler is stopped and the device's passes have finished.
void *worker_run(void *context);
