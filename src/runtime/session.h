// A session is the public header's `onepass`: the loaded models, their devices, and the engine that runs them. Opening
// one checks every model's files and plans a device's memory before any weight is loaded, so that faults show early.
// Only runtime/ and api/ read the struct. After session_open, only the engine and the image store change.
#pragma once

#include "engine/engine.h"
#include "runtime/calibration.h"
#include "runtime/devices.h"
#include "runtime/memory.h"
#include "runtime/registry.h"

struct onepass {
    struct registry registry;
    onepass_model listed[MAX_MODELS];
    char setups[MAX_MODELS][SHA256_TEXT_SIZE];
    struct calibrations calibrations;
    struct devices devices;
    struct memory_plan plans[MAX_DEVICES][MAX_NETWORKS];
    struct net *nets[MAX_DEVICES][MAX_NETWORKS];
    struct image_store images;
    struct engine *engine;
    double deadline_seconds;
    bool extras;
    size_t max_questions;
};

onepass *session_open(const onepass_options *options, struct error *error);
void session_close(onepass *session);

// Sums the prefix caches' figures over all models and devices.
onepass_cache_stats session_cache_stats(const onepass *session);

// Returns the number of devices, or 0 if the first is a CPU.
size_t session_gpu_count(const onepass *session);

// Returns the paths of the files that a network was loaded from, or NULL if `network` is past the last one.
const struct file_list *session_model_files(const onepass *session, size_t network);
