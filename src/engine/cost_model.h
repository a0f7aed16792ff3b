// The cost model predicts how long a forward pass of one network takes on one device, from the pass's "work": its
// multiply-adds, as net_work counts them. A line is fitted to timed passes at warm-up, and the time of each real pass
// then corrects it. The scheduler uses the predictions to size batches and to admit jobs.
#pragma once

#include "arch/net.h"

// seconds = drift * (fixed_seconds + seconds_per_work * work)
struct cost_model {
    double fixed_seconds; // for reading the weights and launching kernels
    double seconds_per_work;
    double drift;          // 1 after the warm-up
    double batch_seconds;  // the longest forward pass that the scheduler should build
    unsigned early_passes; // left, in which a prediction that is far too long is corrected quickly
};

// Warms the network up and fits the cost model. `batch` and `logits` are scratch space of the backend's capacity.
bool cost_model_measure(struct cost_model *cost, struct backend *backend, const struct net *net, struct batch *batch,
                        float *logits, struct error *error);

double cost_model_seconds(const struct cost_model *cost, double work);

// Returns the work of a forward pass that takes this long.
double cost_model_work(const struct cost_model *cost, double seconds);

// Corrects the cost model with the measured time of a forward pass.
void cost_model_observe(struct cost_model *cost, double work, double seconds);

// Returns the most work to put into one batch.
double cost_model_batch_work(const struct cost_model *cost);

// Returns the work per second of a device that runs full batches.
double cost_model_throughput(const struct cost_model *cost);
