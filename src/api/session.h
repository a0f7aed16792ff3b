// What `onepass` is behind the public header.
#pragma once

#include "engine/engine.h"
#include "runtime/calibrations.h"
#include "runtime/devices.h"
#include "runtime/memory.h"
#include "runtime/registry.h"

struct onepass {
    struct registry registry;
    onepass_model listed[MAX_MODELS];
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
